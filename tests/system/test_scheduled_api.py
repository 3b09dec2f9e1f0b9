"""The management API's routes for scheduled messages, and its peek."""

import base64
from datetime import UTC, datetime, timedelta

import pytest

import kit
from broker import make_durable
from kit import publish

COUNT = 600
HOUR = timedelta(hours=1)
START = datetime(2100, 1, 1, tzinfo=UTC)


@pytest.fixture
def broker(new_broker):
    """Message number N is due N hours after the start. They come in no order, and most are on disk."""
    broker = new_broker("--memory-budget", "1MiB").start()
    channel = broker.channel(confirm=False)
    channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "fanout"})
    channel.queue_declare("due", durable=True)
    channel.queue_bind("due", "later")
    for number in (step * 211 % COUNT for step in range(COUNT)):
        headers = {"x-scheduled-time": (START + number * HOUR).isoformat()}
        publish(channel, "key", f"Body {number}.".ljust(5000), "later", message_id=str(number), headers=headers)
    make_durable(channel)
    return broker


def listed(broker, query="", **options):
    return broker.manage("GET", f"scheduled?{query}", **options).json()["items"]


def numbers(items):
    return [int(item["message_id"]) for item in items]


def test_pages_filters_and_counts(broker, how):
    broker.restart(how)
    first = broker.manage("GET", "scheduled?limit=250").json()
    rest = broker.manage("GET", f"scheduled?limit=350&after={first['next']}").json()
    assert (numbers(first["items"] + rest["items"]), rest["next"]) == (list(range(COUNT)), None)
    expected = {"due": "2100-01-01T01:00:00Z", "vhost": "/", "holder": "later", "holder_type": "exchange"}
    assert first["items"][1].items() >= {**expected, "routing_key": "key", "body_bytes": 5000}.items()

    assert numbers(listed(broker, "due_from=2100-01-02T00:00:00Z&due_before=2100-01-02T02:00:00Z")) == [24, 25]
    assert numbers(listed(broker, "message_id=77&exchange=later&vhost=%2F")) == [77]
    assert listed(broker, "queue=later") == []
    [found] = listed(broker, "search=BODY%2059.&content=true&truncate=8")
    assert base64.b64decode(found["body_base64"]) == b"Body 59."

    counts = broker.manage("GET", "scheduled/histogram?from=2100-01-01T10:00:00Z&step=86400&buckets=2").json()
    buckets = [{"from": "2100-01-01T10:00:00Z", "count": 24}, {"from": "2100-01-02T10:00:00Z", "count": 24}]
    assert counts == {"before": 10, "buckets": buckets, "after": COUNT - 58}


def test_a_cancel_and_a_move_are_on_disk_when_they_are_answered(broker, how):
    cancelled, moved, sent = (item["id"] for item in listed(broker, "limit=3"))
    assert broker.manage("DELETE", f"scheduled/{cancelled}").json()["message_id"] == "0"
    assert broker.manage("PATCH", f"scheduled/{moved}", {"due": "2200-01-01T02:00:00+02:00"}).json()["id"] == moved
    broker.restart(how)

    assert broker.manage("GET", f"scheduled/{moved}").json()["due"] == "2200-01-01T00:00:00Z"
    assert broker.manage("PATCH", f"scheduled/{sent}", {"due": "2000-01-01T00:00:00Z"}).ok
    assert kit.get(broker.channel(), "due").properties.message_id == "2"
    statuses = [broker.manage("DELETE", f"scheduled/{it}").status_code for it in (cancelled, sent, "1-1", "what")]
    assert statuses == [410, 410, 404, 404]
    assert broker.manage("GET", "scheduled/summary").json()["holders"][0]["count"] == COUNT - 2


def test_rights_and_wrong_requests(broker):
    path = f"scheduled/{listed(broker)[0]['id']}"
    for user, read in [("reader", "later"), ("stranger", "other")]:
        assert broker.manage("PUT", f"users/{user}", {"password": "p", "tags": "management"}).ok
        assert broker.manage("PUT", f"permissions/%2F/{user}", {"configure": "", "write": "", "read": read}).ok
    reader, stranger = ("reader", "p"), ("stranger", "p")
    assert (len(listed(broker, account=reader)), listed(broker, account=stranger)) == (100, [])
    assert [broker.manage("GET", path, account=auth).status_code for auth in (reader, stranger)] == [200, 401]
    assert broker.manage("DELETE", path, account=reader).status_code == 401
    assert broker.manage("GET", "queues/%2F/due/peek", account=reader).status_code == 401

    for query in ["?limit=0", "?after=x", "?due_from=soon", "?holders=a", "/histogram?buckets=1001"]:
        refusal = broker.manage("GET", f"scheduled{query}")
        assert refusal.status_code == 400
        assert refusal.json()["reason"].startswith(query.split("?")[1].split("=")[0])
    assert broker.manage("PATCH", path, {"due": "01/02/2200"}).status_code == 400


def test_a_peek_disturbs_nothing(broker):
    channel = broker.channel()
    channel.queue_declare("jobs", durable=True, arguments={"x-queue-type": "quorum", "x-delivery-limit": 0})
    for number in range(3):
        publish(channel, "jobs", b"\xff\x00 and more", message_id=str(number))
    for _ in range(2):
        peeked = broker.manage("GET", "queues/%2F/jobs/peek?count=2&truncate=2").json()
        assert numbers(peeked) == [0, 1]
    assert (base64.b64decode(peeked[0]["body_base64"]), peeked[0]["body_bytes"]) == (b"\xff\x00", 11)
    assert base64.b64decode(peeked[0]["properties_base64"]).endswith(b"\x010")
    got = kit.drain(channel, "jobs")
    assert [(it.properties.message_id, it.method.redelivered) for it in got] == [(it, False) for it in "012"]
