"""No letter stops the desk, and each goes back as it came."""

import json
import random
import struct

import pika
import pytest

import wire
from rig import KEEP
from wire import longstr, table, u32, u64

pytestmark = pytest.mark.on_postgres

EVERY_TYPE = {
    "t": b"t\x01",
    "b": b"b\xff",
    "B": b"B\xff",
    "s": b"s\xff\xfe",
    "u": b"u\xff\xfe",
    "I": b"I" + u32(7),
    "i": b"i" + u32(0xFFFFFFFF),
    "l": b"l" + u64(1 << 62),
    "f": b"f" + struct.pack(">f", 0.1),
    "d": b"d" + struct.pack(">d", -1e300),
    "D": b"D\x02" + u32(1999),
    "T": b"T" + u64(1_700_000_000),
    "S": b"S" + longstr(b"\xff\x00text"),
    "x": b"x" + longstr(b"\x00\x01"),
    "V": b"V",
    "A": b"A" + longstr(b"b\x01V"),
    "F": b"F" + table({"inner": b"s\x00\x01"}),
    "\udcff": b"t\x00",
}
#: headers, delivery_mode and correlation_id
FLAGS = wire.u16(0x3400)


def odd_properties(headers):
    fields = {name.encode(errors="surrogateescape"): value for name, value in headers.items()}
    return FLAGS + table(fields) + b"\x02" + wire.shortstr(b"\xff\x00id")


def die_raw(desk, key, body, properties, exchange=""):
    """Publishes to a queue whose TTL is 0. pika could not read such a message to reject it."""
    with desk.raw() as client:
        client.send(wire.publish(1, key, body, properties, chunk=100_000, exchange=exchange))
        assert client.works()


def mend(desk, queue):
    desk.amqp.queue_delete(queue)
    desk.declare_queue(queue, dead="dead")


def test_bytes_types_and_names_that_are_not_utf8_go_back_as_they_came(desk, new_desk):
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.amqp.queue_bind("orders", "amq.fanout")
    desk.start(KEEP)
    body = bytes(range(256))
    die_raw(desk, b"key\xff", body, odd_properties(EVERY_TYPE), "amq.fanout")
    (letter,) = desk.wait_for_letters(1, queue="orders")
    assert "00 01 02 03" in desk.run("letters", "show", letter["id"]).stdout

    # By way of a file and another ledger, too.
    other = new_desk().start("")
    other.run("letters", "import", "-", "--vhost", other.vhost, stdin=desk.run("letters", "export").stdout)
    mend(desk, "orders")
    other.declare_queue("orders", dead="dead")
    for sender in (desk, other):
        sender.run("letters", "replay", letter["id"], "--yes")
        with sender.raw() as client:
            client.send(wire.method(1, wire.GET, wire.u16(0), wire.shortstr("orders"), wire.bits(True)))
            delivery = client.expect(1, wire.GET_OK)
            delivery.take(9), delivery.shortstr()
            assert delivery.shortstr() == b"key\xff"
            content = client.content(1)
        assert content.body == body
        assert content.headers.items() >= (EVERY_TYPE | {"x-retry-from-dlq": wire.TRUE}).items()
        assert content.properties.endswith(b"\x02" + wire.shortstr(b"\xff\x00id"))


def test_every_property_goes_back_but_the_expiration(shop):
    properties = {
        "content_type": "application/json",
        "content_encoding": "gzip",
        "delivery_mode": 1,
        "priority": 3,
        "correlation_id": "c-1",
        "reply_to": "replies",
        "message_id": "m-1",
        "timestamp": 1_700_000_000,
        "type": "order.created",
        "user_id": shop.account[0],
        "app_id": "checkout",
    }
    shop.fail("orders", expiration="600000", **properties)
    shop.wait_for_letters(1)
    shop.run("letters", "replay", "--queue", "orders", "--yes")
    back = shop.get("orders").properties
    assert {name: getattr(back, name) for name in [*properties, "expiration"]} == properties | {"expiration": None}


