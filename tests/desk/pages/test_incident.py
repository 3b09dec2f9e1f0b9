"""From an alert to a fixed cause, as someone on call goes."""

import json
import re
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from browsing import follow, press, rows, schedule, shows
from rig import KEEP, wait_until

built_in = pytest.mark.only("built_in")


def declined(count):
    return [(json.dumps({"order": n, "total": "9,90"}), {"x-error": f"card {n} declined"}) for n in range(count)]


@pytest.mark.on_postgres
def test_from_an_alert_to_an_edited_letter_and_a_replayed_cause(desk, visit):
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + '[alerts]\ninterval = "1s"\nwarn_size = 2\n')
    desk.fail_all("orders", [*declined(3), ("other", {"x-error": "out of stock"})])
    desk.wait_for_letters(4)
    alerts = wait_until(lambda: [it for it in desk.rows("alerts") if it["alert"] == "size"], "the alert")
    link = urlsplit(alerts[0]["link"])

    page = visit(desk, f"{link.path}?{link.query}")
    expect(rows(page)).to_contain_text(["card * declined", "out of stock"])
    page.goto("/")
    follow(page, "dead (" if desk.rabbit else "dead has 4 dead letters", exact=False)
    follow(page, "card * declined")
    follow(page, "List all 3 letters")
    expect(rows(page)).to_have_count(3)
    follow(page, "Letter ", exact=False)
    shows(page, '"order": 2')

    follow(page, "Edit")
    page.get_by_label("Body").fill('{"order": 2, "total": 9.90}')
    page.get_by_label("Name of a new header").fill("mended")
    page.get_by_label("Value of the new header").fill("yes")
    press(page, "Review the changes")
    expect(page.locator("del")).to_have_text(['"total": "9,90"'])
    expect(page.locator("ins")).to_have_text(['"total": 9.90', "mended (text): yes"])
    press(page, "Save")
    shows(page, f"Edited by {desk.account[0]}")

    follow(page, "orders rejected: card * declined")
    follow(page, "Replay 3…")
    expect(page.locator("tbody tr")).to_contain_text(["orders"])
    assert desk.depth("orders") == 0
    press(page, "Replay 3 letters")
    expect(page.locator(".badge")).to_have_text("done")
    arrived = desk.drain("orders")
    assert [json.loads(message.body)["total"] for message in arrived] == ["9,90", "9,90", 9.9]
    assert arrived[2].headers["mended"] == "yes"
    page.goto("/audit")
    expect(rows(page)).to_contain_text([re.compile(r"Replay cause \d+ \(orders rejected\)"), "Edit letter"])


def test_a_scheduled_message_is_found_moved_cancelled_or_sent(shop, visit):
    for name in ("unwanted", "urgent"):
        schedule(shop, name, f"the {name} one")
    wait_until(lambda: len(shop.rows("scheduled", "list")) == 2, "both messages")
    page = visit(shop, "/scheduled?search=UNWANTED")
    follow(page, "Move…")
    page.get_by_label("New time").fill("2h ago")
    press(page, "Move")
    shows(page, "has passed")
    page.get_by_label("New time").fill("2099-01-31T09:30:00Z")
    press(page, "Move")
    assert shop.rows("scheduled", "list")[1]["due"].startswith("2099-01-31T09:30:00")

    follow(page, "unwanted")
    follow(page, "Cancel…")
    press(page, "Cancel the message")
    shows(page, "Nothing matches")
    follow(page, "Remove the filters")
    expect(rows(page)).to_contain_text(["urgent"])
    follow(page, "urgent")
    follow(page, "Send now…")
    press(page, "Send now")
    assert shop.get("due").body == b"the urgent one"
    shows(page, "Nothing is scheduled")
    assert shop.depth("due") == 0


def test_scheduled_messages_that_match_are_counted_and_then_moved_or_cancelled(shop, visit):
    for name in ("trial-1", "trial-2", "invoice"):
        schedule(shop, name)
    wait_until(lambda: len(shop.rows("scheduled", "list")) == 3, "all messages")
    page = visit(shop, "/scheduled?search=trial")
    follow(page, "Move all that match…")
    page.get_by_label("New time").fill("2099-01-31T09:30:00Z")
    press(page, "Move 2 messages")
    assert [row["due"].startswith("2099") for row in shop.rows("scheduled", "list")] == [False, True, True]

    follow(page, "Cancel all that match…")
    press(page, "Cancel 2 messages")
    shows(page, "Cancelled 2 messages")
    expect(page.get_by_role("searchbox")).to_have_value("trial")
    assert [row["message_id"] for row in shop.rows("scheduled", "list")] == ["invoice"]


def test_a_look_at_a_queue_disturbs_it_only_on_rabbitmq_and_only_when_asked(shop, visit):
    shop.declare_queue("parcels", arguments={"x-message-ttl": 5_400_000})
    shop.publish("parcels", "the first parcel")
    page = visit(shop, "/queues?search=PARC")
    shows(page, "TTL 1h 30m")
    follow(page, "parcels")
    if shop.rabbit:
        expect(page.get_by_text("the first parcel")).to_have_count(0)
        press(page, "Look")
    shows(page, "the first parcel")
    assert shop.get("parcels").method.redelivered == bool(shop.rabbit)


