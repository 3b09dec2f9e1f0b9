"""Celery's worker, with its control and event exchanges, on classic and on quorum queues."""

import json
import sys
import time

import pytest

import celery_shop
import kit
from broker import PATIENCE


@pytest.fixture(params=["classic", "quorum"])
def queue_type(request):
    return request.param


@pytest.fixture
def shop(broker, launch, queue_type):
    """The application as its callers see it, with a worker running."""
    launch(sys.executable, "celery_shop.py", AMQP_URL=broker.amqp_url, QUEUE_TYPE=queue_type)
    with celery_shop.create(broker.amqp_url, queue_type) as shop:
        kit.wait_until(lambda: shop.control.ping(timeout=0.5, limit=1), PATIENCE, "the worker to answer")
        # It answers pings before it has declared its delay queues, and runs tasks only after.
        shop.tasks["remind"].delay().get(PATIENCE)
        yield shop


def test_a_countdown_is_waited_out(shop, broker, queue_type):
    sent = time.time()
    result = shop.tasks["remind"].apply_async(countdown=3)
    assert result.get(PATIENCE) - sent >= 2.99
    if queue_type == "quorum":
        # Three seconds are two and one, in Celery's ladder of delay queues.
        spy = broker.declare().queue(bind="shop", key="#")
        shop.tasks["remind"].apply_async(countdown=3).get(PATIENCE)
        ladder = [("celery_delayed_0", "expired", 1), ("celery_delayed_1", "expired", 1)]
        assert kit.history(kit.get(broker.channel(), spy)) == ladder


def test_a_task_is_retried_until_it_succeeds_or_runs_out(shop):
    recovers, hopeless = shop.tasks["charge"].delay(failures=2), shop.tasks["charge"].delay(failures=3)
    assert recovers.get(PATIENCE) == 2
    with pytest.raises(TimeoutError, match="the bank did not answer"):
        hopeless.get(PATIENCE)


def test_a_rejected_task_reaches_the_dead_letter_exchange(shop, broker):
    channel = broker.channel()
    channel.exchange_declare(celery_shop.DEAD_LETTERS, "fanout", durable=True)
    dead = broker.declare().queue(bind=celery_shop.DEAD_LETTERS)
    result = shop.tasks["ship"].apply_async(["Nowhere Lane"], ignore_result=True)

    letter = kit.get(channel, dead, timeout=PATIENCE)
    assert (letter.headers["task"], letter.headers["id"]) == ("ship", result.id)
    assert json.loads(letter.body)[0] == ["Nowhere Lane"]
    assert kit.history(letter) == [("shop", "rejected", 1)]
