#!/usr/bin/env python3
"""Kills the desk or its broker at random during intake, retries and a replay, and accounts for every letter.

A worker first rejects every order, so that each is retried and ends in review. Then it is mended, and all are
replayed. Under `serve` a kill takes both the desk and the broker. RabbitMQ is a private node, whose queues
dead-letter at least once, so that a loss is the desk's. RESTANTE_BIN names the binary.

It prints one line of JSON:

    confirmed           orders that the broker accepted
    kills               by victim and phase
    lost_before_review  confirmed, and never a letter in review
    lost_in_replay      confirmed, and never given to the mended worker
    corrupt             given to the worker with another body or routing key
    repeated_letters    letters beyond one for each order
    marked_repeats      letters that say, in `repeat_of`, that they may be one
    repeated_sends      deliveries of a replay beyond one for each order
    same_send_id        those among them that a consumer can tell by `x-restante-id`

The exit status is 1 if any was lost or corrupt. Repeats are only reported.
"""

import argparse
import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pika

sys.path += [str(Path(__file__).resolve().parents[1] / suite) for suite in ("conformance", "system")]

from broker import ENVIRONMENT
from rig import Desk, Node, wait_until
from traffic import AT_LEAST_ONCE, QUORUM, SETTLE, Traffic, body_of, settle

CONFIGURATION = """
[[watch]]
queue = "dead"
[[rule]]
match = { reason = "rejected" }
retry = { attempts = 2, delay = "200ms" }
"""
FAULTS = ("lost_before_review", "lost_in_replay", "corrupt")
KEY = "order.created"
BURST = 50


class Shop(Traffic):
    """A publisher, and a worker that rejects every order until it is mended."""

    def __init__(self, url):
        super().__init__([url], "orders", KEY, publishers=1, prefetch=200)
        self.is_mended = False

    def publish(self, channel):
        # A commit confirms a whole burst, where pika would wait for each confirm in turn.
        channel.tx_select()
        while self.is_publishing:
            orders = [f"order-{next(self.numbers)}" for _ in range(BURST)]
            for order in orders:
                channel.basic_publish(
                    "shop", KEY, body_of(order), pika.BasicProperties(message_id=order, delivery_mode=2)
                )
            channel.tx_commit()
            self.confirmed.update(orders)
            time.sleep(0.1)

    def accepts(self, message_id, send_id):
        return self.is_mended


def declare(desk):
    desk.amqp.exchange_declare("shop", "topic", durable=True)
    desk.amqp.exchange_declare("dlx", "direct", durable=True)
    desk.declare_queue("dead", arguments=QUORUM)
    desk.declare_queue("orders", arguments=QUORUM | AT_LEAST_ONCE | {"x-dead-letter-exchange": "dlx"})
    desk.amqp.queue_bind("orders", "shop", KEY)
    desk.amqp.queue_bind("dead", "dlx", KEY)


def drill(desk, node, rounds, seed):
    """`desk` has not started; `node` is its RabbitMQ, or None. Each phase has `rounds` kills. Returns the report."""
    chance, kills = random.Random(seed), Counter()

    def kill_at_random(phase, has_progressed):
        victims = list(itertools.islice(itertools.cycle(["desk", "broker"] if node else ["both"]), rounds))
        chance.shuffle(victims)
        for victim in victims:
            # A kill proves nothing while the work stands still after the last one.
            with contextlib.suppress(AssertionError):
                wait_until(has_progressed(), timeout=SETTLE)
                kills[f"{victim} during {phase}"] += 1
            time.sleep(chance.uniform(0.1, 0.7))
            process = node if victim == "broker" else desk
            process.kill()
            process.start()

    def rises(count):
        before = count()
        return lambda: count() > before

    declare(desk)
    desk.start(CONFIGURATION)
    with Shop(desk.amqp_url) as shop:
        kill_at_random("intake", lambda: rises(lambda: sum(group["count"] for group in desk.rows("letters", "groups"))))
        shop.stop_publishing()

        def in_review():
            return Counter(letter["message_id"] for letter in desk.letters("--state", "review"))

        settle(lambda: shop.confirmed <= in_review().keys() and not desk.letters("--state", "waiting"))
        letters, marked = in_review(), sum(bool(letter["repeat_of"]) for letter in desk.letters())

        shop.is_mended = True
        # Slow enough for the replay to outlast its kills.
        rate = max(1, letters.total() // (3 * rounds))
        command = desk.command_line("letters", "replay", "--state", "review", "--rate", rate, "--yes")
        with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as replay:
            try:
                kill_at_random("replay", lambda: rises(lambda: len(shop.accepted)))
            finally:
                # The job is the desk's, and goes on without the command.
                replay.kill()
        settle(lambda: all(order in shop.accepted for order in letters) and not desk.letters("--state", "waiting"))

    sends = [[send for send in sends if send] for sends in shop.accepted.values()]
    return {
        "confirmed": len(shop.confirmed),
        "kills": dict(kills),
        "lost_before_review": len(shop.confirmed - letters.keys()),
        "lost_in_replay": len(shop.confirmed - shop.accepted.keys()),
        "corrupt": shop.corrupt,
        "repeated_letters": letters.total() - len(letters),
        "marked_repeats": marked,
        "repeated_sends": sum(len(of_order) - 1 for of_order in sends if of_order),
        "same_send_id": sum(len(of_order) - len(set(of_order)) for of_order in sends),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine", choices=["built_in", "rabbitmq"])
    parser.add_argument("--rounds", type=int, default=10, help="kills during intake, and as many during the replay")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32))
    parser.add_argument("--ledger", metavar="URL", help="an empty PostgreSQL database, in place of SQLite")
    options = parser.parse_args()
    with Node() if options.engine == "rabbitmq" else contextlib.nullcontext() as node:
        desk = Desk(Path(tempfile.mkdtemp(prefix="restante-drill-")), node)
        desk.ledger_url = options.ledger
        try:
            report = drill(desk, node, options.rounds, options.seed)
        finally:
            with contextlib.redirect_stdout(sys.stderr):
                desk.close()
    print(json.dumps({"seed": options.seed} | report))
    return int(any(report[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
