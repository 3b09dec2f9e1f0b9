"""Which queues a watch takes, and what becomes of the letters that were there before it."""

import shlex
from datetime import UTC, datetime, timedelta

import pika
import pytest

import kit
from rig import DEADLINE, WATCH, forged_death, wait_until

AT_ONCE = '[[rule]]\nretry = { attempts = 1, delay = "10ms" }\n'
OWN = {"restante.dead-letters", "amq.restante.unrouted"}


def died(queue, **ago):
    return {"x-death": [forged_death(queue) | {"time": datetime.now(UTC) - timedelta(**ago)}]}


def status(desk):
    return desk.api.call("GET", "/status")


def passed_over(desk):
    return {row["queue"]: row["reason"] for row in status(desk)["passed_over"]}


def taken(desk):
    return {row["queue"] for row in status(desk)["queues"] if row["consuming"]} - OWN


@pytest.mark.on_postgres
@pytest.mark.parametrize("rule", [AT_ONCE, "[[rule]]\ndiscard = true\n"], ids=["retry", "discard"])
def test_letters_from_before_the_watch_go_to_review_whatever_the_rules_say(desk, rule):
    desk.declare_queue("charges", dead="dead")
    desk.publish("dead", b"ancient", headers=died("charges", days=90))
    desk.fail("charges", b"recent")
    desk.publish("dead", b"undated", headers={"x-death": [forged_death("charges", count=2)]})
    wait_until(lambda: desk.depth("dead") == 3)

    desk.start(WATCH + rule)
    desk.fail("charges", b"new")

    desk.wait_for_letters(1, "--state", "sent" if rule == AT_ONCE else "discarded")
    old = desk.wait_for_letters(3, "--state", "review")
    assert all("already waiting" in letter["problem"] for letter in old)
    assert [message.body for message in desk.drain("charges")] == [b"new"] * (rule == AT_ONCE)
    assert "found 3 letters" in desk.logged()

    desk.fail("charges", b"in review for another reason", headers={"x-death": [forged_death("charges", count=5)]})
    shown = desk.run("status").stdout
    assert "3 old letters went to review" in shown
    desk.run(*shlex.split(shown.split("To replay them: restante ")[1].splitlines()[0])[:-2], "--yes")
    wait_until(lambda: desk.depth("charges") >= 3)
    assert [message.body for message in desk.drain("charges") if b"another" not in message.body] == [
        b"ancient",
        b"recent",
        b"undated",
    ]


@pytest.mark.only("rabbitmq")
@pytest.mark.on_postgres
def test_what_dies_while_the_desk_is_stopped_is_retried_unless_its_watch_is_new(desk):
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("mails", dead="mails.dlq")
    desk.start(WATCH + AT_ONCE).stop()
    desk.fail("orders")
    desk.fail("mails")
    wait_until(lambda: desk.depth("mails.dlq") == 1)

    desk.start(AT_ONCE, "--watch", "de*", "--watch", "*.dlq")

    desk.wait_for_letters(1, "--queue", "orders", state="sent")
    desk.wait_for_letters(1, "--queue", "mails", state="review")


def pile_up(desk, queue, bodies, **properties):
    channel = desk.amqp.connection.channel()
    for body in bodies:
        channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2, **properties))
    kit.sync(channel)


@pytest.mark.only("rabbitmq")
@pytest.mark.parametrize("arguments", [{"x-max-priority": 9}, {"x-queue-type": "quorum"}], ids=["priority", "quorum"])
def test_no_old_letter_is_retried_when_undated_ones_overtake_it_after_a_crash(desk, arguments):
    fault, count = {"MT-Reason": "fault", "MT-Fault-Message": "timeout"}, 3000
    desk.declare_queue("orders")
    desk.declare_queue("orders_error", arguments=arguments)
    pile_up(desk, "orders_error", [b"old %3000d" % number for number in range(count)], headers=fault)
    wait_until(lambda: desk.depth("orders_error") == count)
    desk.start(AT_ONCE, "--watch", "*_error")
    kit.wait_until(lambda: status(desk)["letters"]["review"], DEADLINE, "a letter", interval=0)
    desk.kill()
    pile_up(desk, "orders_error", [b"new %d" % number for number in range(50)], headers=fault, priority=8)

    desk.start()

    def is_retrying():
        desk.publish("orders_error", b"new", headers=fault, priority=8)
        return desk.depth("orders")

    wait_until(lambda: desk.depth("orders_error") == 0)
    wait_until(is_retrying)
    assert {message.body[:3] for message in desk.drain("orders")} == {b"new"}


@pytest.mark.only("rabbitmq")
def test_old_letters_that_someone_held_when_the_watch_began_are_not_retried(desk):
    desk.declare_queue("orders", dead="dead")
    desk.publish("dead", headers=died("orders", hours=1))
    held = desk.get("dead", auto_ack=False)
    desk.start(WATCH + AT_ONCE)
    wait_until(lambda: taken(desk) == {"dead"})
    desk.amqp.basic_reject(held.tag, requeue=True)
    (letter,) = desk.wait_for_letters(1)
    assert "already waiting" in (letter["problem"] or "")


def test_a_letter_in_a_queue_that_is_noticed_late_is_retried(desk):
    desk.start(AT_ONCE, "--watch", "*.dlq")
    desk.declare_queue("orders", dead="orders.dlq")
    desk.fail("orders", b"early")
    assert desk.get("orders").body == b"early"


