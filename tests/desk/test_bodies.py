"""Compressed and binary bodies are read, searched, filtered and edited as people read them."""

import base64
import bz2
import gzip
import json

import pytest
import zstandard
from google.protobuf import any_pb2

from command import restante
from formats import (
    CUSTOMER,
    DECODE,
    DESCRIPTORS,
    FORMATS,
    Order,
    fail_in_each_format,
    order,
    read_replayed,
    write_schemas,
)
from rig import KEEP, WATCH, wait_until


@pytest.fixture
def shop(desk):
    write_schemas(desk)
    desk.declare_queue("orders", dead="dead")
    return desk.start(KEEP + DECODE)


def names(letters):
    return sorted(letter["message_id"] for letter in letters)


def stored(message):
    return message["body"].encode() if "body" in message else base64.b64decode(message["body_base64"])


@pytest.mark.on_postgres
def test_every_format_is_shown_searched_filtered_and_grouped(shop):
    fail_in_each_format(shop, "Brasil")
    shop.fail("orders", json.dumps(order("DE")), message_id="other", headers={"x-tenant": "acme"})
    shop.fail("orders", b"\xff\0", message_id="binary")
    letters = shop.wait_for_letters(len(FORMATS) + 2)

    for letter in letters[2:]:
        decoded = json.loads(shop.run("letters", "show", letter["id"], "--decoded").stdout)
        assert decoded.items() >= order("Brasil").items(), letter["message_id"]
        assert '"country": "Brasil"' in shop.run("letters", "show", letter["id"]).stdout
        assert FORMATS[letter["message_id"]].read(stored(shop.show(letter)["message"])) == order("Brasil")
    assert names(shop.letters("--search", "brasil")) == sorted(FORMATS)
    both = ["--field", "body.customer.country=Bra*", "--field", "body.id=9007199254740993"]
    assert names(shop.letters(*both)) == sorted(FORMATS)
    assert names(shop.letters("--field", "body.customer.country!=Brasil")) == ["binary", "other"]
    assert names(shop.letters("--field", "headers.x-tenant", "--field", "routing_key=orders")) == ["other"]
    assert shop.api.call("GET", "/letters/count", field="body.customer.country=DE")["review"] == 1

    groups = shop.rows("letters", "groups", "--by", "body.customer.country")
    assert [(group["value"], group["count"]) for group in groups] == [("Brasil", len(FORMATS)), (None, 1), ("DE", 1)]
    assert [len(shop.letters("--field", group["filter"])) for group in groups] == [len(FORMATS), 1, 1]
    assert "(absent)" in shop.run("letters", "groups", "--by", "body.customer.country").stdout


def test_an_edit_is_encoded_as_the_original_was(shop):
    fail_in_each_format(shop, "BRA")
    for letter in shop.wait_for_letters(len(FORMATS)):
        shop.run("letters", "edit", letter["id"], "--body", "-", stdin=json.dumps(order("XX")))
        shop.run("letters", "edit", letter["id"], EDITOR="sed -i s/XX/BR/")
        original = shop.run("letters", "show", letter["id"], "--original", "--decoded").stdout
        assert json.loads(original)["customer"] == {"country": "BRA"}

    shop.run("letters", "replay", "--field", "body.customer.country=BR", "--yes")
    assert read_replayed(shop) == dict.fromkeys(FORMATS, order("BR"))


@pytest.mark.only("built_in")
def test_an_edit_that_no_consumer_could_read_is_refused(shop):
    shop.fail("orders", bz2.compress(b"{}"), headers={"compression": "application/x-bz2"})
    shop.fail("orders", Order(id=1).SerializeToString(), **FORMATS["protobuf"].properties)
    shop.fail("orders", gzip.compress(b"{}"), content_encoding="gzip")
    zipped, protobuf, unknown = shop.wait_for_letters(3)

    def refusal(letter, body):
        return shop.run("letters", "edit", letter["id"], "--body", "-", stdin=body, status=None).stderr

    assert "compressed with bz2" in refusal(unknown, "{}")
    assert "does not fit shop.Order" in refusal(protobuf, '{"colour": 1}')
    assert "not valid JSON" in refusal(protobuf, '{"id": 1')
    assert not any(letter["edited"] for letter in shop.letters())

    shop.run("letters", "edit", unknown["id"], "--body", "-", "--remove-header", "compression", stdin="{}")
    assert stored(shop.show(unknown)["message"]) == b"{}"
    (shop.directory / "packed").write_bytes(packed := gzip.compress(b"[1]"))
    shop.run("letters", "edit", zipped["id"], "--body", "packed")
    assert stored(shop.show(zipped)["message"]) == packed


