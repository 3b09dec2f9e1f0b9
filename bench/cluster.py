#!/usr/bin/env python3
"""Measures delays on stock RabbitMQ with a PostgreSQL ledger, beside RabbitMQ's own rate on a quorum queue.

--rabbitmq is the port of a node that scripts/rabbitmq started. It makes a virtual host there, starts a private
PostgreSQL and one desk, and removes all three. Prints one JSON line for each figure. Needs Linux, and the tests'
packages.

Messages are persistent and have 256 bytes and a `message_id`; at most 1,000 are unconfirmed. First the backlog is
scheduled a year ahead. With that pending, a burst is scheduled for one instant: scheduling is timed until the ledger
has the last message, and release from that instant until a consumer has. Then 1,000 a second pass through with delays
of 1 to 3 s. Their lateness includes the way in, and the table is weighed as they go. Every message must arrive once.
"""

import contextlib
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pamqp.commands import Basic, Confirm, Exchange, Queue

from api import vhost_on_rabbitmq
from client import Address, Client
from compare import build
from figures import ROOT, options, report, spread, wait_until
from lateness import QUEUE, Stamped, lateness_ms
from process import heap_mb
from restante import Restante

POSTGRES_SETTINGS = "shared_buffers = 512MB\nmax_wal_size = 4GB"
WINDOW = 1000
STEADY_RATE = 1000
YEAR_MS = 365 * 86_400_000


class Publisher:
    def __init__(self, address: Address) -> None:
        self.client, self.sent, self.confirmed = Client(address), 0, 0
        self.client.call(Confirm.Select())

    def send(self, header: str, messages: Iterable[tuple[int, float]]) -> None:
        """Each is its header's value, and its due time."""
        stamped, frames = Stamped("shop.delayed", header), []
        for value, due in messages:
            frames.append(stamped.frames(self.sent, value, due))
            self.sent += 1
            if len(frames) == WINDOW // 4:
                self.write(frames)
        self.write(frames)

    def write(self, frames: list[bytes]) -> None:
        self.await_confirms(self.sent - WINDOW)
        self.client.send(*frames)
        frames.clear()

    def await_confirms(self, count: int) -> None:
        while self.confirmed < count:
            answer = self.client.receive()
            if not isinstance(answer, Basic.Ack):
                raise SystemExit(f"RabbitMQ did not confirm: {answer}")
            self.confirmed = answer.delivery_tag


class Postgres:
    def __init__(self) -> None:
        self.port = int(subprocess.check_output([ROOT / "scripts/postgres", "spare"]))

    def script(self, verb: str, *arguments: str) -> str:
        command = [str(ROOT / "scripts/postgres"), verb, str(self.port), *arguments]
        return subprocess.check_output(command, env=os.environ | {"PG_CONF": POSTGRES_SETTINGS}, text=True).strip()

    @contextlib.contextmanager
    def running(self) -> Iterator[str]:
        try:
            yield self.script("start")
        finally:
            self.script("wipe")

    def number(self, expression: str) -> int:
        return int(self.script("psql", "-Atc", f"SELECT {expression}"))

    def table_mb(self) -> float:
        return self.number("pg_total_relation_size('restante.scheduled')") / 1e6


def family_cpu_seconds(pids: Iterable[int]) -> float:
    """With that of their children that have ended."""
    ticks = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


