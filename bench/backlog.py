#!/usr/bin/env python3
"""Measures the broker under a large backlog: memory, punctuality, restarts, cost and disk.

Each case starts a broker of its own with the default settings, checks its counts, and prints JSON lines. Needs Linux,
the tests' packages, and 1 KB of disk for each message. Bodies have 256 bytes. Heap is the highest RssAnon, sampled
every 20 ms, and resident the highest VmRSS. CPU is that of the whole process.
"""

import argparse
import contextlib
import os
import random
import select
import signal
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pamqp import frame
from pamqp.body import ContentBody
from pamqp.commands import Basic, Exchange, Queue
from pamqp.header import ContentHeader

from client import Address, Client
from figures import report, wait_until
from process import ENVIRONMENT, Peak, cpu_seconds
from restante import Restante
from scheduled import held

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
BODY = b"<body>".ljust(256, b".")
NUMBER = "#" * 12
BATCH = 2000
PROBES_PER_SECOND = 500
ACK = frame.marshal(Basic.Ack(0), 1)
DIES: dict[str, Any] = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "due"}


def message(exchange: str, key: str, body: bytes = BODY, delivery_mode: int = 2, **properties: Any) -> bytes:
    header = ContentHeader(0, len(body), Basic.Properties(delivery_mode=delivery_mode, **properties))
    parts = Basic.Publish(exchange=exchange, routing_key=key), header, ContentBody(body)
    return b"".join(frame.marshal(part, 1) for part in parts)


def delayed(exchange: str, key: str, body: bytes = BODY) -> bytes:
    return message(exchange, key, body, headers={"x-delay": NUMBER})


def expiring(queue: str, body: bytes = BODY) -> bytes:
    return message("", queue, body, expiration=NUMBER)


def probe(address: Address, template: Callable[[bytes], bytes], queue: str, is_over: Callable[[], bool]) -> list[float]:
    """How many ms late each of a trickle of messages arrives in `queue`. Those that can wait do so for 50 to 250 ms."""
    mark, chance, late, sent, unread = b"@" * 20, random.Random(2), list[float](), 0, b""
    frames = template(b"<due>" + mark)
    can_wait = NUMBER.encode() in frames
    with contextlib.closing(Client(address)) as client:
        client.call(Basic.Consume(queue=queue, no_ack=True))
        next_at, is_sending = time.monotonic(), True
        while is_sending or len(late) < sent:
            if is_sending and time.monotonic() >= next_at:
                wait_ms = chance.randint(50, 250) if can_wait else 0
                due = b"%020d" % (time.monotonic_ns() + wait_ms * 1_000_000)
                client.socket.sendall(frames.replace(mark, due).replace(NUMBER.encode(), b"%012d" % wait_ms))
                sent, next_at, is_sending = sent + 1, next_at + 1 / PROBES_PER_SECOND, not is_over()
            if select.select([client.socket], [], [], max(0, next_at - time.monotonic()) if is_sending else 60)[0]:
                unread += client.socket.recv(1 << 16)
                now = time.monotonic_ns()
                while 0 <= (at := unread.find(b"<due>")) <= len(unread) - 26:
                    late.append((now - int(unread[at + 5 : at + 25])) / 1e6)
                    unread = unread[at + 26 :]
            elif not is_sending:
                raise SystemExit(f"{sent - len(late)} of {sent} probes never came")
    if min(late) < 0:
        raise SystemExit(f"a probe came {-min(late)} ms early")
    return sorted(late)


