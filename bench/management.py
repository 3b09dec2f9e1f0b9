#!/usr/bin/env python3
"""Measures declaring many durable queues, listing them over HTTP, and what that listing costs the broker.

Both brokers must be on loopback, accept guest, and be ones that you can wipe: the queues are left in place.
Prints one JSON line.
"""

import argparse
import base64
import json
import socket
import statistics
import subprocess
import threading
import time
import urllib.request

from pamqp import frame
from pamqp.commands import Channel, Connection, Queue
from pamqp.header import ProtocolHeader

RUNS = 5
PAGES = 50
AUTHORIZATION = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}


def seconds_to_declare(port: int, count: int) -> float:
    """One at a time, each waiting for its answer. The frames are made beforehand, so that only the broker is timed."""
    declares = [frame.marshal(Queue.Declare(queue=f"bench.{number:05}", durable=True), 1) for number in range(count)]
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection, connection.makefile("rb") as answers:

        def call(request: bytes) -> bytes:
            connection.sendall(request)
            head = answers.read(7)
            return head + answers.read(int.from_bytes(head[3:]) + 1)

        call(ProtocolHeader().marshal())
        call(frame.marshal(Connection.StartOk(response="\0guest\0guest"), 0))
        call(frame.marshal(Connection.TuneOk(channel_max=1, frame_max=131072), 0) + frame.marshal(Connection.Open(), 0))
        call(frame.marshal(Channel.Open(), 1))
        started = time.monotonic()
        answered = [call(declare) for declare in declares]
        seconds = time.monotonic() - started
    if not all(isinstance(frame.unmarshal(answer)[2], Queue.DeclareOk) for answer in answered):
        raise SystemExit(f"the broker on port {port} refused a declare")
    return seconds


def ms_to_get(port: int, path: str) -> float:
    started = time.monotonic()
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=AUTHORIZATION)
    with urllib.request.urlopen(request, timeout=30) as response:
        response.read()
    return (time.monotonic() - started) * 1000


def durable_rate(args: argparse.Namespace, polled: bool) -> float:
    done = threading.Event()

    def poll() -> None:
        while polled and not done.wait(max(0, 1 - ms_to_get(args.http, "/api/queues") / 1000)):
            pass

    poller = threading.Thread(target=poll)
    poller.start()
    try:
        command = [args.loadgen, "durable", "--url", f"amqp://guest:guest@127.0.0.1:{args.amqp}/%2F"]
        return float(json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["msgs_per_s"])
    finally:
        done.set()
        poller.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--amqp", type=int, default=5672, help="Restante's AMQP port")
    parser.add_argument("--http", type=int, default=15672, help="Restante's HTTP port")
    parser.add_argument("--rabbitmq", type=int, required=True, help="RabbitMQ's AMQP port")
    parser.add_argument("--loadgen", required=True, help="the loadgen binary")
    parser.add_argument("--queues", type=int, default=10_000)
    args = parser.parse_args()

    declare = seconds_to_declare(args.amqp, args.queues)
    pages = [ms_to_get(args.http, f"/api/queues?page={page + 1}&page_size=100") for page in range(PAGES)]
    by_depth = [ms_to_get(args.http, "/api/queues?page=1&sort=messages&sort_reverse=true") for _ in range(PAGES)]
    whole = [ms_to_get(args.http, "/api/queues") for _ in range(RUNS)]
    pairs = [(durable_rate(args, polled=False), durable_rate(args, polled=True)) for _ in range(RUNS)]
    alone, polled = (statistics.median(rates) for rates in zip(*pairs, strict=True))
    # Last, because RabbitMQ stays busy with so many queues.
    rabbitmq_declare = seconds_to_declare(args.rabbitmq, args.queues)
    figures = {
        "declare_s": declare,
        "rabbitmq_declare_s": rabbitmq_declare,
        "page_median_ms": statistics.median(pages),
        "page_max_ms": max(pages),
        "sorted_page_median_ms": statistics.median(by_depth),
        "whole_list_median_ms": statistics.median(whole),
        "durable_per_s": alone,
        "durable_polled_per_s": polled,
        "polling_cost_percent": 100 * (1 - polled / alone),
    }
    print(json.dumps({name: round(value, 2) for name, value in figures.items()} | {"durable_pairs": pairs}))


if __name__ == "__main__":
    main()
