#!/usr/bin/env python3
"""Runs a steady, mixed load on `serve` and its desk, and fails unless memory, descriptors and disk stay flat.

The load generator carries the volume, and pika the rest. Every message is accounted for. The first third of the run
is for warming up; the mean of each figure in the last third is compared with that in the middle one. Each third holds
whole cycles of a backlog that outgrows the memory budget and drains. Needs Linux, and the tests' packages.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pika

from api import fetch
from compare import build
from figures import options
from process import Running, cpu_seconds, memory, serving

#: What the generator runs from start to end.
STEADY = {
    "transient": "stream --rate 3000",
    "durable": "durable --rate 3000",
    "large bodies": "durable --size 4000000 --rate 0.1",
    "priorities": "priority --rate 500",
    "queue TTL": "expire --rate 500",
    "message TTLs": "mixed-ttl --rate 500",
    "delays": "delay --rate 500",
    "overflow": "overflow --rate 500",
    "rejects": "reject --rate 500",
}
#: 100 MB, which is well over the default memory budget.
BACKLOG_COUNT, BACKLOG_SIZE = 100_000, 1000
LONGEST_CYCLE = 60
#: For the load to end, once its time is up.
PATIENCE = 120
RETRIES = 2
CONFIGURATION = f"""
[ledger]
keep_closed = "10s"
keep_review = "10s"

