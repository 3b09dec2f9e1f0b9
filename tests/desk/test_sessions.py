"""Sessions of the pages are in the ledger, and one that has ended never comes back."""

import sqlite3
import time

import pytest

from people import is_signed_in, signed_in
from rig import Postgres, wait_until


def cookie_of(desk, account):
    (cookie,) = signed_in(desk, account).cookies.values()
    return cookie


def sign_out(desk, cookie):
    """As a page from an earlier sign-in would."""
    cookies = {f"restante-{desk.http_port}": cookie}
    assert desk.http.post("/sign-out", data={"token": "old"}, cookies=cookies, allow_redirects=False).status_code == 303


@pytest.mark.on_postgres
def test_a_session_outlasts_a_restart_but_not_its_password_or_a_sign_out(shop):
    ann, bob = shop.add_user(), shop.add_user()
    kept, left, changed = cookie_of(shop, ann), cookie_of(shop, ann), cookie_of(shop, bob)
    sign_out(shop, left)
    for password in ("another", bob[1]):
        shop.management.call("PUT", f"/users/{bob[0]}", {"password": password, "tags": "management"})
    shop.start()

    assert [is_signed_in(shop, cookie) for cookie in (kept, left, changed)] == [True, False, False]
    assert not is_signed_in(shop, kept.partition(".")[0])
    assert is_signed_in(shop, cookie_of(shop, bob))
    stored = b"".join(path.read_bytes() for path in shop.data.rglob("*") if path.is_file())
    assert not any(secret.encode() in stored for secret in (ann[1], *kept.split(".")))


@pytest.mark.only("built_in")
def test_a_backup_has_no_session(shop, tmp_path):
    cookie = cookie_of(shop, shop.account)
    shop.run("backup", tmp_path / "copy")

    copy = sqlite3.connect(tmp_path / "copy/ledger/ledger.sqlite")
    assert copy.execute("SELECT count(*) FROM sessions").fetchone() == (0,)
    assert is_signed_in(shop, cookie)


@pytest.mark.only("rabbitmq")
def test_while_the_ledger_is_away_open_sessions_go_on_and_ended_ones_stay_ended(new_desk):
    with Postgres() as postgres:
        first = new_desk()
        second = new_desk(beside=first)
        for desk in (first, second):
            desk.ledger_url = postgres.url
            desk.start("")
        account = first.add_user()
        kept, before, during = (cookie_of(first, account) for _ in range(3))
        sign_out(second, before)
        # The first desk notices within a second, and no request may tell it sooner.
        time.sleep(2.5)
        postgres.kill()
        sign_out(first, during)

        def has_frame(cookie):
            return "Sign out" in first.http.get("/frame", cookies={f"restante-{first.http_port}": cookie}).text

        assert [has_frame(cookie) for cookie in (kept, before, during)] == [True, False, False]
        postgres.start()
        wait_until(lambda: postgres.sql("SELECT count(*) FROM restante.sessions") == "1", "the row to go")
        first.stop()
        second.stop()
