"""Alerts fire above their numbers, once, and resolve."""

import signal
from urllib.parse import parse_qs, urlsplit

import pytest

import kit
from receivers import free_port
from rig import wait_until

pytestmark = pytest.mark.on_postgres

QUICK = '[alerts]\ninterval = "200ms"\n'
SIZES = QUICK + 'warn_size = 3\ncritical_size = 6\ncritical_per_minute = "off"\n'
TAKE = '[[watch]]\nqueue = "dead"\n[[rule]]\nkeep = true\n'


def put(desk, queue, count, **properties):
    for _ in range(count):
        desk.publish(queue, **properties)


def story(hook, alert="size", queue="dead"):
    return [(it["status"], it["severity"]) for it in hook.notices(alert) if it["queue"] == queue]


def wait_for_size(desk, size):
    line = f'rabbitmq_dlq_size{{vhost="{desk.vhost}",queue="dead"}} {size}\n'
    wait_until(lambda: line in desk.http.get("/metrics").text, line)


def test_a_size_counts_letters_in_review_and_its_alert_fires_escalates_and_resolves(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="dead")
    desk.start(SIZES + TAKE + hook.configuration + '[http]\npublic_url = "https://desk.example/base/"\n')
    for number in range(3):
        desk.fail("orders", headers={"x-exception-message": f"card {number} was declined"})
    desk.wait_for_letters(3, state="review")
    wait_for_size(desk, 3)
    assert desk.rows("alerts") == [it for it in desk.rows("alerts") if it["alert"] == "new_cause"]

    desk.fail("orders", headers={"x-exception-message": "no stock"})
    warning = hook.wait_for("size")
    assert (warning["severity"], warning["queue"], warning["value"]) == ("warning", "dead", 4)
    assert (warning["causes"][0]["count"], "was declined" in warning["causes"][0]["cause"]) == (3, True)
    assert warning["link"].startswith("https://desk.example/base/causes?")
    assert parse_qs(urlsplit(warning["link"]).query) == {"vhost": [desk.vhost], "taken_from": ["dead"]}
    assert "dead has 4 dead letters" in desk.run("alerts").stdout.replace(f" (virtual host {desk.vhost})", "")

    put(desk, "dead", 3)
    assert hook.wait_for("size", severity="critical")["value"] == 7
    desk.wait_for_letters(7, state="review")
    desk.run("letters", "discard", "--state", "review", "--yes")
    assert hook.wait_for("size", "resolved")["value"] == 0
    assert story(hook) == [("firing", "warning"), ("firing", "critical"), ("resolved", "critical")]

    news = [notice["causes"][0]["cause"] for notice in hook.notices("new_cause")]
    assert len(news) == len(set(news)) == 3
    assert any("no stock" in cause for cause in news)
    assert 'alert="size"' in desk.logged()


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_queue_that_is_only_measured_is_left_alone_and_has_its_own_numbers(desk, receiver, kind):
    hook = receiver()
    desk.start(QUICK + '[[watch]]\nqueue = "mine"\ntake = false\nwarn_size = 1\n' + hook.configuration)
    desk.declare_queue("mine", arguments={"x-queue-type": kind})
    put(desk, "mine", 2)
    assert hook.wait_for("size", queue="mine")["value"] == 2
    assert (desk.depth("mine"), desk.letters()) == (2, [])

    put(desk, "mine", 4)
    assert hook.wait_for("rate", queue="mine", severity="critical")["value"] == 6
    desk.amqp.queue_purge("mine")
    hook.wait_for("size", "resolved", value=0)
    assert story(hook, queue="mine") == [("firing", "warning"), ("resolved", "warning")]


