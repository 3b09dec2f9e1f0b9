#!/usr/bin/env python3
"""Measures the web pages on a large ledger. Prints one JSON line for each page, and fails if one misses its aim.

Each page but a full search should answer within 200 ms, and a first load should be under 300 KB. A page is timed
from the request to its last byte, on a new connection. A first load is a page with its style sheet, script and icon.
"""

import re
import tempfile
import urllib.request
from pathlib import Path

from desk import fill, intake_rate
from figures import options, report, timed
from restante import Restante

PAGE_MS = 200
FIRST_LOAD_BYTES = 300_000


class Visitor:
    def __init__(self, url: str) -> None:
        self.url = url
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        self.opener.open(f"{url}/sign-in", b"user=guest&password=guest").close()

    def get(self, path: str) -> bytes:
        with self.opener.open(self.url + path) as response:
            if response.url != self.url + path:
                raise SystemExit(f"{path} led to {response.url}")
            return bytes(response.read())

    def measure(self, path: str) -> bool:
        """Whether the page meets its aims."""
        times, page = timed(lambda: self.get(path)), self.get(path)
        assets = set(re.findall(r'"(/assets/[^"]+)"', page.decode()))
        size = len(page) + sum(len(self.get(asset)) for asset in assets)
        report("page", path=path, first_load_bytes=size, **times)
        return size < FIRST_LOAD_BYTES and (times["median_ms"] < PAGE_MS or "search=" in path)


def paths(restante: Restante, count: int) -> list[str]:
    (letter,) = restante.rows("letters", "list", "--limit", "1")
    cause = f"cause={letter['cause_id']}"
    return [
        *("/", "/?range=7d", "/frame", "/causes", "/causes?vhost=%2F&taken_from=dead", "/causes?since=1d"),
        *("/letters", "/letters?state=review", "/letters?order=oldest", f"/letters?after={letter['id']}"),
        *(f"/letters?{cause}", "/letters?since=1d", "/letters?older_than=1d"),
        *(f"/letters/{letter['id']}", f"/letters/{letter['id']}/edit"),
        *("/replay", f"/replay?{cause}", "/discard", "/export", "/replays", "/audit"),
        *("/scheduled", "/queues", "/queue?name=dead", "/routes"),
        f"/letters?search=ord-{count // 2:08}",
    ]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--letters", type=int, default=1_000_000, metavar="N")
    args = parser.parse_args()
    if args.letters < 1:
        parser.error("--letters must be at least 1")
    with tempfile.TemporaryDirectory(prefix="restante-bench-", dir=args.scratch) as scratch:
        restante = Restante(args.binary, Path(scratch) / "pages")
        with restante.serving() as address:
            fill(address, args.letters)
        intake_rate(restante, args.letters, restante.serving("--watch", "dead"))
        with restante.serving("--watch", "dead"):
            visitor = Visitor(restante.url)
            missed = [path for path in paths(restante, args.letters) if not visitor.measure(path)]
    if missed:
        raise SystemExit(f"too slow or too large: {' '.join(missed)}")


if __name__ == "__main__":
    main()
