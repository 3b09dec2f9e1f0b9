"""What survives a crash or a clean stop, and what does not."""

import time

import pytest

import kit
from broker import make_durable, unique_name
from kit import Stopwatch, bodies, drain, get, get_many, history, publish, reject_next

QUORUM = {"x-queue-type": "quorum"}
DAY_MS = 86_400_000


@pytest.fixture
def route(declare):
    """(exchange, queue): a delayed exchange with one queue bound."""
    exchange = declare.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    return exchange, declare.queue(bind=exchange)


def schedule(channel, exchange, body, delay):
    publish(channel, "", body, exchange, delivery_mode=2, headers={"x-delay": delay})


class TestTopology:
    def test_durable_exchanges_queues_bindings_and_arguments_survive(self, broker, declare, how):
        front, topic = declare.exchange("fanout"), declare.exchange("topic")
        declare.channel.exchange_bind(topic, front)
        queue, dead = declare.with_dead_letters({"x-max-length": 1}, bind=topic, key="a.*")
        broker.restart(how)
        channel = broker.channel()
        for key in ("a.1", "b.1", "a.2"):
            publish(channel, key, key.encode(), front)
        assert get(channel, dead).body == b"a.1"
        assert bodies(drain(channel, queue)) == [b"a.2"]

    def test_non_durable_and_exclusive_entities_go(self, broker, how):
        channel = broker.channel()
        transient, exclusive, exchange = map(unique_name, ("transient", "exclusive", "x"))
        channel.queue_declare(transient)
        channel.queue_declare(exclusive, durable=True, exclusive=True)
        channel.exchange_declare(exchange)
        publish(channel, transient, delivery_mode=2)
        make_durable(channel)
        broker.restart(how)
        for queue in (transient, exclusive):
            with kit.channel_error(404):
                broker.channel().queue_declare(queue, passive=True)
        with kit.channel_error(404):
            broker.channel().exchange_declare(exchange, passive=True)

    def test_deletions_and_unbindings_stay_done(self, broker, declare, how):
        exchange, channel = declare.exchange(), broker.channel()
        unbound, deleted, reborn = declare.queue(bind=exchange), declare.queue(), declare.queue()
        publish(channel, reborn, delivery_mode=2)
        channel.queue_unbind(unbound, exchange, "")
        for queue in (deleted, reborn):
            channel.queue_delete(queue)
        channel.queue_declare(reborn, durable=True)
        broker.restart(how)
        channel = broker.channel()
        publish(channel, "", exchange=exchange)
        assert [kit.depth(channel, queue) for queue in (unbound, reborn)] == [0, 0]
        with kit.channel_error(404):
            channel.queue_declare(deleted, passive=True)


class TestMessages:
    def test_persistent_messages_survive_in_order_and_transient_ones_go(self, broker, declare, how):
        queue, channel = declare.queue(), broker.channel()
        for number in range(10):
            publish(channel, queue, b"%d" % number, delivery_mode=1 + number % 2)
        broker.restart(how)
        assert bodies(drain(broker.channel(), queue)) == [b"1", b"3", b"5", b"7", b"9"]

    def test_a_quorum_queue_keeps_transient_messages_too(self, broker, declare, how):
        queue = declare.queue(QUORUM)
        publish(broker.channel(), queue, b"m", delivery_mode=1)
        broker.restart(how)
        assert get(broker.channel(), queue).body == b"m"

    def test_a_message_keeps_its_body_properties_and_route(self, broker, declare, how):
        exchange = declare.exchange()
        queue, body = declare.queue(bind=exchange, key="k"), bytes(range(256))
        properties = {"delivery_mode": 2, "message_id": "id", "priority": 3, "headers": {"nested": {"list": [1, "a"]}}}
        publish(broker.channel(), "k", body, exchange, **properties)
        broker.restart(how)
        message = get(broker.channel(), queue)
        assert (message.method.exchange, message.method.routing_key, message.body) == (exchange, "k", body)
        assert {key: getattr(message.properties, key) for key in properties} == properties

    def test_acked_and_purged_messages_stay_gone_and_unacked_ones_return(self, broker, declare, how):
        queue, channel = declare.queue(), broker.channel()
        publish(channel, queue, b"purged", delivery_mode=2)
        channel.queue_purge(queue)
        for body in (b"unacked", b"acked", b"ready"):
            publish(channel, queue, body, delivery_mode=2)
        _, acked = get_many(channel, queue, 2, auto_ack=False)
        channel.basic_ack(acked.tag)
        make_durable(channel)
        broker.restart(how)
        messages = drain(broker.channel(), queue)
        assert bodies(messages) == [b"unacked", b"ready"]
        assert messages[0].method.redelivered

    def test_a_dead_letter_is_in_one_place_with_the_same_headers(self, broker, declare, how):
        work, dead = declare.with_dead_letters()
        waiting, channel = declare.queue(kit.dead_letter_to(work)), broker.channel()
        publish(channel, waiting, b"m", delivery_mode=2, expiration="50")
        reject_next(channel, work)
        before = get(channel, dead, auto_ack=False)
        make_durable(channel)
        broker.restart(how)
        channel = broker.channel()
        (after,) = drain(channel, dead)
        assert history(after) == [(work, "rejected", 1), (waiting, "expired", 1)]
        assert (after.body, after.headers) == (b"m", before.headers)
        assert [kit.depth(channel, queue) for queue in (waiting, work)] == [0, 0]

    def test_a_letter_that_waits_for_room_goes_on_waiting(self, broker, declare, how):
        full = declare.queue({"x-max-length": 1, "x-overflow": "reject-publish"})
        queue, channel = declare.queue(kit.dead_letter_to(full)), broker.channel()
        publish(channel, full, b"occupant", delivery_mode=2)
        publish(channel, queue, b"letter", delivery_mode=2)
        reject_next(channel, queue)
        make_durable(channel)
        broker.restart(how)
        occupant, letter = get_many(broker.channel(), full, 2)
        assert (occupant.body, letter.body, history(letter)) == (b"occupant", b"letter", [(queue, "rejected", 1)])

    def test_a_delivery_count_goes_on_toward_the_limit(self, broker, declare, how):
        queue, dead = declare.with_dead_letters({**QUORUM, "x-delivery-limit": 2})
        channel = broker.channel()
        publish(channel, queue, delivery_mode=2)
        for _ in range(2):
            reject_next(channel, queue, requeue=True)
        make_durable(channel)
        broker.restart(how)
        channel = broker.channel()
        assert reject_next(channel, queue, requeue=True).headers["x-delivery-count"] == 2
        assert history(get(channel, dead)) == [(queue, "delivery_limit", 1)]


