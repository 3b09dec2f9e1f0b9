#!/usr/bin/env python3
"""Scores how the desk groups labelled errors, and prints one JSON line for each file and seed.

A file has one JSON object a line, with `queue`, `label`, `error` and optionally `stack`. One that ends in .txt has
patterns, as in crates/analysis/tests/letters/errors. The seed picks the order of arrival, and the patterns' values.

`accuracy` is the share of letters whose group is exactly right. `merged` counts the causes that share a group with
another, and `split` those in several groups. --drain3 also scores that package, with numbers and ids masked for it.
"""

import contextlib
import json
import random
import re
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from pamqp.commands import Queue

from client import Client, publication
from figures import ROOT, options, report, wait_until
from restante import Restante

Letter = dict[str, str]
ERRORS = ROOT / "crates/analysis/tests/letters/errors"


def from_patterns(file: Path, chance: random.Random) -> list[Letter]:
    head, *causes = ((file.parent / "words.txt").read_text() + file.read_text()).split("\n== ")
    words = dict(line.replace("\\n", "\n").replace("\\t", "\t").split(" = ", 1) for line in head.split("\n"))

    def pick(match: re.Match[str]) -> str:
        name = match[1]
        return str(chance.randint(1, int(name))) if name.isdigit() else fill(chance.choice(words[name].split("|")))

    def fill(pattern: str) -> str:
        return re.sub(r"<<(?!error>)(\w+)>>", pick, pattern)

    letters = []
    for cause in causes:
        title, text = cause.rstrip("\n").split("\n", 1)
        (queue, label), (pattern, _, stack) = title.split(), text.partition("\n--\n")
        for _ in range(chance.randint(8, 20)):
            error = fill(pattern)
            trace = {"stack": fill(stack).replace("<<error>>", error)} if stack else {}
            letters.append({"queue": queue, "label": label, "error": error} | trace)
    return letters


def read(file: Path, seed: int) -> list[Letter]:
    chance = random.Random(seed)
    is_patterns = file.suffix == ".txt"
    letters = from_patterns(file, chance) if is_patterns else list(map(json.loads, file.read_bytes().splitlines()))
    chance.shuffle(letters)
    return letters


def by_desk(letters: list[Letter], binary: Path, scratch: Path | None) -> list[str]:
    """The letters expire as they arrive."""
    dies: dict[str, Any] = {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    names = {"error": "x-error", "stack": "x-stacktrace"}
    with tempfile.TemporaryDirectory(dir=scratch) as data:
        restante = Restante(binary, Path(data))
        with restante.serving("--watch", "dead") as address, contextlib.closing(Client(address)) as client:
            client.declare("dead")
            for queue in {letter["queue"] for letter in letters}:
                client.call(Queue.Declare(queue=queue, durable=True, arguments=dies))
            for number, letter in enumerate(letters):
                headers = {name: letter[field] for field, name in names.items() if field in letter}
                client.send(publication("", letter["queue"], b"{}", message_id=str(number), headers=headers))
            wait_until(lambda: sum(it["count"] for it in restante.rows("letters", "groups")) == len(letters), "intake")
            causes = {row["message_id"]: row["cause_id"] for row in restante.rows("letters", "list")}
    return [causes[str(number)] for number in range(len(letters))]


def by_drain3(letters: list[Letter]) -> list[tuple[str, int]]:
    from drain3.drain import Drain  # type: ignore[import-not-found]  # noqa: PLC0415

    miners: dict[str, Any] = defaultdict(Drain)
    masked = [(it["queue"], re.sub(r"\b\w*\d\w*\b", "<*>", it["error"])) for it in letters]
    return [(queue, miners[queue].add_log_message(text)[0].cluster_id) for queue, text in masked]


def groups(keys: Iterable[Hashable]) -> set[frozenset[int]]:
    members = defaultdict(set)
    for number, key in enumerate(keys):
        members[key].add(number)
    return set(map(frozenset, members.values()))


def score(letters: list[Letter], found: Iterable[Hashable]) -> dict[str, float]:
    wanted, got = groups((letter["queue"], letter["label"]) for letter in letters), groups(found)
    return {
        "accuracy": sum(map(len, wanted & got)) / len(letters),
        "causes": len(wanted),
        "merged": sum(any(group & cause and group - cause for group in got) for cause in wanted),
        "split": sum(not any(cause <= group for group in got) for cause in wanted),
    }


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[ERRORS / "tuning.txt", ERRORS / "held-out.txt"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--drain3", action="store_true", help="needs `pip install drain3`")
    args = parser.parse_args()
    for file in args.files:
        for seed in range(args.seeds):
            letters = read(file, seed)
            report("desk", file=file.name, seed=seed, **score(letters, by_desk(letters, args.binary, args.scratch)))
            if args.drain3:
                report("drain3", file=file.name, seed=seed, **score(letters, by_drain3(letters)))


if __name__ == "__main__":
    main()
