#!/usr/bin/env python3
"""Measures scheduled messages: a large backlog in the built-in broker, and a delaying twin.

It starts the built-in broker itself. With --rabbitmq, the port of a node that scripts/rabbitmq started, the twin is in
a virtual host there, which it makes and removes. Prints one JSON line for each figure. Needs Linux, and the tests'
packages. Bodies have 256 bytes, and a backlog is due at random over ten years. Heap is RssAnon.
"""

import argparse
import base64
import contextlib
import json
import random
import statistics
import tempfile
import time
import urllib.request
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Any

from pamqp import frame
from pamqp.body import ContentBody
from pamqp.commands import Basic, Exchange, Queue
from pamqp.header import ContentHeader

from desk import PATIENCE, RUNS, Address, Client, Restante, report, vhost_on_rabbitmq, wait_until
from process import heap_mb

DAY_MS = 86_400_000
STEADY_RATE = 1000
BODY_FRAME = 3


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def far_times(count: int) -> Iterator[int]:
    start, chance = now_ms() + DAY_MS, random.Random(1)
    return (start + chance.randrange(3650 * DAY_MS) for _ in range(count))


def publish(client: Client, exchange: str, times: Iterable[int], at_once: int = 1000) -> None:
    """A message's id is its number, and its body starts with its time."""
    time_mark, number_mark = b"#" * 13, b"@" * 8
    headers: dict[str, Any] = {"x-scheduled-time": time_mark.decode()}
    properties = Basic.Properties(delivery_mode=2, message_id=number_mark.decode(), headers=headers)
    parts = Basic.Publish(exchange=exchange), ContentHeader(0, 256, properties), ContentBody(time_mark.ljust(256))
    template = b"".join(frame.marshal(part, 1) for part in parts)
    numbered = enumerate(times)
    while batch := list(islice(numbered, at_once)):
        messages = (template.replace(time_mark, b"%d" % due).replace(number_mark, b"%08d" % n) for n, due in batch)
        client.socket.sendall(b"".join(messages))


def declare(client: Client, kind: str, arguments: dict[str, Any]) -> None:
    client.call(Exchange.Declare(exchange="later", exchange_type=kind, durable=True, arguments=arguments))
    client.call(Queue.Declare(queue="due", durable=True, arguments={"x-queue-type": "quorum"}))
    client.call(Queue.Bind(queue="due", exchange="later"))


def call(restante: Restante, path: str, body: dict[str, str] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    account = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
    request = urllib.request.Request(f"{restante.url}/api/v1/{path}", data, account)
    with urllib.request.urlopen(request, timeout=PATIENCE) as answer:
        return json.load(answer)


def held(restante: Restante) -> int:
    return sum(holder["count"] for holder in call(restante, "scheduled/holders")["items"])


def time_requests(restante: Restante, place: str, count: int) -> None:
    def measure(what: str, paths: list[str], body: dict[str, str] | None = None) -> Any:
        times, answer = [], None
        for path in paths:
            started = time.monotonic()
            answer = call(restante, path, body)
            times.append((time.monotonic() - started) * 1000)
        report(what, place=place, waiting=count, median_ms=statistics.median(times), slowest_ms=max(times))
        return answer

    ids = [row["id"] for row in measure("first page", ["scheduled"] * RUNS)["items"]]
    measure("page five years on", [f"scheduled?due_from={now_ms() + 1825 * DAY_MS}"] * RUNS)
    counted = measure("histogram", [f"scheduled/histogram?step_seconds={30 * 86_400}&buckets=120"] * RUNS)["total"]
    found = measure("by message_id", [f"scheduled?message_id={count // 2:08}"] * 2)["items"]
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
            client.depth("due")
            times.append((time.monotonic() - started) * 1000)
    return sorted(times)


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
        times = probe.result()
        p99 = times[len(times) * 99 // 100]
        report("another client meanwhile", p99_ms=p99, slowest_ms=times[-1], heap_mb=heap_mb(restante.pid))


def steady_times(count: int) -> Iterator[int]:
    started = time.monotonic()
    for number in range(count):
        time.sleep(max(0.0, started + number / STEADY_RATE - time.monotonic()))
        yield now_ms() + 2000


def lateness_ms(address: Address, count: int) -> list[float]:
    late: list[float] = []
    with contextlib.closing(Client(address)) as client:
        client.call(Basic.Consume(queue="due", no_ack=True))
        while len(late) < count:
            head = client.answers.read(7)
            payload = client.answers.read(int.from_bytes(head[3:]) + 1)
            if head[0] == BODY_FRAME:
                late.append(time.time() * 1000 - int(payload[:13]))
    return sorted(late)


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
        p50, p99 = late[len(late) // 2], late[len(late) * 99 // 100]
        report("lateness", per_second=STEADY_RATE, least_ms=late[0], p50_ms=p50, p99_ms=p99, most_ms=late[-1])

        # All are stored before any is due.
        due = now_ms() + 2000 + int(2000 * burst / rate)
        publish(client, "later.delayed", [due] * burst)
        time.sleep(max(0, due - now_ms()) / 1000)
        wait_until(lambda: client.depth("due") == burst, "the release")
        rate = burst / (now_ms() - due) * 1000
        report("release", messages=burst, messages_per_second=rate, heap_mb=heap_mb(restante.pid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=Path(__file__).resolve().parents[1] / "target/release/restante")
    parser.add_argument("--rabbitmq", type=int, metavar="PORT")
    parser.add_argument("--ledger", metavar="URL", help="an empty PostgreSQL ledger for the twin [default: SQLite]")
    parser.add_argument("--in-broker", type=int, default=10_000_000, metavar="N", help="0 skips that backlog")
    parser.add_argument("--in-ledger", type=int, default=1_000_000, metavar="N", help="0 skips the twin")
    parser.add_argument("--steady", type=int, default=20_000, metavar="N", help="messages whose lateness is measured")
    parser.add_argument("--burst", type=int, default=100_000, metavar="N", help="messages that fall due together")
    parser.add_argument("--scratch", type=Path, help="a directory on the disk to measure [default: the temporary one]")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as scratch:
        if args.in_broker:
            measure_broker(args, Path(scratch))
        restante, ledger = (
            Restante(args.binary, Path(scratch) / "twin"),
            ["--ledger", args.ledger] if args.ledger else [],
        )
        if args.in_ledger and args.rabbitmq:
            management = ["--management", f"http://127.0.0.1:{args.rabbitmq + 10000}"]
            with (
                vhost_on_rabbitmq(args.rabbitmq) as address,
                restante.running("attach", address.url, *management, *ledger),
            ):
                measure_twin(args, restante, address)
        elif args.in_ledger:
            with restante.serving(*ledger) as address:
                measure_twin(args, restante, address)


if __name__ == "__main__":
    main()