def test_a_dead_letter_queue_is_found_and_measured_whatever_its_consumer_does(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.start(QUICK + "warn_size = 3\n" + hook.configuration)
    consumer, held = desk.channel(), []
    consumer.basic_consume("dead", lambda _, delivery, *__: held.append(delivery.delivery_tag))
    wait_for_size(desk, 0)

    put(desk, "orders", 4)
    wait_until(lambda: consumer.connection.process_data_events() or len(held) == 4, "four deliveries")
    assert hook.wait_for("size", queue="dead")["value"] == 4
    consumer.basic_ack(held[-1], multiple=True)
    hook.wait_for("size", "resolved")
    assert hook.notices("rate") == []

    for count in (5, 6):
        desk.publish("orders")
        wait_until(lambda count=count: consumer.connection.process_data_events() or len(held) == count, "a delivery")
        consumer.basic_ack(held[-1])
    assert hook.wait_for("rate", queue="dead")["value"] == 6


def test_a_backlog_counts_once_while_it_is_taken_and_is_no_burst(desk, receiver):
    hook, count = receiver(), 3000
    desk.declare_queue("dead")
    hasty = desk.channel(confirm=False)
    for _ in range(count):
        kit.publish(hasty, "dead", delivery_mode=2, headers={"failed-at": 1_700_000_000_000, "exception-type": "Old"})
    wait_until(lambda: desk.depth("dead") == count, "the backlog")
    desk.start(
        f'[alerts]\ninterval = "20ms"\nwarn_size = {count - 1}\ncritical_size = {count}\n{TAKE}{hook.configuration}'
    )
    line = f'restante_letters{{vhost="{desk.vhost}",queue="dead",state="review"}} {count}\n'
    wait_until(lambda: line in desk.http.get("/metrics").text, "the intake")
    assert hook.wait_for("size")["value"] == count
    assert story(hook) == [("firing", "warning")]
    assert hook.notices("rate") == []


def test_deaths_that_are_retried_count_in_the_rate_and_not_in_the_size(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="dead")
    desk.start(QUICK + '[[watch]]\nqueue = "dead"\n[[rule]]\nretry = { delay = "1h" }\n' + hook.configuration)
    for _ in range(6):
        desk.fail("orders")
    rate = hook.wait_for("rate")
    assert (rate["severity"], rate["queue"], rate["value"]) == ("critical", "dead", 6)
    wait_for_size(desk, 0)


def test_the_rate_counts_no_retry_or_replay_and_nothing_that_a_rule_disposes_of(desk, receiver):
    hook, parked = receiver(), desk.declare_queue("parked")
    for queue in ("orders", "spam", "strays"):
        desk.declare_queue(queue, dead="dead")
    rules = (
        '[[rule]]\nmatch = { queue = "spam" }\ndiscard = true\n'
        f'[[rule]]\nmatch = {{ queue = "strays" }}\nforward = {{ exchange = "", routing_key = "{parked}" }}\n'
        '[[rule]]\nretry = { attempts = 3, delay = "10ms" }\n'
    )
    desk.start(QUICK + '[[watch]]\nqueue = "dead"\n' + rules + hook.configuration)
    for queue, count in [("spam", 6), ("strays", 6), ("orders", 2)]:
        desk.fail_all(queue, [str(number) for number in range(count)])
    for _ in range(6):
        desk.reject("orders")
    desk.wait_for_letters(2, "--state", "review")
    desk.run("letters", "replay", "--state", "review", "--yes")
    for _ in range(2):
        desk.reject("orders")
    labels = f'{{vhost="{desk.vhost}",queue="dead"}}'
    wanted = [f"rabbitmq_dlq_rate{labels} 22\n", f"restante_new_letters{labels} 2\n"]
    wait_until(lambda: all(line in desk.http.get("/metrics").text for line in wanted), wanted)

    desk.declare_queue("mails", dead="dead")
    desk.fail_all("mails", list("abcd"))
    rate = hook.wait_for("rate")
    assert (rate["value"], rate["sources"]) == (6, ["mails", "orders"])


def test_teams_that_share_a_dead_letter_queue_each_get_their_own_figure(desk, receiver):
    everyone, owner, orders, mails, bills = hooks = [receiver() for _ in range(5)]
    scopes = ["", *(f'queues = ["{glob}"]\n' for glob in ("dead", "ord*", "mails", "bills"))]
    for queue in ("orders", "mails", "bills"):
        desk.declare_queue(queue, dead="dead")
    desk.fail_all("orders", [(str(number), {"x-error": "card declined"}) for number in range(7)])
    desk.fail_all("mails", [(str(number), {"x-error": "mailbox full"}) for number in range(2)])
    desk.start(TAKE + "[alerts]\nenabled = false\n").wait_for_letters(9)
    desk.start(SIZES + TAKE + "".join(hook.configuration + scope for hook, scope in zip(hooks, scopes, strict=True)))

    def told(alert):
        return alert["severity"], alert["value"], alert["sources"], [it["count"] for it in alert["causes"]]

    assert (
        told(everyone.wait_for("size")) == told(owner.wait_for("size")) == ("critical", 9, ["orders", "mails"], [7, 2])
    )
    assert "(from orders, mails)" in everyone.wait_for("size")["summary"]
    for hook, queue, other, expected in [
        (orders, "orders", "mail", ("critical", 7, ["orders"], [7])),
        (mails, "mails", "orders", ("info", 2, ["mails"], [2])),
    ]:
        (seen,) = [it for it in desk.rows("alerts", account=desk.add_user(read=f"^{queue}$")) if it["alert"] == "size"]
        assert told(hook.wait_for("size")) == told(seen) == expected
        assert other not in str(hook.taken) + str(seen)
    assert desk.rows("alerts", account=desk.add_user(read="^bills$")) == []

    desk.fail_all("mails", ["a", "b"])
    assert mails.wait_for("size", severity="warning")["value"] == 4
    desk.kill()
    desk.start().run("letters", "discard", "--queue", "orders", "--yes")
    assert orders.wait_for("size", "resolved")["value"] == 0
    everyone.wait_for("size", severity="warning", value=4)
    assert story(orders) == [("firing", "critical"), ("resolved", "critical")]
    # The kill may have come before the desk recorded its last delivery, which it then repeats under the same id.
    told_once = {it["id"]: (it["status"], it["severity"]) for it in mails.notices("size")}
    assert (list(told_once.values()), bills.taken) == ([("firing", "info"), ("firing", "warning")], [])


def test_a_queue_that_is_only_measured_names_the_queues_that_feed_it(desk, receiver):
    orders, others = receiver(), receiver()
    desk.declare_queue("orders", dead="dead")
    desk.fail_all("orders", list("abcd"))
    desk.start(SIZES + orders.configuration + 'queues = ["orders"]\n' + others.configuration + 'queues = ["x"]\n')
    size = orders.wait_for("size")
    assert (size["value"], size["sources"], others.taken) == (4, ["orders"], [])


def test_a_crash_neither_repeats_an_alert_nor_loses_a_notice(desk, receiver):
    hook, away = receiver(), receiver()
    away.script = [(503, "", {})] * 1000
    desk.declare_queue("dead")
    desk.start(SIZES + "new_cause = false\n" + TAKE + hook.configuration + away.configuration)
    put(desk, "dead", 4)
    hook.wait_for("size")
    wait_until(lambda: len(away.attempts) >= 2, "a repeat")
    desk.kill()

    away.script.clear()
    desk.start()
    assert away.wait_for("size") == away.attempts[0] == hook.taken[0]
    assert [(alert["alert"], alert["since"]) for alert in desk.rows("alerts")] == [("size", hook.taken[0]["since"])]
    desk.run("letters", "discard", "--state", "review", "--yes")
    hook.wait_for("size", "resolved")
    assert story(hook) == [("firing", "warning"), ("resolved", "warning")]


def test_a_stop_at_the_moment_of_a_notice_does_not_repeat_it(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="dead")
    desk.start(SIZES + hook.configuration)
    hook.accept = lambda _: (desk.process.terminate(), (200, "ok", {}))[1]
    put(desk, "dead", 3)
    kit.publish(desk.channel(confirm=False), "dead", delivery_mode=2)
    assert desk.wait() == 0
    del hook.accept
    desk.kept_channel = None
    desk.start()
    desk.amqp.queue_purge("dead")
    hook.wait_for("size", "resolved")
    assert story(hook) == [("firing", "warning"), ("resolved", "warning")]


def test_it_reminds_and_shows_an_alert_only_to_those_who_may_read_the_queue(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="dead")
    desk.start(SIZES + 'remind_every = "1s"\n' + TAKE + hook.configuration)
    for _ in range(4):
        desk.fail("orders", headers={"x-exception-message": "private"})
    assert hook.wait_for("size", reminder=True)["since"] == hook.notices("size")[0]["since"]

    assert desk.rows("alerts", account=desk.add_user(read="^other$")) == []
    neighbour = desk.add_user(read="^dead$")
    assert [(alert["alert"], alert["causes"]) for alert in desk.rows("alerts", account=neighbour)] == [("size", [])]
    assert "administrator" in desk.run("alerts", "test", account=neighbour, status=1).stderr
    assert hook.notices("test") == []


@pytest.mark.only("built_in")
def test_a_letter_with_no_route_and_a_full_ledger_are_alerts(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", arguments={"x-dead-letter-exchange": "nowhere"})
    desk.start(QUICK + hook.configuration)
    desk.fail("orders")
    unrouted = hook.wait_for("unrouted", queue="orders", value=1)
    assert "missing exchange" in unrouted["detail"]

    desk.start(QUICK + '[ledger]\nmax_size = "1KiB"\n' + hook.configuration)
    assert hook.wait_for("ledger_size")["severity"] == "critical"
    desk.run("letters", "discard", "--state", "review", "--yes")
    hook.wait_for("unrouted", "resolved")


@pytest.mark.only("rabbitmq")
def test_without_its_broker_the_desk_says_so_and_resolves_nothing(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="dead")
    put(desk, "dead", 4)
    desk.start(SIZES + hook.configuration)
    hook.wait_for("size")

    desk.stop(signal.SIGTERM)
    desk.attach_url = f"amqp://desk:hunter2hunter2@127.0.0.1:{free_port()}/{desk.quoted_vhost}"
    desk.attach_management_url = f"http://127.0.0.1:{free_port()}"
    desk.start()
    outage = hook.wait_for("broker_unreachable", severity="critical")
    assert "hunter2" not in str(outage)
    metrics = desk.http.get("/metrics").text
    assert ("restante_broker_up 0\n" in metrics, "rabbitmq_dlq_size{" in metrics) == (True, False)

    desk.attach_url = desk.attach_management_url = None
    desk.start()
    hook.wait_for("broker_unreachable", "resolved")
    assert story(hook) == [("firing", "warning")]


@pytest.mark.only("rabbitmq")
def test_a_queue_that_the_desk_may_not_read_is_an_alert_and_is_still_measured(desk, receiver):
    hook, account = receiver(), desk.add_user(configure="^$", write="^$", read="^$")
    desk.declare_queue("dead")
    put(desk, "dead", 4)
    desk.attach_url = desk.amqp_url_of(account)
    desk.start(SIZES + TAKE + hook.configuration)
    assert hook.wait_for("size")["value"] == 4
    assert "permission" in hook.wait_for("intake_stopped", severity="critical")["detail"]
    desk.permit(account)
    hook.wait_for("intake_stopped", "resolved")
    assert [notice["queue"] for notice in hook.notices("intake_stopped")] == ["dead", "dead"]


def test_measuring_does_not_keep_a_queue_from_expiring(desk):
    desk.start(QUICK + '[[watch]]\nqueue = "dead"\ntake = false\n')
    desk.declare_queue("dead", arguments={"x-expires": 6000})
    put(desk, "dead", 1)
    wait_for_size(desk, 1)
    wait_until(lambda: desk.management.get(f"/queues/{desk.quoted_vhost}/dead").status_code == 404, "its expiry")
    wait_until(lambda: 'queue="dead"' not in desk.http.get("/metrics").text, "its series to end")


def test_a_size_stays_when_its_source_loses_its_consumer(desk, receiver):
    hook = receiver()
    # First, because it restarts the built-in broker, which would end the consumers.
    desk.start(SIZES + hook.configuration)
    worker, stalled = desk.channel(), desk.channel()
    desk.declare_queue("orders", dead="stale", arguments={"x-message-ttl": 600_000})
    worker.basic_consume("orders", lambda *_: None)
    stalled.basic_qos(prefetch_count=1)
    stalled.basic_consume("stale", lambda *_: None)
    put(desk, "stale", 5)
    hook.wait_for("size", queue="stale")

    worker.close()
    desk.run("doctor", status=None)
    desk.declare_queue("more", dead="dead")
    wait_for_size(desk, 0)
    assert story(hook, queue="stale") == [("firing", "warning")]


def test_a_size_stays_when_a_consumer_makes_its_queue_look_like_work(desk, receiver):
    hook = receiver()
    desk.declare_queue("orders", dead="stale", arguments={"x-message-ttl": 600_000})
    put(desk, "stale", 5)
    desk.start(SIZES + hook.configuration)
    hook.wait_for("size", queue="stale")

    stalled = desk.channel()
    stalled.basic_qos(prefetch_count=1)
    stalled.basic_consume("stale", lambda *_: None)
    desk.declare_queue("more", dead="dead")
    wait_for_size(desk, 0)
    assert story(hook, queue="stale") == [("firing", "warning")]


def test_a_watched_queue_that_is_declared_again_brings_no_old_rate(desk):
    desk.declare_queue("dead")
    desk.start(QUICK + TAKE)
    put(desk, "dead", 20)
    desk.wait_for_letters(20, state="review")
    desk.run("letters", "discard", "--yes")
    desk.amqp.queue_delete("dead")
    wait_until(lambda: f'dlq_size{{vhost="{desk.vhost}",queue="dead"}}' not in desk.http.get("/metrics").text)
    desk.declare_queue("dead")
    wait_for_size(desk, 0)
    rates = [line for line in desk.http.get("/metrics").text.splitlines() if line.startswith("rabbitmq_dlq_rate")]
    assert [float(line.split()[-1]) for line in rates if 'queue="dead"' in line] == [0]