def test_a_body_of_16_mib(desk):
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.start(KEEP)
    body = random.Random(4).randbytes(16 << 20)
    die_raw(desk, "orders", body, wire.NO_PROPERTIES)
    (letter,) = desk.wait_for_letters(1, size=len(body))
    assert desk.api.get(f"/letters/{letter['id']}/body").content == body
    mend(desk, "orders")
    desk.run("letters", "replay", letter["id"], "--yes")
    with desk.raw() as client:
        assert client.get("orders").body == body


def test_mangled_x_death_goes_to_review_and_can_be_sent_to_a_named_queue(desk):
    desk.declare_queue("dead")
    desk.declare_queue("rescued")
    desk.start("", "--watch", "dead")
    mangled = ["text", 7, None, [], [[]], ["text"], [{}], [{"queue": 7, "reason": []}], {"count": "many"}]
    for value in mangled:
        desk.publish("dead", headers={"x-death": value, "x-restante-letter": value})
    desk.publish("dead")
    desk.wait_for_letters(len(mangled) + 1, state="review", reason="failed", queue=None)

    desk.run("letters", "replay", "--reason", "failed", "--yes", status=1)
    assert all("--to" in letter["problem"] for letter in desk.letters())
    desk.run("letters", "replay", "--reason", "failed", "--to", "rescued", "--yes")
    assert desk.depth("rescued") == len(mangled) + 1


def test_headers_at_the_frame_limit_are_taken_and_hold_up_nothing(desk):
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.start(KEEP)
    # The publish just fits in a frame, and the death's headers take it over the limit.
    overhead = len(wire.content_header(1, 0, wire.header_properties({"huge": b"S" + longstr("")})))
    die_raw(desk, "orders", b"odd", wire.header_properties({"huge": b"S" + longstr("x" * (131_072 - overhead))}))
    desk.publish("orders", b"plain")
    desk.wait_for_letters(2, state="review")

    mend(desk, "orders")
    (odd,) = desk.letters("--header", "huge")
    desk.run("letters", "edit", odd["id"], "--header", "one=too many")
    desk.run("letters", "replay", "--queue", "orders", "--yes", status=1)
    assert [message.body for message in desk.drain("orders")] == [b"plain"]
    (stuck,) = desk.letters("--state", "review")
    assert "frame" in stuck["problem"]
    desk.run("letters", "edit", stuck["id"], "--header", "huge=small")
    desk.run("letters", "replay", stuck["id"], "--yes")
    assert desk.get("orders").body == b"odd"


def test_deeply_nested_headers_are_kept_and_shown(desk):
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.start(KEEP)
    nested = b"V"
    for _ in range(120):
        nested = b"A" + longstr(nested)
    die_raw(desk, "orders", b"", wire.header_properties({"deep": nested}))
    (letter,) = desk.wait_for_letters(1)
    assert "deep" in desk.run("letters", "show", letter["id"]).stdout
    assert json.loads(desk.run("letters", "export").stdout)["message"]["headers"]["deep"]["type"] == "A"


def test_another_users_user_id_moves_to_a_header(shop):
    user, _ = account = shop.add_user()
    with pika.BlockingConnection(pika.URLParameters(shop.amqp_url_of(account))) as connection:
        connection.channel().basic_publish("", "orders", b"theirs", pika.BasicProperties(user_id=user))
    shop.reject("orders")
    shop.fail("orders", b"plain")
    shop.wait_for_letters(2)

    shop.run("letters", "replay", "--queue", "orders", "--yes")
    theirs, plain = shop.drain("orders")
    assert (theirs.body, plain.body) == (b"theirs", b"plain")
    # The built-in broker lets its own desk speak for others.
    expected = (None, user) if shop.rabbit else (user, None)
    assert (theirs.properties.user_id, theirs.headers.get("x-restante-user-id")) == expected


def test_nothing_in_a_letter_acts_on_the_terminal(shop):
    hostile = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e\r"
    shop.fail(
        "orders",
        hostile.encode(),
        message_id=hostile,
        type=hostile,
        headers={"x-error": "e" + hostile, hostile: hostile},
    )
    (letter,) = shop.wait_for_letters(1)
    for command in (["list"], ["groups"], ["show", letter["id"]], ["list", "--json"]):
        assert not set(shop.run("letters", *command).stdout) & set("\x1b\x07\x9b\u202e")