[[rule]]
retry = {{ attempts = {RETRIES}, delay = "1s", factor = 1 }}
"""
POLLED = ("api/overview", "api/queues", "api/connections", "api/channels", "api/bindings", "metrics")
PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Tolerance(NamedTuple):
    """How much a mean may rise from the middle third to the last: a share of it, and a fixed amount."""

    share: float
    amount: float


TOLERANCES = {
    "heap MB": Tolerance(0.05, 2),
    "resident MB": Tolerance(0.05, 2),
    "descriptors": Tolerance(0, 2),
    # A cold file holds 16 MiB.
    "broker's files MB": Tolerance(0.05, 17),
    "ledger MB": Tolerance(0.05, 0.5),
    # SQLite's log keeps the greatest length that it has had, and is begun anew at 6,000 pages of 8 KiB at the latest.
    "ledger's log MB": Tolerance(0, 50),
}


class Failure(Exception):
    pass


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def body(number: int) -> bytes:
    return b"%09d " % number * 30


def megabytes_in(directory: Path, pattern: str) -> float:
    total = 0
    for file in directory.glob(pattern):
        with contextlib.suppress(FileNotFoundError):
            total += file.stat().st_size
    return total / 1e6


class Load:
    """Each part runs on a thread of its own, and returns how many messages or requests it has checked."""

    def __init__(self, server: Running, loadgen: Path, seconds: float) -> None:
        self.server, self.loadgen, self.seconds = server, loadgen, seconds
        self.cycle = seconds / 3 / max(1, round(seconds / 3 / LONGEST_CYCLE))
        self.started = time.monotonic()
        self.failed = threading.Event()

    def parts(self) -> dict[str, Callable[[], int]]:
        steady = {name: partial(self.generate, f"{line} --seconds {self.seconds}") for name, line in STEADY.items()}
        return steady | {
            "backlog": self.backlog,
            "desk": self.desk,
            "transactions": self.transactions,
            "survivors": self.survivors,
            "churn": self.churn,
            "polls": self.polls,
        }

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def every(self, period: float) -> Iterator[int]:
        """Counts from 0, at a pace that does not drift, until the time is up or another part has failed."""
        for tick in range(round(self.seconds / period)):
            if self.failed.wait(tick * period - self.elapsed()):
                return
            require(self.elapsed() < self.seconds + PATIENCE, "it could not keep its pace")
            yield tick

    def connect(self) -> Any:
        return pika.BlockingConnection(pika.URLParameters(f"{self.server.amqp_url}?heartbeat=0"))

    def generate(self, arguments: str) -> int:
        command = [str(self.loadgen), *arguments.split(), "--url", self.server.amqp_url]
        command += ["--tick-ms", "100", "--timeout", str(self.seconds + PATIENCE)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            while process.poll() is None:
                if self.failed.wait(0.5):
                    process.kill()
                    return 0
            result = json.loads(process.communicate()[0])
        require(result["status"] == "ok", result.get("error"))
        return int(result["count"])

    def backlog(self) -> int:
        arguments = f"backlog --count {BACKLOG_COUNT} --size {BACKLOG_SIZE} --rate {BACKLOG_COUNT / (self.cycle / 2)}"
        return sum(self.generate(arguments) for _ in self.every(self.cycle))

    def desk(self) -> int:
        """Of each four messages, three are accepted after 0, 1 and 2 retries, and the last ends in review."""
        attempts: dict[int, int] = {}
        sent = 0

        def work(channel: Any, delivery: Any, _: Any, content: bytes) -> None:
            number = int(content[:9])
            require(content == body(number) and number in attempts, f"message {number} is corrupt, or came again")
            attempt = attempts.pop(number)
            if attempt == number % (RETRIES + 2):
                channel.basic_ack(delivery.delivery_tag)
                return
            channel.basic_reject(delivery.delivery_tag, requeue=False)
            if attempt < RETRIES:
                attempts[number] = attempt + 1

        with self.connect() as connection:
            channel = connection.channel()
            channel.queue_declare("work", durable=True, arguments={"x-dead-letter-exchange": "restante.dead-letters"})
            channel.basic_consume("work", work)
            for _ in self.every(0.25):
                for number in range(sent, sent + RETRIES + 2):
                    attempts[number] = 0
                    channel.basic_publish("", "work", body(number), PERSISTENT)
                    sent += 1
                connection.process_data_events(0)
            while attempts and not self.failed.is_set():
                require(self.elapsed() < self.seconds + PATIENCE, f"{len(attempts)} messages never came back")
                connection.process_data_events(0.2)
            # A repeat of the last retry would come in this time.
            connection.sleep(2)
        deaths = sent // (RETRIES + 2) * sum(range(RETRIES + 2))
        while (taken := self.metric("restante_deaths_total", 'queue="work"')) != deaths and not self.failed.wait(1):
            require(self.elapsed() < self.seconds + PATIENCE, f"the desk took {taken:.0f} deaths, not {deaths}")
        return sent

    def transactions(self) -> int:
        """Publishes that are rolled back, publishes that are committed, and acks that are committed."""
        count = 0
        with self.connect() as connection:
            channel = connection.channel()
            channel.queue_declare("payments", durable=True)
            channel.tx_select()
            for _ in self.every(0.5):
                channel.basic_publish("", "payments", b"rolled back", PERSISTENT)
                channel.tx_rollback()
                for number in range(count, count + 3):
                    channel.basic_publish("", "payments", body(number), PERSISTENT)
                channel.tx_commit()
                for number in range(count, count + 3):
                    take(channel, "payments", number)
                channel.tx_commit()
                count += 3
        self.require_empty("payments")
        return count

    def survivors(self) -> int:
        """A trickle that stays for a sixth of the run, and so has a few messages in every file."""
        born: deque[tuple[int, float]] = deque()
        count = 0
        with self.connect() as connection:
            channel = connection.channel()
            channel.queue_declare("survivors", durable=True)
            channel.confirm_delivery()
            for number in self.every(0.25):
                channel.basic_publish("", "survivors", body(number), PERSISTENT)
                born.append((number, self.elapsed()))
                count += 1
                while born[0][1] < self.elapsed() - self.seconds / 6:
                    take(channel, "survivors", born.popleft()[0])
            for number, _ in born:
                take(channel, "survivors", number)
        self.require_empty("survivors")
        return count

    def churn(self) -> int:
        """Short visits with names of their own. Half leave their queue, binding and message to the broker."""
        count = 0
        for number in self.every(0.25):
            with self.connect() as connection:
                connection.channel().close()
                channel, key = connection.channel(), f"visit.{number}"
                queue = channel.queue_declare("", exclusive=True).method.queue
                channel.queue_bind(queue, "amq.topic", f"{key}.#")
                channel.basic_publish("amq.topic", key, body(number))
                delivery, _, content = next(channel.consume(queue, inactivity_timeout=PATIENCE))
                require(content == body(number), f"message {number} is lost or corrupt")
                if number % 2:
                    channel.basic_ack(delivery.delivery_tag)
                    channel.cancel()
                    channel.queue_unbind(queue, "amq.topic", f"{key}.#")
                    channel.queue_delete(queue)
            count += 1
        return count

    def polls(self) -> int:
        return sum(bool(self.get(POLLED[tick % len(POLLED)])) for tick in self.every(0.5))

    def get(self, path: str) -> str:
        return fetch(f"{self.server.http_url}/{path}").decode()

    def metric(self, name: str, label: str) -> float:
        lines = self.get("metrics").splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(name + "{") and label in line)

    def require_empty(self, queue: str) -> None:
        with self.connect() as connection:
            left = connection.channel().queue_declare(queue, passive=True).method.message_count
        require(left == 0, f"{left} messages are left in {queue}")

    def sample(self, data: Path) -> list[tuple[float, ...]]:
        """Twice a second, in the order of TOLERANCES."""
        pid = self.server.pid
        return [
            (
                *memory(pid),
                sum(1 for _ in Path(f"/proc/{pid}/fd").iterdir()),
                megabytes_in(data / "broker", "*"),
                megabytes_in(data / "ledger", "*.sqlite"),
                megabytes_in(data / "ledger", "*.sqlite-*"),
            )
            for _ in self.every(0.5)
        ]


def take(channel: Any, queue: str, number: int) -> None:
    delivery, _, content = channel.basic_get(queue)
    require(content == body(number), f"message {number} is not next in {queue}")
    channel.basic_ack(delivery.delivery_tag)


def judge(samples: list[tuple[float, ...]]) -> list[str]:
    """Prints the table, and returns a complaint for each figure that grew."""
    print("| Mean (highest) | First third | Middle | Last | The last may be |\n|---|---:|---:|---:|---:|")
    complaints, length = [], len(samples) // 3
    for (name, tolerance), series in zip(TOLERANCES.items(), zip(*samples, strict=True), strict=True):
        thirds = [series[index * length : (index + 1) * length] for index in range(3)]
        allowed = statistics.mean(thirds[1]) * (1 + tolerance.share) + tolerance.amount
        cells = " | ".join(f"{statistics.mean(third):.1f} ({max(third):.1f})" for third in thirds)
        print(f"| {name} | {cells} | {allowed:.1f}: {tolerance.share:.0%} and {tolerance.amount} more |")
        if statistics.mean(thirds[2]) > allowed:
            complaints.append(f"{name} grew")
    return complaints


def soak(server: Running, data: Path, loadgen: Path, seconds: float) -> list[str]:
    load, before = Load(server, loadgen, seconds), os.times()
    parts = load.parts()
    with ThreadPoolExecutor(len(parts) + 1) as pool:
        samples = pool.submit(load.sample, data)
        counts = {name: pool.submit(part) for name, part in parts.items()}
        try:
            done = wait(counts.values(), return_when=FIRST_EXCEPTION).done
            if failures := [f"{name}: {c.exception()!r}" for name, c in counts.items() if c in done and c.exception()]:
                return failures
            complaints = judge(samples.result())
        finally:
            load.failed.set()
    print("\nChecked:", ", ".join(f"{name} {count.result():,}" for name, count in counts.items()))
    load_cpu = sum(os.times()[:4]) - sum(before[:4])
    print(f"Cores: {cpu_seconds(server.pid) / seconds:.2f} for Restante, {load_cpu / seconds:.2f} for the load")
    return complaints


def main() -> None:
    parser = options(__doc__)
    parser.add_argument(
        "--minutes", type=float, default=30, help="default 30; under 10, warming up may pass for growth"
    )
    args = parser.parse_args()
    if not 0.5 <= args.minutes <= 24 * 60:
        parser.error("--minutes must be from 0.5 to 1440")
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
    loadgen = build()
    with tempfile.TemporaryDirectory(prefix="restante-soak-", dir=args.scratch) as scratch:
        data, configuration = Path(scratch, "data"), Path(scratch, "restante.toml")
        configuration.write_text(CONFIGURATION)
        with serving(args.binary, data, "--config", str(configuration)) as server:
            complaints = soak(server, data, loadgen, args.minutes * 60)
        if server.process.returncode:
            complaints.append(f"Restante ended with status {server.process.returncode}")
        with data.with_suffix(".log").open() as log:
            # So many dead letters rightly raise alerts.
            complaints += [line.strip() for line in log if " ERROR " in line and " alert=" not in line][:10]
    if complaints:
        sys.exit("\n".join(["FAILED", *complaints]))
    print(f"PASSED: flat after {args.minutes:g} minutes, with nothing lost or duplicated")


if __name__ == "__main__":
    main()
