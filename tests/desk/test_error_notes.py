"""A consumer's reason for a reject, which it publishes apart from the message."""

import subprocess
import sys

import pytest

from broker import ENVIRONMENT
from rig import KEEP, WATCH, wait_until

NOTES = "restante.errors"
TRACE = """Traceback (most recent call last):
  File "/app/shop.py", line {0}, in pack
    raise ValueError(order)
ValueError: order {0} has no address"""


def note(desk, message_id, text, queue="orders"):
    desk.publish(queue, text if isinstance(text, bytes) else text.encode(), NOTES, correlation_id=message_id)


def errors(desk):
    return {letter["message_id"]: letter["error"] for letter in desk.letters()}


@pytest.mark.on_postgres
def test_a_note_joins_its_letter_in_either_order(shop):
    shop.fail("orders", message_id="first")
    shop.fail("mails", message_id="first")
    shop.wait_for_letters(2, error=None)
    note(shop, "first", TRACE.format(1))
    note(shop, "early", TRACE.format(2))
    shop.wait_for_letters(1, "--search", "no address", queue="orders")
    shop.start()
    shop.fail("orders", message_id="early")
    shop.fail("orders", message_id="late")
    shop.wait_for_letters(4)
    note(shop, "late", TRACE.format(3))

    letters = shop.wait_for_letters(3, "--queue", "orders", cause="orders rejected: ValueError: order * has no address")
    assert [letter["error"] for letter in letters] == [f"ValueError: order {n} has no address" for n in (3, 2, 1)]
    assert shop.show(letters[0])["history"][0]["error"] == letters[0]["error"]
    noted, plain = shop.rows("letters", "groups")
    assert (noted["count"], noted["made_by"]["frames"], plain["queue"]) == (3, ["shop.py:pack"], "mails")
    for query, deaths in [({"cause": noted["cause_id"]}, 3), ({}, 4)]:
        assert sum(step["deaths"] for step in shop.api.call("GET", "/activity", **query)["items"]) == deaths


def test_a_note_is_only_text_and_comes_only_by_its_exchange(shop):
    shop.publish(NOTES, b"not by the exchange", correlation_id="forged", headers={"CC": ["orders"]})
    shop.publish("nowhere", b"not by the exchange", correlation_id="forged", headers={"CC": [NOTES]})
    shop.publish("orders", b"with no id", NOTES)
    note(shop, "empty", " \n")
    note(shop, "own", "from the note")
    note(shop, "odd", b"\x1b[31m<b>bad\0\xff" + b"!" * 200_000)
    shop.drain("orders")
    for name in ("forged", "empty", "odd"):
        shop.fail("orders", message_id=name)
    shop.fail("orders", message_id="own", headers={"x-error": "from the header"})

    expected = {"forged": None, "empty": None, "own": "from the header", "odd": "<b>bad \ufffd".ljust(999, "!") + "…"}
    wait_until(lambda: errors(shop) == expected)
    assert not shop.api.call("GET", "/status")["problems"]


@pytest.mark.on_postgres
@pytest.mark.parametrize("is_late", [False, True])
def test_a_rule_on_the_error_of_a_note_bounds_the_retries(desk, is_late):
    desk.declare_queue("orders", dead="dead")
    rules = """
        [[rule]]
        match = { error = "invalid" }
        keep = true
        [[rule]]
        match = { error = "timeout" }
        retry = { attempts = 2, delay = "1ms" }
        [[rule]]
        retry = { attempts = 9, delay = "%s" }
    """
    desk.start(WATCH + rules % ("1h" if is_late else "1ms"))
    note(desk, "unknown", "so that the desk expects notes")
    for count, (name, attempts) in enumerate([("invalid", 0), ("timeout", 2)], 1):
        if not is_late:
            note(desk, name, name)
        desk.fail("orders", message_id=name)
        if is_late:
            desk.wait_for_letters(1, "--state", "waiting")
            note(desk, name, name)
        # Only the first failure has a note.
        for _ in range(attempts):
            desk.reject("orders")
        letter = desk.wait_for_letters(count, state="review")[0]
        assert (letter["error"], letter["attempts"], desk.depth("orders")) == (name, attempts, 0)


@pytest.mark.only("rabbitmq")
def test_an_account_that_may_not_declare_the_exchange_still_takes_letters(desk):
    desk.declare_queue("orders", dead="dead")
    desk.attach_url = desk.amqp_url_of(desk.add_user("administrator", configure=r"^restante\.(dead|return)"))
    desk.start(KEEP).fail("orders")
    desk.wait_for_letters(1)
    (problem,) = desk.api.call("GET", "/status")["problems"]
    assert (problem["concern"], problem["queue"]) == ("notes", NOTES)
    assert "error notes are off" in desk.run("status", status=None).stdout


WORKER = """
import sys
from celery import Celery
from kombu import Queue

app = Celery("shop", broker=sys.argv[1])
app.conf.update(
    task_queues=[Queue("shop", queue_arguments={"x-dead-letter-exchange": "dead.dlx"})],
    task_default_queue="shop",
    task_acks_late=True,
    task_acks_on_failure_or_timeout=False,
    worker_enable_remote_control=False,
)

@app.task(name="ship")
def ship(order):
    raise ValueError(f"order {order} has no address")

for order in range(3):
    ship.delay(order)
app.worker_main(["worker", "--task-events", "--concurrency=1", "--without-gossip", "--without-mingle"])
"""


def test_the_failure_events_of_a_celery_worker_are_notes(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start("[desk]\ncelery_events = true\n" + KEEP)
    script = desk.directory / "worker.py"
    script.write_text(WORKER)
    with subprocess.Popen([sys.executable, script, desk.amqp_url], env=ENVIRONMENT | {"C_FORCE_ROOT": "1"}) as worker:
        try:
            letters = desk.wait_for_letters(3, cause="shop rejected: ValueError: order * has no address")
        finally:
            worker.terminate()
    assert {letter["error"] for letter in letters} == {f"ValueError: order {n} has no address" for n in range(3)}
    assert desk.rows("letters", "groups")[0]["made_by"]["frames"] == ["worker.py:ship"]

    desk.run("leave", "--yes")
    exchanges = {it["name"] for it in desk.management.call("GET", f"/exchanges/{desk.quoted_vhost}")}
    assert not exchanges & {NOTES, "celeryev"}
