"""Restante's own ways to schedule a message: x-scheduled-time, x-delay-target and x-opt-delivery-time."""

import math
import time
from datetime import UTC, datetime, timedelta, timezone

import pika
import pytest

import kit
from kit import Field, Stopwatch, bodies, get, get_many, history, publish

pytestmark = pytest.mark.beyond

#: Longer than any wait in a test, so a message that arrives was not held for it.
LONG = 600_000

#: Each turns whole Unix seconds into a value of x-scheduled-time.
SPELLINGS = {
    "RFC 3339 in UTC": lambda due: datetime.fromtimestamp(due, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    "RFC 3339 east": lambda due: datetime.fromtimestamp(due, timezone(timedelta(hours=5, minutes=30))).isoformat(),
    "RFC 3339 west": lambda due: datetime.fromtimestamp(due, timezone(timedelta(hours=-8))).isoformat(),
    "Unix seconds": lambda due: due,
    "Unix milliseconds": lambda due: due * 1000,
    "AMQP timestamp": lambda due: datetime.fromtimestamp(due, UTC),
}
every_spelling = pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)


def soon():
    """A whole Unix second, one to two seconds from now."""
    return math.ceil(time.time()) + 1


def has_come(due):
    # A broker may round its clock to whole milliseconds.
    return time.time() >= due - 0.005


def send(channel, exchange, headers, body=b"m", key="k", **options):
    with kit.sending_fields():
        publish(channel, key, body, exchange, headers=headers, **options)


@pytest.fixture
def route(declare):
    """(exchange, queue): a direct delayed exchange with one queue bound by "k"."""
    exchange = declare.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    return exchange, declare.queue(bind=exchange, key="k")


