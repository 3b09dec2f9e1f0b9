"""Replacing and cancelling scheduled messages by key, right after a confirm, and by a filter."""

import time

import pika
import pytest

import kit
from rig import wait_until
from test_scheduled import HOUR, declare, names, schedule, waiting, with_exchange_type, with_twin

pytestmark = pytest.mark.on_postgres


def under(desk, key, name, delay=HOUR, **options):
    schedule(desk, name, delay, headers={"x-schedule-key": key}, **options)


def cancel(desk, key, **options):
    schedule(desk, "a cancel", headers={"x-schedule-cancel": key}, **options)


def settled(desk):
    """What waits, by key, once the twin's queue has been read."""
    desk.api.call("GET", "/scheduled/plan")
    return {row["key"]: row["message_id"] for row in desk.rows("scheduled", "list")}


def test_a_key_replaces_and_a_cancel_removes(desk):
    with_twin(desk)
    for key, name in [("a", "a1"), ("b", "b1"), ("a", "a2"), ("ä", "c1"), ("d", "d1")]:
        under(desk, key, name)
    cancel(desk, "b")
    cancel(desk, "nothing")
    under(desk, "d", "at once", None)

    got = desk.get("due")
    assert (got.body, got.headers["x-schedule-key"]) == (b"at once", "d")
    assert settled(desk) == {"a": "a2", "ä": "c1"}
    assert names(desk.rows("scheduled", "list", "--key", "ä")) == ["c1"]
    assert desk.rows("delay", "list")[0]["missed_cancels"] == 1
    wait_until(lambda: "restante_scheduled_missed_cancels_total 1" in desk.http.get("/metrics", auth=desk.account).text)
    assert (desk.letters(), desk.depth("due")) == ([], 0)

    desk.run("scheduled", "cancel", "--key", "ä")
    desk.run("scheduled", "move", "--key", "a", "--at", "now")
    assert desk.get("due").body == b"a2"
    assert "has the key 'ä'" in desk.run("scheduled", "cancel", "--key", "ä", status=1).stderr


def test_a_bad_key_makes_a_letter_with_the_reason(desk):
    with_twin(desk)
    for key in ["", 17, b"\xff", "k" * 256]:
        under(desk, key, "bad")
        cancel(desk, key)
    under(desk, "k" * 255, "longest")
    letters = desk.wait_for_letters(8, state="review", unrouted="unreadable_key")
    counts = [sum(reason in letter["error"] for letter in letters) for reason in ("empty", "text", "too long")]
    assert (counts, list(settled(desk).values()), desk.depth("due")) == ([2, 4, 2], ["longest"], 0)


def test_what_was_confirmed_can_be_cancelled_or_moved_at_once(desk):
    with_twin(desk)
    api = desk.api
    for number in range(30):
        under(desk, str(number), str(number))
        named = {"key" if number % 2 else "message_id": str(number)}
        if number % 3 == 0:
            assert api.post("/scheduled/move", json=named | {"at": "in 2h"}).status_code == 200
        assert api.post("/scheduled/cancel", json=named).status_code == 200
    assert settled(desk) == {}


def test_a_cancel_does_not_wait_for_the_twin_of_a_deleted_virtual_host(desk):
    home, other = desk.vhost, desk.add_vhost()
    desk.management.call("PUT", f"/exchanges/{other}/reminders", {"type": "topic", "durable": True})
    desk.start(f'[desk]\nvhosts = ["{home}", "{other}"]\n').run("delay", "enable", "reminders", "--vhost", other)
    desk.management.call("DELETE", f"/vhosts/{other}")
    wait_until(lambda: "may have been sent" in desk.run("scheduled", "cancel", "--key", "a", status=1).stderr)


def test_a_full_ledger_holds_keyed_messages_until_their_cancels_have_been_read(desk):
    with_twin(desk)
    for name in ("paid", "unpaid"):
        under(desk, name, name)
    schedule(desk, "plain", HOUR)
    waiting(desk, 3)
    desk.reload('[ledger]\nmax_size = "1KiB"\n')
    # The ledger is measured once a second.
    time.sleep(1.1)
    cancel(desk, "paid")
    for row in waiting(desk, 3):
        desk.run("scheduled", "move", row["id"], "--at", "now")
    assert desk.get("due").body == b"plain"
    assert (names(waiting(desk, 2)), desk.depth("due")) == (["paid", "unpaid"], 0)
    desk.reload("")
    assert desk.get("due").body == b"unpaid"
    assert (waiting(desk, 0), desk.depth("due")) == ([], 0)


@pytest.mark.only("rabbitmq")
def test_a_cancel_that_was_confirmed_during_an_outage_comes_before_the_release(desk):
    twin = with_twin(desk)
    under(desk, "paid", "paid", 2500)
    under(desk, "unpaid", "unpaid", 2500)
    desk.api.call("GET", "/scheduled/plan")
    desk.kill()
    channel = desk.channel(confirm=False)
    for _ in range(1500):
        kit.publish(channel, "mail", b"", twin, headers={"x-delay": HOUR})
    kit.sync(channel)
    cancel(desk, "paid")
    time.sleep(2.5)
    desk.start()
    assert desk.get("due").body == b"unpaid"
    assert (desk.rows("scheduled", "list", "--key", "paid"), desk.depth("due")) == ([], 0)


