"""What is sent back reaches one queue, and looks there like a first delivery."""

import uuid

import pytest

import kit
from rig import KEEP, WATCH, forged_death, wait_until

QUICK = WATCH + '[[rule]]\nretry = { delay = "10ms" }\n'


def bind(desk, **keys):
    desk.amqp.exchange_declare("shop", "topic", durable=True)
    for queue, key in keys.items():
        desk.amqp.queue_bind(desk.declare_queue(queue, dead="dead"), "shop", key)


def retried(desk, body=b"order", **properties):
    """The retry of a message that has died in `orders`."""
    desk.publish("order.paid", body, exchange="shop", **properties)
    desk.reject("orders")
    return desk.get("orders")


def follow_up(desk, delivery):
    desk.publish(delivery.method.routing_key, b"again", exchange=delivery.method.exchange)
    desk.publish("order.packed", b"packed", exchange=delivery.method.exchange, headers=delivery.headers)


def bodies(desk, *queues):
    return [[message.body for message in desk.drain(queue)] for queue in queues]


def test_a_retry_comes_by_its_own_exchange_if_that_reaches_no_other_queue(desk):
    bind(desk, orders="order.paid", shipping="order.packed")
    retry = retried(desk.start(QUICK))
    assert (retry.method.exchange, retry.method.routing_key) == ("shop", "order.paid")
    follow_up(desk, retry)
    assert bodies(desk, "orders", "shipping") == [[b"again"], [b"packed"]]

    # A queue that was bound a moment ago gets no retry.
    desk.run("pause")
    desk.publish("order.paid", b"second", exchange="shop")
    desk.reject("orders")
    desk.wait_for_letters(2)
    bind(desk, audit="order.#")
    desk.run("resume")
    assert (desk.get("orders").body, desk.depth("audit")) == (b"second", 0)


def test_among_siblings_follow_ups_fall_through_to_the_original_exchange(desk):
    bind(desk, orders="order.paid", shipping="order.packed", audit="order.#")
    retry = retried(desk.start(QUICK))
    assert (retry.method.exchange, retry.method.routing_key) == ("restante.return.shop", "order.paid")
    assert "BCC" not in retry.headers
    follow_up(desk, retry)
    assert bodies(desk, "orders", "audit") == [[b"again"], [b"order", b"again", b"packed"]]

    # The follow-up has a letter of its own, with the original exchange.
    desk.reject("shipping")
    assert desk.get("shipping").body == b"packed"
    desk.wait_for_letters(1, "--queue", "shipping", state="sent", exchange="shop")
    assert bodies(desk, "orders", "audit") == [[], []]


@pytest.mark.parametrize("lost", ["queue", "every binding", "exchange"])
def test_a_lost_binding_sends_no_retry_to_a_sibling(desk, lost):
    bind(desk, orders="order.paid", audit="order.#")
    retried(desk.start(QUICK))
    if lost == "queue":
        desk.amqp.queue_delete("orders")
        bind(desk, orders="order.paid")
    elif lost == "exchange":
        desk.amqp.exchange_delete("restante.return.shop")
    else:
        for it in desk.management.call("GET", f"/exchanges/{desk.quoted_vhost}/restante.return.shop/bindings/source"):
            unbind = desk.amqp.queue_unbind if it["destination_type"] == "queue" else desk.amqp.exchange_unbind
            unbind(it["destination"], it["source"], it["routing_key"])
    retry = retried(desk, b"second")
    assert (retry.body, retry.method.exchange) == (b"second", "restante.return.shop")
    assert bodies(desk, "audit") == [[b"order", b"second"]]


def test_the_private_keys_take_a_second_death_to_no_other_queue(desk):
    desk.amqp.exchange_declare("dlx", "topic", durable=True)
    for queue, key in {"dead": "order.*", "one word": "*", "three words": "*.*.*", "by name": "#.orders"}.items():
        desk.amqp.queue_bind(desk.declare_queue(queue), "dlx", key)
    for queue in ("orders", "audit"):
        desk.amqp.queue_bind(desk.declare_queue(queue, arguments={"x-dead-letter-exchange": "dlx"}), "amq.topic", "#")
    desk.start(QUICK).publish("order.paid", exchange="amq.topic")
    for _ in range(4):
        desk.reject("orders")
    desk.wait_for_letters(1, state="review", attempts=3, routing_key="order.paid")
    assert bodies(desk, "one word", "three words", "by name") == [[], [], []]


def test_with_no_exchange_to_fall_through_to_a_follow_up_becomes_a_letter(shop):
    shop.fail("orders", b"order")
    shop.run("letters", "replay", shop.wait_for_letters(1)[0]["id"], "--to", "mails", "--yes")
    moved = shop.get("mails")
    assert moved.method.routing_key == "orders"
    shop.publish("orders", b"follow-up", exchange=moved.method.exchange)
    (letter,) = shop.wait_for_letters(1, "--state", "review")
    assert shop.show(letter)["message"]["body"] == "follow-up"