@pytest.mark.delayed_exchange
class TestScheduledTime:
    @every_spelling
    def test_a_message_is_held_until_that_time(self, route, channel, spell):
        exchange, queue = route
        due = soon()
        send(channel, exchange, {"x-scheduled-time": spell(due)})
        assert get(channel, queue).body == b"m"
        assert has_come(due)

    @every_spelling
    def test_a_time_in_the_past_means_at_once(self, route, confirmed, spell):
        exchange, queue = route
        send(confirmed, exchange, {"x-scheduled-time": spell(soon() - 3600)})
        assert kit.depth(confirmed, queue) == 1

    def test_a_fraction_of_a_second_counts(self, route, channel):
        exchange, queue = route
        due = soon() - 0.25
        send(channel, exchange, {"x-scheduled-time": datetime.fromtimestamp(due, UTC).isoformat()})
        assert get(channel, queue).body == b"m"
        assert has_come(due)

    @pytest.mark.parametrize("due", ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59.9999999-08:00"])
    def test_the_last_day_of_the_calendar_is_a_time_like_any_other(self, route, confirmed, due):
        exchange, queue = route
        send(confirmed, exchange, {"x-scheduled-time": due})
        assert kit.stays_empty(confirmed, queue)

    def test_numbers_are_milliseconds_from_ten_to_the_eleventh_up(self, route, confirmed):
        exchange, queue = route
        send(confirmed, exchange, {"x-scheduled-time": 10**11 - 1}, b"the year 5138")
        send(confirmed, exchange, {"x-scheduled-time": 10**11}, b"the year 1973")
        assert get(confirmed, queue).body == b"the year 1973"
        assert kit.stays_empty(confirmed, queue)

    @pytest.mark.parametrize("delay", [1, LONG], ids=["shorter", "longer"])
    def test_it_beats_x_delay(self, route, channel, delay):
        exchange, queue = route
        due = soon()
        send(channel, exchange, {"x-scheduled-time": due, "x-delay": delay})
        assert get(channel, queue).body == b"m"
        assert has_come(due)

    def test_a_time_in_the_past_beats_x_delay_too(self, route, channel):
        exchange, queue = route
        send(channel, exchange, {"x-scheduled-time": soon() - 3600, "x-delay": LONG})
        assert get(channel, queue).body == b"m"

    @pytest.mark.parametrize("value", ["tomorrow", "", "2030-13-01T00:00:00Z", None, Field("d", math.nan)], ids=repr)
    def test_an_unreadable_time_closes_the_channel_with_406(self, route, confirmed, value):
        exchange, queue = route
        with kit.channel_error(406) as caught:
            send(confirmed, exchange, {"x-scheduled-time": value})
        assert "x-scheduled-time" in caught.value.reply_text
        assert kit.stays_empty(confirmed.connection.channel(), queue)


@pytest.mark.delayed_exchange
class TestDelayTarget:
    def test_the_named_queue_gets_the_message_in_place_of_the_bound_one(self, route, declare, channel):
        exchange, bound = route
        target = declare.queue()
        watch = Stopwatch()
        send(channel, exchange, {"x-delay": 400, "x-delay-target": target})
        assert get(channel, target).body == b"m"
        assert watch.has_run(400)
        assert kit.stays_empty(channel, bound)

    def test_it_needs_no_binding_even_for_a_mandatory_publish(self, route, declare, confirmed):
        exchange, _ = route
        target, due = declare.queue(), soon()
        send(confirmed, exchange, {"x-scheduled-time": due, "x-delay-target": target}, key="unbound", mandatory=True)
        assert get(confirmed, target).body == b"m"
        assert has_come(due)


@pytest.mark.delayed_exchange
class TestDelayedPublish:
    @pytest.mark.parametrize("delay", [None, "soon", "", Field("d", math.nan), Field("f", math.nan)], ids=repr)
    def test_an_unreadable_delay_closes_only_the_channel_with_406(self, route, confirmed, delay):
        """RabbitMQ ends the whole connection with 541."""
        exchange, queue = route
        with kit.channel_error(406) as caught:
            send(confirmed, exchange, {"x-delay": delay})
        assert "x-delay" in caught.value.reply_text
        assert kit.stays_empty(confirmed.connection.channel(), queue)

    def test_a_mandatory_message_with_no_binding_yet_is_returned_and_held_all_the_same(self, route, confirmed):
        exchange, queue = route
        watch = Stopwatch()
        with pytest.raises(pika.exceptions.UnroutableError) as caught:
            send(confirmed, exchange, {"x-delay": 2500}, key="late", mandatory=True)
        assert [(m.method.reply_code, m.body) for m in caught.value.messages] == [(312, b"m")]
        confirmed.queue_bind(queue, exchange, "late")
        assert get(confirmed, queue).body == b"m"
        assert watch.has_run(2500)


@pytest.mark.parametrize("kind", ["classic", "quorum"])
class TestDeliveryTime:
    """x-opt-delivery-time, in Unix milliseconds, as RabbitMQ 4.4 defines it for quorum queues."""

    @pytest.fixture
    def queue(self, declare, kind):
        return declare.queue({"x-queue-type": kind})

    def test_a_consumer_gets_the_message_at_that_time_as_a_first_delivery(self, queue, channel):
        inbox, due = kit.consume(channel, queue), soon()
        send(channel, "", {"x-opt-delivery-time": due * 1000}, key=queue)
        (message,) = kit.pump(channel, lambda: inbox)
        assert has_come(due)
        assert (message.body, message.method.redelivered, history(message)) == (b"m", False, [])

    def test_messages_pass_one_that_waits_and_arrive_in_order_of_due_time(self, queue, channel):
        due_ms = (soon() + 1) * 1000
        for body, at in ((b"much later", due_ms + LONG), (b"later", due_ms + 300), (b"sooner", due_ms)):
            send(channel, "", {"x-opt-delivery-time": at}, body, queue)
        publish(channel, queue, b"now")
        assert bodies(get_many(channel, queue, 3)) == [b"now", b"sooner", b"later"]
        assert kit.try_get(channel, queue) is None

    def test_a_time_in_the_past_means_at_once(self, queue, confirmed):
        send(confirmed, "", {"x-opt-delivery-time": soon() * 1000 - LONG}, key=queue)
        assert bodies(kit.drain(confirmed, queue)) == [b"m"]
