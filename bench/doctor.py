#!/usr/bin/env python3
"""Times `restante doctor` on a definitions file and on the built-in broker, at one size and at a tenth of it.

It also times the drawing of routes and a scrape of /metrics. It starts the broker itself, and prints one JSON line for
each size, and one with their ratios. A command is timed as a user sees it, from its start to its end.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from api import fetch
from figures import options, report, timed, wait_until
from restante import Restante

QUEUES_OF_A_SERVICE = 10
#: One service in so many has a dead-letter key that nothing is bound to.
BROKEN_EVERY = 10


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


def measure(binary: Path, services: int, directory: Path) -> dict[str, float]:
    lists, file = definitions(services), directory / "definitions.json"
    file.write_text(json.dumps(lists))
    restante = Restante(binary, directory / "data")

    def doctor(*flags: str) -> None:
        errors = sum(finding["severity"] == "error" for finding in restante.rows("doctor", *flags, status=1))
        if errors != len(range(0, services, BROKEN_EVERY)):
            raise SystemExit(f"doctor found {errors} errors")

    def time_get(path: str) -> float:
        return timed(lambda: fetch(restante.url + path))["median_ms"]

    def measures_every_queue() -> bool:
        return fetch(f"{restante.url}/metrics").count(b"\nrabbitmq_dlq_size{") >= services

    figures: dict[str, float] = {"queues": len(lists["queues"]), "bindings": len(lists["bindings"])}
    figures["file_ms"] = timed(lambda: doctor("--definitions", str(file)))["median_ms"]
    with restante.serving("--definitions", str(file)):
        figures["live_ms"] = timed(doctor)["median_ms"]
        figures["routes_ms"] = time_get("/api/v1/routes")
        figures["routes_around_ms"] = time_get("/api/v1/routes?around=service1.dlq")
        wait_until(measures_every_queue, "/metrics to list every dead-letter queue")
        figures["scrape_ms"] = time_get("/metrics")
    return figures


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--queues", type=int, default=10_000, help="at least 200; there are five bindings to a queue")
    args = parser.parse_args()
    if args.queues < 200:
        parser.error("--queues must be at least 200")

    sizes = []
    for queues in (args.queues // 10, args.queues):
        with tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as directory:
            sizes.append(measure(args.binary, queues // QUEUES_OF_A_SERVICE, Path(directory)))
        report("doctor", **sizes[-1])
    report("against a tenth", **{way: sizes[1][f"{way}_ms"] / sizes[0][f"{way}_ms"] for way in ("file", "live")})


if __name__ == "__main__":
    main()
