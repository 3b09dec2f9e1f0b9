"""Finding, showing, editing, discarding and pruning letters, and how long they stay."""

import contextlib
import json
import os
import sqlite3
import time

import pytest
import requests

from rig import DEADLINE, KEEP, WATCH, wait_until
from screen import on_terminal

pytestmark = pytest.mark.on_postgres


def test_filters_and_search(shop):
    shop.fail("orders", "Zoë STRAßE ЖУК".encode(), message_id="body")
    shop.fail("orders", json.dumps({"city": "Αθήνα"}).encode(), message_id="escaped")
    shop.fail("orders", b"\x00\xff100%_sure", message_id="binary", headers={"tenant": "Acme", "tier": 2})
    shop.fail("mails", message_id="error", headers={"x-error": "Mailbox is FULL"})
    everything = {letter["message_id"] for letter in shop.wait_for_letters(4)}

    for flags, expected in [
        (["--search", "жук"], {"body"}),
        (["--search", "ZOË"], {"body"}),
        (["--search", "ΑΘΉΝΑ"], {"escaped"}),
        (["--search", "acme"], {"binary"}),
        (["--search", "0%_s"], {"binary"}),
        (["--search", "is full"], {"error"}),
        (["--search", "' OR 1=1 --"], set()),
        (["--header", "tier=2"], {"binary"}),
        (["--header", "tier=2", "--queue", "mails"], set()),
        (["--queue", "mails", "--reason", "rejected", "--state", "review"], {"error"}),
        (["--reason", "expired"], set()),
        (["--since", "1h"], everything),
        (["--older-than", "1h"], set()),
    ]:
        assert {letter["message_id"] for letter in shop.letters(*flags)} == expected, flags
    assert len(shop.letters("--limit", "3")) == 3
    for wrong in (["--state", "lost"], ["--since", "whenever"], ["--limit", "many"]):
        assert wrong[0] in shop.run("letters", "list", *wrong, status=2).stderr


def test_show_lays_out_json_and_prints_text_as_it_is(shop):
    shop.fail("orders", b'{"z":12345678901234567890123,"a":[1]}', headers={"tenant": "acme"})
    shop.fail("mails", b"Dear Ada,\nyour parcel")
    letters = {letter["queue"]: letter["id"] for letter in shop.wait_for_letters(2)}
    order, mail = (shop.run("letters", "show", letters[queue]).stdout for queue in ("orders", "mails"))
    assert order.index('"z": 12345678901234567890123,\n') < order.index('"a": [\n')
    assert "acme" in order
    assert "Dear Ada,\n" in mail
    assert "no letter" in shop.run("letters", "show", "0000000000000", status=1).stderr


def test_an_edit_is_what_is_replayed_and_the_original_is_kept(shop):
    shop.fail("orders", b'{"age": "unknown"}', headers={"retries": 5, "kept": "yes"})
    (letter,) = shop.wait_for_letters(1)
    (shop.directory / "body").write_bytes(b'{"age": 30}')
    shop.run("letters", "edit", letter["id"], "--body", "body", "--header", "retries=0", "--header", "fixed=by hand")
    shop.run("letters", "edit", letter["id"], EDITOR="sed -i s/30/31/", VISUAL="")

    assert shop.show(letter)["original"]["body"] == '{"age": "unknown"}'
    shop.run("letters", "replay", letter["id"], "--yes")
    back = shop.get("orders")
    assert json.loads(back.body) == {"age": 31}
    assert back.headers.items() >= {"retries": 0, "kept": "yes", "fixed": "by hand"}.items()
    shop.run("letters", "edit", letter["id"], "--header", "too=late", status=1)


def test_a_destructive_command_says_how_many_and_needs_consent(shop):
    shop.fail_all("orders", [b""] * 3)
    shop.fail("mails")
    shop.wait_for_letters(4)
    for verb in ("replay", "discard", "prune"):
        refused = shop.run("letters", verb, "--queue", "orders", status=2, stdin="y\n")
        assert "--yes" in refused.stderr
        assert "3 letters" in refused.stderr
        planned = shop.run("letters", verb, "--queue", "orders", "--dry-run")
        assert "3 letters" in planned.stdout + planned.stderr
    shop.wait_for_letters(4, state="review")

    def answer(word):
        with on_terminal(shop, "letters", "discard", "--queue", "orders") as (process, keyboard, screen):
            os.write(keyboard, word)
            process.wait(DEADLINE)
            return screen()

    assert "3 letters" in answer(b"n\n")
    assert shop.letters("--state", "discarded") == []
    answer(b"y\n")
    assert len(shop.letters("--state", "discarded")) == 3


