#!/usr/bin/env python3
"""Measures scheduled messages: a large backlog in the built-in broker, a delaying twin, and keys.

It starts the built-in broker itself. With --rabbitmq, the port of a node that scripts/rabbitmq started, the twin is in
a virtual host there, which it makes and removes. Prints one JSON line for each figure. Needs Linux, and the tests'
packages. Bodies have 256 bytes, and a backlog is due at random over ten years. Heap is RssAnon.
"""

import argparse
import contextlib
import json
import random
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

from pamqp.commands import Exchange, Queue

from api import fetch, vhost_on_rabbitmq
from client import Address, Client, publication
from figures import RUNS, options, report, spread, timed, wait_until
from lateness import BODY_BYTES, QUEUE, Stamped, lateness_ms
from process import heap_mb
from restante import Restante

DAY_MS = 86_400_000
STEADY_RATE = 1000


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def far_times(count: int, seed: int = 1) -> Iterator[int]:
    start, chance = now_ms() + DAY_MS, random.Random(seed)
    return (start + chance.randrange(3650 * DAY_MS) for _ in range(count))


def publish(client: Client, exchange: str, times: Iterable[int], at_once: int = 1000) -> None:
    stamped, numbered = Stamped(exchange, "x-scheduled-time"), enumerate(times)
    while batch := list(islice(numbered, at_once)):
        client.send(*(stamped.frames(number, due, due / 1000) for number, due in batch))


def declare(client: Client, kind: str, arguments: dict[str, Any]) -> None:
    client.call(Exchange.Declare(exchange="later", exchange_type=kind, durable=True, arguments=arguments))
    client.call(Queue.Declare(queue=QUEUE, durable=True, arguments={"x-queue-type": "quorum"}))
    client.call(Queue.Bind(queue=QUEUE, exchange="later"))


def call(restante: Restante, path: str, body: dict[str, str] | None = None) -> Any:
    return json.loads(fetch(f"{restante.url}/api/v1/{path}", "GET" if body is None else "POST", body))


def held(restante: Restante) -> int:
    return sum(holder["count"] for holder in call(restante, "scheduled/holders")["items"])


def time_requests(restante: Restante, place: str, count: int) -> None:
    def measure(what: str, paths: list[str], body: dict[str, str] | None = None) -> Any:
        remaining, answers = iter(paths), []
        times = timed(lambda: answers.append(call(restante, next(remaining), body)), len(paths))
        report(what, place=place, waiting=count, **times)
        return answers[-1]

    ids = [row["id"] for row in measure("first page", ["scheduled"] * RUNS)["items"]]
    measure("page five years on", [f"scheduled?due_from={now_ms() + 1825 * DAY_MS}"] * RUNS)
    counted = measure("histogram", [f"scheduled/histogram?step_seconds={30 * 86_400}&buckets=120"] * RUNS)["total"]
    found = measure("by message_id", [f"scheduled?message_id={count // 2:010}"] * 2)["items"]
    missed = measure("search of all", ["scheduled?search=nowhere"] * 2)["items"]
    if (counted, len(found), missed) != (count, 1, []):
        raise SystemExit(f"counted {counted} of {count}, and found {len(found)} and {len(missed)}")
    measure("move", [f"scheduled/{it}/move" for it in ids[:RUNS]], {"at": "in 400 days"})
    measure("cancel", [f"scheduled/{it}/cancel" for it in ids[:RUNS]], {})


def round_trips(address: Address, is_over: Event) -> list[float]:
    times = []
    with contextlib.closing(Client(address)) as client:
        while not is_over.wait(0.002):
            started = time.monotonic()
            client.depth(QUEUE)
            times.append((time.monotonic() - started) * 1000)
    return times


def measure_broker(args: argparse.Namespace, scratch: Path) -> None:
    restante = Restante(args.binary, scratch / "broker")
    with restante.serving() as address, contextlib.closing(Client(address)) as client:
        declare(client, "x-delayed-message", {"x-delayed-type": "fanout"})
        publish(client, "later", far_times(args.in_broker))
        wait_until(lambda: held(restante) == args.in_broker, "the backlog")
    with restante.serving() as address, ThreadPoolExecutor() as threads:
        is_over = Event()
        probe = threads.submit(round_trips, address, is_over)
        try:
            time_requests(restante, "broker", args.in_broker)
        finally:
            is_over.set()
        report("another client meanwhile", heap_mb=heap_mb(restante.pid), **spread(probe.result()))


def steady_times(count: int) -> Iterator[int]:
    started = time.monotonic()
    for number in range(count):
        time.sleep(max(0.0, started + number / STEADY_RATE - time.monotonic()))
        yield now_ms() + 2000