def test_a_letter_that_is_first_seen_long_after_its_death_goes_to_review(desk):
    for queue in ("orders", "slow"):
        desk.declare_queue(queue, dead="dead")
    patient = '[[rule]]\nmatch = { queue = "slow" }\nretry = { delay = "10ms", max_age = "7d" }\n'
    desk.start(WATCH + patient + AT_ONCE)
    for queue, hours in [("orders", 23), ("orders", 25), ("slow", 25), ("slow", 200)]:
        desk.publish("dead", str(hours).encode(), headers=died(queue, hours=hours))

    desk.wait_for_letters(2, "--state", "sent")
    problems = {letter["queue"]: letter["problem"] for letter in desk.wait_for_letters(2, "--state", "review")}
    assert "more than 1d after its death" in problems["orders"]
    assert "more than 7d" in problems["slow"]
    assert [[message.body for message in desk.drain(queue)] for queue in ("orders", "slow")] == [[b"23"], [b"25"]]


def test_a_glob_takes_only_where_dead_letters_rest(desk):
    desk.declare_queue("orders.new", dead="orders.dead")
    desk.declare_queue("orders.paid", dead="orders.bin")
    back = {"x-message-ttl": 600_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "orders.new"}
    desk.declare_queue("orders.retry", arguments=back)
    desk.declare_queue("orders.audit")
    queues = ["orders.new", "orders.paid", "orders.retry", "orders.audit", "orders.dead", "orders.bin"]
    for queue in queues:
        desk.publish(queue, queue.encode())

    desk.start("", "--watch", "orders.*")

    assert {letter["taken_from"] for letter in desk.wait_for_letters(2)} == {"orders.dead", "orders.bin"}
    assert [desk.depth(queue) for queue in queues] == [1, 1, 1, 1, 0, 0]
    reasons = passed_over(desk)
    assert reasons.keys() == set(queues[:4])
    assert "work queue" in reasons["orders.new"]
    assert "wait queue" in reasons["orders.retry"]
    assert "orders.retry: it looks like a wait queue" in desk.run("status").stdout


def test_a_glob_passes_over_work_whose_name_speaks_of_failure_or_parking(desk):
    # As MassTransit declares an endpoint for the event PaymentFailed.
    for exchange in ("Shop:PaymentFailed", "payment-failed"):
        desk.amqp.exchange_declare(exchange, "fanout", durable=True)
    desk.amqp.exchange_bind("payment-failed", "Shop:PaymentFailed")
    desk.amqp.queue_bind(desk.declare_queue("payment-failed"), "payment-failed")
    desk.declare_queue("login.failed", dead="login.failed.dlq")
    tomorrow = {"x-message-ttl": 86_400_000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "bills"}
    desk.declare_queue("bills.dlq", arguments=tomorrow)
    desk.declare_queue("bills", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "bills.dlq"})
    work = {"parking.payments", "error-reports", "mail.errors"}
    resting = {"mail.errors_error", "bills.parking-lot", "billsParkingLotQueue", "error.bills", "dead.bills.eu"}
    for queue in work | resting:
        desk.declare_queue(queue)

    desk.start("", "--watch", "*")

    wait_until(lambda: taken(desk) >= resting | {"login.failed.dlq"})
    assert passed_over(desk).keys() == work | {"payment-failed", "login.failed", "bills", "bills.dlq"}


@pytest.mark.on_postgres
def test_a_glob_yields_to_another_consumer_and_an_exact_name_does_not(desk):
    for name in ("a", "b"):
        desk.declare_queue(name, dead=f"{name}.dlq")
    desk.start("", "--watch", "*.dlq", "--watch", "b.dlq")
    assert taken(desk) == {"a.dlq", "b.dlq"}

    other = desk.channel()
    tags = [other.basic_consume(queue, lambda *_: None) for queue in ("a.dlq", "b.dlq")]
    wait_until(lambda: "another consumer" in passed_over(desk).get("a.dlq", ""))
    assert taken(desk) == {"b.dlq"}

    other.basic_cancel(tags[0])
    wait_until(lambda: taken(desk) == {"a.dlq", "b.dlq"})


@pytest.mark.on_postgres
def test_a_glob_takes_nothing_from_a_consumer_that_has_only_just_come(desk):
    desk.declare_queue("orders.dlq")
    desk.start("", "--watch", "*.dlq")
    wait_until(lambda: taken(desk) == {"orders.dlq"})
    other, received = desk.channel(), []
    other.basic_consume("orders.dlq", lambda *delivery: received.append(delivery), auto_ack=True)
    for _ in range(20):
        desk.publish("orders.dlq")

    wait_until(lambda: other.connection.process_data_events() or len(received) == 20)
    assert not desk.letters()


@pytest.mark.parametrize("watch", ["fleeting.dlq", "*.dlq"])
def test_an_auto_delete_queue_is_left_alone(desk, watch):
    desk.amqp.queue_declare("fleeting.dlq", durable=True, auto_delete=True)
    desk.publish("fleeting.dlq")
    desk.start("", "--watch", watch)
    assert "auto-delete" in wait_until(lambda: passed_over(desk).get("fleeting.dlq"))

    desk.start("")
    assert desk.depth("fleeting.dlq") == 1
    assert not desk.letters()


def test_a_queue_that_comes_back_as_auto_delete_is_left_alone(shop):
    shop.amqp.queue_delete("dead")
    shop.amqp.queue_declare("dead", durable=True, auto_delete=True)
    shop.publish("dead")
    assert "auto-delete" in wait_until(lambda: passed_over(shop).get("dead"))
    found = shop.amqp.queue_declare("dead", passive=True).method
    assert (found.message_count, found.consumer_count) == (1, 0)
