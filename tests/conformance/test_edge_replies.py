"""Reply texts that clients and their users match on, odd names, and rarely used methods."""

from types import SimpleNamespace

import pytest
from pika.exceptions import ChannelClosedByBroker

import kit
import wire
from wire import bits, longstr, method, shortstr, u16

PREFIXES = {403: "ACCESS_REFUSED", 404: "NOT_FOUND", 405: "RESOURCE_LOCKED", 406: "PRECONDITION_FAILED"}
TTL = {"x-message-ttl": 5000}
DEFAULT_EXCHANGE = "operation not permitted on the default exchange"
NO_LAST_QUEUE = "no previously declared queue"

#: Each action takes a channel and the names of a queue `q` and an internal exchange `x`, which are bound together.
TEXTS = {
    "missing queue": (lambda c, n: c.basic_get("t.absent"), 404, "no queue 't.absent' {vhost}"),
    "missing exchange": (lambda c, n: kit.publish(c, "", exchange="t.absent"), 404, "no exchange 't.absent' {vhost}"),
    "both ends missing": (lambda c, n: c.queue_bind("t.absent", "t.gone"), 404, "no exchange 't.gone' {vhost}"),
    "purge of no queue": (lambda c, n: c.queue_purge(""), 404, NO_LAST_QUEUE),
    "delete of no queue": (lambda c, n: c.queue_delete(""), 404, NO_LAST_QUEUE),
    "bind of no queue": (lambda c, n: c.queue_bind("", n.x), 404, NO_LAST_QUEUE),
    "unbind of no queue": (lambda c, n: c.queue_unbind("", n.x), 404, NO_LAST_QUEUE),
    "consume of no queue": (lambda c, n: kit.consume(c, ""), 404, NO_LAST_QUEUE),
    "flag changed": (
        lambda c, n: c.queue_declare(n.q, arguments=TTL),
        406,
        "inequivalent arg 'durable' for queue '{q}' {vhost}: received 'false' but current is 'true'",
    ),
    "argument changed": (
        lambda c, n: c.queue_declare(n.q, durable=True, arguments={"x-message-ttl": 7}),
        406,
        "inequivalent arg 'x-message-ttl' for queue '{q}' {vhost}: received '7' but current is '5000'",
    ),
    "argument dropped": (
        lambda c, n: c.queue_declare(n.q, durable=True),
        406,
        (
            "inequivalent arg 'x-message-ttl' for queue '{q}' {vhost}: "
            "received none but current is the value '5000' of type 'signedint'"
        ),
    ),
    "argument added": (
        lambda c, n: c.queue_declare(n.q, durable=True, arguments=TTL | {"x-dead-letter-exchange": "dlx"}),
        406,
        (
            "inequivalent arg 'x-dead-letter-exchange' for queue '{q}' {vhost}: "
            "received the value 'dlx' of type 'longstr' but current is none"
        ),
    ),
    "queue type changed": (
        lambda c, n: c.queue_declare(n.q, durable=True, arguments=TTL | {"x-queue-type": "quorum"}),
        406,
        "inequivalent arg 'x-queue-type' for queue '{q}' {vhost}: received 'quorum' but current is 'classic'",
    ),
    "exchange type changed": (
        lambda c, n: c.exchange_declare(n.x, "topic", durable=True, internal=True),
        406,
        "inequivalent arg 'type' for exchange '{x}' {vhost}: received 'topic' but current is 'direct'",
    ),
    "not exclusive": (
        lambda c, n: c.queue_declare(n.q, durable=True, exclusive=True, arguments=TTL),
        405,
        (
            "cannot obtain exclusive access to locked queue '{q}' {vhost}. It could be originally declared on another "
            "connection or the exclusive property value does not match that of the original declaration."
        ),
    ),
    "exclusive consumer": (
        lambda c, n: (kit.consume(c, n.q, exclusive=True), kit.consume(c, n.q)),
        403,
        "queue '{q}' {vhost} in exclusive use",
    ),
    "queue in use": (
        lambda c, n: (kit.consume(c, n.q), c.queue_delete(n.q, if_unused=True)),
        406,
        "queue '{q}' {vhost} in use",
    ),
    "queue not empty": (
        lambda c, n: (kit.publish(c, n.q), c.queue_delete(n.q, if_empty=True)),
        406,
        "queue '{q}' {vhost} not empty",
    ),
    "exchange in use": (lambda c, n: c.exchange_delete(n.x, if_unused=True), 406, "exchange '{x}' {vhost} in use"),
    "internal exchange": (
        lambda c, n: kit.publish(c, "", exchange=n.x),
        403,
        "cannot publish to internal exchange '{x}' {vhost}",
    ),
    "reserved queue": (
        lambda c, n: c.queue_declare("amq.mine", durable=True),
        403,
        "queue name 'amq.mine' contains reserved prefix 'amq.*'",
    ),
    "reserved exchange": (
        lambda c, n: c.exchange_declare("amq.mine"),
        403,
        "exchange name 'amq.mine' contains reserved prefix 'amq.*'",
    ),
    "delete of a reserved name": (
        lambda c, n: c.exchange_delete("amq.mine"),
        403,
        "deletion of system exchange 'amq.mine' {vhost} not allowed",
    ),
    "default exchange, passive": (lambda c, n: c.exchange_declare("", passive=True), 403, DEFAULT_EXCHANGE),
    "default exchange, source": (lambda c, n: c.exchange_bind(n.x, ""), 403, DEFAULT_EXCHANGE),
    "default exchange, destination": (lambda c, n: c.exchange_bind("", n.x), 403, DEFAULT_EXCHANGE),
    "default exchange, unbind": (lambda c, n: c.queue_unbind(n.q, ""), 403, DEFAULT_EXCHANGE),
    "unknown tag": (lambda c, n: c.basic_ack(7), 406, "unknown delivery tag 7"),
    "tag zero alone": (lambda c, n: c.basic_ack(0), 406, "unknown delivery tag 0"),
    "no transaction": (lambda c, n: c.tx_commit(), 406, "channel is not transactional"),
    "another user": (
        lambda c, n: kit.publish(c, n.q, user_id="bob"),
        406,
        "user_id property set to 'bob' but authenticated user was '{user}'",
    ),
}


