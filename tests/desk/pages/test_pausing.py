"""The pause button, and what the overview says of the queues and letters that the desk leaves alone."""

import pytest
from playwright.sync_api import expect

from browsing import follow, press, rows, shows
from rig import WATCH

pytestmark = pytest.mark.only("built_in")


def test_the_button_pauses_and_the_banner_resumes(shop, visit):
    shop.start(WATCH + '[[rule]]\nretry = { delay = "10ms" }\n')
    page = visit(shop, "/")
    press(page, "Pause sending")
    shop.fail("orders", b"held")
    shop.wait_for_letters(1, state="waiting")

    page.goto(f"{shop.http_url}/queues")
    shows(page, "No retry, forward or replay goes out")
    assert shop.depth("orders") == 0
    press(page, "Resume sending")
    assert shop.get("orders").body == b"held"
    expect(page.get_by_role("button", name="Pause sending")).to_be_visible()


def test_the_overview_leads_to_old_letters_and_says_what_is_passed_over(desk, visit):
    desk.declare_queue("orders", dead="orders.dead")
    desk.fail_all("orders", ["one", "two"])
    desk.start("", "--watch", "orders*").wait_for_letters(2)

    page = visit(desk, "/")
    shows(page, "Passed over: it looks like a work queue")
    shows(page, "2 old letters went to review")
    follow(page, "See them, and replay")
    expect(rows(page)).to_have_count(2)
