#!/usr/bin/env python3
"""Times `restante doctor` on a definitions file and on the built-in broker, at one size and at a tenth of it.

It also times the drawing of routes and a scrape of /metrics. It starts the broker itself, and prints one JSON line for
each size, and one with their ratios. A command is timed as a user sees it, from its start to its end.
"""

import argparse
import base64
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

RUNS = 5
QUEUES_OF_A_SERVICE = 10
#: One service in so many has a dead-letter key that nothing is bound to.
BROKEN_EVERY = 10
AUTHORIZATION = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("RESTANTE_")}
ENVIRONMENT["RESTANTE_CONFIG"] = os.devnull


def definitions(services: int) -> dict[str, list[dict[str, Any]]]:
    """Each service has 10 queues, 50 bindings and a policy. Its letters keep their keys, on shared exchanges."""
    lists: dict[str, list[dict[str, Any]]] = {"exchanges": [], "queues": [], "bindings": [], "policies": []}

    def add(kind: str, **fields: Any) -> None:
        lists[kind].append({"vhost": "/"} | fields)

    def queue(name: str, arguments: dict[str, Any], exchange: str, keys: list[str]) -> None:
        add("queues", name=name, durable=True, auto_delete=False, arguments=arguments)
        for key in keys:
            add("bindings", source=exchange, destination=name, destination_type="queue", routing_key=key, arguments={})

    for name, kind in [("events", "topic"), ("commands", "direct"), ("retries", "topic"), ("dlx", "topic")]:
        add("exchanges", name=name, type=kind, durable=True, auto_delete=False, internal=False, arguments={})
    for number in range(services):
        service = f"service{number}"
        definition = {"dead-letter-exchange": "dlx", "max-length": 100_000}
        add("policies", name=service, pattern=rf"^{service}\.events", priority=0, definition=definition)
        for worker in range(6):
            keys = [f"{service}.event{worker}{key}" + (".*" if key % 2 else "") for key in range(6)]
            queue(f"{service}.events{worker}", {}, "events", keys)
        keys = [f"{service}.command{key}" for key in range(6)]
        queue(f"{service}.commands", {"x-dead-letter-exchange": "retries"}, "commands", keys)
        queue(f"{service}.retry", {"x-dead-letter-exchange": "commands", "x-message-ttl": 30_000}, "retries", keys)
        key = "lost" if number % BROKEN_EVERY == 0 else f"{service}.mail"
        queue(f"{service}.mail", {"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": key}, "commands", [key])
        queue(f"{service}.dlq", {}, "dlx", [f"{service}.#"])
    return lists


def median_ms(work: Callable[[], object]) -> float:
    times = []
    for _ in range(RUNS):
        started = time.monotonic()
        work()
        times.append((time.monotonic() - started) * 1000)
    return round(statistics.median(times), 1)


def measure(binary: Path, services: int, directory: Path) -> dict[str, float]:
    lists, file = definitions(services), directory / "definitions.json"
    file.write_text(json.dumps(lists))
    restante = [str(binary), "--data", str(directory / "data")]

    def doctor(*flags: str) -> None:
        done = subprocess.run(
            [*restante, "--json", "doctor", *flags], capture_output=True, env=ENVIRONMENT, check=False
        )
        errors = sum(json.loads(line)["severity"] == "error" for line in done.stdout.splitlines())
        if (done.returncode, errors) != (1, len(range(0, services, BROKEN_EVERY))):
            raise SystemExit(f"doctor found {errors} errors, and ended with {done.returncode}: {done.stderr.decode()}")

    figures: dict[str, float] = {"queues": len(lists["queues"]), "bindings": len(lists["bindings"])}
    figures["file_ms"] = median_ms(lambda: doctor("--definitions", str(file)))

    serve = [*restante, "serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0", "--definitions", str(file)]
    with subprocess.Popen(
        [*serve, "--log-level", "error"], stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as process:
        try:
            ready = process.stdout.readline().split() if process.stdout else []
            if ready[:1] != ["ready"]:
                raise SystemExit("Restante did not start")
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def get(path: str) -> bytes:
                with opener.open(
                    urllib.request.Request(ready[2] + path, headers=AUTHORIZATION), timeout=60
                ) as response:
                    return bytes(response.read())

            figures["live_ms"] = median_ms(doctor)
            figures["routes_ms"] = median_ms(lambda: get("/api/v1/routes"))
            figures["routes_around_ms"] = median_ms(lambda: get("/api/v1/routes?around=service1.dlq"))
            deadline = time.monotonic() + 60
            while get("/metrics").count(b"\nrabbitmq_dlq_size{") < services:
                if time.monotonic() > deadline:
                    raise SystemExit("/metrics does not list every dead-letter queue")
                time.sleep(0.5)
            figures["scrape_ms"] = median_ms(lambda: get("/metrics"))
        finally:
            process.terminate()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/restante"))
    parser.add_argument("--queues", type=int, default=10_000, help="at least 200; there are five bindings to a queue")
    args = parser.parse_args()
    if args.queues < 200:
        parser.error("--queues must be at least 200")

    sizes = []
    for queues in (args.queues // 10, args.queues):
        with tempfile.TemporaryDirectory() as directory:
            sizes.append(measure(args.binary.resolve(), queues // QUEUES_OF_A_SERVICE, Path(directory)))
        print(json.dumps(sizes[-1]), flush=True)
    print(
        json.dumps(
            {f"{way}_ratio": round(sizes[1][f"{way}_ms"] / sizes[0][f"{way}_ms"], 1) for way in ("file", "live")}
        )
    )


if __name__ == "__main__":
    main()