@pytest.fixture
def client(name):
    with wire.Client() as client:
        yield client.open()


@pytest.mark.parametrize("case", TEXTS)
def test_reply_text(declare, confirmed, case):
    action, code, text = TEXTS[case]
    exchange = declare.exchange(internal=True)
    names = SimpleNamespace(x=exchange, q=declare.queue(TTL, bind=exchange))
    with pytest.raises(ChannelClosedByBroker) as caught:
        action(confirmed, names)
        kit.sync(confirmed)
    text = text.format(vhost=f"in vhost '{wire.VHOST}'", user=wire.USER, **vars(names))
    assert (caught.value.reply_code, caught.value.reply_text) == (code, f"{PREFIXES[code]} - {text}")


def test_line_breaks_are_dropped_from_names_that_are_declared_bound_or_deleted(client, confirmed, name):
    queue, exchange = name(), name()
    # pika would wait for ever for a declare-ok that repeats the name as it was sent.
    client.send(wire.queue_declare(1, queue + "\r\n"), wire.queue_declare(1, queue + "\n", passive=True))
    assert [client.expect(1, wire.QUEUE_DECLARE_OK).shortstr() for _ in range(2)] == [queue.encode()] * 2
    confirmed.exchange_declare("\n" + exchange)
    confirmed.queue_bind(queue + "\n", exchange + "\r", "key\n")
    kit.publish(confirmed, "key", b"another key", exchange)
    kit.publish(confirmed, "key\n", b"same key", exchange)
    assert kit.depth(confirmed, queue) == 1
    assert kit.get(confirmed, queue).body == b"same key"
    confirmed.exchange_delete(exchange + "\n")
    confirmed.queue_delete(queue + "\n")
    with kit.channel_error(404):
        confirmed.connection.channel().exchange_declare(exchange, passive=True)
    with kit.channel_error(404):
        kit.depth(confirmed, queue)