def measure_twin(args: argparse.Namespace, restante: Restante, address: Address) -> None:
    count, burst = args.in_ledger, args.burst
    with contextlib.closing(Client(address)) as client:
        declare(client, "fanout", {})
        restante.rows("delay", "enable", "later")
        started = time.monotonic()
        publish(client, "later.delayed", far_times(count))
        wait_until(lambda: held(restante) == count, "the backlog")
        rate = count / (time.monotonic() - started)
        report("scheduling", messages=count, messages_per_second=rate, heap_mb=heap_mb(restante.pid))
        time_requests(restante, "ledger", count)

        with ThreadPoolExecutor() as threads:
            consumer = threads.submit(lateness_ms, address, args.steady)
            publish(client, "later.delayed", steady_times(args.steady), at_once=1)
            late = consumer.result()
        report("lateness", per_second=STEADY_RATE, least_ms=min(late), **spread(late))

        # All are stored before any is due.
        due = now_ms() + 2000 + int(2000 * burst / rate)
        publish(client, "later.delayed", [due] * burst)
        time.sleep(max(0, due - now_ms()) / 1000)
        wait_until(lambda: client.depth(QUEUE) == burst, "the release")
        rate = burst / (now_ms() - due) * 1000
        report("release", messages=burst, messages_per_second=rate, heap_mb=heap_mb(restante.pid))


def publish_keyed(client: Client, header: str, keys: list[int], seed: int) -> None:
    """Keys are spread like hashes, which is the worst case for their index."""
    marks, is_cancel = {header: "K" * 16, "x-scheduled-time": "T" * 14}, header == "x-schedule-cancel"
    frames = publication("keyed.delayed", QUEUE, b"" if is_cancel else b"." * BODY_BYTES, headers=marks)
    numbered = zip(keys, far_times(len(keys), seed), strict=True)
    while batch := list(islice(numbered, 1000)):
        spelled = ((b"%016x" % (key * 0x9E3779B97F4A7C15 % 2**64), b"%014d" % due) for key, due in batch)
        client.send(*(frames.replace(b"K" * 16, key).replace(b"T" * 14, due) for key, due in spelled))


def measure_keys(args: argparse.Namespace, restante: Restante, address: Address) -> None:
    """Schedules new keys, replaces old ones and cancels old ones, each with the whole backlog waiting."""
    count, changes, before = args.keyed, max(1, args.keyed // 10), held(restante)
    with contextlib.closing(Client(address)) as client:
        client.call(Exchange.Declare(exchange="keyed", exchange_type="fanout", durable=True))
        restante.rows("delay", "enable", "keyed")

        def rate(header: str, keys: list[int], waiting: int) -> float:
            started = time.monotonic()
            publish_keyed(client, header, keys, seed=waiting + keys[0])
            # A replacement changes no count, so one more key, which is cancelled again, shows when all are stored.
            publish_keyed(client, "x-schedule-key", [3 * count], seed=0)
            last = f"{3 * count * 0x9E3779B97F4A7C15 % 2**64:016x}"
            wait_until(lambda: bool(call(restante, f"scheduled?key={last}")["items"]), "the last key")
            seconds = time.monotonic() - started
            call(restante, "scheduled/cancel", {"key": last})
            if held(restante) - before != waiting:
                raise SystemExit(f"{held(restante) - before} keyed messages wait, and not {waiting}")
            return len(keys) / seconds

        for done in (changes, count):
            filled = rate("x-schedule-key", list(range(0 if done == changes else changes, done)), done)
            report("keyed backlog", waiting=done, messages_per_second=filled, heap_mb=heap_mb(restante.pid))
        chance = random.Random(2)
        rates = {
            "schedule by key": rate("x-schedule-key", list(range(count, count + changes)), count + changes),
            "replace by key": rate("x-schedule-key", chance.sample(range(count), changes), count + changes),
            "cancel by key": rate("x-schedule-cancel", chance.sample(range(count), changes), count),
        }
        for what, each in rates.items():
            cost = rates["schedule by key"] / each
            report(what, waiting=count, messages_per_second=each, cost=cost, heap_mb=heap_mb(restante.pid))


def measure_ledger(args: argparse.Namespace, restante: Restante, address: Address) -> None:
    if args.in_ledger:
        measure_twin(args, restante, address)
    if args.keyed:
        measure_keys(args, restante, address)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rabbitmq", type=int, metavar="PORT")
    parser.add_argument("--ledger", metavar="URL", help="an empty PostgreSQL ledger for the twin [default: SQLite]")
    parser.add_argument("--in-broker", type=int, default=10_000_000, metavar="N", help="0 skips that backlog")
    parser.add_argument("--in-ledger", type=int, default=1_000_000, metavar="N", help="0 skips the twin")
    parser.add_argument("--keyed", type=int, default=1_000_000, metavar="N", help="at least 10, or 0 to skip keys")
    parser.add_argument("--steady", type=int, default=20_000, metavar="N", help="messages whose lateness is measured")
    parser.add_argument("--burst", type=int, default=100_000, metavar="N", help="messages that fall due together")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as scratch:
        if args.in_broker:
            measure_broker(args, Path(scratch))
        restante = Restante(args.binary, Path(scratch) / "twin")
        ledger = ["--ledger", args.ledger] if args.ledger else []
        if (args.in_ledger or args.keyed) and args.rabbitmq:
            with vhost_on_rabbitmq(args.rabbitmq) as address, restante.attached(address, *ledger):
                measure_ledger(args, restante, address)
        elif args.in_ledger or args.keyed:
            with restante.serving(*ledger) as address:
                measure_ledger(args, restante, address)


if __name__ == "__main__":
    main()