@pytest.mark.only("rabbitmq")
def test_the_page_asks_before_a_look_that_costs_a_delivery(shop, visit):
    shop.declare_queue("parcels", arguments={"x-queue-type": "quorum"})
    shop.publish("parcels", "the first parcel")
    page = visit(shop, f"/queue?vhost={shop.quoted_vhost}&name=parcels")
    press(page, "Look")
    shows(page, "is a quorum queue")
    expect(page.get_by_text("the first parcel")).to_have_count(0)
    press(page, "Look anyway")
    shows(page, "the first parcel")
    assert shop.get("parcels").properties.headers["x-delivery-count"] == 1


@built_in
def test_a_route_to_nowhere_is_marked_and_has_its_finding(desk, visit):
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("refunds", arguments={"x-dead-letter-exchange": "forgotten"})
    page = visit(desk.start(KEEP), "/routes")
    broken = page.locator(".card", has=page.locator(".edge.broken"))
    expect(broken.locator(".node")).to_contain_text(["refunds", "no such exchange"])
    expect(broken.locator(".finding")).to_contain_text("forgotten")
    follow(page, "orders", exact=False)
    expect(page.locator(".node > title")).to_have_text(["orders", "dead.dlx", "dead"])


@built_in
def test_a_paced_replay_goes_elsewhere_only_after_a_new_plan_and_can_be_steered(shop, visit):
    shop.declare_queue("repair")
    shop.fail_all("orders", declined(5))
    shop.wait_for_letters(5)
    page = visit(shop, "/replay")
    page.get_by_label("Another queue").fill("repiar")
    press(page, "Replay 5 letters")
    shows(page, "There is no queue 'repiar'")
    for label, value in {"Another queue": "repair", "Only the oldest": "4", "Rate": "0.001"}.items():
        page.get_by_label(label).fill(value)
    press(page, "Replay 5 letters")
    shows(page, "To the queue repair")
    assert shop.api.call("GET", "/replays")["items"] == []

    press(page, "Replay 4 letters")
    assert json.loads(shop.get("repair").body)["order"] == 0
    for button, state in {"Pause": "paused", "Resume": "running", "Cancel the rest": "cancelled"}.items():
        press(page, button)
        expect(page.locator(".badge")).to_have_text(state)
    assert shop.depth("orders") == 0


@built_in
def test_ticked_letters_are_exported_and_discarded_without_script(shop, visit):
    shop.fail_all("orders", [*declined(2), "Заказ"])
    shop.wait_for_letters(3)
    page = visit(shop, "/letters", java_script_enabled=False)
    page.get_by_role("searchbox").fill("заказ")
    press(page, "Search")
    page.get_by_label("Select letter").check()
    press(page, "Export…")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download JSON Lines").click()
    assert json.loads(download.value.path().read_text())["message"]["body"] == "Заказ"

    page.goto("/letters")
    page.get_by_label("Select letter").first.check()
    press(page, "Discard…")
    press(page, "Discard 1 letter")
    shows(page, "Discarded 1 letter.")
    expect(rows(page)).to_have_count(3)
    assert [letter["state"] for letter in shop.letters("--search", "Заказ")] == ["discarded"]
    assert len(shop.letters("--state", "review")) == 2


@built_in
def test_the_keyboard_alone_selects_a_page_and_replays_it(shop, visit):
    shop.fail_all("orders", declined(51))
    shop.wait_for_letters(51)
    page = visit(shop, "/letters")

    def tab_to(selector, key, backwards=False):
        for _ in range(120):
            if page.evaluate("selector => document.activeElement.matches(selector)", selector):
                return page.keyboard.press(key)
            page.keyboard.press("Shift+Tab" if backwards else "Tab")
        raise AssertionError(f"the keyboard does not reach {selector}")

    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    tab_to("[data-tick-all]", "Space")
    shows(page, "50 selected")
    with page.expect_navigation():
        tab_to("button.primary", "Enter")
    with page.expect_navigation():
        tab_to("button.primary", "Enter")
    shop.wait_for_letters(50, "--state", "sent")
    assert (shop.depth("orders"), len(shop.letters("--state", "review"))) == (50, 1)


@built_in
def test_counts_are_live_and_a_lost_connection_is_shown(shop, visit):
    page = visit(shop)
    shows(page, "No dead letters yet")
    shop.fail_all("orders", declined(2))
    expect(page.locator("#count-letters")).to_have_text("2 in review")
    expect(rows(page)).to_contain_text(["card * declined"])
    shop.kill()
    expect(page.get_by_text("The connection to Restante is lost")).to_be_visible()
    shop.start()
    expect(page.get_by_text("The connection to Restante is lost")).to_be_hidden()
    expect(page.get_by_text("You are signed out")).to_be_hidden()
    page.context.clear_cookies()
    expect(page.get_by_text("You are signed out")).to_be_visible()