class TestTime:
    def test_delayed_messages_survive_and_are_not_early(self, broker, route, how):
        (exchange, queue), channel = route, broker.channel()
        schedule(channel, exchange, b"tomorrow", DAY_MS)
        watch = Stopwatch()
        schedule(channel, exchange, b"soon", 2500)
        broker.restart(how)
        channel = broker.channel()
        message = get(channel, queue)
        assert watch.has_run(2500)
        assert (message.body, message.headers["x-delay"]) == (b"soon", -2500)
        assert kit.stays_empty(channel, queue)

    def test_a_released_message_is_not_released_again(self, broker, route, how):
        (exchange, queue), channel = route, broker.channel()
        schedule(channel, exchange, b"m", 50)
        kit.wait_for_depth(channel, queue, 1)
        broker.restart(how)
        channel = broker.channel()
        assert get(channel, queue).body == b"m"
        assert kit.stays_empty(channel, queue)

    def test_a_queue_goes_on_holding_a_message_until_its_delivery_time(self, broker, declare, how):
        queue, watch = declare.queue(), Stopwatch()
        headers = {"x-opt-delivery-time": int(time.time() * 1000) + 2500}
        publish(broker.channel(), queue, b"m", delivery_mode=2, headers=headers)
        broker.restart(how)
        assert get(broker.channel(), queue).body == b"m"
        assert watch.has_run(2500)

    @pytest.mark.parametrize(
        ("arguments", "expiration"), [({"x-message-ttl": 2000}, None), ({}, "2000")], ids=["queue TTL", "message TTL"]
    )
    def test_what_expired_during_downtime_is_dead_lettered(self, broker, declare, how, arguments, expiration):
        (queue, dead), channel = declare.with_dead_letters(arguments), broker.channel()
        for body in (b"1", b"2"):
            publish(channel, queue, body, delivery_mode=2, expiration=expiration)
        broker.stop(how)
        time.sleep(2)
        channel = broker.start().channel()
        assert kit.try_get(channel, queue) is None, "the TTL started again"
        letters = get_many(channel, dead, 2)
        assert bodies(letters) == [b"1", b"2"]
        assert [history(letter) for letter in letters] == [[(queue, "expired", 1)]] * 2

    def test_what_fell_due_during_downtime_is_released_in_order(self, broker, route, how):
        (exchange, queue), channel = route, broker.channel()
        now_ms = int(time.time() * 1000)
        publish(channel, "", b"second", exchange, delivery_mode=2, headers={"x-scheduled-time": now_ms + 2000})
        publish(channel, "", b"first", exchange, delivery_mode=2, headers={"x-scheduled-time": now_ms + 1900})
        schedule(channel, exchange, b"third", 2000)
        broker.stop(how)
        time.sleep(2)
        channel = broker.start().channel()
        # This one would overtake the third if delays started again.
        schedule(channel, exchange, b"new", 100)
        assert bodies(get_many(channel, queue, 4)) == [b"first", b"second", b"third", b"new"]

    def test_far_deadlines_leave_the_broker_idle(self, broker, route, how):
        (exchange, queue), channel = route, broker.channel()
        for delay in (DAY_MS, 2**31, 2**32, 3650 * DAY_MS):
            schedule(channel, exchange, b"far", delay)
        publish(channel, queue, b"long-lived", delivery_mode=2, expiration=str(3650 * DAY_MS))
        broker.restart(how)
        before = broker.cpu_seconds()
        time.sleep(3)
        # A spinning loop would take a large share even of a busy machine.
        assert broker.cpu_seconds() - before < 0.5
        assert bodies(drain(broker.channel(), queue)) == [b"long-lived"]
