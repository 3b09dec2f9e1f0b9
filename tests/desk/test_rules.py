"""Retries, and the other things that a rule can do with a letter."""

import json
import signal

import kit
from rig import WATCH, forged_death, wait_until

QUICK = WATCH + '[[rule]]\nmatch = { reason = "rejected" }\nretry = { delay = "10ms" }\n'


def test_a_rejected_message_is_retried_three_times_with_backoff_and_then_kept(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(WATCH + '[[rule]]\nretry = { delay = "200ms", jitter = 0 }')
    desk.publish("orders", b"poison")
    message, retries = desk.get("orders", auto_ack=False), []
    for wait_ms in (200, 400, 800):
        clock = kit.Stopwatch()
        desk.amqp.basic_reject(message.tag, requeue=False)
        retries.append(message := desk.get("orders", auto_ack=False))
        assert clock.has_run(wait_ms)
    desk.amqp.basic_reject(message.tag, requeue=False)

    (letter,) = desk.wait_for_letters(1, state="review", attempts=3, deaths=4)
    assert all(retry.body == b"poison" and retry.headers["x-retry-from-dlq"] is True for retry in retries)
    assert {retry.headers["x-restante-letter"] for retry in retries} == {letter["id"]}
    assert len({retry.headers["x-restante-id"] for retry in retries}) == 3
    assert [event["event"] for event in desk.show(letter)["history"]] == ["died", "sent"] * 3 + ["died"]
    assert desk.depth("orders") == 0


def test_a_retry_reaches_only_its_queue_and_keeps_its_routing_key(desk):
    desk.amqp.exchange_declare("dlx", "direct", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("dead"), "dlx", "order.created")
    for queue in ("orders", "sibling"):
        desk.declare_queue(queue, arguments={"x-dead-letter-exchange": "dlx"})
        desk.amqp.queue_bind(queue, "amq.topic", "order.*")
    desk.declare_queue("copied")
    desk.start(QUICK)
    desk.publish("order.created", b"one", exchange="amq.topic", headers={"CC": ["copied"]})
    # Once both queues have had a retry, both are bound to the way back.
    desk.reject("sibling")
    desk.get("sibling")

    # Without its key, the second death would match no binding.
    keys = [desk.reject("orders").method.routing_key for _ in range(4)]
    assert keys == ["order.created"] * 4
    desk.wait_for_letters(1, "--queue", "orders", state="review", attempts=3, exchange="amq.topic")
    desk.wait_for_letters(1, "--queue", "sibling", state="sent", attempts=1)
    assert (desk.depth("sibling"), desk.depth("copied")) == (0, 0)


def test_rules_match_in_order_and_retry_forward_keep_or_discard(desk):
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("unpaid", dead="dead", arguments={"x-message-ttl": 0})
    desk.declare_queue("cancel_order")
    desk.amqp.queue_bind("orders", "amq.topic", "#")
    rules = """
        [[rule]]
        match = { reason = "expired", queue = "unpaid" }
        forward = { exchange = "", routing_key = "cancel_order" }
        [[rule]]
        match = { error = "validationerror" }
        keep = true
        [[rule]]
        match = { routing_key = "heartbeat.*" }
        discard = true
        [[rule]]
        match = { header = { tier = "2" } }
        retry = { attempts = 0 }
        [[rule]]
        match = { vhost = "elsewhere" }
        discard = true
    """
    desk.start(WATCH + rules)
    desk.publish("unpaid", b"order 7", message_id="forwarded")
    for message_id, key, headers in [
        ("kept", "heartbeat.1", {"x-error": "pydantic.ValidationError: age"}),
        ("discarded", "heartbeat.1", None),
        ("no attempts", "order", {"tier": 2}),
        ("by default", "order", {"tier": 3}),
    ]:
        desk.publish(key, exchange="amq.topic", message_id=message_id, headers=headers)
        desk.reject("orders")

    assert desk.get("cancel_order").body == b"order 7"
    desk.wait_for_letters(1, "--state", "sent")
    assert {letter["message_id"]: letter["state"] for letter in desk.wait_for_letters(5)} == {
        "forwarded": "sent",
        "kept": "review",
        "discarded": "discarded",
        "no attempts": "review",
        "by default": "waiting",
    }


def test_a_forward_that_leads_nowhere_stays_in_review_with_the_cause(desk):
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("mails", dead="dead")
    rules = '[[rule]]\nmatch = { queue = "orders" }\nforward = { exchange = "missing" }\n'
    desk.start(WATCH + rules + '[[rule]]\nforward = { routing_key = "absent" }')
    desk.fail("orders")
    desk.fail("mails")
    problems = {letter["queue"]: letter["problem"] for letter in desk.wait_for_letters(2, state="review")}
    assert "missing" in problems["orders"]
    assert "absent" in problems["mails"]


def test_only_the_default_rule_spares_what_was_retried_already(desk):
    for queue in ("by_default", "by_rule"):
        desk.declare_queue(queue, dead="dead")
    desk.start(WATCH + '[[rule]]\nmatch = { queue = "by_rule" }\nretry = { delay = "1h" }')
    for queue in ("by_default", "by_rule"):
        desk.fail(queue, headers={"task": "billing.charge", "id": "7", "retries": 2})
    states = {letter["queue"]: letter["state"] for letter in desk.wait_for_letters(2)}
    assert states == {"by_default": "review", "by_rule": "waiting"}


def test_attempts_are_not_read_from_x_death(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(QUICK)
    desk.publish("dead", headers={"x-death": [forged_death("orders", count=99)]})
    assert "x-death" not in desk.reject("orders").headers
    desk.reject("orders")
    desk.reject("orders")
    desk.wait_for_letters(1, state="review", attempts=3)


def test_a_backoff_outlasts_a_crash(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(WATCH + '[[rule]]\nretry = { delay = "2s", jitter = 0 }')
    clock = kit.Stopwatch()
    desk.fail("orders", b"patient")
    desk.wait_for_letters(1)
    desk.restart(signal.SIGKILL)
    assert desk.get("orders").body == b"patient"
    assert clock.has_run(2000)


def test_a_forged_source_is_never_sent_to(desk):
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("payroll")
    desk.start(WATCH + '[[rule]]\nretry = { delay = "10ms" }')
    for headers in [
        {"x-death": [forged_death("payroll")]},
        {"NServiceBus.FailedQ": "payroll"},
        {"MT-Reason": "fault", "MT-Fault-InputAddress": "rabbitmq://broker/payroll"},
        {"x-exception-message": "boom", "x-original-exchange": "", "x-original-routingKey": "payroll"},
    ]:
        desk.publish("dead", headers=headers)
    letters = desk.wait_for_letters(4, state="review", queue="payroll")
    assert all("payroll" in letter["problem"] for letter in letters)
    desk.run("letters", "replay", "--queue", "payroll", "--yes", status=1)
    assert desk.depth("payroll") == 0

    desk.start(WATCH + 'sources = ["payroll"]')
    desk.run("letters", "replay", "--queue", "payroll", "--yes")
    assert desk.depth("payroll") == 4


def test_a_message_that_copies_a_retrys_headers_is_a_letter_of_its_own(desk):
    for queue in ("orders", "mails"):
        desk.declare_queue(queue, dead="dead")
    desk.start(WATCH + '[[rule]]\nmatch = { queue = "mails" }\nkeep = true\n' + QUICK.removeprefix(WATCH))
    desk.fail("orders", b"order")
    retry = desk.get("orders")
    desk.fail("mails", b"receipt", headers=retry.headers)

    desk.wait_for_letters(1, "--queue", "mails", state="review", attempts=0)
    (order,) = desk.wait_for_letters(1, "--queue", "orders", state="sent", deaths=1)
    assert desk.show(order)["message"]["body"] == "order"


def test_a_retry_whose_queue_is_gone_goes_to_review_and_one_whose_queue_is_full_waits(desk):
    desk.declare_queue("gone", dead="dead")
    desk.declare_queue("full", dead="dead", arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    desk.start(QUICK).run("pause")
    desk.fail("gone")
    desk.fail("full", b"retried")
    desk.wait_for_letters(2)
    desk.amqp.queue_delete("gone")
    desk.publish("full", b"in the way")
    desk.run("resume")
    assert "does not exist" in desk.wait_for_letters(1, "--state", "review")[0]["problem"]
    wait_until(lambda: "is full" in (desk.letters("--state", "waiting")[0]["problem"] or ""))
    assert [desk.get("full").body for _ in range(2)] == [b"in the way", b"retried"]


def test_a_forwarded_letter_is_retried_with_its_new_key(desk):
    desk.declare_queue("unpaid", dead="dead", arguments={"x-message-ttl": 0})
    desk.declare_queue("cancel", dead="dead")
    desk.start(
        '[[rule]]\nmatch = { reason = "expired" }\nforward = { routing_key = "cancel" }\n'
        '[[rule]]\nretry = { attempts = 1, delay = "10ms" }',
        *("--watch", "dead"),
    )
    desk.publish("unpaid", b"order")
    assert [desk.reject("cancel").method.routing_key for _ in range(2)] == ["cancel", "cancel"]
    desk.wait_for_letters(1, state="review", queue="cancel", attempts=1)


def test_attempts_are_counted_through_a_kicks_report(desk):
    desk.declare_queue("mail")
    desk.declare_queue("mail-error")
    desk.start('[[rule]]\nretry = { attempts = 2, delay = "10ms" }', "--watch", "mail-error")
    desk.publish("mail", b"hello")
    for _ in range(3):
        report = {"error": "boom", "num_attempts": 1, "properties": {"headers": desk.get("mail").properties.headers}}
        desk.publish("mail-error", b"hello", headers={"retry_info": json.dumps(report)})
    desk.wait_for_letters(1, state="review", attempts=2)


def test_an_empty_search_cannot_widen_a_prune(desk):
    desk.start("")
    assert desk.api.post("/letters/prune", json={"filter": {"search": ""}}).status_code == 400