def test_discard_and_prune_touch_what_they_name_and_are_audited(shop):
    shop.fail_all("orders", [b"first", b"second", b"third"])
    shop.wait_for_letters(3)
    first, second, third = (shop.letters("--search", word)[0]["id"] for word in ("first", "second", "third"))
    user, _ = account = shop.add_user()

    shop.run("letters", "discard", first, "--yes", account=account)
    shop.run("letters", "discard", first, "--yes", status=1)
    shop.run("letters", "discard", second, "0000000000000", "--yes", status=1)
    shop.run("letters", "edit", second, "--header", "a=b", account=account)
    shop.run("letters", "replay", second, "--yes", account=account)
    assert {letter["id"]: letter["state"] for letter in shop.letters()} == {
        first: "discarded",
        second: "sent",
        third: "review",
    }
    shop.run("letters", "prune", "--older-than", "1h", "--yes")
    shop.run("letters", "prune", "--yes", account=account)
    assert [letter["id"] for letter in shop.letters()] == [third]

    trail = [entry for entry in shop.api.call("GET", "/audit")["items"] if entry["count"]]
    assert [(entry["user"], entry["action"], entry["count"]) for entry in reversed(trail)] == [
        (user, "discard", 1),
        (user, "read", 1),
        (user, "edit", 1),
        (user, "replay", 1),
        (user, "prune", 2),
    ]


def test_a_discard_calls_off_a_retry(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(WATCH + '[[rule]]\nretry = { delay = "1h" }')
    desk.fail("orders")
    (letter,) = desk.wait_for_letters(1, state="waiting")
    assert letter["due"]
    desk.run("letters", "discard", letter["id"], "--yes")
    desk.wait_for_letters(1, state="discarded", due=None)


def test_closed_letters_go_after_their_time_and_review_only_when_told(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start('[ledger]\nkeep_closed = "1s"\n' + KEEP)
    desk.fail_all("orders", [b"unseen", b"to discard", b"to send"])
    desk.wait_for_letters(3)
    desk.run("letters", "discard", "--search", "to discard", "--yes")
    desk.run("letters", "replay", "--search", "to send", "--yes")
    desk.wait_for_letters(1, state="review")

    desk.start('[ledger]\nkeep_review = "1s"\n' + KEEP)
    desk.wait_for_letters(0)


def test_a_full_ledger_leaves_letters_in_the_broker_and_says_so(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start('[ledger]\nmax_size = "4MiB"\n' + KEEP)
    desk.fail("orders", os.urandom(5 << 20))
    (large,) = desk.wait_for_letters(1)
    # The size of a PostgreSQL ledger is measured only now and then.
    wait_until(lambda: desk.api.call("GET", "/status")["ledger"]["bytes"] > 4 << 20, "the ledger's size")
    desk.fail_all("orders", [b"waits"] * 3)

    wait_until(lambda: "ledger is full" in desk.logged() and desk.depth("dead") == 3, "the desk to stop taking")
    assert "ledger is full" in desk.run("status", status=None).stdout
    assert desk.http.get("/api/v1/health").status_code == 503
    time.sleep(1.5)
    assert (len(desk.letters()), desk.depth("dead")) == (1, 3)

    desk.run("letters", "prune", large["id"], "--yes")
    desk.wait_for_letters(3, size=5)


def test_while_the_ledger_is_locked_nothing_is_acknowledged(desk):
    file = desk.directory / "letters.sqlite"
    desk.declare_queue("orders", dead="dead")
    desk.ledger_url = f"sqlite:{file}"
    desk.start(KEEP)
    with contextlib.closing(sqlite3.connect(file, timeout=DEADLINE)) as intruder:
        intruder.execute("BEGIN IMMEDIATE")
        desk.fail("orders", b"held")
        wait_until(lambda: "ledger cannot be used" in desk.logged(), "the desk to say so")
        desk.kill()
    desk.start()
    desk.wait_for_letters(1, size=4)


@pytest.mark.parametrize("verb", ["discard", "prune"])
def test_a_removal_leaves_what_was_edited_after_its_plan_and_takes_no_other(shop, verb):
    shop.fail_all("orders", [b"bad 0", b"bad 1", b"bad 2", b"bad 3"])
    ids = sorted(it["id"] for it in shop.wait_for_letters(4))
    batch = {"filter": {"search": "bad"}, "limit": 3}
    batch["filter"]["revision"] = shop.api.call("POST", f"/letters/{verb}/plan", batch)["revision"]
    shop.api.call("PATCH", f"/letters/{ids[0]}", {"body": "less bad"})
    shop.api.call("PATCH", f"/letters/{ids[1]}", {"body": "good"})

    assert shop.api.call("POST", f"/letters/{verb}", batch)["done"] == 1
    assert sorted(it["id"] for it in shop.letters("--state", "review")) == [ids[0], ids[1], ids[3]]


@pytest.mark.only("built_in")
def test_a_search_stops_when_its_caller_hangs_up(desk):
    """`crates/ledger/tests` has this on PostgreSQL too."""
    desk.ledger_url = None
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP).fail("orders", b"found")
    desk.wait_for_letters(1)
    endless = "WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT 1 FROM up) SELECT count(*) FROM up"
    with contextlib.closing(sqlite3.connect(desk.data / "ledger/ledger.sqlite")) as ledger:
        ledger.execute("ALTER TABLE messages RENAME TO stored")
        ledger.execute(f"CREATE VIEW messages AS SELECT * FROM stored WHERE ({endless})")
        with pytest.raises(requests.Timeout):
            desk.api.get("/letters?search=found", timeout=1)
        ledger.executescript("DROP VIEW messages; ALTER TABLE stored RENAME TO messages")
    # It would wait for its turn behind the first.
    assert len(desk.letters("--search", "found")) == 1
