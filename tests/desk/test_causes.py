"""The source and the error of frameworks' letters, and their groups."""

import base64
import json
import re
import struct
import time
from pathlib import Path

import pytest

import wire
from rig import KEEP

SAMPLES = [json.loads(line) for line in (Path(__file__).parent / "samples/dead-letters.jsonl").read_text().splitlines()]
CARRIER = "RuntimeException: Carrier refused order 1042"
#: The source queue, the error, and the state under the default rule.
EXPECTED = {
    "amqplib_delayed_exchange_retry": ("webhooks", "HTTP 503", "review"),
    "bunny_retry_loop": ("imports", None, "review"),
    "celery_quorum_delivery_limit": ("billing-quorum", None, "review"),
    "celery_quorum_retry_to_dlx": ("billing-quorum", None, "review"),
    "celery_reject_to_dlx": ("billing", None, "waiting"),
    "celery_retry": ("billing", None, "review"),
    "dramatiq_retries_to_xq": ("emails", "ValueError: mailbox ada@example.com is full (order 1042)", "review"),
    "faststream_rpc_and_reject": ("signups", None, "waiting"),
    "pika_delivery_limit": ("orders", None, "review"),
    "pika_expired": ("orders", None, "review"),
    "pika_maxlen": ("orders", None, "review"),
    "pika_rejected": ("orders", None, "waiting"),
    "rabbitmqadmin_dead_letter_policy": ("ledger", None, "review"),
    "symfony_retry_json_serializer": ("shipping", CARRIER, "review"),
    "symfony_retry_php_serializer": ("shipping", CARRIER, "review"),
}


def encoded(typed):
    tag, value = typed["type"], typed.get("value")
    # An old letter would go to review for its age alone.
    value = int(time.time()) if tag == "T" else value
    encoders = {
        "S": lambda: wire.longstr(value),
        "x": lambda: wire.longstr(base64.b64decode(typed["base64"])),
        "V": lambda: b"",
        "D": lambda: struct.pack(">BI", value["scale"], value["digits"]),
        "A": lambda: wire.longstr(b"".join(map(encoded, value))),
        "F": lambda: wire.table({name: encoded(inner) for name, inner in value.items()}),
    }
    formats = {"t": ">?", "b": ">b", "I": ">i", "l": ">q", "T": ">Q"}
    return tag.encode() + (encoders[tag]() if tag in encoders else struct.pack(formats[tag], value))


def test_each_sample_shows_its_source_and_its_error_or_none(desk):
    queues = sorted({sample["queue"] for sample in SAMPLES})
    for queue in queues:
        desk.amqp.exchange_declare(f"into.{queue}", "fanout", durable=True)
        desk.amqp.queue_bind(desk.declare_queue(queue), f"into.{queue}")
    desk.start("".join(f'[[watch]]\nqueue = "{queue}"\n' for queue in queues))
    with desk.raw() as client:
        for sample in SAMPLES:
            # The headers, delivery_mode, and the sample's source as the message_id.
            headers = wire.table({name: encoded(value) for name, value in sample["headers"].items()})
            properties = wire.u16(0x3080) + headers + b"\x02" + wire.shortstr(sample["source"])
            body = base64.b64decode(sample["body_base64"])
            client.send(wire.publish(1, sample["routing_key"], body, properties, exchange=f"into.{sample['queue']}"))
        assert client.works()

    letters = desk.wait_for_letters(len(SAMPLES))
    for letter in letters:
        # By now its first retry may have failed, for the sources do not exist here.
        state = "waiting" if "does not exist" in (letter["problem"] or "") else letter["state"]
        assert (letter["queue"], letter["error"], state) == EXPECTED[letter["message_id"]], letter
    by_source = {letter["message_id"]: letter["id"] for letter in letters}
    assert "dramatiq_app.py" in desk.run("letters", "show", by_source["dramatiq_retries_to_xq"]).stdout
    assert "none" in desk.run("letters", "show", by_source["celery_retry"]).stdout.lower()


