"""Fixtures for the tests of the pages, in real Chromium: `chromium` on the PATH, or the program that CHROMIUM names.

axe-core comes from `npm ci` in this directory. `scripts/test desk` installs both.
"""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

pytest.register_assert_rewrite("browsing")

from browsing import sign_in
from rig import DEADLINE

expect.set_options(timeout=DEADLINE * 1000)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert program, "Chromium is missing; install it, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a path of a running desk in a new browser profile, and signs in on the way.

    A script error, a dialog or a breach of the content security policy fails the test.
    """
    contexts, mishaps = [], []

    def open_page(desk, path="/", account=None, **options):
        contexts.append(browser.new_context(base_url=desk.http_url, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", mishaps.append)
        page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and mishaps.append(line.text))
        page.goto(path)
        sign_in(page, account or desk.account)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not mishaps
