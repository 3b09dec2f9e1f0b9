"""The names that programs rely on, as one fact a line. `scripts/record surface` runs it.

Each fact is worded so that a change which could break a program takes a line away, and an addition does not.
"""

import sys
from pathlib import Path

import described
import observed
from fixtures import new_desk

RECORD = Path(__file__).with_name("surface.txt")


def current():
    with new_desk() as desk:
        facts = set(observed.facts(desk))
        openapi = desk.http.call("GET", "/api/v1/openapi.json")
        return facts | {*described.commands(), *described.configuration(desk), *described.api(openapi)}


def recorded(record=RECORD):
    return set(record.read_text().splitlines()) if record.exists() else set()


def require_kept(promised, facts):
    if broken := promised - facts:
        raise AssertionError("\n".join(["Programs rely on these, which are gone or have changed:", *sorted(broken)]))


def require_recorded(promised, facts):
    if new := facts - promised:
        raise AssertionError("\n".join(["These are new; to promise them, run `scripts/record surface`:", *sorted(new)]))


def add(facts, record=RECORD):
    """Returns those that are new."""
    promised = recorded(record)
    require_kept(promised, facts)
    record.write_text("".join(f"{fact}\n" for fact in sorted(facts)))
    return facts - promised


if __name__ == "__main__":
    try:
        print(f"Added {len(add(current()))} lines to {RECORD.name}")
    except AssertionError as error:
        sys.exit(str(error))