def test_a_passive_declare_sets_the_last_declared_queue(declare, confirmed):
    first, second = declare.queue(), declare.queue()
    confirmed.queue_declare(second, durable=True)
    kit.publish(confirmed, first)
    kit.depth(confirmed, first)
    assert confirmed.queue_purge("").method.message_count == 1


def test_an_empty_name_is_not_the_last_declared_queue_in_a_publish_or_a_passive_declare(confirmed, name):
    queue = confirmed.queue_declare(name(), durable=True).method.queue
    kit.publish(confirmed, "")
    assert kit.depth(confirmed, queue) == 0
    with kit.channel_error(404):
        kit.depth(confirmed, "")


def test_the_trace_exchange_exists(channel):
    channel.exchange_declare("amq.rabbitmq.trace", "topic", durable=True, internal=True)


@pytest.mark.parametrize("mode", [0, 3])
def test_an_unknown_delivery_mode_is_carried_unchanged(declare, confirmed, mode):
    queue = declare.queue()
    kit.publish(confirmed, queue, delivery_mode=mode)
    assert kit.get(confirmed, queue).properties.delivery_mode == mode


def test_no_local_is_ignored(declare, client):
    queue = declare.queue()
    client.send(method(1, wire.CONSUME, u16(0), shortstr(queue), shortstr("c"), bits(True, True), wire.table()))
    client.expect(1, wire.CONSUME_OK)
    client.send(wire.publish(1, queue, b"my own"))
    client.expect(1, wire.DELIVER)
    assert client.content(1).body == b"my own"


def test_channel_flow_on_is_acknowledged(client):
    client.send(method(1, wire.CHANNEL_FLOW, bits(True)))
    assert client.expect(1, wire.CHANNEL_FLOW_OK).data == bits(True)


def test_access_request_gets_ticket_one(client):
    client.send(method(1, (30, 10), shortstr("/data"), bits(False, True, True, True, True)))
    assert client.expect(1, (30, 11)).data == u16(1)


def test_update_secret_is_acknowledged(client):
    client.send(method(0, (10, 70), longstr(wire.PASSWORD), shortstr("rotation")))
    client.expect(0, (10, 71))
    assert client.works()


def test_recover_async_requeues_without_a_reply(declare, client):
    queue = declare.queue()
    client.send(wire.publish(1, queue, b"m"), wire.consume(1, queue, "c", no_ack=False, no_wait=True))
    for tag in (1, 2):
        deliver = client.expect(1, wire.DELIVER)
        assert (deliver.shortstr(), deliver.number(8), deliver.number(1)) == (b"c", tag, tag - 1)
        client.content(1)
        client.send(method(1, (60, 100), bits(True)))


@pytest.mark.parametrize(
    ("code", "channel_number", "ids", "arguments"),
    [
        (540, 1, (60, 100), bits(False)),
        (503, 1, wire.QOS_OK, b""),
        (503, 1, wire.GET_EMPTY, shortstr("")),
        (503, 1, wire.TUNE_OK, bytes(8)),
        (504, 0, wire.TUNE_OK, bytes(8)),
        (504, 0, wire.CHANNEL_OPEN, shortstr("")),
    ],
    ids=["recover-async in place", "qos-ok", "get-empty", "tune-ok on a channel", "second tune-ok", "open of 0"],
)
def test_misplaced_method_closes_the_connection_and_is_named(client, code, channel_number, ids, arguments):
    client.send(method(channel_number, ids, arguments))
    closed = client.connection_closed()
    assert (closed.code, closed.cause) == (code, ids)


def test_channel_max_limits_how_many_channels_are_open_and_not_their_numbers():
    with wire.Client() as client:
        assert client.open(channel_max=2).open_channel(5000).works(5000)