def test_a_replay_keeps_its_order_across_exchanges(shop):
    exchanges = ["", "amq.direct", "amq.topic"]
    for exchange in exchanges[1:]:
        shop.amqp.queue_bind("orders", exchange, "orders")
    for number in range(12):
        shop.publish("orders", b"%d" % number, exchange=exchanges[number % 3])
        shop.reject("orders")
    shop.wait_for_letters(12)
    shop.run("letters", "replay", "--queue", "orders", "--yes")
    sent = [(int(message.body), message.method.exchange) for message in shop.drain("orders")]
    assert sent == [(number, exchanges[number % 3]) for number in range(12)]


@pytest.mark.only("rabbitmq")
def test_a_desk_that_may_not_publish_to_the_original_exchange_keeps_the_key(desk):
    bind(desk, orders="order.paid")
    desk.attach_url = desk.amqp_url_of(desk.add_user(write=r"^(restante\..*|orders)$"))
    retry = retried(desk.start(QUICK))
    assert (retry.method.exchange, retry.method.routing_key) == ("restante.return.amq.default", "order.paid")


@pytest.mark.only("rabbitmq")
def test_a_letter_does_not_give_up_a_key_that_its_next_death_needs(desk):
    desk.amqp.exchange_declare("dlx", "direct", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("dead"), "dlx", "order.paid")
    desk.amqp.queue_bind(desk.declare_queue("orders", arguments={"x-dead-letter-exchange": "dlx"}), "amq.topic", "#")
    desk.attach_url = desk.amqp_url_of(desk.add_user(configure="^$", write=r"^amq\.default$"))
    desk.start(QUICK).publish("order.paid", exchange="amq.topic")
    desk.reject("orders")
    assert "restante.return.*" in desk.wait_for_letters(1, state="review")[0]["problem"]
    assert desk.depth("orders") == 0


def test_a_message_that_the_first_release_sent_finds_its_letter(shop):
    shop.amqp.queue_bind("orders", "amq.topic", "order.paid")
    shop.publish("order.paid", b"order", exchange="amq.topic")
    shop.reject("orders")
    (letter,) = shop.wait_for_letters(1)
    shop.amqp.exchange_declare("restante.return", "headers", durable=True)
    shop.amqp.queue_bind("orders", "restante.return", "", {"x-match": "all", "restante-queue": "orders"})
    for deaths in (2, 3):
        shop.run("letters", "replay", letter["id"], "--yes")
        sent = shop.get("orders")
        assert (sent.method.exchange, sent.method.routing_key) == ("amq.topic", "order.paid")
        shop.publish("order.paid", b"order", exchange="restante.return", headers=sent.headers)
        shop.reject("orders")
        shop.wait_for_letters(1, id=letter["id"], state="review", deaths=deaths)


@pytest.mark.on_postgres
@pytest.mark.parametrize("rule", ['retry = { attempts = 2, delay = "10ms" }', "keep = true"])
def test_one_death_in_two_watched_queues_is_one_letter(desk, rule):
    desk.declare_queue("a", dead="a.dlq")
    desk.amqp.queue_bind(desk.declare_queue("b.dlq"), "a.dlq.dlx")
    desk.start(f"[[rule]]\n{rule}", "--watch", "*.dlq")
    desk.fail_all("a", [b"same", b"same"])
    attempts = 0 if "keep" in rule else 2
    for _ in range(2 * attempts):
        desk.reject("a")
    wait_until(lambda: desk.depth("a.dlq") + desk.depth("b.dlq") == 0)
    # A restart stores what is on its way.
    desk.restart()
    desk.wait_for_letters(2, state="review", attempts=attempts)
    desk.run("letters", "replay", "--queue", "a", "--yes")
    assert bodies(desk, "a") == [[b"same", b"same"]]


def test_a_letter_that_is_sent_to_a_watched_queue_can_still_go_back(desk):
    for queue in ("orders", "mails"):
        desk.declare_queue(queue, dead="dead")
    desk.start('[[rule]]\nmatch = { queue = "mails" }\nforward = { routing_key = "dead" }\n' + KEEP)
    desk.fail("orders", b"order")
    desk.run("letters", "replay", desk.wait_for_letters(1)[0]["id"], "--to", "dead", "--yes")
    desk.fail("mails", b"mail")
    desk.wait_for_letters(2, state="review", problem="it was sent to 'dead', which the desk takes from")
    desk.run("letters", "replay", "--state", "review", "--yes")
    assert bodies(desk, "orders", "mails") == [[b"order"], [b"mail"]]


