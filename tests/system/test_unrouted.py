"""Letters that RabbitMQ would drop go to a queue of the broker's own, marked with why, and on to the desk."""

import pika
import pytest

import kit
from broker import PATIENCE, make_durable
from kit import publish

UNROUTED = "amq.restante.unrouted"
WHY = "x-restante-unrouted"


def reject_into(declare, dlx):
    queue = declare.queue({"x-dead-letter-exchange": dlx})
    publish(declare.channel, queue, b"m")
    kit.reject_next(declare.channel, queue)
    return [(queue, "rejected", 1)]


def missing_exchange(declare):
    return reject_into(declare, "nonesuch")


def no_route(declare):
    dlx = declare.exchange()
    declare.queue(bind=dlx, key="another key")
    return reject_into(declare, dlx)


def cycle(declare):
    queue = declare.name("loop")
    declare.queue({"x-message-ttl": 50, **kit.dead_letter_to(queue)}, name=queue)
    publish(declare.channel, queue, b"m")
    return [(queue, "expired", 1)]


def scheduled_no_route(declare):
    exchange = declare.exchange("x-delayed-message", {"x-delayed-type": "direct"})
    publish(declare.channel, "unbound", b"m", exchange, headers={"x-delay": 50})


# Each strands one transient message and returns its deaths, if it has any. Its name is the header's value.
CAUSES = [missing_exchange, no_route, cycle, scheduled_no_route]
every_cause = pytest.mark.parametrize("strand", CAUSES)


def unrouted_count(connection):
    try:
        with connection.channel() as channel:
            return kit.depth(channel, UNROUTED)
    except pika.exceptions.ChannelClosedByBroker as error:
        # The queue need not exist before its first letter.
        assert error.reply_code == 404
        return 0


def from_desk(broker, path):
    response = broker.request("GET", f"/api/v1/{path}")
    assert response.ok, response.text
    return response.json()


def the_desks_letter(broker):
    (letter,) = kit.wait_until(lambda: from_desk(broker, "letters")["items"], PATIENCE, "a letter at the desk")
    return from_desk(broker, f"letters/{letter['id']}")


def plain(typed):
    """A header's value without its AMQP types."""
    match typed["type"], typed.get("value"):
        case "A", items:
            return [plain(item) for item in items]
        case "F", entries:
            return {name: plain(value) for name, value in entries.items()}
        case _, value:
            return value


def without_desk(broker):
    """Starts a broker whose unrouted letters stay in their queue."""
    file = broker.directory / "restante.toml"
    file.write_text(f'[[watch]]\nqueue = "{UNROUTED}"\ntake = false\n')
    broker.environment["RESTANTE_CONFIG"] = str(file)
    return broker.start()


@every_cause
def test_the_letter_is_kept_with_its_cause_and_history(broker, declare, strand):
    deaths = strand(declare)
    letter = the_desks_letter(broker)
    headers = {name: plain(value) for name, value in letter["message"]["headers"].items()}
    assert (letter["message"]["body"], headers[WHY]) == ("m", strand.__name__)
    assert (letter["state"], letter["unrouted"], letter["taken_from"]) == ("review", strand.__name__, UNROUTED)
    if deaths:
        assert [(death["queue"], death["reason"], death["count"]) for death in headers["x-death"]] == deaths


def test_a_scheduled_message_whose_target_queue_is_missing_is_kept(broker, declare):
    exchange = declare.exchange("x-delayed-message", {"x-delayed-type": "fanout"})
    bound = declare.queue(bind=exchange)
    publish(declare.channel, "", b"m", exchange, headers={"x-delay": 50, "x-delay-target": "nonesuch"})
    letter = the_desks_letter(broker)
    assert (letter["reason"], letter["unrouted"]) == ("unroutable", "scheduled_no_route")
    assert kit.depth(declare.channel, bound) == 0


def test_letters_survive_a_restart_whatever_their_delivery_mode(new_broker, how):
    broker = without_desk(new_broker())
    declare = broker.declare()
    for strand in CAUSES:
        strand(declare)
    kit.wait_until(lambda: unrouted_count(declare.channel.connection) == len(CAUSES), what="the unrouted letters")
    make_durable(declare.channel)
    broker.restart(how)
    kept = [(letter.headers[WHY], letter.body) for letter in kit.drain(broker.channel(), UNROUTED)]
    assert sorted(kept) == sorted((strand.__name__, b"m") for strand in CAUSES)


def test_what_was_dropped_on_purpose_is_not_kept(new_broker):
    broker = without_desk(new_broker())
    queue, channel = broker.declare().queue(), broker.channel()
    publish(channel, "no such queue")
    publish(channel, queue)
    kit.reject_next(channel, queue)
    assert kit.stays_empty(channel, queue)
    assert unrouted_count(channel.connection) == 0


@every_cause
def test_keep_unrouted_false_drops_the_letter(new_broker, strand):
    declare = without_desk(new_broker("--keep-unrouted", "false")).declare()
    deaths = strand(declare)
    # Once a later deadline has been served, so has the letter's.
    waiting, witness = declare.with_dead_letters({"x-message-ttl": 500})
    publish(declare.channel, waiting)
    kit.get(declare.channel, witness)
    assert unrouted_count(declare.channel.connection) == 0
    for queue, _, _ in deaths or []:
        assert kit.depth(declare.channel, queue) == 0
