"""Commands on a data directory, and what the tests of `verify` and `backup` put into one."""

import kit
from broker import PATIENCE, make_durable
from command import json_lines, restante

HOUR = 3_600_000
UNROUTED = "amq.restante.unrouted"


def run(*words, cwd=None):
    return restante(*words, status=None, cwd=cwd)


def rows(data, *words, status=0):
    return json_lines(restante(*words, "--data", data, "--json", status=status))


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def bodies(prefix, count, size=0):
    return [f"<{prefix} {number}>".encode().ljust(size, b".") for number in range(count)]


def publish_all(channel, key, messages, exchange="", **properties):
    for body in messages:
        kit.publish(channel, key, body, exchange, delivery_mode=2, **properties)
    make_durable(channel)


def fill(channel, queue, messages):
    channel.queue_declare(queue, durable=True)
    publish_all(channel, queue, messages)


def schedule(channel, exchange, messages):
    channel.exchange_declare(exchange, "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
    publish_all(channel, "key", messages, exchange, headers={"x-delay": HOUR})


def make_letters(broker, messages):
    """They expire into an exchange that does not exist, and so come to the desk for review."""
    channel = broker.channel(confirm=False)
    channel.queue_declare("doomed", durable=True, arguments={"x-message-ttl": 0, "x-dead-letter-exchange": "none"})
    publish_all(channel, "doomed", messages)
    kit.wait_until(
        lambda: len(rows(broker.data, "letters", "list")) == len(messages) and not kit.depth(channel, UNROUTED),
        PATIENCE,
        "the letters",
        interval=0.2,
    )


def drained(broker, queue):
    channel = broker.channel()
    count = kit.depth(channel, queue)
    received = kit.consume(channel, queue, auto_ack=True)
    kit.pump(channel, lambda: len(received) == count, PATIENCE)
    channel.close()
    return kit.bodies(received)
