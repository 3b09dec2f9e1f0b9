"""What is deleted leaves SQLite's files while the desk runs."""

import contextlib
import json
import re
from pathlib import Path

import pytest

from rig import KEEP, wait_until
from test_error_notes import note
from test_scheduled import HOUR, declare


@pytest.fixture
def desk(desk):
    desk.ledger_url = None
    return desk


def traces(desk):
    """The words that begin with `zq` in the ledger's files, and in the process's temporary ones."""
    files, found = list((desk.data / "ledger").iterdir()), set()
    for opened in Path(f"/proc/{desk.process.pid}/fd").glob("*"):
        with contextlib.suppress(FileNotFoundError):
            files += [opened] if "etilqs" in str(opened.readlink()) else []
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            found.update(word.decode() for word in re.findall(rb"zq[a-z]+?qz", file.read_bytes()))
    return {word[2:-2] for word in found}


def test_prune_erases_all_that_was_kept_of_a_letter(desk):
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("mails", dead="dead")
    desk.start(KEEP + '[alerts]\ninterval = "100ms"\nwarn_size = 0\n')
    desk.fail("mails", b"zqkeptqz")
    large = json.dumps({"card": "zqoriginalqz", "rest": "zqlargeqz " * 5000})
    desk.fail("orders", large, message_id="zqidqz", headers={"x-error": "the zqerrorqz is wrong", "h": "zqheaderqz"})
    for name in "ann", "bob", "cyd", "dee":
        desk.fail("orders", headers={"x-error": f"zqtemplateqz has no route to 'zq{name}qz'"})
    desk.fail("orders", message_id="noted")
    desk.fail("orders", message_id="zqwaitingqz")
    note(desk, "noted", "a zqnoteqz came")
    note(desk, "zqidqz", "a zqspareqz note")
    desk.wait_for_letters(8)
    desk.wait_for_letters(1, "--search", "zqnoteqz")
    wait_until(lambda: "zqerrorqz" in str(desk.rows("alerts")), "an alert that names the cause")
    desk.run("letters", "mend", "--search", "zqoriginalqz", "--set", "body.card=zqmendedqz", "--yes")
    desk.run("letters", "replay", "--search", "zqmendedqz", "--header", "h=zqheaderqz", "--yes")
    again = desk.get("orders")
    desk.fail(
        "orders", again.body, message_id="zqidqz", headers=again.headers | {"x-error": "another zqlaterqz failure"}
    )
    desk.wait_for_letters(1, "--search", "zqlaterqz")
    assert traces(desk) >= {"original", "mended", "error", "later", "template", "ann", "note", "spare", "waiting", "id"}

    desk.run("letters", "prune", "--queue", "orders", "--yes")

    assert traces(desk) == {"kept"}
    desk.start()
    assert traces(desk) == {"kept"}
    assert desk.run("letters", "show", desk.letters()[0]["id"], "--body").stdout == "zqkeptqz"


def test_retention_and_cancelled_schedules_erase(desk):
    declare(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + '[ledger]\nkeep_closed = "200ms"\n').run("delay", "enable", "reminders")

    def schedule(name, **headers):
        desk.publish("mail.a", f"zq{name}qz " * 2000, "reminders.delayed", headers={"x-delay": HOUR} | headers)

    for name in "kept", "one", "all", "replaced", "key":
        schedule(name, **{"x-schedule-key": f"zq{name}qz" if name != "replaced" else "same"})
    desk.fail("orders", b"zqletterqz", headers={"x-error": "the zqerrorqz is wrong"})
    desk.wait_for_letters(1)
    desk.run("scheduled", "cancel", "--key", "zqoneqz")
    assert traces(desk) == {"kept", "all", "replaced", "key", "letter", "error"}
    desk.run("scheduled", "cancel", "--search", "zqallqz", "--yes")
    assert "all" not in traces(desk)

    schedule("new", **{"x-schedule-key": "same"})
    schedule("cancel", **{"x-schedule-cancel": "zqkeyqz"})
    wait_until(lambda: traces(desk) == {"kept", "new", "letter", "error"}, "the keyed messages to be erased")
    desk.run("letters", "discard", "--queue", "orders", "--yes")
    wait_until(lambda: traces(desk) == {"kept", "new"}, "the letter to be erased")
