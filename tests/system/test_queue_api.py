"""GET /api/queues/{vhost}/{name}, as a monitor written for RabbitMQ calls it."""

from urllib.parse import quote

import pytest

import kit
from kit import publish

COUNTS = ("messages", "messages_ready", "messages_unacknowledged", "consumers")


def fetch(broker, queue, vhost="/", account=("guest", "guest")):
    return broker.request("GET", f"/api/queues/{quote(vhost, safe='')}/{quote(queue, safe='')}", account=account)


def counts(broker, queue):
    """From one request, with no polling: RabbitMQ's counts lag by seconds, and these must not."""
    response = fetch(broker, queue)
    assert response.status_code == 200
    return tuple(response.json()[key] for key in COUNTS)


@pytest.mark.parametrize("auth", [None, ("guest", "wrong"), ("nobody", "guest")], ids=str)
def test_without_a_valid_account_it_is_401_whether_or_not_the_queue_exists(broker, declare, auth):
    assert [fetch(broker, queue, account=auth).status_code for queue in (declare.queue(), "nonesuch")] == [401, 401]


def test_a_missing_queue_or_virtual_host_is_404(broker, declare):
    for response in (fetch(broker, "nonesuch"), fetch(broker, declare.queue(), vhost="nonesuch")):
        assert (response.status_code, response.json()["error"]) == (404, "Object Not Found")


def test_it_describes_a_queue_whose_name_needs_escaping(broker, declare):
    queue = declare.queue({"x-max-length": 5}, name=declare.name("a/b c+é%"))
    response = fetch(broker, queue)
    assert response.headers["Content-Type"].startswith("application/json")
    described = response.json()
    assert (described["name"], described["vhost"], described["durable"]) == (queue, "/", True)
    assert described["arguments"]["x-max-length"] == 5


def test_counts_are_present_and_current_from_the_first_request(broker, declare):
    queue, channel = declare.queue(), broker.channel()
    assert counts(broker, queue) == (0, 0, 0, 0)

    for _ in range(3):
        publish(channel, queue)
    assert counts(broker, queue) == (3, 3, 0, 0)

    channel.basic_qos(prefetch_count=1)
    inbox = kit.consume(channel, queue)
    kit.pump(channel, lambda: inbox)
    assert counts(broker, queue) == (3, 2, 1, 1)

    channel.basic_cancel(inbox[0].method.consumer_tag)
    channel.basic_ack(inbox[0].tag)
    kit.sync(channel)
    assert counts(broker, queue) == (2, 2, 0, 0)


def test_counts_are_current_straight_after_a_restart(broker, declare, how):
    queue = declare.queue()
    publish(broker.channel(), queue, delivery_mode=2)
    broker.restart(how)
    assert counts(broker, queue) == (1, 1, 0, 0)