@pytest.mark.only("rabbitmq")
def test_two_desks_keep_the_order_of_the_queue_through_a_kill(desk, new_desk, new_ledger):
    desk.ledger_url = new_ledger()
    twin, other = with_twin(desk), new_desk(beside=desk)
    other.ledger_url = desk.ledger_url
    other.start("")
    channel = desk.channel(confirm=False)
    for number in range(3000):
        headers = {"x-schedule-key": str(number % 50), "x-delay": HOUR}
        kit.publish(channel, "mail", b"", twin, message_id=str(number), delivery_mode=2, headers=headers)
        if number == 100:
            # The desk that does not read the queue waits for the one that does.
            under(desk, "fresh", "fresh")
            other.api.call("POST", "/scheduled/cancel", {"key": "fresh"})
        elif number == 2000:
            desk.kill()
    kit.sync(channel)
    cancel(desk, "0")
    expected = {str(number % 50): str(number) for number in range(2951, 3000)}
    wait_until(lambda: settled(other) == expected, "the last of each key")


def test_a_twin_of_the_first_release_gains_keys(desk):
    declare(desk)
    own, queue = {"x-restante-own": True}, "restante.delayed.reminders"
    desk.start("").run("delay", "enable", "reminders")
    desk.amqp.exchange_delete("reminders.delayed")
    if desk.rabbit:
        desk.stop()
    arguments = own | {"alternate-exchange": "reminders"}
    desk.amqp.exchange_declare("reminders.delayed", "headers", durable=True, arguments=arguments)
    binding = {"x-match": "any-with-x", "x-delay": None, "x-scheduled-time": None, "x-delay-target": None}
    desk.amqp.queue_bind(queue, "reminders.delayed", "", binding)
    desk.amqp.exchange_bind(queue, "reminders.delayed", "", binding)
    desk.start()
    path = f"/exchanges/{desk.quoted_vhost}/reminders.delayed/bindings/source"
    wait_until(lambda: len(desk.management.call("GET", path)) == 4, "the new bindings")

    under(desk, "a", "cancelled")
    under(desk, "b", "kept")
    cancel(desk, "a")
    assert (settled(desk), desk.depth("due")) == ({"b": "kept"}, 0)


@pytest.mark.only("built_in")
def test_a_delayed_exchange_refuses_keys_and_names_its_twin(desk):
    with_exchange_type(desk)
    for publish in (
        lambda: under(desk, "a", "a", exchange="reminders"),
        lambda: cancel(desk, "a", exchange="reminders"),
    ):
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=r"406.*x-schedule-.*reminders\.delayed"):
            publish()
    desk.run("delay", "enable", "reminders")
    under(desk, "a", "by the twin", 50)
    assert desk.get("due").body == b"by the twin"


def check_filter(desk, entrance):
    for name in ("trial 1", "trial 2", "trial 3", "invoice"):
        schedule(desk, name, HOUR, exchange=entrance)
    trials = ["--search", "trial", "--due-before", "in 2h"]
    assert desk.rows("scheduled", "cancel", *trials, "--dry-run")[0]["count"] == 3
    assert "3 scheduled messages" in desk.run("scheduled", "cancel", *trials, status=2).stderr
    desk.run("scheduled", "cancel", "--yes", status=2)
    assert "exchange is empty" in desk.run("scheduled", "cancel", "--exchange", "", "--yes", status=None).stderr
    reader = desk.add_user(write="^$", configure="^$")
    assert "only read" in desk.run("scheduled", "cancel", *trials, "--yes", account=reader, status=1).stderr

    moved = desk.rows("scheduled", "move", *trials, "--at", "2200-01-01T00:00:00Z", "--yes")
    assert moved == [{"count": 3, "done": 3, "skipped": 0}]
    waiting(desk, 3, "--due-from", "in 1 week")

    plan = desk.api.call("GET", "/scheduled/plan", search="trial")
    schedule(desk, "trial after the count", HOUR, exchange=entrance)
    waiting(desk, 5)
    assert desk.api.call("POST", "/scheduled/cancel-all", {"revision": plan["revision"]}, search="trial")["done"] == 3
    assert names(waiting(desk, 2)) == ["invoice", "trial after the count"]
    entry = desk.rows("audit")[0]
    assert (entry["action"], entry["count"], "trial" in entry["subject"]) == ("cancel", 3, False)


def test_a_filter_is_counted_and_then_changed(desk):
    check_filter(desk, with_twin(desk))


@pytest.mark.only("built_in")
def test_a_filter_covers_a_delayed_exchange(desk):
    check_filter(desk, with_exchange_type(desk))
