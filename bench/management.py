#!/usr/bin/env python3
"""Measures declaring many durable queues, listing them over HTTP, and what that listing costs the broker.

It starts the built-in broker itself. With --rabbitmq, the port of a node that scripts/rabbitmq started, it also
declares the queues in a virtual host there, which it removes. Prints one JSON line for each figure.
"""

import contextlib
import itertools
import json
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from pamqp.commands import Queue

from api import fetch, vhost_on_rabbitmq
from client import Address, Client, method
from compare import build
from figures import RUNS, options, report, timed
from restante import Restante

PAGES = 50


def seconds_to_declare(address: Address, count: int) -> float:
    """One at a time, each waiting for its answer. The frames are made beforehand, so that only the broker is timed."""
    declares = [method(Queue.Declare(queue=f"bench.{number:05}", durable=True)) for number in range(count)]
    with contextlib.closing(Client(address)) as client:
        started = time.monotonic()
        for declare in declares:
            client.send(declare)
            client.skip_to(Queue.DeclareOk)
        return time.monotonic() - started


def durable_rate(loadgen: Path, address: Address, polled_url: str | None = None) -> float:
    done = threading.Event()

    def poll() -> None:
        while polled_url and not done.wait(1 - timed(lambda: fetch(polled_url), runs=1)["median_ms"] / 1000):
            pass

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        return float(json.loads(subprocess.check_output([loadgen, "durable", "--url", address.url]))["msgs_per_s"])
    finally:
        done.set()
        poller.join()


def measure(restante: Restante, address: Address, queues: int, loadgen: Path) -> None:
    report("declare", broker="built-in", seconds=seconds_to_declare(address, queues))
    url, pages = f"{restante.url}/api/queues", itertools.cycle(range(1, queues // 100 + 1))
    report("page", **timed(lambda: fetch(f"{url}?page={next(pages)}&page_size=100"), PAGES))
    report("page by depth", **timed(lambda: fetch(f"{url}?page=1&sort=messages&sort_reverse=true"), PAGES))
    report("whole list", **timed(lambda: fetch(url)))
    pairs = [(durable_rate(loadgen, address), durable_rate(loadgen, address, url)) for _ in range(RUNS)]
    alone, polled = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    report("durable", per_second=alone, polled_per_second=polled, polling_cost_percent=100 * (1 - polled / alone))


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--rabbitmq", type=int, metavar="PORT")
    parser.add_argument("--queues", type=int, default=10_000, metavar="N", help="at least 100")
    args = parser.parse_args()
    if args.queues < 100:
        parser.error("--queues must be at least 100")
    loadgen = build()
    with tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as scratch:
        restante = Restante(args.binary, Path(scratch) / "data")
        with restante.serving() as address:
            measure(restante, address, args.queues, loadgen)
    # Last, because RabbitMQ stays busy with so many queues.
    if args.rabbitmq:
        with vhost_on_rabbitmq(args.rabbitmq) as address:
            report("declare", broker="rabbitmq", seconds=seconds_to_declare(address, args.queues))


if __name__ == "__main__":
    main()
