"""How a benchmark takes its options, times its work and prints its figures."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUNS = 5
#: Seconds for any one step.
PATIENCE = 1800


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/restante")
    parser.add_argument("--scratch", type=Path, help="a directory on the disk to measure [default: the temporary one]")
    return parser


def report(figure: str, **fields: float | str) -> None:
    rounded = {name: round(value, 2) if isinstance(value, float) else value for name, value in fields.items()}
    print(json.dumps({"figure": figure} | rounded), flush=True)


def timed(work: Callable[[], object], runs: int = RUNS) -> dict[str, float]:
    times = []
    for _ in range(runs):
        started = time.monotonic()
        work()
        times.append((time.monotonic() - started) * 1000)
    return {"median_ms": statistics.median(times), "slowest_ms": max(times)}


def spread(times_ms: list[float]) -> dict[str, float]:
    ordered = sorted(times_ms)
    return {"p50_ms": ordered[len(ordered) // 2], "p99_ms": ordered[len(ordered) * 99 // 100], "most_ms": ordered[-1]}


def wait_until(is_done: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        if time.monotonic() > deadline:
            raise SystemExit(f"gave up waiting for {what}")
        time.sleep(0.05)
