"""The pause button, and what the overview says of the queues and letters that the desk leaves alone."""

import pytest

from browsing import follow, press, rows, shows
from playwright.sync_api import expect
from rig import WATCH

pytestmark = pytest.mark.only("built_in")


def test_the_button_pauses_and_the_banner_resumes(shop, visit):
    shop.start(WATCH + '[[rule]]\nretry = { delay = "10ms" }\n')
    page = visit(shop, "/")
    press(page, "Pause sending")
    shop.fail("orders", b"held")
    shop.wait_for_letters(1, state="waiting")

    page.screenshot(path="/tmp/paused.png") #SHOT
    follow(page, "Queues")
    shows(page, "No retry, forward or replay goes out")
    assert shop.depth("orders") == 0
    press(page, "Resume")
    assert shop.get("orders").body == b"held"
    expect(page.get_by_role("button", name="Pause sending")).to_be_visible()


def test_the_overview_leads_to_old_letters_and_says_what_is_passed_over(desk, visit):
    desk.declare_queue("orders", dead="orders.dead")
    desk.fail_all("orders", ["one", "two"])
    desk.start("", "--watch", "orders*").wait_for_letters(2)

    page = visit(desk, "/")
    shows(page, "Passed over: it looks like a work queue")
    shows(page, "2 old letters went to review")
    page.screenshot(path="/tmp/overview.png", full_page=True) #SHOT
    follow(page, "See them, and replay")
    expect(rows(page)).to_have_count(2)
