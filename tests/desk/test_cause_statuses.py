"""Causes are noted, muted, marked fixed and merged, and their alerts follow."""

from datetime import UTC, datetime, timedelta

import pytest

from rig import KEEP, forged_death, wait_until

pytestmark = pytest.mark.on_postgres

ALERTS = '[alerts]\ninterval = "100ms"\nwarn_size = 3\ncritical_per_minute = 3\n'


def fail(desk, error, count=1, queue="orders"):
    """Returns the cause, once it has them."""
    before = len(desk.letters())
    desk.fail_all(queue, [(str(number), {"x-error": error}) for number in range(count)])
    return desk.wait_for_letters(before + count)[0]["cause_id"]


def status(desk, cause):
    return desk.rows("causes", "show", cause)[0]["status"]


def test_a_cause_has_a_note_a_status_and_a_history_for_those_with_the_rights(shop):
    cause, other = fail(shop, "card declined", 3), fail(shop, "mailbox full", queue="mails")
    reader, stranger = shop.add_user(read="^orders$", write="^$"), shop.add_user(read="^mails$")
    shop.run("causes", "note", cause, "- ask \x1b[2J payments\nż")
    assert "an hour brings 30 letters" in shop.run("causes", "mute", cause).stdout
    shop.run("causes", "fixed", other)

    shop.start()
    listed = [(it["id"], it["cause"], it["count"], it["status"], it["note"]) for it in shop.rows("causes", "list")]
    assert listed == [
        (cause, "orders rejected: card declined", 3, "muted", "- ask \x1b[2J payments\nż"),
        (other, "mails rejected: mailbox full", 1, "fixed", None),
    ]
    assert [it["id"] for it in shop.rows("causes", "list", "--status", "fixed")] == [other]
    assert "\x1b" not in shop.run("causes", "list").stdout + shop.run("causes", "show", cause).stdout
    (shown,), letters = shop.rows("causes", "show", cause, account=reader), shop.letters("--cause", cause)
    assert (shown["first_letter"], shown["last_letter"]) == (letters[-1], letters[0])
    assert [(it["user"], it["action"]) for it in shown["history"]] == [("owner", "note"), ("owner", "mute")]
    assert [it["action"] for it in shop.rows("audit")] == ["fixed", "mute", "note"]
    assert "payments" not in str(shop.rows("audit"))

    for change in (["note", cause, "x"], ["mute", cause], ["fixed", cause], ["reopen", cause], ["merge", cause, cause]):
        assert "lacks write permission" in shop.run("causes", *change, account=reader, status=1).stderr
        assert "no cause" in shop.run("causes", *change, account=stranger, status=1).stderr
    assert [it["id"] for it in shop.rows("causes", "list", account=stranger)] == [other]
    assert "no cause" in shop.run("causes", "merge", other, cause, account=stranger, status=1).stderr
    for path, body in [("note", {"note": "x" * 2001}), ("mute", {"for": "soon"}), ("mute", {"until": "1h"})]:
        assert shop.api.post(f"/causes/{cause}/{path}", json=body).status_code == 400
    assert shop.api.get("/causes", params={"staus": "open"}).status_code == 400

    shop.run("causes", "note", cause, "")
    assert shop.rows("causes", "reopen", cause)[0].items() >= {"status": "open", "note": None}.items()


@pytest.mark.only("rabbitmq")
def test_a_desk_that_only_looks_changes_no_cause(desk):
    desk.start(KEEP, "--look-only")
    assert "--look-only" in desk.run("causes", "mute", 1, status=1).stderr


def test_a_muted_cause_is_counted_and_raises_no_alert_until_it_grows_tenfold(shop, receiver):
    hook = receiver()
    shop.start(ALERTS + KEEP + hook.configuration)
    cause = fail(shop, "card declined", 2)
    shop.run("causes", "mute", cause)
    fail(shop, "card declined", 17)
    fail(shop, "out of stock", 4)
    for alert in ("size", "rate"):
        assert (hook.wait_for(alert)["value"], "declined" in str(hook.notices(alert))) == (4, False)
    labels = f'{{vhost="{shop.vhost}",queue="dead"}}'
    for line in (f"rabbitmq_dlq_size{labels} 23\n", f"restante_unmuted_size{labels} 4\n"):
        wait_until(lambda line=line: line in shop.http.get("/metrics").text, line)

    assert status(shop, cause) == "muted"
    fail(shop, "card declined")
    assert status(shop, cause) == "open"
    wait_until(lambda: [it["value"] for it in shop.rows("alerts") if it["alert"] == "size"] == [24], "all of them")


def test_a_mute_for_a_time_resolves_an_alert_and_ends_by_itself(shop, receiver):
    hook = receiver()
    shop.start(ALERTS + KEEP + hook.configuration)
    cause = fail(shop, "card declined", 4)
    hook.wait_for("size")
    shop.run("causes", "mute", cause, "--for", "1h")
    assert hook.wait_for("size", "resolved")["value"] == 0
    shop.run("causes", "mute", cause, "--for", "1s")
    wait_until(lambda: len(hook.notices("size")) == 3, "the alert again")
    assert status(shop, cause) == "open"


def test_a_fixed_cause_regresses_with_one_notice_each_time(shop, new_desk, receiver):
    hook = receiver()
    configuration = ALERTS + KEEP + hook.configuration
    shop.start(configuration)
    if shop.ledger_url:
        second = new_desk(beside=shop)
        second.ledger_url = shop.ledger_url
        second.start(configuration)
    cause = fail(shop, "card declined")
    shop.run("causes", "fixed", cause)
    old = forged_death("orders") | {"time": datetime.now(UTC) - timedelta(minutes=5)}
    shop.publish("dead", headers={"x-error": "card declined", "x-death": [old]})
    shop.wait_for_letters(2, cause_id=cause)
    assert status(shop, cause) == "fixed"

    fail(shop, "card declined", 2)
    notice = hook.wait_for("regressed", cause_id=cause, queue="orders", severity="warning")
    assert (notice["link"].endswith(f"/causes/{cause}"), status(shop, cause)) == (True, "regressed")
    shop.start()
    fail(shop, "card declined")

    shop.run("causes", "fixed", cause)
    shop.run("letters", "replay", "--limit", 1, "--yes")
    shop.reject("orders")
    wait_until(lambda: status(shop, cause) == "regressed", "the replay's death")
    since = shop.rows("causes", "show", cause)[0]["status_since"]
    hook.wait_for("regressed", since=since)
    firing = [it for it in hook.notices("regressed") if it["status"] == "firing"]
    assert [(it["since"], it["installation"]) for it in firing] == [
        (notice["since"], notice["installation"]),
        (since, notice["installation"]),
    ]
    assert [it["user"] for it in shop.rows("audit") if it["action"] == "regress"] == ["(desk)"] * 2


def test_merged_causes_are_one_from_then_on(shop):
    first, second, far = fail(shop, "no answer"), fail(shop, "gateway down", 2), fail(shop, "no answer", queue="mails")
    shop.run("causes", "mute", second, "--for", "1h")
    assert "same queue and reason" in shop.run("causes", "merge", first, far, status=1).stderr
    (merged,) = shop.rows("causes", "merge", second, first)
    assert (merged["cause"], merged["count"], merged["status"]) == ("orders rejected: gateway down", 3, "muted")
    assert fail(shop, "no answer") == merged["id"]
    assert [it["count"] for it in shop.rows("letters", "groups")] == [4, 1]
    assert len(shop.letters("--cause", first)) == len(shop.letters("--cause", second)) == 4
    assert "one cause already" in shop.run("causes", "merge", first, second, status=1).stderr
