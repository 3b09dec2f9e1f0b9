#!/usr/bin/env python3
"""Scores `letters explain` on generated incidents, with a cause and with none, and prints a JSON line for each kind.

Each incident has a queue, with earlier letters as its baseline and then those to explain. Bodies have 30 fields and
more: ids, serial numbers, times, constants, skewed choices and optional fields. A planted cause is in 60 to 100% of the
letters, and in 2% of the baseline. `first` counts the incidents whose first finding is of that field and kind, and
`silent` those with no finding. Each miss is printed too.
"""

import contextlib
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from pamqp.commands import Queue

from client import Client, publication
from figures import options, report, wait_until
from restante import Restante

#: A body and its headers.
Message = dict[str, dict[str, Any]]


class Cause(NamedTuple):
    field: str
    kind: str
    spoil: Callable[[Message, random.Random], object]


CAUSES = (
    Cause("body.payer.region", "value", lambda it, _: it["body"]["payer"].update(region="unknown")),
    Cause("body.method", "value", lambda it, _: it["body"].update(method="voucher")),
    Cause("body.payer.iban", "absent", lambda it, _: it["body"]["payer"].pop("iban")),
    Cause("body.amount", "type", lambda it, _: it["body"].update(amount=str(it["body"]["amount"]))),
    Cause("body.amount", "range", lambda it, chance: it["body"].update(amount=round(chance.uniform(800, 9000), 2))),
    Cause("body.lines[*].tax", "range", lambda it, chance: it["body"]["lines"][-1].update(tax=-chance.random())),
    Cause("headers.client", "value", lambda it, _: it["headers"].update(client="android-7.1")),
)


def payment(number: int, seconds: float, chance: random.Random) -> Message:
    def skewed(*choices: str) -> str:
        return chance.choices(choices, [0.5**rank for rank in range(len(choices))])[0]

    body: dict[str, Any] = {
        "id": f"{chance.getrandbits(96):024x}",
        "sequence": number,
        "reference": f"PAY-{number:06}",
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds)),
        "expires": int(seconds) + 900,
        "schema": 4,
        "source": "checkout",
        "amount": round(chance.lognormvariate(4, 1), 2),
        "method": skewed("card", "debit", "wallet", "transfer", "voucher"),
        "is_test": chance.random() < 0.03,
        "payer": {
            "id": chance.randrange(500),
            "age": chance.randint(18, 90),
            "region": skewed("north", "south", "east", "west"),
            "iban": f"DE{chance.getrandbits(60)}",
        },
        "lines": [{"sku": chance.randrange(60), "tax": chance.random()} for _ in range(chance.randint(1, 3))],
    }
    for decoy in range(5):
        body |= {f"choice{decoy}": skewed(*"abcdefg"[: 2 + decoy]), f"score{decoy}": chance.gauss(0, 10**decoy)}
        body |= {f"optional{decoy}": chance.random() < 0.5} if chance.random() < 0.15 * (decoy + 1) else {}
    return {"body": body, "headers": {"client": skewed("web", "ios-3", "android-8"), "request": body["id"][::-1]}}


def incident(queue: str, cause: Cause | None, chance: random.Random) -> list[bytes]:
    frames: list[bytes] = []
    for error, age, share in [("earlier", 86_400, 0.02), ("latest", 0, chance.uniform(0.6, 1))]:
        for _ in range(chance.randint(30, 100)):
            message = payment(len(frames), time.time() - age, chance)
            if cause and chance.random() < share:
                cause.spoil(message, chance)
            body, headers = json.dumps(message["body"]).encode(), message["headers"] | {"x-error": error}
            frames.append(publication("", queue, body, headers=headers))
    return frames


def first_findings(
    causes: list[Cause | None], chance: random.Random, restante: Restante
) -> list[tuple[str, str] | None]:
    """The letters expire as they arrive."""
    dies: dict[str, Any] = {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    queues, sent = [f"incident-{number}" for number in range(len(causes))], 0
    with restante.serving("--watch", "dead") as address, contextlib.closing(Client(address)) as client:
        client.declare("dead")
        for queue, cause in zip(queues, causes, strict=True):
            client.call(Queue.Declare(queue=queue, durable=True, arguments=dies))
            client.send(*(frames := incident(queue, cause, chance)))
            sent += len(frames)
        wait_until(lambda: sum(it["count"] for it in restante.rows("letters", "groups")) == sent, "intake")
        found = [restante.rows("letters", "explain", "--queue", it, "--header", "x-error=latest") for it in queues]
    return [(rows[0]["field"], rows[0]["kind"]) if rows else None for rows in found]


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--incidents", type=int, default=100, metavar="N", help="with a cause, and as many with none")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    planted: list[Cause | None] = [CAUSES[number % len(CAUSES)] for number in range(args.incidents)]
    none: list[Cause | None] = [None] * args.incidents
    for figure, counted, causes in [("planted", "first", planted), ("no cause", "silent", none)]:
        with tempfile.TemporaryDirectory(dir=args.scratch) as data:
            chance = random.Random(f"{figure} {args.seed}")
            found = first_findings(causes, chance, Restante(args.binary, Path(data)))
        pairs = zip((cause and (cause.field, cause.kind) for cause in causes), found, strict=True)
        misses = [(wanted, got) for wanted, got in pairs if wanted != got]
        for wanted, got in misses:
            report("miss", planted=" ".join(wanted or ["nothing"]), found=" ".join(got or ["nothing"]))
        report(figure, incidents=args.incidents, **{counted: args.incidents - len(misses)})


if __name__ == "__main__":
    main()
