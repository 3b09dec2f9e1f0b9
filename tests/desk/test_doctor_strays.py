"""Letters that reach the wrong queue, or that the last queue deletes: after the fixes each ends in its own place."""

import json

import pytest

import kit
from command import json_lines, restante
from fixes import run_fix

DLX, KEY, TTL = "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-message-ttl"


def examine(desk):
    """By the file of definitions, without the desk's own exchange, so that the fixes use queues."""
    exported = desk.management.call("GET", f"/definitions/{desk.quoted_vhost}")
    for kind in ("queues", "exchanges", "bindings"):
        exported[kind] = [it for it in exported[kind] if "restante." not in it.get("name", it.get("source"))]
    arguments = ["doctor", "--definitions", "-", "--vhost", desk.vhost, "--json"]
    return json_lines(restante(*arguments, stdin=json.dumps(exported), status=None))


def mend(desk, *expected):
    findings = examine(desk)
    assert sorted((row["check"], row["subject"]) for row in findings) == sorted(expected)
    for finding in findings:
        run_fix(desk, finding)
    assert examine(desk) == []
    return findings


def bind(desk, exchange, kind, *bindings):
    desk.amqp.exchange_declare(exchange, kind, durable=True)
    for queue, key, *arguments in bindings:
        desk.amqp.queue_bind(queue, exchange, key, *arguments)


def set_policy(desk, pattern, definition):
    policy = {"pattern": pattern, "apply-to": "queues", "definition": definition}
    desk.management.call("PUT", f"/policies/{desk.quoted_vhost}/p", policy)


@pytest.mark.parametrize("by_policy", [False, True])
def test_services_that_share_a_fanout(desk, by_policy):
    for name in ("orders", "mail"):
        desk.declare_queue(name, arguments=None if by_policy else {DLX: "dlx"})
        bind(desk, "dlx", "fanout", (desk.declare_queue(f"{name}.dlq"), ""))
    if by_policy:
        set_policy(desk, "^(orders|mail)$", {"dead-letter-exchange": "dlx"})
    for finding in mend(desk, ("shared_dead_letters", "orders"), ("shared_dead_letters", "mail")):
        assert all(f"'{name}.dlq'" in finding["problem"] for name in ("orders", "mail"))
    for name in ("orders", "mail"):
        desk.fail(name, name.encode())
        assert desk.get(f"{name}.dlq").body == name.encode()
    assert (desk.depth("orders.dlq"), desk.depth("mail.dlq")) == (0, 0)


def test_a_dead_letter_key_that_feeds_a_work_queue(desk):
    desk.declare_queue("orders", arguments={DLX: "shop", KEY: "order.failed"})
    desk.declare_queue("shipping", dead="shipping.dlq")
    bindings = [("orders", "order.new"), (desk.declare_queue("orders.dlq"), "order.failed"), ("shipping", "order.*")]
    bind(desk, "shop", "topic", *bindings)
    mend(desk, ("dead_letters_reach_work", "orders"))
    desk.fail("orders", b"failed")
    assert (desk.get("orders.dlq").body, desk.depth("shipping")) == (b"failed", 0)


@pytest.mark.parametrize(
    ("kind", "work", "parking"),
    [
        ("topic", ["orders.#"], ["orders.parking 100% é+~"]),
        ("fanout", [""], [""]),
        ("headers", ["", {"type": "order"}], ["a %", {"type": "order", "parked": True}]),
    ],
)
def test_a_parking_key_that_feeds_the_work_queue(desk, kind, work, parking):
    desk.declare_queue("orders", dead="dead")
    bind(desk, "shop", kind, ("orders", *work), (desk.declare_queue("orders.parking"), *parking))
    mend(desk, ("parked_reach_work", "orders.parking"))
    desk.publish("orders.new", b"work", "shop", headers={"type": "order"})
    assert (desk.get("orders").body, desk.depth("orders.parking")) == (b"work", 0)


@pytest.mark.parametrize(
    "limit",
    [{TTL: 1100}, {"x-max-length": 1}, {"x-max-length": 1, "x-overflow": "reject-publish"}, {"x-expires": 600_000}],
    ids=["ttl", "length", "refusing", "expires"],
)
@pytest.mark.parametrize("by_policy", [False, True])
def test_a_last_queue_that_deletes_letters(desk, limit, by_policy):
    desk.declare_queue("orders", arguments={DLX: "", KEY: "orders.dlq"})
    desk.declare_queue("orders.dlq", arguments=None if by_policy else limit)
    if by_policy:
        set_policy(desk, "^orders.dlq$", {name.removeprefix("x-"): value for name, value in limit.items()})
    mend(desk, ("limit_deletes", "orders.dlq"))
    if "x-expires" not in limit:
        desk.fail_all("orders", [b"first", b"second"])
        assert desk.get("orders.dlq.dlq").body == b"first"


@pytest.mark.parametrize("kind", [None, "fanout", "direct"])
def test_no_fix_leads_letters_to_another_services_queue(desk, kind):
    for name in ("orders", "mail"):
        desk.declare_queue(name, arguments={DLX: "dlx", KEY: name})
        desk.declare_queue(f"{name}.dlq")
    if kind:
        bind(desk, "dlx", kind, *[("orders.dlq", "orders")] * (kind == "direct"))
    broken = ["mail"] if kind == "direct" else ["mail", "orders"]
    mend(desk, *[("no_route" if kind else "missing_exchange", name) for name in broken])
    desk.fail("mail", b"mail")
    kit.wait_until(lambda: desk.depth("mail.dlq" if kind == "direct" else "dlx.dlq") == 1)
    assert desk.depth("orders.dlq") == 0