@pytest.mark.parametrize(("spare", "is_retried"), [(50, True), (0, False)])
def test_a_message_that_only_just_fits_a_frame_goes_back_whole(desk, spare, is_retried):
    desk.declare_queue("orders", dead="dead")
    desk.start(WATCH + '[[rule]]\nretry = { attempts = 1, delay = "10ms" }')
    # The frame's own fields, the flags, the delivery mode and the header's name take 38 bytes.
    trace = "x" * (131_072 - 38 - spare)
    desk.fail("orders", b"order", headers={"trace": trace})
    if is_retried:
        assert desk.reject("orders").headers["trace"] == trace
    (letter,) = desk.wait_for_letters(1, state="review", attempts=int(is_retried))
    desk.run("letters", "replay", letter["id"], "--yes")
    assert kit.get(desk.amqp, "orders").headers["trace"] == trace


def test_a_replay_is_not_resumed_by_one_who_has_lost_the_right_to_send(shop):
    shop.fail_all("orders", [b"%d" % number for number in range(20)])
    shop.wait_for_letters(20)
    user = shop.add_user()
    api = shop.api_as(user)
    job = api.call("POST", "/replays", {"letters": {"filter": {"queue": "orders"}}, "options": {"rate": 0.1}})
    api.call("POST", f"/replays/{job['id']}/pause")
    shop.permit(user, write="^mails$")
    plan = {"letters": {"filter": {"queue": "orders"}}}
    wait_until(lambda: api.post("/replays/plan", json=plan).status_code == 403)
    assert "orders" in shop.run("replays", "resume", job["id"], account=user, status=1).stderr
    assert shop.api.call("GET", f"/replays/{job['id']}")["state"] == "paused"


def test_a_dry_run_refuses_what_the_replay_will_refuse(desk):
    for queue in ("orders", "gone"):
        desk.declare_queue(queue, dead="dead")
    desk.declare_queue("payroll")
    desk.start(KEEP)
    desk.fail("orders", b"sound")
    desk.fail("orders", b"large", message_id="large")
    desk.fail("gone")
    desk.publish("dead", headers={"x-death": [forged_death("payroll")]})
    desk.publish("dead")
    (large,) = [letter for letter in desk.wait_for_letters(5) if letter["message_id"]]
    desk.run("letters", "edit", large["id"], "--header", "a=" + "x" * 70_000, "--header", "b=" + "x" * 70_000)
    desk.amqp.queue_delete("gone")

    said = desk.run("letters", "replay", "--state", "review", "--dry-run", status=1).stdout
    assert (said.count("back to"), said.count("1 back to orders"), said.count("1 will not be sent")) == (1, 1, 4)
    (plan,) = desk.rows("letters", "replay", "--state", "review", "--dry-run", status=1)
    desk.run("letters", "replay", "--state", "review", "--yes", status=1)
    assert bodies(desk, "orders", "payroll") == [[b"sound"], []]
    assert {it["why"] for it in plan["refused"]} == {it["problem"] for it in desk.letters("--state", "review")}


def test_a_replay_that_a_second_failure_would_lose_needs_a_dead_letter_route(desk):
    stamp = "X-Message-Stamp-Symfony\\Component\\Messenger\\Stamp\\SentToFailureTransportStamp"
    php = r"O:36:\"Symfony\\Component\\Messenger\\Envelope\":2:{SentToFailureTransportStamp\0originalReceiverName\";"
    desk.declare_queue("shipping")
    desk.amqp.queue_bind(desk.declare_queue("failed"), "amq.fanout")
    desk.start("", "--watch", "failed")
    desk.publish("shipping", php.encode(), exchange="amq.fanout", headers={"Body-Sign": "00", stamp: "[{}]"})
    desk.wait_for_letters(1, queue="shipping", state="review")
    for flag in ("--dry-run", "--yes"):
        refused = desk.run("letters", "replay", "--queue", "shipping", flag, status=1)
        assert "restante protect" in refused.stdout + refused.stderr
    assert desk.depth("shipping") == 0

    desk.run("protect", "shipping", "--yes")
    for flag in ("--dry-run", "--yes"):
        desk.run("letters", "replay", "--queue", "shipping", flag)
    assert desk.depth("shipping") == 1


def test_a_send_waits_until_wolverine_has_forgotten_the_message(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(QUICK)
    desk.fail("orders", message_id=str(uuid.uuid4()), headers={"wolverine-protocol-version": "1.0"})
    wait_until(lambda: "Wolverine" in (desk.wait_for_letters(1, state="waiting")[0]["problem"] or ""))
    assert "1 will wait" in desk.run("letters", "replay", "--queue", "orders", "--dry-run").stdout
    assert desk.depth("orders") == 0


def test_watermill_gets_only_text_headers(desk):
    for queue in ("orders", "moved"):
        desk.declare_queue(queue, dead="dead")
    desk.start('[[rule]]\nmatch = { queue = "orders" }\nforward = { routing_key = "moved" }\n' + QUICK)
    desk.fail("orders", headers={"_watermill_message_uuid": "1"})
    forwarded, retry = desk.reject("moved"), desk.get("moved")
    assert (forwarded.headers["x-restante-forwards"], retry.headers["x-retry-from-dlq"]) == ("1", "true")
    assert {type(value) for message in (forwarded, retry) for value in message.headers.values()} == {str}
