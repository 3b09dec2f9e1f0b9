#!/usr/bin/env python3
"""Sets misbehaving clients on a broker, beside a healthy one, and then measures many connections and an idle broker.

Each case gets a broker of its own on loopback, under a cap on memory (RLIMIT_DATA) and on time. The healthy client
publishes a message every 2 ms and consumes it; latency counts from when it should have been sent. Heap is RssAnon.
Needs Linux, the tests' packages, and a hard limit of 12,000 open files. Fails if a case is not contained.
"""

import argparse
import contextlib
import multiprocessing
import resource
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

from pamqp.commands import Basic, Queue

from client import HEARTBEAT, Refused, method
from figures import options, spread
from misbehaving import CASES, MIB, Breach, Stage, connect, message, raw_frame
from process import Peak, Running, cpu_seconds, memory, serving

INTERVAL = 0.002
CASE_SECONDS = 80
FIGURES = ("connections", "idle")
ROW = "{:<22} {:>7} {:>7} {:>7} {:>7} {:>8} {:>7}  {}"


def behave(port: int, pipe: Connection) -> None:
    """Sends its latencies, in milliseconds, once it is told to stop."""
    peer, publish, latencies = connect(port), message("healthy"), list[float]()
    peer.declare("healthy")
    peer.send(method(Basic.Consume(queue="healthy", no_ack=True)))
    pipe.send("ready")
    sent = SimpleQueue[float | None]()

    def publish_on_time() -> None:
        due, is_last = time.monotonic(), False
        while not is_last:
            is_last = pipe.poll()
            while due <= time.monotonic():
                peer.send(publish)
                sent.put(due)
                due += INTERVAL
            time.sleep(max(0, due - time.monotonic()))
        sent.put(None)

    threading.Thread(target=publish_on_time, daemon=True).start()
    while (due := sent.get()) is not None:
        peer.skip_to(Basic.Deliver)
        latencies.append((time.monotonic() - due) * 1000)
    pipe.send(latencies)


@contextlib.contextmanager
def capped(args: argparse.Namespace, files: int | None = None) -> Iterator[Running]:
    limits = {resource.RLIMIT_DATA: args.memory * MIB} | ({resource.RLIMIT_NOFILE: files} if files else {})
    with (
        tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as directory,
        serving(args.binary, Path(directory) / "data", limits=limits) as it,
    ):
        try:
            yield it
        finally:
            it.process.kill()


def run_case(name: str, args: argparse.Namespace) -> bool:
    with capped(args, 256 if name == "exhausts-descriptors" else None) as broker, contextlib.ExitStack() as opened:
        # A fork would keep the other clients' sockets open.
        context = multiprocessing.get_context("spawn")
        (ours, theirs), peak = context.Pipe(), Peak(broker.pid)
        healthy = context.Process(target=behave, args=(broker.amqp_port, theirs), daemon=True)

        def begin() -> None:
            healthy.start()
            opened.callback(healthy.kill)
            theirs.close()
            ours.recv()

        def give_up(*_: object) -> None:
            broker.process.kill()
            raise Breach(f"it took more than {CASE_SECONDS} s")

        stage = Stage(broker, args.seconds, 20 if args.small else 1, begin, opened)
        signal.signal(signal.SIGALRM, give_up)
        signal.alarm(CASE_SECONDS)
        try:
            with peak:
                stage.peer().declare("jobs")
                outcome = CASES[name](stage)
                ours.send("stop")
                latencies = ours.recv()
            if broker.process.poll() is not None:
                raise Breach("the broker ended")
        except (Breach, Refused, OSError, EOFError) as error:
            print(f"{name:<22} FAILED: {error!r}; the broker's exit status is {broker.process.poll()}", flush=True)
            return False
        finally:
            signal.alarm(0)
        times = (f"{ms:.1f}" for ms in spread(latencies).values())
        print(ROW.format(name, len(latencies), *times, *(f"{mb:.0f}" for mb in peak.most), outcome), flush=True)
        return True


def report_rest(what: str, broker: Running, seconds: float) -> None:
    before = cpu_seconds(broker.pid)
    time.sleep(seconds)
    share, (heap, resident) = (cpu_seconds(broker.pid) - before) / seconds, memory(broker.pid)
    print(f"{what}: heap {heap:.1f} MB, resident {resident:.1f} MB, {max(0, share):.3%} of a core", flush=True)


def measure_connections(args: argparse.Namespace) -> None:
    """Each has heartbeats, a durable queue and a consumer, and has had 20 small messages and two large ones."""
    total = 500 if args.small else 10_000
    with capped(args) as broker, contextlib.ExitStack() as opened:
        with Peak(broker.pid) as peak:
            peers = [opened.enter_context(contextlib.closing(connect(broker.amqp_port, 60))) for _ in range(total)]
            for number, peer in enumerate(peers):
                queue = f"q{number}"
                peer.send(method(Queue.Declare(queue=queue, durable=True, nowait=True)))
                peer.send(message(queue) * 20, message(queue, 15_000), message(queue, 150_000))
                peer.send(method(Basic.Consume(queue=queue)))
                for _ in range(22):
                    peer.skip_to(Basic.Deliver)
                peer.send(method(Basic.Ack(22, multiple=True)), method(Basic.Qos()))
                peer.skip_to(Basic.QosOk)
                if number % 1000 == 999:
                    for each in peers:
                        each.send(raw_frame(HEARTBEAT, 0, b""))
        what = f"{total:,} connections and queues"
        print(f"{what}, at the peak: heap {peak.most.heap_mb:.1f} MB, resident {peak.most.resident_mb:.1f} MB")
        # The desk follows up a change of the topology for ten seconds.
        time.sleep(4 * args.seconds)
        report_rest(f"{what}, at rest", broker, 5 * args.seconds)
        for peer in peers:
            peer.depth("q0")


def measure_idle(args: argparse.Namespace) -> None:
    with capped(args) as broker:
        time.sleep(args.seconds)
        report_rest("idle", broker, 5 * args.seconds)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join([*CASES, *FIGURES])}")
    parser.add_argument("--seconds", type=float, default=3, help="how long each flood lasts")
    parser.add_argument("--memory", type=int, default=512, help="the cap, in MiB")
    parser.add_argument("--small", action="store_true", help="a twentieth of each count, for a debug build")
    args = parser.parse_args()
    chosen = args.cases or [*CASES, *FIGURES]
    if unknown := set(chosen) - {*CASES, *FIGURES}:
        parser.error(f"there is no case {', '.join(sorted(unknown))}")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    if cases := [name for name in chosen if name in CASES]:
        print(ROW.format("case", "trips", "p50 ms", "p99 ms", "max ms", "heap MB", "RSS MB", "outcome"))
    contained = [run_case(name, args) for name in cases]
    if "connections" in chosen:
        measure_connections(args)
    if "idle" in chosen:
        measure_idle(args)
    raise SystemExit(not all(contained))


if __name__ == "__main__":
    main()
