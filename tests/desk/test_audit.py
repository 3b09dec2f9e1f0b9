"""What the audit trail records, what it leaves out, and its filters."""

import json

import pytest

from rig import KEEP, wait_until
from test_scheduled import HOUR, declare

pytestmark = pytest.mark.on_postgres

VALUE = "opensesame"


def entries(desk, *flags, **options):
    return [(it["action"], it["queue"], it["count"]) for it in reversed(desk.rows("audit", *flags, **options))]


def signed_in(desk):
    http = desk.http
    http.post("/sign-in", data=dict(zip(["user", "password"], desk.account, strict=True))).raise_for_status()
    return http


def test_reads_and_exports_are_recorded_and_refreshes_are_not(desk):
    declare(desk)
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("mails", dead="dead")
    desk.start(KEEP).run("delay", "enable", "reminders")
    desk.fail_all("orders", [b"1", b"2"])
    desk.fail("mails")
    desk.publish("mails", b"live")
    desk.publish("mail.a", b"later", "reminders.delayed", headers={"x-delay": HOUR})
    desk.wait_for_letters(3)
    first, second = (letter["id"] for letter in desk.letters("--queue", "orders"))
    (held,) = wait_until(lambda: desk.rows("scheduled", "list"))

    pages = signed_in(desk)
    desk.run("letters", "show", first)
    desk.api.get(f"/letters/{first}/body").raise_for_status()
    pages.get(f"/letters/{first}").raise_for_status()
    # The header alone must not hide a read.
    for letter in [first, second] * 3:
        pages.get(f"/letters/{letter}", headers={"x-restante-refresh": "yes"}).raise_for_status()
    desk.api.call("GET", f"/scheduled/{held['id']}")
    desk.run("queue", "peek", "mails")
    pages.get("/export/file", params={"queue": "orders"}).raise_for_status()
    desk.run("letters", "export", "--limit", 3)

    others = [("read", None, 1), ("peek", "mails", 1), ("export", "orders", 2), ("export", None, 3)]
    assert entries(desk)[1:] == [("read", "orders", 1)] * 4 + others
    last = desk.rows("audit")[0]
    assert (last["vhost"], [place["queue"] for place in last["places"]]) == (desk.vhost, ["mails", "orders"])

    desk.start(KEEP + '[ledger]\nmax_size = "1KiB"\n')
    desk.fail("orders")
    wait_until(lambda: desk.http.get("/api/v1/health").status_code == 503, "the ledger to be full")
    desk.run("letters", "show", second)
    assert desk.rows("audit")[0]["subject"] == f"letter {second}"


def test_it_can_be_filtered_and_keeps_no_value(desk):
    declare(desk)
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("mails", dead="dead")
    desk.start(KEEP).run("delay", "enable", "reminders")
    account = desk.add_user()
    letter = (json.dumps({"name": VALUE}), {"tenant": VALUE, "x-error": f"there is no {VALUE} here"})
    desk.fail_all("orders", [letter] * 2)
    desk.fail_all("mails", [letter])
    desk.wait_for_letters(3)
    (group,) = desk.rows("letters", "groups", "--queue", "orders")
    assert VALUE in group["cause"]
    filters = ["--search", VALUE, "--header", f"tenant={VALUE}", "--field", f"body.name={VALUE}", "--yes"]

    desk.run("letters", "mend", *filters, "--set", f"body.other={VALUE}")
    desk.run("causes", "mute", group["cause_id"])
    desk.run("letters", "discard", "--queue", "mails", *filters, account=account)
    between = desk.rows("audit")[0]["time"]
    desk.run("letters", "replay", "--cause", group["cause"], *filters)
    for number in "12":
        headers = {"x-delay": HOUR, "x-schedule-key": VALUE + number}
        desk.publish(VALUE, b"", "reminders.delayed", message_id=VALUE + number, headers=headers)
    desk.run("scheduled", "cancel", "--key", VALUE + "1")
    desk.run("scheduled", "cancel", "--search", VALUE, "--yes")
    desk.api.call("POST", "/send", {"exchange": "reminders", "routing_key": f"mail.{VALUE}", "body": VALUE})
    assert VALUE not in json.dumps(desk.rows("audit") + desk.rows("replays", "list"))

    mend, discard, replay = ("mend", None, 3), ("discard", "mails", 1), ("replay", "orders", 2)
    assert entries(desk, "--queue", "mai*") == [mend, discard]
    assert entries(desk, "--user", account[0]) == entries(desk, "--vhost", desk.vhost, account=account) == [discard]
    assert entries(desk, "--action", "replay", "--since", "1h") == [replay]
    assert entries(desk, "--since", between)[:2] == [discard, replay]
    assert entries(desk, "--until", between)[-1] == ("mute", "orders", 1)
    assert entries(desk, "--user", "owner", account=account) == entries(desk, "--vhost", "other") == []
    page = desk.api.call("GET", "/audit", queue="mails", limit=1)
    assert [it["action"] for it in desk.api.call("GET", "/audit", queue="mails", after=page["next"])["items"]] == [
        "mend"
    ]
    pages = signed_in(desk)
    shown = pages.get("/audit", params={"queue": "mails", "action": "discard", "user": ""}).text
    assert ("<strong>Discard" in shown, "<strong>Mend" in shown) == (True, False)
    for wrong in {"since": "whenever"}, {"usr": "ada"}:
        assert [http.get("/audit", params=wrong).status_code for http in (desk.api, pages)] == [400, 400]
