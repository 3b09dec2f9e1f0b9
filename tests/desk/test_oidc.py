"""Sign-in by OpenID Connect, with tokens that a real provider would not make. `pages/` has a test with a real one."""

import time

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from issuer import Issuer
from people import role, signed_in, with_token
from rig import KEEP, SECRET, wait_until

pytestmark = pytest.mark.only("built_in")
PAYMENTS = role("operate", groups=["payments"])


@pytest.fixture
def issuer(receiver):
    return receiver(Issuer)


def test_a_token_that_is_wrong_in_any_way_gets_401(desk, issuer):
    desk.start(issuer.settings + PAYMENTS)
    assert with_token(desk, issuer.token()).status_code == 200
    assert with_token(desk, issuer.token(groups=["sales"])).status_code == 403
    assert issuer.sign_in(desk.http, groups=["sales"]).status_code == 403

    for wrong in (
        {"exp": int(time.time()) - 5},
        {"nbf": int(time.time()) + 200},
        {"aud": "another"},
        {"iss": issuer.url + "/another"},
        {"alg": "none"},
        {"alg": "HS256"},
        {"key": rsa.generate_private_key(65537, 2048)},
    ):
        http = desk.http
        assert with_token(desk, issuer.token(**wrong)).status_code == 401, wrong
        assert (issuer.sign_in(http, **wrong).status_code, len(http.cookies)) == (401, 0), wrong
    for wrong in ({"nonce": "another"}, {"aud": ["restante", "another"], "azp": "another"}):
        assert issuer.sign_in(desk.http, **wrong).status_code == 401, wrong
    assert desk.http.get("/oidc/callback?code=a&state=b").status_code == 401
    assert desk.management.get("/queues", auth=("", issuer.token())).status_code == 401
    assert SECRET not in desk.logged()


def test_the_way_back_stays_on_the_site(desk, issuer):
    desk.start(issuer.settings + PAYMENTS)
    assert issuer.sign_in(desk.http, "/letters?state=sent").headers["location"] == "/letters?state=sent"
    for elsewhere in ("//elsewhere.invalid/", "https://elsewhere.invalid/", "/\\elsewhere.invalid"):
        assert issuer.sign_in(desk.http, elsewhere).headers["location"] == "/"


def test_a_new_key_is_fetched_and_unknown_keys_cause_no_flood(desk, issuer):
    desk.start(issuer.settings + PAYMENTS)
    old = issuer.token()
    assert with_token(desk, old).status_code == 200
    issuer.rotate()
    assert [with_token(desk, token).status_code for token in (issuer.token(), old)] == [200, 401]
    assert {with_token(desk, issuer.token(kid=f"new {number}")).status_code for number in range(20)} == {401}
    assert issuer.key_fetches <= 4
    issuer.rotate()
    assert issuer.sign_in(desk.http).status_code == 303


def test_a_provider_that_is_down_stops_only_its_own_sign_in(desk, issuer):
    issuer.is_down = True
    desk.start(issuer.settings + PAYMENTS)
    assert desk.http.get("/oidc/start").status_code == 503
    assert "Sign out" in signed_in(desk, desk.account).get("/").text

    issuer.is_down, http = False, desk.http
    wait_until(lambda: http.get("/oidc/start", allow_redirects=False).status_code == 303, "the provider")
    issuer.sign_in(http)
    issuer.is_down = True
    assert issuer.sign_in(desk.http).status_code == 503
    desk.start()
    assert "Sign out" in http.get("/").text


def test_a_name_that_people_choose_gives_no_role_and_nobody_elses_place(desk, issuer):
    desk.start(issuer.settings + PAYMENTS + role("admin", ["guest", "boss@example.com"]))
    posing = {"preferred_username": "guest", "email": "boss@example.com", "groups": []}
    assert with_token(desk, issuer.token(**posing)).status_code == 403
    assert with_token(desk, issuer.token(**posing, email_verified=True)).status_code == 200

    bearer = {"Authorization": f"Bearer {issuer.token(preferred_username='guest')}"}
    made = desk.http.post("/api/v1/tokens", json={"name": "ci", "can": "view"}, headers=bearer).json()
    assert [entry["user"] for entry in desk.rows("audit")] == ["(oidc) guest (ann)"]
    assert with_token(desk, made["token"]).status_code == 200
    issuer.sign_in(desk.http, groups=[])
    assert with_token(desk, made["token"]).status_code == 403


def test_a_session_that_lost_its_last_role_does_not_come_back_with_it(desk, issuer):
    desk.start(issuer.settings + PAYMENTS)
    earlier = desk.http
    assert issuer.sign_in(earlier).status_code == 303
    assert issuer.sign_in(desk.http, groups=[]).status_code == 403
    assert issuer.sign_in(desk.http).status_code == 303
    assert earlier.get("/audit", allow_redirects=False).status_code == 303


def test_a_replay_stops_when_a_sign_in_shows_that_the_group_is_gone(shop, issuer):
    shop.start(KEEP + issuer.settings + PAYMENTS)
    shop.fail_all("orders", [b"order"] * 100)
    shop.wait_for_letters(100, state="review")
    slowly = {"letters": {"filter": {"queue": "orders"}}, "options": {"rate": 1}}
    replay = shop.http.post("/api/v1/replays", json=slowly, headers={"Authorization": f"Bearer {issuer.token()}"})
    path = f"/replays/{replay.json()['id']}"
    shop.get("orders")

    assert issuer.sign_in(shop.http, groups=[]).status_code == 403
    wait_until(lambda: shop.api.call("GET", path)["state"] == "stopped", "the replay to stop", timeout=10)
