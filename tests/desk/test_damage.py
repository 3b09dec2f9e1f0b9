"""What has changed in the ledger since it was stored is found, named and never sent."""

import contextlib
import sqlite3
import uuid

import pytest

import kit
from rig import KEEP, WATCH, Postgres, wait_until


@pytest.fixture(autouse=True)
def _on_sqlite(desk):
    """`crates/ledger/tests` has the same cases on PostgreSQL."""
    desk.ledger_url = None


def rot(desk, old, new):
    desk.stop()
    file = desk.data / "ledger/ledger.sqlite"
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def problems(desk):
    return " ".join(row["problem"] for row in desk.rows("verify", status=1) if row["kind"] == "damage")


def test_a_letter_that_rotted_is_never_sent(shop):
    shop.fail_all("orders", [b'{"amount": 1000}', b"sound"])
    (bad,) = (it["id"] for it in shop.wait_for_letters(2) if it["size"] > 5)
    rot(shop, b'"amount": 1000', b'"amount": 9000')

    assert bad in problems(shop)
    (listed,) = shop.start().wait_for_letters(1, "--search", "amount", damaged=True, state="review")
    assert "damaged" in listed["problem"]
    assert bad in problems(shop)
    assert "damaged" in shop.run("letters", "show", bad).stdout
    assert shop.api.patch(f"/letters/{bad}", json={"body": "new"}).status_code == 409

    assert "has damage" in shop.run("backup", "copy", status=1).stderr
    shop.run("letters", "export", "--output", "all.jsonl")
    shop.run("letters", "prune", bad, "--yes")
    assert shop.rows("verify")[-1]["sound"]
    shop.run("letters", "import", "all.jsonl")
    assert "damaged" in shop.run("letters", "replay", "--queue", "orders", "--yes", status=1).stderr
    assert kit.bodies(shop.drain("orders")) == [b"sound"]

    shop.stop()
    assert shop.rows("verify", "--repair", "--yes")[-1]["letters"] == 1


@pytest.mark.parametrize(
    ("statement", "kept"),
    [
        ("UPDATE letters SET send = '{' WHERE id = ?", 3),
        ("UPDATE letters SET cause = 999 WHERE id = ?", 3),
        ("DELETE FROM messages WHERE letter = ?", 2),
        ("UPDATE messages SET properties = x'ffff01' WHERE letter = ?", 2),
    ],
)
def test_one_damaged_row_holds_up_no_other(desk, statement, kept):
    desk.declare_queue("orders", dead="dead")
    desk.start(WATCH + '[[rule]]\nretry = { delay = "1h" }\n').fail_all("orders", [b"0", b"1", b"2"])
    bad = min(it["id"] for it in desk.wait_for_letters(3, state="waiting"))
    desk.stop()
    with contextlib.closing(sqlite3.connect(desk.data / "ledger/ledger.sqlite")) as ledger, ledger:
        ledger.execute(statement, ledger.execute("SELECT min(id) FROM letters").fetchone())
        ledger.execute("UPDATE letters SET due = 1")

    assert bad in problems(desk)
    desk.start().wait_for_letters(2, "--state", "sent")
    desk.wait_for_letters(1, "--state", "review", id=bad, damaged=True)
    assert kit.bodies(desk.drain("orders")) == [b"1", b"2"]
    assert bad in desk.logged()
    desk.run("letters", "show", bad)
    desk.run("letters", "export", "--output", "all.jsonl")
    assert desk.rows("letters", "import", "all.jsonl")[0]["already_there"] == 3

    desk.stop()
    assert desk.rows("verify", "--repair", "--yes")[-1]["letters"] == kept
    assert [it["damaged"] for it in desk.start().letters()] == [False] * kept


def test_a_scheduled_message_that_rotted_becomes_a_letter(desk):
    desk.amqp.exchange_declare("mail", "fanout", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("due"), "mail")
    desk.start("").run("delay", "enable", "mail")
    desk.publish("key", b"pay 1000", "mail.delayed", headers={"x-delay": 3_600_000})
    (waiting,) = wait_until(lambda: desk.rows("scheduled", "list"))
    rot(desk, b"pay 1000", b"pay 9000")

    assert f"scheduled message {waiting['id']} " in problems(desk)
    desk.start().api.post(f"/scheduled/{waiting['id']}/send")

    desk.wait_for_letters(1, damaged=True, state="review", exchange="mail")
    assert (desk.depth("due"), desk.rows("scheduled", "list")) == (0, [])


@pytest.fixture(scope="module")
def server():
    with Postgres("synchronous_commit = local") as server:
        yield server


def test_verify_checks_a_ledger_in_postgresql(desk, server):
    schema = f"desk_{uuid.uuid4().hex}"
    desk.ledger_url = f"{server.url}?schema={schema}"
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP).fail_all("orders", [b"pay 1000", b"sound"])
    bad = min(it["id"] for it in desk.wait_for_letters(2))
    assert desk.rows("verify")[-1]["letters"] == 2
    server.sql(f"UPDATE {schema}.messages SET body = 'pay 9000' WHERE body = 'pay 1000'")

    assert bad in problems(desk)
    assert desk.api_as(desk.add_user()).post("/ledger/check").status_code == 403
    desk.stop()
    desk.file.write_text(f'[ledger]\nurl = "{desk.ledger_url}"\n')
    assert bad in desk.run("verify", "--repair", "--yes", "--config", desk.file, status=1).stdout


def test_nothing_is_acknowledged_before_the_standby_has_it(desk, server):
    def name_standby(name):
        server.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{name}'")
        server.sql("SELECT pg_reload_conf()")

    def waits():
        return server.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") != "0"

    desk.ledger_url = f"{server.url}?schema=desk_{uuid.uuid4().hex}"
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP).fail("orders", b"first")
    desk.wait_for_letters(1)
    name_standby("absent")
    try:
        desk.fail("orders", b"second")
        wait_until(waits, "a commit that waits for the standby")
        desk.kill()
        desk.ledger_url = None
        assert b"second" in kit.bodies(wait_until(lambda: desk.start("").drain("dead")))
    finally:
        name_standby("")
