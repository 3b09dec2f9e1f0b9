"""A backlog of eight times the memory budget comes back from disk in order and intact."""

import random

import pytest

import kit
from broker import make_durable
from kit import publish

COUNT = 2000
PATIENCE = 60
either_mode = pytest.mark.parametrize("mode", [2, 1], ids=["persistent", "transient"])


@pytest.fixture
def broker(new_broker):
    return new_broker("--memory-budget", "1MiB").start()


def body_of(number):
    """About 4 KiB on average, and different for each number."""
    rng = random.Random(number)
    return rng.randbytes(rng.randrange(8400))


def fill(broker, key, exchange="", **properties):
    # One sync at the end, where confirms would wait for one a message.
    channel = broker.channel(confirm=False)
    for number in range(COUNT):
        publish(channel, key, body_of(number), exchange, message_id=str(number), **properties)
    make_durable(channel)


def assert_comes_back(broker, queue):
    channel = broker.channel()
    kit.wait_for_depth(channel, queue, COUNT, PATIENCE)
    inbox = kit.consume(channel, queue, auto_ack=True)
    kit.pump(channel, lambda: len(inbox) >= COUNT, PATIENCE)
    assert [int(message.properties.message_id) for message in inbox] == list(range(COUNT))
    assert [number for number, message in enumerate(inbox) if message.body != body_of(number)] == []
    assert kit.depth(channel, queue) == 0


@either_mode
def test_from_a_queue(broker, declare, mode):
    queue = declare.queue()
    fill(broker, queue, delivery_mode=mode)
    assert_comes_back(broker, queue)


@either_mode
def test_as_dead_letters(broker, declare, mode):
    queue, dead = declare.with_dead_letters({"x-message-ttl": 2000})
    fill(broker, queue, delivery_mode=mode)
    assert_comes_back(broker, dead)


@either_mode
def test_from_a_delayed_exchange(broker, declare, mode):
    exchange = declare.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    queue = declare.queue(bind=exchange)
    fill(broker, "", exchange, delivery_mode=mode, headers={"x-delay": 2000})
    assert_comes_back(broker, queue)


def test_after_a_restart(broker, declare, how):
    queue = declare.queue()
    fill(broker, queue, delivery_mode=2)
    broker.restart(how)
    assert_comes_back(broker, queue)


def test_a_transient_backlog_does_not_survive_for_having_been_on_disk(broker, declare, how):
    queue = declare.queue()
    fill(broker, queue, delivery_mode=1)
    broker.restart(how)
    assert kit.depth(broker.channel(), queue) == 0
