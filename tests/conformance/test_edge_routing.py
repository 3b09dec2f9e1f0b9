"""Corners of routing: CC and BCC, header comparison, alternate exchanges, unbinding and auto-deletion."""

from decimal import Decimal

import pytest
from pika.exceptions import ChannelClosedByBroker, UnroutableError

import kit
from kit import Field, get, publish


def exchange_exists(channel, exchange):
    try:
        with channel.connection.channel() as probe:
            probe.exchange_declare(exchange, passive=True)
    except ChannelClosedByBroker:
        return False
    return True


def depths(channel, *queues):
    return [kit.depth(channel, queue) for queue in queues]


class TestCopies:
    def test_members_that_are_not_text_are_skipped_and_stay_in_the_header(self, declare, confirmed):
        copied, skipped = declare.queue(), declare.queue()
        keys = [1, None, [skipped], skipped.encode(), "k" * 300, copied]
        publish(confirmed, "", headers={"CC": keys})
        assert depths(confirmed, copied, skipped) == [1, 0]
        assert get(confirmed, copied).headers == {"CC": keys}

    def test_a_queue_named_several_times_gets_one_copy(self, declare, confirmed):
        queue = declare.queue()
        publish(confirmed, queue, headers={"CC": [queue], "BCC": [queue, queue]})
        assert kit.depth(confirmed, queue) == 1

    def test_the_header_names_are_case_sensitive(self, declare, confirmed):
        queue = declare.queue()
        publish(confirmed, "", headers={"cc": [queue], "Bcc": "not an array"})
        assert kit.depth(confirmed, queue) == 0

    @pytest.mark.parametrize("headers", [{"BCC": "key"}, {"CC": None}], ids=str)
    def test_anything_but_an_array_is_406(self, confirmed, headers):
        with kit.channel_error(406):
            publish(confirmed, "", headers=headers)

    def test_a_topic_exchange_matches_every_key_and_the_delivery_names_the_first(self, declare, confirmed):
        exchange = declare.exchange("topic")
        queue = declare.queue(bind=exchange, key="audit.*")
        publish(confirmed, "order.paid", exchange=exchange, headers={"BCC": ["audit.eu"]})
        message = get(confirmed, queue)
        assert (message.method.routing_key, message.properties.headers) == ("order.paid", {})

    def test_a_returned_message_has_lost_its_bcc(self, confirmed, name):
        with pytest.raises(UnroutableError) as caught:
            publish(confirmed, "", mandatory=True, headers={"CC": ["t.absent"], "BCC": [name()]})
        assert caught.value.messages[0].properties.headers == {"CC": ["t.absent"]}

    def test_all_keys_travel_on_through_a_second_death(self, declare, confirmed):
        dlx, dead = declare.exchange(), declare.queue()
        first = declare.queue({"x-dead-letter-exchange": dlx})
        second = declare.queue(kit.dead_letter_to(dead), bind=dlx, key="secret")
        publish(confirmed, first, headers={"CC": ["open"], "BCC": ["secret"]})
        kit.reject_next(confirmed, first)
        kit.reject_next(confirmed, second)
        assert [death["routing-keys"] for death in get(confirmed, dead).headers["x-death"]] == [[first, "open"]] * 2


@pytest.mark.parametrize(
    ("bound", "sent", "matches"),
    [
        (1, Field("d", 1.0), False),
        (Field("f", 1.5), Field("d", 1.5), True),
        (Decimal("1.5"), Decimal("1.5"), True),
        ("a", b"a", True),
        (b"a", "a", True),
        (True, True, True),
        (True, 1, False),
        (True, "true", False),
        (["a"], ["a"], True),
        (["a"], "a", False),
        ("a", ["a"], False),
        ({"k": 1}, {"k": 1}, True),
        (None, None, True),
        ("", None, False),
    ],
    ids=repr,
)
def test_how_a_headers_binding_compares_values(declare, confirmed, bound, sent, matches):
    exchange, queue = declare.exchange("headers"), declare.queue()
    with kit.sending_fields():
        confirmed.queue_bind(queue, exchange, "", {"h": bound})
        publish(confirmed, "", exchange=exchange, headers={"h": sent})
    assert kit.depth(confirmed, queue) == matches


@pytest.mark.parametrize("value", ["ALL", 1, None, b"any"], ids=repr)
def test_x_match_is_checked_strictly_but_only_by_a_headers_exchange(declare, channel, value):
    queue = declare.queue()
    channel.queue_bind(queue, declare.exchange(), "", {"x-match": value})
    with kit.channel_error(406):
        channel.queue_bind(queue, declare.exchange("headers"), "", {"x-match": value})


def test_a_headers_binding_sees_cc_but_not_bcc(declare, confirmed):
    exchange, queues = declare.exchange("headers"), {"CC": declare.queue(), "BCC": declare.queue()}
    for header, queue in queues.items():
        confirmed.queue_bind(queue, exchange, "", {header: None})
    publish(confirmed, "", exchange=exchange, headers={"CC": ["a"], "BCC": ["b"]})
    assert depths(confirmed, *queues.values()) == [1, 0]


