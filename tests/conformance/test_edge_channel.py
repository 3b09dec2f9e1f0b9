"""Corners of a channel's state: delivery tags, the two prefetch limits, transactions and direct reply-to."""

import pytest

import kit
from kit import bodies, get, get_many, publish

REPLY_TO = "amq.rabbitmq.reply-to"


@pytest.fixture
def filled(declare, confirmed):
    """A factory of queues that hold the messages 1, 2, ... `count`."""

    def make(count, arguments=None):
        queue = declare.queue(arguments)
        for number in range(1, count + 1):
            publish(confirmed, queue, b"%d" % number)
        return queue

    return make


def settles_at(channel, count, *inboxes):
    """True when the inboxes together reach `count` deliveries and get no more."""
    kit.pump(channel, lambda: sum(map(len, inboxes)) >= count)
    kit.pump(channel)
    return sum(map(len, inboxes)) == count


class TestTags:
    def test_a_multiple_ack_passes_over_settled_tags(self, filled, channel, confirmed):
        queue = filled(4)
        get_many(channel, queue, 4, auto_ack=False)
        channel.basic_ack(2)
        channel.basic_ack(3, multiple=True)
        channel.close()
        assert get(confirmed, queue).body == b"4"
        assert kit.depth(confirmed, queue) == 0

    def test_a_multiple_ack_of_a_settled_tag_is_406_and_acks_nothing(self, filled, channel, confirmed):
        queue = filled(3)
        get_many(channel, queue, 3, auto_ack=False)
        channel.basic_ack(2)
        with kit.channel_error(406):
            channel.basic_ack(2, multiple=True)
            kit.sync(channel)
        assert bodies(get_many(confirmed, queue, 2)) == [b"1", b"3"]

    def test_tag_zero_with_multiple_means_everything_even_when_that_is_nothing(self, filled, channel):
        channel.basic_ack(0, multiple=True)
        channel.basic_nack(0, multiple=True)
        queue = filled(2)
        get_many(channel, queue, 2, auto_ack=False)
        channel.basic_nack(0, multiple=True, requeue=True)
        assert bodies(get_many(channel, queue, 2)) == [b"1", b"2"]

    def test_recover_ends_the_old_tags(self, filled, channel):
        held = get(channel, filled(1), auto_ack=False)
        channel.basic_recover(requeue=True)
        with kit.channel_error(406):
            channel.basic_ack(held.tag)
            kit.sync(channel)

    def test_delete_if_empty_does_not_count_held_messages(self, filled, channel):
        queue = filled(1)
        get(channel, queue, auto_ack=False)
        assert channel.queue_delete(queue, if_empty=True).method.message_count == 0

    def test_get_works_beside_an_exclusive_consumer(self, filled, channel, confirmed):
        queue = filled(2)
        channel.basic_qos(prefetch_count=1)
        inbox = kit.consume(channel, queue, exclusive=True)
        kit.pump(channel, lambda: inbox)
        assert get(confirmed, queue).body == b"2"


class TestPrefetch:
    def test_both_limits_hold_when_the_global_one_is_set_last(self, filled, channel):
        channel.basic_qos(prefetch_count=2)
        channel.basic_qos(prefetch_count=3, global_qos=True)
        first = kit.consume(channel, filled(4))
        assert settles_at(channel, 2, first)
        assert settles_at(channel, 1, kit.consume(channel, filled(4)))

    def test_setting_the_consumer_limit_lifts_the_global_one(self, filled, channel):
        channel.basic_qos(prefetch_count=3, global_qos=True)
        channel.basic_qos(prefetch_count=2)
        assert settles_at(channel, 4, kit.consume(channel, filled(4)), kit.consume(channel, filled(4)))

    def test_lifting_the_global_limit_keeps_the_consumer_limit(self, filled, channel):
        channel.basic_qos(prefetch_count=2)
        channel.basic_qos(prefetch_count=0, global_qos=True)
        assert settles_at(channel, 2, kit.consume(channel, filled(4)))

    def test_a_consumer_that_reuses_a_cancelled_tag_starts_with_a_whole_allowance(self, filled, channel):
        queue = filled(3)
        channel.basic_qos(prefetch_count=1)
        old = kit.consume(channel, queue, consumer_tag="same")
        kit.pump(channel, lambda: old)
        channel.basic_cancel("same")
        assert settles_at(channel, 1, kit.consume(channel, queue, consumer_tag="same"))


