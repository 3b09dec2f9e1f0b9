"""SIGHUP applies a changed configuration, and loses and repeats nothing."""

import re
import signal

import pytest

from receivers import PagerDuty, free_port
from rig import KEEP, SECRET, WATCH, wait_until

QUICK = '[alerts]\ninterval = "100ms"\nnew_cause = false\ncritical_per_minute = "off"\n'
SIZES = QUICK + "warn_size = 1\n"
DISCARD = WATCH + "[[rule]]\ndiscard = true\n"
RETRY = '[[rule]]\nretry = { delay = "1h" }\n'


def problems(desk, **options):
    (status,) = desk.rows("status", **options)
    return [it["message"] for it in status["problems"] if it["concern"] == "configuration"]


def consumers(desk, queue):
    return desk.amqp.queue_declare(queue, passive=True).method.consumer_count


def story(hook):
    return [(it["status"], it["severity"]) for it in hook.notices("size")]


def fill(desk, configuration):
    """Starts it with two letters in review."""
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + configuration).fail_all("orders", [b"1", b"2"])


def test_rules_headers_links_and_retention_change_while_clients_stay_connected(shop):
    channel = shop.amqp
    shop.fail("orders", headers={"why": "no stock"})
    shop.wait_for_letters(1, state="review", error=None)

    link = '[[link]]\nname = "Shop"\nurl = "https://shop.example/{routing_key}"\n'
    shop.reload(WATCH + RETRY + link + '[desk]\nerror_headers = "why"\n')
    shop.fail("orders", headers={"why": "no stock"})
    (letter,) = shop.wait_for_letters(1, "--state", "waiting", error="no stock")
    assert [it["url"] for it in shop.show(letter)["links"]] == ["https://shop.example/orders"]

    shop.reload(WATCH + '[ledger]\nkeep_review = "1s"\n')
    shop.wait_for_letters(1, state="waiting")
    assert shop.amqp is channel


def test_a_new_schema_serves_searches_and_its_file_is_read_again(shop):
    shop.fail("orders", b"\x0a\x02BR", content_type="application/x-protobuf")
    shop.wait_for_letters(1)
    for field in ["country", "land"]:
        assert shop.letters("--field", f"body.{field}=BR") == []
        (shop.directory / "shop.proto").write_text(f'syntax = "proto3"; message Order {{ string {field} = 1; }}')
        shop.reload(KEEP + '[decode]\nprotobuf = "shop.proto"\ntypes = { orders = "Order" }\n')
        assert len(shop.letters("--field", f"body.{field}=BR")) == 1


def test_flags_and_variables_still_override_the_file(desk):
    desk.declare_queue("orders", dead="dead")
    desk.environment |= {"RESTANTE_LEDGER_MAX_SIZE": "3GiB", "RESTANTE_LOG_FORMAT": "text"}
    desk.start("", "--watch", "dead")
    desk.reload(RETRY + '[ledger]\nmax_size = "1GiB"\n[log]\nformat = "json"\n[http]\nlisten = "127.0.0.1:1"\n')
    desk.fail("orders")
    desk.wait_for_letters(1, state="waiting")
    assert (desk.rows("status")[0]["ledger"]["max_bytes"], problems(desk)) == (3 << 30, [])


def test_a_wrong_or_missing_file_changes_nothing_and_is_shown_until_a_good_one_is_read(shop):
    wrong = DISCARD + f'[ledger]\nulr = "postgres://ada:{SECRET}@127.0.0.1/x"\n'
    for _ in range(2):
        assert "unknown key `ledger.ulr` at " in shop.reload(wrong)
    (problem,) = problems(shop)
    assert "restante.toml:6 (" in problem
    assert "ledger.ulr" in shop.run("status").stdout
    page = shop.http
    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.get("/sign-in").text))
    assert (
        "ledger.ulr" in page.post("/sign-in", data=fields | {"user": shop.account[0], "password": shop.account[1]}).text
    )
    assert SECRET not in problem + shop.logged()
    assert problems(shop, account=shop.add_user()) == []

    shop.file.unlink()
    assert "cannot read" in shop.reload()
    shop.fail("orders")
    shop.wait_for_letters(1, state="review")
    assert shop.http.get("/api/v1/health").status_code == 200

    shop.reload(DISCARD)
    assert problems(shop) == []
    shop.fail("orders")
    shop.wait_for_letters(1, "--state", "discarded")


def test_a_key_that_needs_a_restart_is_named_and_keeps_its_value(shop):
    logged = shop.reload(
        DISCARD + '[log]\nformat = "json"\n[desk]\nlook_only = true\n[broker]\nkeep_unrouted = false\n'
    )
    named = f"to {'desk.look_only' if shop.rabbit else 'broker.keep_unrouted'}, log.format;"
    assert named in logged
    assert named in problems(shop)[0]
    shop.fail("orders")
    shop.wait_for_letters(1, "--state", "discarded")
    assert shop.rows("status")[0]["mode"] == "working"

    assert named in shop.reload()
    shop.reload(DISCARD)
    assert problems(shop) == []


def test_the_log_level_changes(desk):
    desk.start('[log]\nlevel = "error"\n')
    assert "INFO" not in desk.logged()
    assert "INFO" in desk.reload("")