class TestAlternateExchange:
    def test_a_chain_is_followed_and_the_delivery_names_the_first_exchange(self, declare, confirmed):
        exchange = declare.exchange("fanout")
        queue = declare.queue(bind=exchange)
        for _ in range(3):
            exchange = declare.exchange(arguments={"alternate-exchange": exchange})
        publish(confirmed, "key", exchange=exchange, mandatory=True)
        assert get(confirmed, queue).method.exchange == exchange

    def test_a_loop_ends_in_a_return(self, confirmed, name):
        one, two = name(), name()
        confirmed.exchange_declare(one, arguments={"alternate-exchange": two})
        confirmed.exchange_declare(two, arguments={"alternate-exchange": one})
        with pytest.raises(UnroutableError):
            publish(confirmed, "key", exchange=one, mandatory=True)

    def test_it_may_be_missing_and_is_used_once_it_exists(self, declare, confirmed, name):
        alternate = name()
        exchange = declare.exchange(arguments={"alternate-exchange": alternate})
        with pytest.raises(UnroutableError):
            publish(confirmed, "key", exchange=exchange, mandatory=True)
        confirmed.exchange_declare(alternate, "fanout")
        queue = declare.queue(bind=alternate)
        publish(confirmed, "key", exchange=exchange, mandatory=True)
        assert kit.depth(confirmed, queue) == 1

    def test_an_empty_name_does_not_route_by_queue_name(self, declare, confirmed):
        exchange = declare.exchange(arguments={"alternate-exchange": ""})
        with pytest.raises(UnroutableError):
            publish(confirmed, declare.queue(), exchange=exchange, mandatory=True)

    def test_each_exchange_on_the_way_decides_for_itself(self, declare, confirmed):
        outer, alternate = declare.exchange("fanout"), declare.exchange("fanout", internal=True)
        confirmed.exchange_bind(declare.exchange(arguments={"alternate-exchange": alternate}), outer)
        queues = declare.queue(bind=outer), declare.queue(bind=alternate)
        publish(confirmed, "key", exchange=outer)
        assert depths(confirmed, *queues) == [1, 1]


class TestBindings:
    def test_unbinding_succeeds_when_either_end_is_missing(self, declare, channel, name):
        channel.queue_unbind(name(), declare.exchange())
        channel.queue_unbind(declare.queue(), name())
        channel.exchange_unbind(name(), name())

    def test_the_order_of_arguments_is_no_part_of_a_bindings_identity(self, declare, confirmed):
        exchange, queue = declare.exchange("fanout"), declare.queue()
        confirmed.queue_bind(queue, exchange, "", {"a": 1, "b": 2})
        confirmed.queue_unbind(queue, exchange, "", {"b": 2, "a": 1})
        publish(confirmed, "", exchange=exchange)
        assert kit.depth(confirmed, queue) == 0

    def test_a_durable_queue_may_be_bound_to_a_transient_exchange_and_that_to_itself(self, declare, confirmed, name):
        exchange = name()
        confirmed.exchange_declare(exchange, "fanout")
        confirmed.exchange_bind(exchange, exchange)
        queue = declare.queue(bind=exchange)
        publish(confirmed, "", exchange=exchange)
        assert kit.depth(confirmed, queue) == 1

    def test_a_stranger_cannot_unbind_an_exclusive_queue(self, channel, confirmed):
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, "amq.direct", queue)
        with kit.channel_error(405):
            confirmed.queue_unbind(queue, "amq.direct", queue)


class TestAutoDeleteExchanges:
    @pytest.fixture
    def pair(self, declare):
        """A source and its destination, both auto-delete."""
        source, destination = declare.exchange(auto_delete=True), declare.exchange(auto_delete=True)
        declare.channel.exchange_bind(destination, source)
        return source, destination

    def test_unbinding_deletes_only_the_source(self, pair, channel):
        channel.exchange_unbind(pair[1], pair[0])
        assert [exchange_exists(channel, exchange) for exchange in pair] == [False, True]

    def test_deletion_cascades_from_a_queue_to_the_first_source(self, pair, declare, channel):
        channel.queue_delete(declare.queue(bind=pair[1]))
        assert [exchange_exists(channel, exchange) for exchange in pair] == [False, False]

    def test_being_a_destination_does_not_count_as_use(self, pair, channel):
        channel.exchange_delete(pair[1], if_unused=True)
        assert [exchange_exists(channel, exchange) for exchange in pair] == [False, False]

    def test_removing_a_binding_that_never_existed_deletes_nothing(self, pair, declare, channel):
        channel.queue_unbind(declare.queue(), pair[1])
        assert [exchange_exists(channel, exchange) for exchange in pair] == [True, True]


def test_a_lap_of_expiry_and_overflow_is_a_cycle(declare, confirmed):
    dlx = declare.exchange("fanout")
    witness = declare.queue(bind=dlx)
    second = declare.queue({"x-max-length": 0, "x-dead-letter-exchange": dlx})
    first = declare.queue({"x-message-ttl": 0, **kit.dead_letter_to(second)}, bind=dlx)
    publish(confirmed, first)
    assert kit.history(get(confirmed, witness)) == [(second, "maxlen", 1), (first, "expired", 1)]
    assert kit.stays_empty(confirmed, witness)
