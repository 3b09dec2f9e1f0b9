#!/usr/bin/env python3
"""Kills a desk, a RabbitMQ node and PostgreSQL in turn, under load, and accounts for every message.

It starts three nodes, a database and two desks on loopback. Two streams of messages run through them, on quorum queues:
reminders, which are delayed, and orders, which a worker rejects once and a desk retries. Each victim gets SIGKILL, and
comes back once both streams have been seen to flow without it; the database, after two seconds. RESTANTE_BIN names
the binary. It prints one line of JSON, with these counts for each stream:

    confirmed     messages that RabbitMQ accepted
    lost          confirmed, and never delivered in the end
    early         delivered before their time
    corrupt       delivered with another body or routing key
    repeats       deliveries beyond one for each message
    other_ids     repeats with another `x-restante-id` than the first delivery had

An order that RabbitMQ dead-letters twice, as it may when a node dies, is two letters with two ids. Those are counted
as `died_twice`, and not as `other_ids`. The exit status is 1 if any is lost, early or corrupt, or has another id.
"""

import argparse
import contextlib
import io
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika

sys.path += [str(Path(__file__).resolve().parents[1] / suite) for suite in ("conformance", "system")]

from rig import Desk, Node, Postgres, wait_until
from traffic import AT_LEAST_ONCE, QUORUM, SETTLE, Traffic, body_of, settle

RETRY_SECONDS = 1
CONFIGURATION = f"""
[[watch]]
queue = "dead"
[[rule]]
retry = {{ delay = "{RETRY_SECONDS}s", jitter = 0 }}
"""
FAULTS = ("lost", "early", "corrupt", "other_ids")
PUBLISHERS = 3


class Stream(Traffic):
    """Its queue's name is also its routing key. A subclass has `address`, for a message's exchange and headers."""

    def __init__(self, queue, urls, rate):
        super().__init__(urls, queue, queue, PUBLISHERS, prefetch=100)
        self.pause, self.early = PUBLISHERS / rate, 0
        #: The earliest time for each message.
        self.due = {}

    def publish(self, channel):
        channel.confirm_delivery()
        while self.is_publishing:
            began, message = time.monotonic(), f"{self.queue}-{next(self.numbers)}"
            exchange, headers = self.address(message)
            properties = pika.BasicProperties(message_id=message, delivery_mode=2, headers=headers)
            channel.basic_publish(exchange, self.queue, body_of(message), properties, mandatory=True)
            self.confirmed.add(message)
            time.sleep(max(0, began + self.pause - time.monotonic()))

    def accepts(self, message_id, send_id):
        self.early += time.time() < self.due[message_id]
        return True

    def flows(self):
        """A probe for whether a message that is published from now on has gone the whole way."""
        known = set(self.confirmed) | set(self.accepted)
        return lambda: bool(set(self.accepted) - known)

    def report(self, died_twice=frozenset()):
        other_ids = {message: len(set(sends)) - 1 for message, sends in self.accepted.items()}
        return {
            "confirmed": len(self.confirmed),
            "lost": len(self.confirmed - self.accepted.keys()),
            "early": self.early,
            "corrupt": self.corrupt,
            "repeats": sum(len(sends) - 1 for sends in self.accepted.values()),
            "other_ids": sum(count for message, count in other_ids.items() if message not in died_twice),
        }


class Reminders(Stream):
    def address(self, message):
        millis = random.randrange(200, 2500)
        self.due[message] = due = time.time() + millis / 1000
        return "shop.delayed", {"x-delay": millis} if millis % 2 else {"x-scheduled-time": int(due * 1000) + 1}


class Orders(Stream):
    def address(self, message):
        return "shop", None

    def accepts(self, message_id, send_id):
        self.due.setdefault(message_id, time.time() + RETRY_SECONDS)
        return send_id is not None and super().accepts(message_id, send_id)


@contextlib.contextmanager
def cluster():
    nodes = []
    while len(nodes) < 3:
        nodes += [node for node in [Node()] if all(node.port != other.port for other in nodes)]
    peers = [
        f"cluster_formation.classic_config.nodes.{n} = rabbit{node.port}@localhost" for n, node in enumerate(nodes)
    ]
    with contextlib.ExitStack() as stack:
        for node in nodes:
            node.settings = "\n".join(["cluster_formation.peer_discovery_backend = classic_config", *peers])
            stack.push(node)
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.start, nodes))
        yield nodes