def test_letters_that_frameworks_moved_go_back_to_their_queues(desk):
    wrapper = {"RoutingKey": "k", "Exchange": "e", "Queue": "easynetq", "Exception": "Boom: 4", "Message": "easynetq"}
    spring = {"x-exception-message": "Boom: 1", "x-original-exchange": "amq.direct", "x-original-routingKey": "new"}
    moved = {
        "spring": ("error.new", spring, b"spring"),
        "masstransit": ("masstransit_error", {"MT-Reason": "fault", "MT-Fault-Message": "Boom: 2"}, b"masstransit"),
        "rebus": ("error", {"rbs2-error-details": "Boom: 3", "rbs2-source-queue": "rebus"}, b"rebus"),
        "easynetq": ("EasyNetQ_Default_Error_Queue", None, json.dumps(wrapper).encode()),
        "kicks": ("kicks-error", {"retry_info": json.dumps({"error": "Boom: 5", "num_attempts": 6})}, b"kicks"),
        "own": ("parked", {"why": "Boom: 6", "failed-in": "own"}, b"own"),
    }
    for source, (queue, headers, body) in moved.items():
        desk.declare_queue(source)
        desk.publish(desk.declare_queue(queue), body, headers=headers)
    desk.amqp.queue_bind("spring", "amq.direct", "new")
    named = '[desk]\nerror_headers = ["why"]\nsource_headers = ["failed-in"]\n'
    desk.start(named + '[[watch]]\nqueue = "parked"\nsources = ["own"]\n[[watch]]\nqueue = "*rror*"')

    letters = desk.wait_for_letters(len(moved), reason="failed", state="review")
    assert {letter["queue"]: letter["error"] for letter in letters} == {
        source: f"Boom: {number}" for number, source in enumerate(moved, 1)
    }
    desk.run("letters", "replay", "--reason", "failed", "--yes")
    assert [desk.get(source).body.decode() for source in moved] == list(moved)


def test_like_failures_are_one_group_in_each_queue(desk):
    for queue in ("orders", "mails"):
        desk.declare_queue(queue, dead="dead")
    desk.start(KEEP)
    timeouts = [f"no answer from 10.0.0.{n} for ORD-{n * 991} after {n}.5 s" for n in range(4)]
    errors = [*timeouts, "Карта 4242 отклонена", "Карта 1881 отклонена", "Карта 4242 просрочена"]
    desk.fail_all("orders", [(b"", {"x-error": error}) for error in errors])
    desk.fail_all("mails", [(b"", {"x-error": timeouts[0]}), (b"", {"task": "mail.send"})])
    desk.wait_for_letters(9)

    groups = desk.rows("letters", "groups")
    assert [group["count"] for group in groups] == [4, 2, 1, 1, 1]
    assert {(group["queue"], group["text"]) for group in groups} == {
        ("orders", "no answer from * for ORD-* after * s"),
        ("orders", "Карта * отклонена"),
        ("orders", "Карта * просрочена"),
        ("mails", "no answer from * for ORD-* after * s"),
        ("mails", "mail.send"),
    }
    assert sorted(letter["error"] for letter in desk.letters("--cause", groups[0]["cause"])) == timeouts


def unknown(*places):
    return [(b"", {"x-error": f"no route to '{place}'"}) for place in places]


def sizes(desk):
    return {group["text"]: (group["cause_id"], group["count"]) for group in desk.rows("letters", "groups")}


@pytest.mark.on_postgres
def test_ids_and_plans_outlast_a_regrouping(shop):
    shop.fail_all("orders", unknown("oslo", "rome"))
    shop.wait_for_letters(2)
    (oslo, _), (rome, _) = sizes(shop)["no route to 'oslo'"], sizes(shop)["no route to 'rome'"]
    (plan,) = shop.rows("letters", "discard", "--cause", rome, "--dry-run")

    shop.fail_all("orders", unknown("kyiv", "lima"))
    shop.wait_for_letters(4, "--cause", rome, cause_id=oslo, cause="orders rejected: no route to '*'")
    assert sizes(shop) == {"no route to '*'": (oslo, 4)}
    assert sum(step["deaths"] for step in shop.api.call("GET", "/activity", cause=rome)["items"]) == 4

    shop.api.call("POST", "/letters/discard", {"filter": {"cause": rome, "revision": plan["revision"]}})
    assert [letter["error"] for letter in shop.letters("--state", "discarded")] == ["no route to 'rome'"]


def test_the_root_exception_and_the_frames_make_a_group_and_it_says_so(shop):
    def failure(function, line):
        trace = f"a.Wrapper: failed\n\tat a.Main.run(Main.java:1)\nCaused by: a.Boom: {line} left\n"
        trace += f"\tat java.util.List.get(List.java:5)\n\tat a.Stock.{function}(Stock.java:{line})"
        return b"", {"x-error": "a.Wrapper: failed", "x-stacktrace": trace}

    shop.fail_all("orders", [failure("take", 7), failure("take", 9), failure("count", 8)])
    shop.wait_for_letters(3)
    groups = shop.rows("letters", "groups")
    assert [(group["text"], group["count"]) for group in groups] == [
        ("a.Boom: * left (in Stock.take)", 2),
        ("a.Boom: * left (in Stock.count)", 1),
    ]
    assert groups[0]["made_by"] == {"basis": "root_exception", "frames": ["Stock.take"], "learned": False}
    page = shop.http
    page.headers["Origin"] = shop.http_url
    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.get("/sign-in").text))
    page.post("/sign-in", data=fields | {"user": shop.account[0], "password": shop.account[1]})
    assert "where it was raised: Stock.take" in page.get(f"/letters?cause={groups[0]['cause_id']}").text
