"""Where a quorum queue orders, limits and serves messages differently from a classic one."""

import pytest
from pika.exceptions import NackError

import kit
from kit import bodies, get, get_many, publish, reject_next

QUORUM = {"x-queue-type": "quorum"}
SINGLE = {"x-single-active-consumer": True}
BOTH_TYPES = pytest.mark.parametrize("kind", [{}, QUORUM], ids=["classic", "quorum"])


def fill(channel, queue, text):
    """Publishes each character as a message; capitals get priority 9."""
    for letter in text:
        publish(channel, queue, letter.encode(), priority=9 if letter.isupper() else None)


def text(messages):
    return b"".join(bodies(messages)).decode()


@pytest.mark.parametrize(("limit", "order"), [(20, "cabde"), (-1, "decab")], ids=["with a limit", "without"])
def test_requeued_messages_line_up_as_returned_in_front_with_a_limit_and_behind_without(
    declare, confirmed, limit, order
):
    queue = declare.queue(QUORUM | {"x-delivery-limit": limit})
    fill(confirmed, queue, "abcde")
    held = get_many(confirmed, queue, 3, auto_ack=False)
    for count, index in enumerate((2, 0, 1), start=3):
        confirmed.basic_reject(held[index].tag, requeue=True)
        kit.wait_for_depth(confirmed, queue, count)
    assert text(get_many(confirmed, queue, 5)) == order


def test_a_requeued_message_goes_before_a_higher_priority(declare, confirmed):
    queue = declare.queue(QUORUM)
    fill(confirmed, queue, "ab")
    held = get(confirmed, queue, auto_ack=False)
    fill(confirmed, queue, "C")
    confirmed.basic_reject(held.tag, requeue=True)
    kit.wait_for_depth(confirmed, queue, 3)
    assert text(get_many(confirmed, queue, 3)) == "aCb"


def test_there_are_two_priorities_and_high_begins_at_five(declare, confirmed):
    queue = declare.queue(QUORUM)
    for priority in (None, 4, 0, 5, 200):
        publish(confirmed, queue, priority=priority)
    assert [m.properties.priority for m in get_many(confirmed, queue, 5)] == [5, 200, None, 4, 0]


@pytest.mark.parametrize(
    ("sent", "received"), [("abcDEFGHI", "DEaFGbHIc"), ("ABCDEfg", "ABCDEfg"), ("ABCdeFGHI", "ABCFGdHIe")]
)
def test_every_third_delivery_is_the_oldest_message_whatever_its_priority(declare, confirmed, sent, received):
    queue = declare.queue(QUORUM)
    fill(confirmed, queue, sent)
    assert text(get_many(confirmed, queue, len(sent))) == received


def test_recover_counts_as_a_failed_delivery(declare, confirmed):
    queue = declare.queue(QUORUM)
    publish(confirmed, queue)
    assert get(confirmed, queue, auto_ack=False).headers == {}
    confirmed.basic_recover(requeue=True)
    assert get(confirmed, queue).headers == {"x-delivery-count": 1}


@pytest.mark.parametrize("requeue", [False, True], ids=["rejected", "delivery_limit"])
def test_a_dead_letter_does_not_carry_the_delivery_count(declare, confirmed, requeue):
    queue, dead = declare.with_dead_letters(QUORUM | {"x-delivery-limit": 1})
    publish(confirmed, queue)
    reject_next(confirmed, queue, requeue=True)
    reject_next(confirmed, queue, requeue=requeue)
    assert "x-delivery-count" not in get(confirmed, dead).headers


def test_a_published_delivery_count_is_shown_on_the_first_delivery(declare, confirmed):
    queue = declare.queue(QUORUM)
    publish(confirmed, queue, headers={"x-delivery-count": 9})
    assert get(confirmed, queue).headers == {"x-delivery-count": 9}


@pytest.mark.parametrize(("limit", "reason"), [("x-message-ttl", "expired"), ("x-max-length", "maxlen")])
def test_a_limit_of_zero_serves_a_waiting_consumer_and_keeps_nothing(declare, confirmed, limit, reason):
    queue, dead = declare.with_dead_letters(QUORUM | {limit: 0})
    fill(confirmed, queue, "a")
    assert kit.history(get(confirmed, dead)) == [(queue, reason, 1)]
    inbox = kit.consume(confirmed, queue)
    fill(confirmed, queue, "b")
    kit.pump(confirmed, lambda: inbox)
    assert text(inbox) == "b"


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_length_limits_count_ready_messages_and_drop_requeued_ones_first(declare, confirmed, limit):
    queue, dead = declare.with_dead_letters(QUORUM | {limit: 2})
    fill(confirmed, queue, "ab")
    held = get_many(confirmed, queue, 2, auto_ack=False)
    fill(confirmed, queue, "cd")
    assert (kit.depth(confirmed, queue), kit.depth(confirmed, dead)) == (2, 0)
    confirmed.basic_nack(held[-1].tag, multiple=True, requeue=True)
    assert text(get_many(confirmed, dead, 2)) == "ab"
    assert text(kit.drain(confirmed, queue)) == "cd"