def declare(desk):

    def are_three():
        # It answers 500 until a node that has just joined has statistics.
        listed = desk.management.get("/nodes")
        return listed.ok and sum(node["running"] for node in listed.json()) == 3

    wait_until(are_three, "three nodes")
    quorum = QUORUM | {"x-quorum-initial-group-size": 3}
    desk.amqp.exchange_declare("shop", "direct", durable=True)
    desk.declare_queue("dead", arguments=quorum)
    dies = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    for queue, arguments in (("reminders", quorum), ("orders", quorum | AT_LEAST_ONCE | dies)):
        desk.amqp.queue_bind(desk.declare_queue(queue, arguments=arguments), "shop", queue)


def drill(directory, rounds, rate):
    """Each round kills one of each. `rate` is the most messages a second in each stream. Returns the report."""
    with contextlib.ExitStack() as stack:
        database, nodes, desks = stack.enter_context(Postgres()), stack.enter_context(cluster()), []
        for turn in range(2):
            (directory / f"desk{turn}").mkdir()
            desk, preferred = Desk(directory / f"desk{turn}", nodes[0], "/"), nodes[turn:] + nodes[:turn]
            stack.callback(desk.close)
            desk.ledger_url = database.url
            desk.attach_url = f"amqp://guest:guest@{','.join(f'127.0.0.1:{node.port}' for node in preferred)}/%2F"
            desk.attach_management_url = ",".join(node.management_url for node in preferred)
            desks.append(desk)
        declare(desks[0])
        for desk in desks:
            desk.start(CONFIGURATION)
        desks[0].run("delay", "enable", "shop")

        urls = [f"amqp://guest:guest@127.0.0.1:{node.port}/%2F" for node in nodes]
        streams = reminders, orders = Reminders("reminders", urls, rate), Orders("orders", urls, rate)

        def see_both_flow(after):
            probes = [stream.flows() for stream in streams]
            wait_until(lambda: all(probe() for probe in probes), f"both streams to flow after {after}", SETTLE)

        kills = Counter()
        with reminders, orders:
            see_both_flow("the start")
            for turn in range(rounds):
                # The first desk begins on the first node, which also leads every queue.
                for name, victim in (
                    ("desk", desks[(turn + 1) % 2]),
                    ("node", nodes[turn % 3]),
                    ("database", database),
                ):
                    time.sleep(random.uniform(0.5, 1.5))
                    victim.kill()
                    kills[name] += 1
                    if victim is database:
                        time.sleep(2)
                    else:
                        see_both_flow(f"the loss of a {name}")
                    victim.start()
                    see_both_flow(f"the return of the {name}")

            def is_drained():
                waiting = desks[0].letters("--state", "waiting", "--limit", 1)
                return not (waiting or desks[0].rows("scheduled", "list", "--limit", 1))

            for stream in streams:
                stream.stop_publishing()
            settle(lambda: all(it.confirmed <= set(it.accepted) for it in streams) and is_drained())

        deaths = Counter(letter["message_id"] for letter in desks[1].letters() if not letter["repeat_of"])
        died_twice = {message for message, count in deaths.items() if count > 1}
        return {
            "kills": dict(kills),
            "reminders": reminders.report(),
            "orders": orders.report(died_twice) | {"died_twice": len(died_twice)},
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=6, help="how often each kind of victim is killed")
    parser.add_argument("--rate", type=float, default=300, help="the most messages a second in each stream")
    options = parser.parse_args()
    logs, is_sound = io.StringIO(), False
    try:
        with tempfile.TemporaryDirectory(prefix="restante-drill-") as directory, contextlib.redirect_stdout(logs):
            report = drill(Path(directory), options.rounds, options.rate)
        is_sound = not any(report[stream][fault] for stream in ("reminders", "orders") for fault in FAULTS)
    finally:
        if not is_sound:
            sys.stderr.writelines(line for line in logs.getvalue().splitlines(True) if "dead letter" not in line)
    print(json.dumps(report))
    return int(not is_sound)


if __name__ == "__main__":
    sys.exit(main())