@pytest.mark.only("built_in")
@pytest.mark.parametrize("verb", ["mend", "edit"])
def test_fields_that_the_schema_lacks_survive(shop, verb):
    guests = [{"country": "DE", "tier": 1}, {"country": "FR", "tier": 2}, {"country": "BRA", "tier": 3}]
    sent = Order(coupon="SPRING", customer={"country": "BRA", "tier": 7}, guests=guests)
    shop.fail("orders", sent.SerializeToString(), content_type="application/protobuf; proto=shop.Order")
    (letter,) = shop.wait_for_letters(1, "--field", "body.id=0")

    changes = ["--unset", "body.guests[0]", "--set", "body..[?@.country=='BRA'].country=BR"]
    if verb == "mend":
        shop.run("letters", "mend", letter["id"], *changes, "--yes")
    else:
        new = {"customer": {"country": "BR"}, "guests": [{"country": "FR"}, {"country": "BR"}]}
        shop.run("letters", "edit", letter["id"], "--body", "-", stdin=json.dumps(new))

    guests = [{"country": "FR", "tier": 2}, {"country": "BR", "tier": 3}]
    expected = Order(coupon="SPRING", customer={"country": "BR", "tier": 7}, guests=guests)
    assert Order.FromString(stored(shop.show(letter)["message"])) == expected


def test_a_rule_matches_on_fields_by_the_type_that_is_set_for_the_queue(desk):
    (desk.directory / "shop.binpb").write_bytes(DESCRIPTORS.SerializeToString())
    desk.declare_queue("orders", dead="dead")
    rule = '[[rule]]\nmatch = { field = ["body.customer.country=BR", "body.coupon!=VIP"] }\ndiscard = true\n'
    desk.start(
        WATCH + rule + '[[rule]]\nkeep = true\n[decode]\nprotobuf = "shop.binpb"\ntypes = { "ord*" = "Order" }\n'
    )
    for name, country, coupon in [("gone", "BR", ""), ("vip", "BR", "VIP"), ("other", "DE", "")]:
        desk.fail("orders", Order(customer={"country": country}, coupon=coupon).SerializeToString(), message_id=name)
    desk.fail("orders", gzip.compress(json.dumps(order("BR")).encode()), content_encoding="gzip", message_id="json")

    desk.wait_for_letters(4)
    assert names(desk.letters("--state", "discarded")) == ["gone", "json"]
    assert names(desk.letters("--field", "body.coupon=VIP")) == ["vip"]


@pytest.mark.only("built_in")
def test_a_body_that_does_not_unpack_is_shown_as_bytes_with_the_reason(shop):
    zeros = bytes(64 << 20)
    cases = [
        ("gzip", gzip.compress(zeros) * 16, "unpacks to more than 16 MiB"),
        ("zstd", zstandard.compress(zeros[: 1 << 20]) * 1000, "unpacks to more than 16 MiB"),
        ("gzip", gzip.compress(b"") * 1001, "more than 1000 frames"),
        ("zstd", zstandard.compress(b"") * 1001, "more than 1000 frames"),
        ("gzip", gzip.compress(b'{"a": 1}')[:-6], "does not unpack as gzip"),
        ("gzip", b'{"a": 1}', "does not unpack as gzip"),
        ("br", b"\x0b\x00\x80{}\x03", "compressed with br"),
    ]
    for encoding, body, _ in cases:
        shop.fail("orders", body, content_encoding=encoding)

    for letter, (_, body, why) in zip(reversed(shop.wait_for_letters(len(cases))), cases, strict=True):
        shown = shop.show(letter)
        assert why in shown["decoded"]["problem"]
        assert stored(shown["message"]) == body
    assert why in shop.run("letters", "show", letter["id"]).stdout
    assert shop.letters("--field", "body.a") == []