def test_purge_and_delete_count_only_ready_messages(declare, confirmed):
    queue = declare.queue(QUORUM)
    fill(confirmed, queue, "abc")
    get(confirmed, queue, auto_ack=False)
    assert confirmed.queue_purge(queue).method.message_count == 2
    fill(confirmed, queue, "d")
    assert confirmed.queue_delete(queue).method.message_count == 1


@pytest.mark.parametrize("condition", ["if_unused", "if_empty"])
def test_conditional_delete_is_540(declare, channel, condition):
    queue = declare.queue(QUORUM)
    with kit.connection_error(540):
        channel.queue_delete(queue, **{condition: True})


def test_consuming_under_a_global_prefetch_is_540(declare, channel):
    queue = declare.queue(QUORUM)
    channel.basic_qos(prefetch_count=1, global_qos=True)
    with kit.connection_error(540):
        kit.consume(channel, queue)


@pytest.mark.parametrize("lift", [{"prefetch_count": 0, "global_qos": True}, {"prefetch_count": 5}], ids=str)
def test_a_global_prefetch_that_was_lifted_is_no_obstacle(declare, channel, lift):
    channel.basic_qos(prefetch_count=1, global_qos=True)
    channel.basic_qos(**lift)
    kit.consume(channel, declare.queue(QUORUM))


def test_the_exclusive_flag_of_a_consumer_is_ignored(declare, channel):
    queue = declare.queue(QUORUM)
    kit.consume(channel, queue, exclusive=True)
    kit.consume(channel, queue, exclusive=True)


class TestSingleActiveConsumer:
    def test_get_is_405_on_a_quorum_queue_and_works_on_a_classic_one(self, declare, channel):
        assert kit.try_get(channel, declare.queue(SINGLE)) is None
        with kit.channel_error(405):
            channel.basic_get(declare.queue(QUORUM | SINGLE))

    def test_an_exclusive_consumer_is_403_on_a_classic_queue(self, declare, channel):
        with kit.channel_error(403):
            kit.consume(channel, declare.queue(SINGLE), exclusive=True)

    def test_a_higher_priority_takes_over_a_quorum_queue_once_nothing_is_held(self, declare, confirmed):
        queue = declare.queue(QUORUM | SINGLE)
        low = kit.consume(confirmed, queue)
        fill(confirmed, queue, "a")
        kit.pump(confirmed, lambda: low)
        high = kit.consume(confirmed, queue, arguments={"x-priority": 5})
        fill(confirmed, queue, "b")
        kit.pump(confirmed)
        assert (text(low), text(high)) == ("a", "")
        confirmed.basic_ack(low[0].tag)
        kit.pump(confirmed, lambda: high)
        assert (text(low), text(high)) == ("a", "b")

    def test_a_higher_priority_does_not_take_over_a_classic_queue(self, declare, confirmed):
        queue = declare.queue(SINGLE)
        low = kit.consume(confirmed, queue)
        high = kit.consume(confirmed, queue, arguments={"x-priority": 5})
        fill(confirmed, queue, "a")
        kit.pump(confirmed, lambda: low or high)
        assert (text(low), text(high)) == ("a", "")

    @BOTH_TYPES
    def test_the_successor_is_the_highest_priority_and_does_not_wait_for_held_messages(self, declare, confirmed, kind):
        queue = declare.queue(kind | SINGLE)
        first, low, high = (
            kit.consume(confirmed, queue, consumer_tag=f"c{priority}", arguments={"x-priority": priority})
            for priority in (9, 0, 5)
        )
        fill(confirmed, queue, "a")
        kit.pump(confirmed, lambda: first)
        confirmed.basic_cancel("c9")
        fill(confirmed, queue, "b")
        kit.pump(confirmed, lambda: low or high)
        assert (text(low), text(high)) == ("", "b")

    @BOTH_TYPES
    def test_deleting_the_queue_cancels_waiting_consumers_too(self, declare, channel, kind):
        queue, cancelled = declare.queue(kind | SINGLE), []
        channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
        for tag in ("active", "waiting"):
            kit.consume(channel, queue, consumer_tag=tag)
        declare.channel.queue_delete(queue)
        kit.pump(channel, lambda: len(cancelled) == 2)
        assert sorted(cancelled) == ["active", "waiting"]


def test_reject_publish_takes_messages_again_once_the_queue_has_drained(declare, confirmed):
    queue = declare.queue(QUORUM | {"x-max-length": 2, "x-overflow": "reject-publish"})
    with pytest.raises(NackError):
        fill(confirmed, queue, "a" * 20)
    kit.drain(confirmed, queue)

    def accepted():
        try:
            fill(confirmed, queue, "b")
        except NackError:
            return False
        return True

    kit.wait_until(accepted)
    assert text(kit.drain(confirmed, queue)) == "b"
