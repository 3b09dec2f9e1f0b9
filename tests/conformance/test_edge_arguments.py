"""Which arguments each kind of queue, consumer and exchange checks, compares, refuses or ignores."""

import pytest

import kit
from kit import Field

TYPES = {"classic": {}, "quorum": {"x-queue-type": "quorum"}}

#: Two valid values of each argument.
SHARED = {
    "x-max-length-bytes": (1, 2),
    "x-single-active-consumer": (False, True),
    "x-queue-leader-locator": ("client-local", "balanced"),
}
ONLY = {
    "classic": {
        "x-max-priority": (0, 255),
        "x-queue-mode": ("default", "lazy"),
        "x-queue-version": (1, 2),
        "x-queue-master-locator": ("client-local", "min-masters"),
    },
    "quorum": {
        "x-delivery-limit": (1, 2),
        "x-dead-letter-strategy": ("at-most-once", "at-least-once"),
        "x-quorum-initial-group-size": (1, 3),
        "x-max-in-memory-length": (0, 2),
        "x-max-in-memory-bytes": (0, 2),
    },
}
STREAM_ONLY = {"x-max-age": ("1D",), "x-stream-max-segment-size-bytes": (1000,), "x-initial-cluster-size": (1,)}
COMPARED = [(kind, key, values) for kind in TYPES for key, values in (SHARED | ONLY[kind]).items()]
FOREIGN = [
    (kind, key, values[0])
    for kind, other in (("classic", "quorum"), ("quorum", "classic"))
    for key, values in (ONLY[other] | STREAM_ONLY).items()
]


@pytest.mark.parametrize(("kind", "key", "values"), COMPARED, ids=str)
def test_argument_must_be_repeated_unchanged_even_when_it_spells_out_the_default(declare, channel, kind, key, values):
    first, second = (TYPES[kind] | {key: value} for value in values)
    queue = declare.queue(first)
    declare.queue(first, name=queue)
    declare.queue(second)
    for other in (second, TYPES[kind]):
        with kit.channel_error(406) as caught:
            channel.connection.channel().queue_declare(queue, durable=True, arguments=other)
        assert f"inequivalent arg '{key}' for queue '{queue}'" in caught.value.reply_text


@pytest.mark.parametrize(("kind", "key", "value"), FOREIGN, ids=str)
def test_argument_of_another_queue_type_is_406(channel, name, kind, key, value):
    with kit.channel_error(406) as caught:
        channel.queue_declare(name(), durable=True, arguments=TYPES[kind] | {key: value})
    assert f"invalid arg '{key}' for queue" in caught.value.reply_text


@pytest.mark.parametrize(("kind", "key"), [("classic", "x-delivery-limit"), ("quorum", "x-max-priority")])
def test_argument_of_another_queue_type_is_ignored_once_the_queue_exists(declare, kind, key):
    declare.queue(TYPES[kind] | {key: 1}, name=declare.queue(TYPES[kind]))


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("classic", "x-max-priority", -1),
        ("classic", "x-max-priority", "5"),
        ("classic", "x-max-length", True),
        ("classic", "x-expires", None),
        ("classic", "x-expires", Field("d", 5000.0)),
        ("classic", "x-expires", 315_360_000_001),
        ("classic", "x-overflow", 1),
        ("classic", "x-queue-mode", "eager"),
        ("classic", "x-queue-version", 3),
        ("classic", "x-queue-version", "2"),
        ("classic", "x-queue-leader-locator", "nearest"),
        ("classic", "x-queue-type", ""),
        ("classic", "x-queue-type", "Quorum"),
        ("classic", "x-queue-type", None),
        ("quorum", "x-overflow", "spill"),
        ("quorum", "x-single-active-consumer", "true"),
        ("quorum", "x-max-in-memory-length", -1),
        ("quorum", "x-quorum-initial-group-size", "3"),
    ],
    ids=str,
)
def test_invalid_value_is_406_and_names_its_argument(channel, name, kind, key, value):
    with kit.sending_fields(), kit.channel_error(406) as caught:
        channel.queue_declare(name(), durable=True, arguments=TYPES[kind] | {key: value})
    assert f"invalid arg '{key}' for queue" in caught.value.reply_text


@pytest.mark.parametrize("locator", ["random", "least-leaders"])
def test_older_leader_locators_are_accepted(declare, locator):
    declare.queue({"x-queue-leader-locator": locator})


@pytest.mark.parametrize("kind", TYPES)
def test_these_arguments_take_no_part_in_equivalence(declare, kind):
    before = {"x-consumer-timeout": 600_000, "x-ha-policy": "all", "x-quorum-target-group-size": 3}
    queue = declare.queue(TYPES[kind] | before)
    declare.queue(TYPES[kind] | {"x-consumer-timeout": 700_000, "x-ha-policy": "nodes"}, name=queue)
    declare.queue(TYPES[kind], name=queue)


@pytest.mark.parametrize("kind", TYPES)
def test_consumer_arguments(declare, channel, kind):
    queue = declare.queue(TYPES[kind])
    kit.consume(channel, queue, arguments={"x-priority": -5, "x-cancel-on-ha-failover": True, "x-team": "red"})
    for key, value in [
        ("x-priority", "1"),
        ("x-priority", Field("d", 1.0)),
        ("x-stream-offset", "first"),
        ("x-stream-filter", "a"),
        ("x-stream-match-unfiltered", True),
    ]:
        with kit.sending_fields(), kit.channel_error(406) as caught:
            kit.consume(channel.connection.channel(), queue, arguments={key: value})
        assert f"invalid arg '{key}' for queue" in caught.value.reply_text


@pytest.mark.parametrize("value", [1, True, None, b"bytes"], ids=repr)
def test_the_name_of_an_exchange_in_an_argument_must_be_text(channel, name, value):
    with kit.channel_error(406):
        channel.exchange_declare(name(), arguments={"alternate-exchange": value})
    with kit.channel_error(406):
        channel.connection.channel().queue_declare(name(), durable=True, arguments={"x-dead-letter-exchange": value})


def test_exchange_equivalence_compares_the_alternate_exchange_and_no_other_argument(declare, channel):
    exchange = declare.exchange(arguments={"alternate-exchange": "a", "team": "red"})
    channel.exchange_declare(exchange, durable=True, arguments={"alternate-exchange": "a", "team": "blue"})
    with kit.channel_error(406):
        channel.exchange_declare(exchange, durable=True, arguments={"alternate-exchange": "b", "team": "red"})


@pytest.mark.parametrize("durable", [False, True])
def test_durability_of_an_exclusive_queue_is_not_compared(channel, name, durable):
    queue = name()
    channel.queue_declare(queue, durable=durable, exclusive=True)
    assert channel.queue_declare(queue, durable=not durable, exclusive=True).method.queue == queue


@pytest.mark.parametrize(
    ("code", "change"),
    [(405, {"exclusive": False}), (406, {"auto_delete": True}), (406, {"arguments": {"x-max-length": 1}})],
    ids=str,
)
def test_the_owner_must_repeat_everything_else_about_an_exclusive_queue(channel, name, code, change):
    queue = name()
    channel.queue_declare(queue, exclusive=True)
    with kit.channel_error(code):
        channel.queue_declare(queue, **{"exclusive": True} | change)


def test_a_server_made_name_can_be_declared_again_only_passively(channel):
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_declare(queue, passive=True)
    with kit.channel_error(403):
        channel.queue_declare(queue, exclusive=True)
