"""Bodies as real producers make them, each with the way in which its consumer reads it."""

import gzip
import json
import zlib
from collections.abc import Callable
from typing import NamedTuple

import cbor2
import kombu.compression
import msgpack
import zstandard
from google.protobuf import descriptor_pb2, json_format, message_factory, text_format

SCHEMA = """syntax = "proto3";
package shop;
import "shop/customer.proto";
message Order { int64 id = 1; Customer customer = 2; repeated Customer guests = 3; }
"""
CUSTOMER = 'syntax = "proto3";\npackage shop;\nmessage Customer { string country = 1; }\n'
#: The producer's, which is newer than the desk's: it has `coupon` and `tier`.
NEWER = """name: "newer.proto" package: "shop" syntax: "proto3"
message_type { name: "Customer"
  field { name: "country" number: 1 type: TYPE_STRING } field { name: "tier" number: 9 type: TYPE_INT32 } }
message_type { name: "Order"
  field { name: "id" number: 1 type: TYPE_INT64 } field { name: "coupon" number: 9 type: TYPE_STRING }
  field { name: "customer" number: 2 type: TYPE_MESSAGE type_name: ".shop.Customer" }
  field { name: "guests" number: 3 type: TYPE_MESSAGE type_name: ".shop.Customer" label: LABEL_REPEATED } }
"""
DESCRIPTORS = descriptor_pb2.FileDescriptorSet(file=[text_format.Parse(NEWER, descriptor_pb2.FileDescriptorProto())])
Order = message_factory.GetMessages(DESCRIPTORS.file)["shop.Order"]
DECODE = '[decode]\nprotobuf = ["schemas"]\n'


def write_schemas(desk):
    directory = desk.directory / "schemas/shop"
    directory.mkdir(parents=True)
    (directory / "order.proto").write_text(SCHEMA)
    (directory / "customer.proto").write_text(CUSTOMER)


class Format(NamedTuple):
    properties: dict
    write: Callable
    read: Callable


def packed_json(pack, unpack, **properties):
    properties |= {"content_type": "application/json"}
    return Format(properties, lambda it: pack(json.dumps(it).encode()), lambda body: json.loads(unpack(body)))


def by_celery(name):
    label = kombu.compression.compress(b"", name)[1]
    return packed_json(
        lambda body: kombu.compression.compress(body, name)[0],
        lambda body: kombu.compression.decompress(body, label),
        content_encoding="utf-8",
        headers={"compression": label},
    )


def read_order(body):
    order = Order.FromString(body)
    return {"id": order.id, "customer": {"country": order.customer.country}}


FORMATS = {
    "json": packed_json(bytes, bytes),
    "gzip": packed_json(gzip.compress, gzip.decompress, content_encoding="gzip"),
    "spring": packed_json(zlib.compress, zlib.decompress, content_encoding="deflate:UTF-8"),
    "deflate": packed_json(
        lambda body: zlib.compress(body, wbits=-15), lambda body: zlib.decompress(body, -15), content_encoding="deflate"
    ),
    "zstd": packed_json(zstandard.compress, zstandard.decompress, content_encoding="zstd"),
    "celery_gzip": by_celery("gzip"),
    "celery_zstd": packed_json(zstandard.compress, zstandard.decompress, headers={"compression": "application/zstd"}),
    "msgpack": Format({"content_type": "application/x-msgpack"}, msgpack.packb, msgpack.unpackb),
    "gzip_cbor": Format(
        {"content_type": "application/cbor", "content_encoding": "GZIP"},
        lambda it: gzip.compress(cbor2.dumps(it)),
        lambda body: cbor2.loads(gzip.decompress(body)),
    ),
    "protobuf": Format(
        {"content_type": "application/x-protobuf", "type": "shop.Order"},
        lambda it: json_format.ParseDict(it, Order()).SerializeToString(),
        read_order,
    ),
}


def order(country, number=9007199254740993):
    return {"id": number, "customer": {"country": country}}


def fail_in_each_format(desk, country):
    """Each letter's `message_id` is its format's name."""
    for name, form in FORMATS.items():
        desk.fail("orders", form.write(order(country)), message_id=name, **form.properties)


def read_replayed(desk):
    """What the consumer reads in each format."""
    messages = [desk.get("orders") for _ in FORMATS]
    return {it.properties.message_id: FORMATS[it.properties.message_id].read(it.body) for it in messages}