class Bench:
    def __init__(self, address: Address, postgres: Postgres, desk: Restante) -> None:
        self.address, self.postgres, self.desk, self.pending = address, postgres, desk, 0
        self.rabbitmq_pid = int(subprocess.check_output([ROOT / "scripts/rabbitmq", "pid", str(address.port)]))
        self.publisher = Publisher(address)
        self.publisher.client.call(Exchange.Declare(exchange="shop", durable=True))
        self.publisher.client.call(Queue.Declare(queue=QUEUE, durable=True, arguments={"x-queue-type": "quorum"}))
        self.publisher.client.call(Queue.Bind(queue=QUEUE, exchange="shop", routing_key=QUEUE))
        desk.rows("delay", "enable", "shop")

    def costs(self) -> dict[str, float]:
        """So far."""
        return {
            "desk_cpu_s": family_cpu_seconds([self.desk.pid]),
            "postgres_cpu_s": family_cpu_seconds(map(int, self.postgres.script("pids").split())),
            "rabbitmq_cpu_s": family_cpu_seconds([self.rabbitmq_pid]),
            "wal_mb": self.postgres.number("pg_current_wal_lsn() - '0/0'") / 1e6,
        }

    def costs_since(self, before: dict[str, float], count: int) -> dict[str, float]:
        return {f"{name}_per_million": (now - before[name]) * 1e6 / count for name, now in self.costs().items()}

    def stored(self) -> int:
        return sum(exchange["scheduled"] for exchange in self.desk.rows("delay", "list"))

    def schedule(self, header: str, messages: Iterable[tuple[int, float]]) -> float:
        """Returns messages a second."""
        began, first = time.monotonic(), self.publisher.sent
        self.publisher.send(header, messages)
        self.publisher.await_confirms(self.publisher.sent)
        self.pending += self.publisher.sent - first
        wait_until(lambda: self.stored() >= self.pending, "the ledger to have all")
        return (self.publisher.sent - first) / (time.monotonic() - began)

    def fill(self, count: int) -> float:
        """In tenths, to show the desk's memory as the backlog grows. Returns the slowest rate."""
        rates = []
        for _ in range(10):
            rates.append(
                self.schedule("x-delay", ((YEAR_MS + random.randrange(YEAR_MS), 0) for _ in range(count // 10)))
            )
            report("backlog", pending=self.pending, scheduled_per_second=rates[-1], desk_heap_mb=heap_mb(self.desk.pid))
        report("disk", pending=self.pending, bytes_per_message=self.postgres.table_mb() * 1e6 / self.pending)
        return min(rates)

    def burst(self, count: int, expected_rate: float, durable: float) -> None:
        instant, before = int(time.time() + 2 * count / expected_rate) + 3, self.costs()
        rate = self.schedule("x-scheduled-time", [(instant * 1000, instant)] * count)
        report("schedule", per_second=rate, of_durable=rate / durable, **self.costs_since(before, count))
        before = self.costs()
        if time.time() > instant:
            raise SystemExit("the burst fell due before it was stored")
        late_ms = lateness_ms(self.address, count)
        rate, self.pending = count / max(late_ms) * 1000, self.pending - count
        costs = self.costs_since(before, count) | {"desk_heap_mb": heap_mb(self.desk.pid)}
        report("release", per_second=rate, of_durable=rate / durable, early=sum(late < 0 for late in late_ms), **costs)

    def steady(self, seconds: int) -> None:
        count, first, sizes = seconds * STEADY_RATE, self.publisher.sent, [self.postgres.table_mb()]

        def weigh() -> None:
            for _ in range(10):
                time.sleep(seconds / 10)
                sizes.append(self.postgres.table_mb())

        with ThreadPoolExecutor() as pool:
            consumer, weigher, before = pool.submit(lateness_ms, self.address, count), pool.submit(weigh), self.costs()
            began = time.monotonic()
            while (sent := self.publisher.sent - first) < count:
                delays = random.choices(
                    range(1000, 3000), k=min(int((time.monotonic() - began) * STEADY_RATE), count) - sent
                )
                self.publisher.send("x-delay", [(delay, time.time() + delay / 1000) for delay in delays])
                time.sleep(0.002)
            late_ms = consumer.result()
            weigher.result()
        report("lateness", messages=count, early=sum(late < 0 for late in late_ms), **spread(late_ms))
        report("steady", desk_heap_mb=heap_mb(self.desk.pid), **self.costs_since(before, count))
        report("churn", table_mb_at_each_tenth=" ".join(f"{size:.1f}" for size in sizes))


def durable_rate(address: Address) -> float:
    """The median of three runs of the load generator."""
    command = [str(build()), "durable", "--url", address.url, "--queue-type", "quorum"]
    rates = [json.loads(subprocess.check_output(command))["msgs_per_s"] for _ in range(3)]
    return float(statistics.median(rates))


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rabbitmq", type=int, metavar="PORT", required=True)
    parser.add_argument("--pending", type=int, default=1_000_000, metavar="N", help="messages in the backlog")
    parser.add_argument("--burst", type=int, default=100_000, metavar="N", help="messages that fall due at once")
    parser.add_argument("--steady", type=int, default=240, metavar="S", help="seconds at 1,000 a second")
    args = parser.parse_args()
    if min(args.pending, args.burst) < 10 or args.steady < 1:
        parser.error("--pending and --burst must be at least 10, and --steady at least 1")
    postgres = Postgres()
    with (
        tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as scratch,
        vhost_on_rabbitmq(args.rabbitmq) as address,
        postgres.running() as ledger,
    ):
        durable = durable_rate(address)
        report("durable", per_second=durable)
        desk = Restante(args.binary, Path(scratch) / "desk")
        with desk.attached(address, "--ledger", ledger):
            bench = Bench(address, postgres, desk)
            bench.burst(args.burst, bench.fill(args.pending), durable)
            bench.steady(args.steady)


if __name__ == "__main__":
    main()