class TestTransactions:
    @pytest.fixture
    def tx(self, channel):
        channel.tx_select()
        return channel

    def test_a_second_select_keeps_the_open_transaction(self, declare, tx):
        queue = declare.queue()
        publish(tx, queue, b"m")
        tx.tx_select()
        tx.tx_commit()
        assert get(tx, queue).body == b"m"

    def test_an_unknown_tag_or_a_missing_exchange_fails_before_the_commit(self, tx, name):
        other = tx.connection.channel()
        other.tx_select()
        with kit.channel_error(406):
            tx.basic_ack(7)
            kit.sync(tx)
        with kit.channel_error(404):
            publish(other, "", exchange=name())
            kit.sync(other)

    def test_acking_twice_is_406_and_undoes_the_first_ack(self, filled, tx, confirmed):
        queue = filled(1)
        held = get(tx, queue, auto_ack=False)
        with kit.channel_error(406):
            tx.basic_ack(held.tag)
            tx.basic_ack(held.tag)
            kit.sync(tx)
        assert get(confirmed, queue).method.redelivered

    def test_an_ack_frees_prefetch_only_at_commit(self, filled, tx):
        tx.basic_qos(prefetch_count=1)
        inbox = kit.consume(tx, filled(2))
        kit.pump(tx, lambda: inbox)
        tx.basic_ack(inbox[0].tag)
        assert settles_at(tx, 1, inbox)
        tx.tx_commit()
        kit.pump(tx, lambda: len(inbox) == 2)

    def test_a_requeue_waits_for_the_commit(self, filled, tx):
        queue = filled(1)
        kit.reject_next(tx, queue, requeue=True)
        assert kit.stays_empty(tx, queue)
        tx.tx_commit()
        assert get(tx, queue).method.redelivered

    def test_recover_acts_at_once_and_spares_what_the_transaction_acked(self, filled, tx):
        queue = filled(2)
        held = get_many(tx, queue, 2, auto_ack=False)
        tx.basic_ack(held[0].tag)
        tx.basic_recover(requeue=True)
        assert get(tx, queue).body == b"2"
        tx.tx_commit()
        assert kit.try_get(tx, queue) is None

    def test_a_mandatory_message_is_returned_at_commit_and_never_after_a_rollback(self, tx, name):
        returned = []
        tx.add_on_return_callback(lambda *delivery: returned.append(delivery[-1]))
        publish(tx, name(), b"rolled back", mandatory=True)
        tx.tx_rollback()
        publish(tx, name(), b"committed", mandatory=True)
        kit.pump(tx)
        assert returned == []
        tx.tx_commit()
        kit.pump(tx, lambda: returned)
        assert returned == [b"committed"]

    def test_a_full_queue_fails_the_commit_with_406_and_the_rest_takes_effect(self, declare, tx, confirmed):
        small, other = declare.queue({"x-max-length": 1, "x-overflow": "reject-publish"}), declare.queue()
        for queue, body in ((small, b"fits"), (small, b"refused"), (other, b"elsewhere")):
            publish(tx, queue, body)
        with kit.channel_error(406) as caught:
            tx.tx_commit()
        assert caught.value.reply_text == "PRECONDITION_FAILED - partial tx completion"
        assert get(confirmed, other).body == b"elsewhere"
        assert bodies(kit.drain(confirmed, small)) == [b"fits"]


class TestDirectReplyTo:
    @pytest.fixture
    def asked(self, declare, channel, confirmed):
        """A factory: `channel` starts a reply consumer and sends a request. Returns (address, replies)."""
        queue = declare.queue()

        def ask():
            replies = kit.consume(channel, REPLY_TO, auto_ack=True, consumer_tag="replies")
            publish(channel, queue, reply_to=REPLY_TO)
            return get(confirmed, queue).properties.reply_to, replies

        return ask

    @pytest.mark.parametrize("passive", [False, True])
    def test_the_pseudo_queue_can_be_declared_and_deleted(self, channel, passive):
        answer = channel.queue_declare(REPLY_TO, passive=passive).method
        assert (answer.queue, answer.message_count, answer.consumer_count) == (REPLY_TO, 0, 1)
        assert channel.queue_delete(REPLY_TO).method.message_count == 0

    def test_the_pseudo_queue_cannot_be_polled_or_bound(self, channel):
        with kit.channel_error(404):
            channel.connection.channel().basic_get(REPLY_TO)
        with kit.channel_error(404):
            channel.queue_bind(REPLY_TO, "amq.direct")

    def test_a_channel_has_at_most_one_reply_consumer(self, asked, channel):
        asked()
        with kit.channel_error(406):
            kit.consume(channel, REPLY_TO, auto_ack=True)

    def test_a_reply_takes_the_next_delivery_tag_and_names_the_address(self, asked, filled, channel, confirmed):
        get(channel, filled(1))
        address, replies = asked()
        publish(confirmed, address)
        kit.pump(channel, lambda: replies)
        method = replies[0].method
        assert (method.delivery_tag, method.exchange, method.routing_key) == (2, "", address)

    def test_a_responder_may_declare_and_delete_the_address_without_harm(self, asked, channel, confirmed):
        address, replies = asked()
        assert confirmed.queue_declare(address).method.queue == address
        confirmed.queue_delete(address)
        publish(confirmed, address)
        kit.pump(channel, lambda: replies)

    def test_cancelling_ends_the_address_and_the_next_consumer_gets_another(self, asked, channel, confirmed):
        old, _ = asked()
        channel.basic_cancel("replies")
        new, replies = asked()
        publish(confirmed, old, b"late")
        publish(confirmed, new, b"in time")
        kit.pump(channel, lambda: replies)
        assert bodies(replies) == [b"in time"]
        with kit.channel_error(404):
            confirmed.queue_declare(old, passive=True)

    def test_a_reply_in_a_transaction_waits_for_the_commit(self, asked, channel, connect):
        address, replies = asked()
        responder = connect().channel()
        responder.tx_select()
        publish(responder, address)
        assert settles_at(channel, 0, replies)
        responder.tx_commit()
        kit.pump(channel, lambda: replies)

    def test_the_address_works_as_a_cc_key_and_as_a_dead_letter_key(self, asked, declare, channel, confirmed):
        address, replies = asked()
        publish(confirmed, "", b"copied", headers={"CC": [address]})
        publish(confirmed, declare.queue(kit.dead_letter_to(address)), b"dead", expiration="0")
        kit.pump(channel, lambda: len(replies) == 2)
        assert sorted(bodies(replies)) == [b"copied", b"dead"]
