"""`restante send`."""

import datetime
import time

import pytest

import kit


def bound_exchange(desk, kind="direct", arguments=None):
    desk.amqp.exchange_declare("shop", kind, durable=True, arguments=arguments)
    desk.amqp.queue_bind(desk.declare_queue("orders"), "shop", "new")


def assert_waits(desk, *flags):
    """Sends with --delay and with --at, and sees each arrive no earlier than it should."""
    began = time.time()
    due = datetime.datetime.fromtimestamp(began + 3, datetime.UTC)
    desk.run("send", *flags, "--delay", "1s", "after")
    desk.run("send", *flags, "--at", due.isoformat(), "at")
    arrivals = {desk.get("orders").body: time.time() for _ in range(2)}
    assert arrivals[b"after"] >= began + 1
    assert arrivals[b"at"] >= began + 3


def test_a_message_arrives_with_its_headers_and_ttl(desk):
    bound_exchange(desk)
    desk.start()

    flags = ["--header", "tenant=a=b", "--header", "größe=7", "--ttl", "24h", "--content-type", "text/plain"]
    (sent,) = desk.rows("send", "--exchange", "shop", "--key", "new", *flags, "héllo")
    desk.run("send", "--key", "orders", "-", stdin="piped\n")

    message = desk.get("orders")
    assert (message.body, message.headers) == ("héllo".encode(), {"tenant": "a=b", "größe": "7"})
    properties = message.properties
    assert (properties.expiration, properties.delivery_mode, properties.content_type) == ("86400000", 2, "text/plain")
    assert (sent["message_id"], sent["due"]) == (properties.message_id, None)
    assert desk.get("orders").body == b"piped\n"


def test_a_message_that_reaches_no_queue_is_a_failure(desk):
    bound_exchange(desk)
    desk.declare_queue("full", arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
    desk.start()

    for flags, status, cause in [
        (["--key", "absent"], 1, "no queue 'absent'"),
        (["--exchange", "shop", "--key", "old"], 1, "unroutable"),
        (["--exchange", "absent", "--key", "new"], 1, "no exchange 'absent'"),
        (["--key", "full"], 1, "full"),
        (["--key", "k" * 256], 2, "255"),
        (["--key", "orders", "--header", "a=" + "x" * 100_000, "--header", "b=" + "x" * 100_000], 2, "frame_max"),
        (["--key", "orders", "--delay", "1h", "--header", "x-delay=5"], 2, "x-delay"),
        (["--key", "orders", "--ttl", "4000d"], 2, "TTL"),
    ]:
        assert cause in desk.run("send", *flags, "body", status=status).stderr
    assert desk.depth("orders") == 0


@pytest.mark.only("built_in")
@pytest.mark.parametrize("kind", ["direct", "x-delayed-message"])
def test_the_built_in_broker_delays_at_any_exchange(desk, kind):
    bound_exchange(desk, kind, {"x-delayed-type": "direct"})

    assert_waits(desk, "--exchange", "shop", "--key", "new")
    unroutable = desk.run("send", "--exchange", "shop", "--key", "old", "--delay", "1h", "body", status=1)
    assert "nothing was sent" in unroutable.stderr


@pytest.mark.only("rabbitmq")
def test_on_rabbitmq_a_delay_is_refused_until_the_exchange_has_a_twin(desk):
    bound_exchange(desk)
    desk.start()

    for flags in (["--exchange", "shop", "--key", "new"], ["--key", "orders"]):
        assert "restante delay enable" in desk.run("send", *flags, "--delay", "1h", "early", status=1).stderr
    assert kit.stays_empty(desk.amqp, "orders")

    desk.run("delay", "enable", "shop")
    assert_waits(desk, "--exchange", "shop", "--key", "new")


def test_a_time_that_has_passed_is_sent_at_once_and_says_so(desk):
    desk.declare_queue("orders")
    desk.start()

    assert "did not wait" in desk.run("send", "--key", "orders", "--at", "2020-01-01T00:00:00Z", "late").stderr
    assert desk.get("orders").body == b"late"