@pytest.mark.parametrize("pattern", ["dead", "dea?"])
def test_a_new_watch_keeps_old_letters_and_a_removed_one_lets_go(desk, pattern):
    watch = f'[[watch]]\nqueue = "{pattern}"\n'
    desk.start(RETRY).declare_queue("orders", dead="dead")
    for turn in [1, 2]:
        desk.fail_all("orders", [b"old"] * 3)
        wait_until(lambda: desk.depth("dead") == 3, "three letters in the queue")
        desk.reload(watch + RETRY)
        desk.fail("orders", b"new")
        desk.wait_for_letters(3 * turn, "--state", "review")
        desk.wait_for_letters(turn, "--state", "waiting")

        desk.reload(RETRY)
        assert consumers(desk, "dead") == 0


@pytest.mark.on_postgres
def test_reloads_during_a_flood_store_each_letter_once(desk):
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.start(KEEP)
    for number in range(600):
        desk.publish("orders", str(number).encode())
        if number % 50 == 0:
            desk.file.with_suffix(".new").write_text(KEEP if number % 100 else "")
            desk.file.with_suffix(".new").replace(desk.file)
            desk.process.send_signal(signal.SIGHUP)
    wait_until(lambda: desk.rows("status")[0]["letters"]["review"] >= 600 and desk.depth("dead") == 0, "all letters")
    assert len(desk.letters("--limit", "1000")) == 600


def test_a_watch_in_another_virtual_host_begins(desk):
    desk.start("")
    home, desk.vhost = desk.vhost, desk.add_vhost()
    other, desk.kept_channel = desk.vhost, None
    desk.declare_queue("orders", dead="dead")
    desk.fail("orders")
    desk.vhost = home
    desk.reload(WATCH + f'vhost = "{other}"\n' + RETRY)
    desk.wait_for_letters(1, "--vhost", other, state="review")


@pytest.mark.on_postgres
def test_a_new_receiver_hears_what_fires_and_the_others_nothing_twice(desk, receiver):
    old, new, widened, removed = (receiver() for _ in range(4))
    fill(desk, SIZES + removed.configuration + old.configuration + widened.configuration + 'queues = "other"\n')
    old.wait_for("size")
    removed.wait_for("size")

    # Each gets another default name.
    receivers = old.configuration + widened.configuration + new.configuration
    desk.reload(KEEP + SIZES + receivers)
    desk.reload()
    assert new.wait_for("size")["value"] == 2
    desk.reload(KEEP + QUICK + 'warn_size = "off"\n' + receivers)
    for hook in [old, new, widened]:
        hook.wait_for("size", "resolved")
        assert story(hook) == [("firing", "warning"), ("resolved", "warning")]
    assert story(removed) == [("firing", "warning")]


def test_a_receiver_whose_filters_change_is_left_with_no_incident_that_never_ends(desk, receiver):
    pager = receiver(PagerDuty)
    pager.pause = 0

    def expect(shares):
        def open_shares():
            return [it["custom_details"].get("share_of") for it in list(pager.open.values())]

        wait_until(lambda: open_shares() == shares, f"incidents for {shares}")

    fill(desk, SIZES + pager.configuration + 'queues = "orders"\n')
    expect([["orders"]])
    for filters, shares in [
        ('queues = ["mails", "orders"]\n', [["mails", "orders"]]),
        ("", [None]),
        ('min_severity = "critical"\n', []),
        ("", [None]),
    ]:
        desk.reload(KEEP + SIZES + pager.configuration + filters)
        expect(shares)
    desk.run("letters", "discard", "--queue", "orders", "--yes")
    expect([])


def test_a_receiver_keeps_its_pending_notices_also_when_its_address_is_corrected(desk, receiver):
    busy, moved = receiver(), receiver()
    busy.script = [(503, "busy", {})] * 1000
    fill(desk, SIZES + busy.configuration + f'[[notify]]\nkind = "webhook"\nurl = "http://127.0.0.1:{free_port()}"\n')
    first = wait_until(lambda: busy.attempts, "an attempt")[0]
    desk.reload(KEEP + SIZES + busy.configuration + moved.configuration)
    busy.script = []
    desk.reload(KEEP + QUICK + busy.configuration + moved.configuration)
    for hook in [busy, moved]:
        hook.wait_for("size", "resolved")
        assert story(hook) == [("firing", "warning"), ("resolved", "warning")]
        assert hook.taken[0] == first


@pytest.mark.on_postgres
def test_alerts_are_turned_on_and_off_whatever_the_interval_was(desk, receiver):
    hook = receiver()
    fill(desk, '[alerts]\nenabled = false\ninterval = "1h"\n')
    for turn in [1, 2]:
        desk.reload(KEEP + SIZES + hook.configuration)
        wait_until(lambda: len(story(hook)) % 2 == 1, "the alert")
        desk.reload(KEEP + SIZES + "enabled = false\n" + hook.configuration)
        wait_until(lambda: len(story(hook)) % 2 == 0, "its end")
        assert story(hook) == [("firing", "warning"), ("resolved", "warning")] * turn
        wait_until(lambda: desk.rows("alerts") == [], "no alert")


def test_the_alert_of_a_removed_watch_resolves(desk, receiver):
    hook = receiver()
    desk.declare_queue("mine")
    desk.start(SIZES + hook.configuration + '[[watch]]\nqueue = "mine"\ntake = false\n')
    desk.publish("mine")
    desk.publish("mine")
    hook.wait_for("size")
    desk.reload(SIZES + hook.configuration)
    hook.wait_for("size", "resolved")