def after(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() >= end


class Case:
    """One broker. The queue `work` dead-letters to `due`, and the exchanges `later` and `other` delay."""

    def __init__(self, name: str, count: int, args: argparse.Namespace, stack: contextlib.ExitStack) -> None:
        self.name, self.count, self.fill_rate = name, count, args.fill_rate
        self.data = (
            Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="restante-", dir=args.scratch))) / "data"
        )
        self.restante, self.process = Restante(args.binary, self.data), stack.enter_context(contextlib.ExitStack())
        self.start()
        self.client.call(Queue.Declare(queue="work", durable=True, arguments=DIES))
        for exchange in ("later", "other"):
            kind: dict[str, Any] = {"x-delayed-type": "direct"}
            self.client.call(Exchange.Declare(0, exchange, "x-delayed-message", durable=True, arguments=kind))
        for queue, exchange in (("due", "later"), ("near", "later"), ("elsewhere", "other"), ("plain", "other")):
            self.client.call(Queue.Declare(queue=queue, durable=True))
            self.client.call(Queue.Bind(queue=queue, exchange=exchange, routing_key=queue))

    def start(self) -> None:
        self.address = self.process.enter_context(self.restante.serving())
        self.client = Client(self.address)

    def report(self, figure: str, **fields: float | str) -> None:
        report(figure, case=self.name, messages=self.count, **fields)

    def report_lateness(self, figure: str, late: list[float]) -> None:
        self.report(figure, p50_ms=late[len(late) // 2], p99_ms=late[len(late) * 99 // 100], most_ms=late[-1])

    @contextlib.contextmanager
    def measuring(self, figure: str) -> Iterator[None]:
        pid = self.restante.pid
        started, cpu = time.monotonic(), cpu_seconds(pid)
        with Peak(pid) as peak:
            yield
        seconds, cpu_us = time.monotonic() - started, (cpu_seconds(pid) - cpu) * 1e6 / self.count
        self.report(figure, seconds=seconds, cpu_us_each=cpu_us, **peak.most._asdict())

    def fill(self, template: bytes, waits_ms: Callable[[], range] = lambda: range(1)) -> None:
        """Each message waits for a time that is drawn from the range."""
        head, number, tail = template.partition(NUMBER.encode())
        chance = random.Random(1)
        with self.measuring("fill"):
            for first in range(0, self.count, BATCH):
                size = min(BATCH, self.count - first)
                if number:
                    waits = map(b"%012d".__mod__, chance.choices(waits_ms(), k=size))
                    self.client.socket.sendall(head + (tail + head).join(waits) + tail)
                else:
                    self.client.socket.sendall(template * size)
            self.sync()

    def sync(self) -> None:
        self.client.call(Queue.Declare(queue="filled", durable=True))

    def expect(self, queue: str, count: int) -> None:
        if (depth := self.client.depth(queue)) != count:
            raise SystemExit(f"{queue} holds {depth} messages, not {count}")

    def probe_delays(self, figure: str) -> None:
        self.report_lateness(figure, probe(self.address, lambda body: delayed("later", "near", body), "near", after(3)))

    def kill_and_start(self, figure: str = "ready after SIGKILL") -> None:
        os.kill(self.restante.pid, signal.SIGKILL)
        self.process.close()
        started = time.monotonic()
        self.start()
        self.report(figure, seconds=time.monotonic() - started)

    @contextlib.contextmanager
    def beside_others(self, figure: str) -> Iterator[None]:
        """Meanwhile one client uses a queue of its own, and one a delaying exchange."""
        is_over = threading.Event()
        others: dict[str, Callable[[bytes], bytes]] = {
            "plain": lambda body: message("", "plain", body),
            "elsewhere": lambda body: delayed("other", "elsewhere", body),
        }
        with ThreadPoolExecutor() as threads:
            probes = [threads.submit(probe, self.address, it, queue, is_over.is_set) for queue, it in others.items()]
            try:
                with self.measuring(figure):
                    yield
            finally:
                is_over.set()
            self.report_lateness(f"another queue during {figure}", probes[0].result())
            self.report_lateness(f"another exchange's delays during {figure}", probes[1].result())

    def consume(self, queue: str, keep_one_in: int = 0) -> None:
        """Acknowledges each message on its own, but for those that stay unacknowledged."""
        with self.measuring("consume"):
            self.client.call(Basic.Qos(prefetch_count=0 if keep_one_in else 5000))
            self.client.socket.sendall(frame.marshal(Basic.Consume(queue=queue, nowait=True), 1))
            received, unread = 0, b""
            while received < self.count:
                unread = unread[-len(BODY) :] + self.client.socket.recv(1 << 18)
                tags = range(received + 1, received + 1 + unread.count(BODY + b"\xce"))
                acked = (tag for tag in tags if tag % keep_one_in) if keep_one_in else tags
                self.client.socket.sendall(b"".join(ACK[:11] + struct.pack(">Q", tag) + ACK[19:] for tag in acked))
                received += len(tags)
            self.expect(queue, 0)

    def disk_mb(self) -> float:
        with os.scandir(self.data / "broker") as files:
            sizes = []
            for file in files:
                with contextlib.suppress(FileNotFoundError):
                    sizes.append(file.stat().st_blocks * 512)
        return sum(sizes) / 1e6


def queued(case: Case) -> None:
    case.fill(message("", "work"))
    case.kill_and_start()
    case.expect("work", case.count)
    case.probe_delays("short delays")
    case.report("disk", disk_mb=case.disk_mb())
    case.consume("work")


def transient(case: Case) -> None:
    case.fill(message("", "work", delivery_mode=1))
    case.expect("work", case.count)
    with case.beside_others("a purge"):
        time.sleep(0.2)
        case.client.call(Queue.Purge(queue="work"))
        time.sleep(7)
    case.report("disk", disk_mb=case.disk_mb())


def backup(case: Case) -> None:
    case.fill(message("", "work"))
    copy = case.data.with_name("copy")
    with case.beside_others("a backup"):
        case.restante.rows("backup", str(copy))
    started = time.monotonic()
    command = [str(case.restante.binary), "verify", "--data", str(copy)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=ENVIRONMENT) as verify, Peak(verify.pid) as peak:
        verify.wait()
    if verify.returncode:
        raise SystemExit("the backup is damaged")
    case.report("verify", seconds=time.monotonic() - started, **peak.most._asdict())
    case.process.close()
    case.restante.data = copy
    case.start()
    case.expect("work", case.count)


def survivors(case: Case) -> None:
    case.fill(message("", "work"))
    case.consume("work", keep_one_in=1000)
    started, sizes = time.monotonic(), [case.disk_mb()]
    while len(sizes) < 8 or len(set(sizes[-8:])) > 1:
        time.sleep(1)
        sizes.append(case.disk_mb())
    live_mb = case.count // 1000 * len(BODY) / 1e6
    case.report("disk at rest", seconds=time.monotonic() - started - 7, disk_mb=sizes[-1], live_bodies_mb=live_mb)
    case.kill_and_start()
    case.expect("work", case.count // 1000)


def far_delays(case: Case) -> None:
    case.fill(delayed("later", "due"), lambda: range(HOUR_MS, 3650 * DAY_MS))
    case.probe_delays("short delays")
    case.kill_and_start()
    case.probe_delays("short delays after the start")
    if (count := held(case.restante)) != case.count:
        raise SystemExit(f"{count} messages are held, not {case.count}")


def mixed_ttls(case: Case) -> None:
    case.fill(expiring("work"), lambda: range(HOUR_MS, 30 * DAY_MS))
    case.probe_delays("short delays")
    case.report_lateness("short TTLs", probe(case.address, lambda body: expiring("work", body), "due", after(3)))
    case.kill_and_start()
    case.expect("work", case.count)


def fill_until_all_are_due(case: Case, template: bytes) -> None:
    due = time.monotonic() + 2 + case.count / case.fill_rate

    def within_that_second() -> range:
        wait_ms = int((due - time.monotonic()) * 1000)
        if wait_ms <= 0:
            raise SystemExit("the first messages fell due before the last were published; lower --fill-rate")
        return range(wait_ms, wait_ms + 1000)

    case.fill(template, within_that_second)
    time.sleep(max(0, due - time.monotonic()))


def all_at_once(case: Case, template: bytes, figure: str) -> None:
    fill_until_all_are_due(case, template)
    with case.beside_others(figure):
        wait_until(lambda: case.client.depth("due") >= case.count, figure)
    case.kill_and_start()
    case.expect("due", case.count)


def interrupted(case: Case) -> None:
    fill_until_all_are_due(case, delayed("later", "due"))
    for quarter in (1, 2, 3):
        while case.client.depth("due") < case.count * quarter // 4:
            time.sleep(0.01)
        case.kill_and_start()
    wait_until(lambda: held(case.restante) == 0, "the release")
    case.expect("due", case.count)


def spread(case: Case) -> None:
    """Each queue gets one message at a time, so all of them write small chunks."""
    queues = 10_000
    names = [f"part-{number}" for number in range(queues)]
    for name in names:
        case.client.call(Queue.Declare(queue=name, durable=True))
    with case.beside_others("the fill"):
        one_each = b"".join(message("", name) for name in names)
        for _ in range(case.count // queues):
            case.client.socket.sendall(one_each)
        case.sync()
    case.kill_and_start()
    for name in names:
        case.expect(name, case.count // queues)


CASES: dict[str, Callable[[Case], None]] = {
    "queued": queued,
    "transient": transient,
    "survivors": survivors,
    "backup": backup,
    "delayed": far_delays,
    "mixed-ttl": mixed_ttls,
    "release": lambda case: all_at_once(case, delayed("later", "due"), "the release"),
    "expiry": lambda case: all_at_once(case, expiring("work"), "the expiry"),
    "interrupted": interrupted,
    "spread": spread,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} [default: all]")
    parser.add_argument("--binary", type=Path, default=Path(__file__).resolve().parents[1] / "target/release/restante")
    parser.add_argument("--count", type=int, action="append", metavar="N", help="[default: a million, and ten million]")
    parser.add_argument("--fill-rate", type=int, default=400_000, metavar="N", help="the least to expect, a second")
    parser.add_argument("--scratch", type=Path, help="a directory on the disk to measure [default: the temporary one]")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    for name in args.cases or CASES:
        for count in args.count or (1_000_000, 10_000_000):
            with contextlib.ExitStack() as stack:
                CASES[name](Case(name, count, args, stack))


if __name__ == "__main__":
    main()