@pytest.mark.only("built_in")
def test_protobuf_that_nests_any_without_end_is_shown_as_bytes(desk):
    def wrapped(message, times):
        for _ in range(times):
            message = any_pb2.Any(type_url=f"a/{message.DESCRIPTOR.full_name}", value=message.SerializeToString())
        return message.SerializeToString()

    write_schemas(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + DECODE)
    for times in (8, 3000):
        desk.fail(
            "orders", wrapped(Order(id=7), times), content_type="application/protobuf", type="google.protobuf.Any"
        )
    deep, shallow = desk.wait_for_letters(2)
    assert desk.show(deep)["decoded"]["problem"] == "it nests Any more than 8 deep"
    assert desk.letters("--field", "body..id=7") == [shallow]


def test_peeks_and_scheduled_messages_are_decoded(shop, engine):
    long = order("Brasil") | {"rest": [hash(str(number)) for number in range(2000)]}
    zipped = FORMATS["gzip"]
    shop.publish("orders", zipped.write(long), **zipped.properties)
    assert "Brasil" in shop.run("queue", "peek", "orders").stdout

    shop.amqp.exchange_declare("later", "fanout", durable=True)
    shop.run("delay", "enable", "later")
    shop.publish("", zipped.write(long), "later.delayed", headers={"x-delay": 3_600_000}, **zipped.properties)
    (held,) = wait_until(lambda: shop.rows("scheduled", "list"), "the scheduled message")
    assert '"country": "Brasil"' in shop.run("scheduled", "show", held["id"]).stdout
    if engine == "rabbitmq":
        assert shop.rows("scheduled", "list", "--search", "brasil") == [held]


@pytest.mark.only("built_in")
def test_a_letter_links_to_its_trace_and_to_other_tools(desk):
    links = {"Trace": "https://tempo.example/{trace_id}", "Shop": "https://shop.example/?q={body.customer.country}"}
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + "".join(f'[[link]]\nname = "{name}"\nurl = "{url}"\n' for name, url in links.items()))
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    for headers in [
        {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"},
        {"b3": f"{trace}-1-1"},
        {"X-B3-TraceId": trace},
    ]:
        desk.fail("orders", headers=headers)
    desk.fail("orders", json.dumps(order("a&b/ü")), headers={"traceparent": "00-../../x-1-01"})

    urls = [[link["url"] for link in desk.show(letter)["links"]] for letter in desk.wait_for_letters(4)]
    assert urls == [["https://shop.example/?q=a%26b%2F%C3%BC"]] + [[f"https://tempo.example/{trace}"]] * 3


@pytest.mark.only("built_in")
def test_a_wrong_path_is_refused(shop):
    assert "as in body.country" in shop.run("letters", "list", "--field", "country=BR", status=2).stderr
    assert "not a valid path" in shop.run("letters", "groups", "--by", "body.items[", status=2).stderr
    reply = shop.api.get("/letters", params={"field": "properties.kind=x"})
    assert (reply.status_code, "there is no property 'kind'" in reply.json()["message"]) == (400, True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[decode]\nprotobuf = ["absent"]', "cannot read"),
        ('[decode]\nprotobuf = ["broken.proto"]', "broken.proto:2:"),
        ('[decode]\nprotobuf = ["restante.toml"]', "nor a whole descriptor set"),
        ('[decode]\nprotobuf = ["utf16.proto"]\ntypes = { orders = "shop.Order" }', "has this type"),
        ('[decode]\nprotobuf = ["utf16.proto"]\ntypes = "shop.Customer"', "write a table"),
        ('[[rule]]\nmatch = { field = "country=BR" }\nkeep = true', "as in body.country"),
        ('[[link]]\nname = "x"\nurl = "javascript:alert(1)"', "starts with https://"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, complaint):
    (tmp_path / "restante.toml").write_text(text)
    (tmp_path / "broken.proto").write_text('syntax = "proto3";\nmessage {')
    (tmp_path / "utf16.proto").write_text(CUSTOMER.replace("\n", "\r\n"), encoding="utf-16")
    done = restante("config", "check", "restante.toml", cwd=tmp_path, status=None)
    assert (done.returncode != 0, complaint in done.stderr) == (True, True), done.stderr
