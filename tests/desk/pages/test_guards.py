"""Sessions, rights, forged forms, wrong input, and actions that come twice."""

import re

import pytest

from authority import Authority
from broker import Http
from browsing import hidden_fields, press, session, shows, sign_in
from rig import wait_until

built_in = pytest.mark.only("built_in")


def with_letters(shop, count):
    shop.fail_all("orders", [f"order {number}" for number in range(count)])
    return [letter["id"] for letter in shop.wait_for_letters(count)]


@built_in
def test_guest_behind_a_proxy_is_told_why_and_can_use_another_account(shop, visit):
    page = visit(shop, account=("guest", "guest"), extra_http_headers={"X-Forwarded-For": "192.0.2.7"})
    shows(page, "not through a proxy")
    sign_in(page, shop.add_user())
    press(page, "Sign out")


def test_a_session_begins_with_the_right_password_and_ends_with_its_account(shop):
    http, (user, password) = shop.http, shop.add_user()
    assert http.get("/letters?state=sent").url.endswith("/sign-in?next=%2Fletters%3Fstate%3Dsent")
    wrong = http.post("/sign-in", data={"user": user, "password": "wrong"})
    assert (wrong.status_code, "password is wrong" in wrong.text, len(http.cookies)) == (403, True, 0)

    form = {"user": user, "password": password, "next": "//elsewhere.invalid/"}
    right = http.post("/sign-in", data=form, allow_redirects=False)
    assert right.headers["location"] == "/"
    cookie = rf"restante-{shop.http_port}=[\w-]{{43}}\.[\w-]+; Path=/; HttpOnly; SameSite=Lax"
    assert re.fullmatch(cookie, right.headers["set-cookie"])
    overview = http.get("/")
    assert "default-src 'none'" in overview.headers["content-security-policy"]
    assert overview.headers["cache-control"] == "no-store"
    assert http.get("/api/v1/letters").status_code == 401

    earlier = http.cookies.get_dict()
    http.post("/sign-out", data=hidden_fields(overview.text))
    assert "/sign-in" in shop.http.get("/audit", cookies=earlier).url

    http = session(shop, (user, password))
    shop.management.call("PUT", f"/users/{user}", {"password": "another", "tags": "management"})
    wait_until(lambda: "/sign-in" in http.get("/audit").url, "the session to end")


@built_in
def test_the_cookie_is_secure_over_tls(desk):
    authority = Authority()
    authority.install(desk.directory)
    desk.start('[http]\ntls_listen = "127.0.0.1:0"\n[tls]\ncertificate = "server.pem"\nkey = "server.key"\n')
    http = Http(re.search(r"https://\S+", desk.stdout.read_text())[0], None)
    http.verify = authority.export(desk.directory / "authority.pem")
    answer = http.post("/sign-in", data={"user": "guest", "password": "guest"}, allow_redirects=False)
    assert answer.headers["set-cookie"].endswith("; Secure")


@built_in
def test_a_form_needs_its_token_and_must_come_from_this_site(shop):
    with_letters(shop, 1)
    http = session(shop)
    form = hidden_fields(http.get("/discard").text)
    others = hidden_fields(session(shop).get("/discard").text)["token"]
    for change, headers in [
        ({"token": ""}, {}),
        ({"token": others}, {}),
        ({}, {"Sec-Fetch-Site": "same-site"}),
        ({}, {"Origin": "http://elsewhere.invalid"}),
    ]:
        assert http.post("/discard", data=form | change, headers=headers).status_code == 403
    foreign = {"Sec-Fetch-Site": "cross-site"}
    assert shop.http.post("/sign-in", data={"user": "guest", "password": "guest"}, headers=foreign).status_code == 403
    assert "nothing was done" in shop.http.post("/discard", data=form).text
    assert [letter["state"] for letter in shop.letters()] == ["review"]
    assert "Discarded 1 letter" in http.post("/discard", data=form).text


def test_a_reader_is_offered_no_change_and_sees_only_their_queues(shop):
    (letter,) = with_letters(shop, 1)
    shop.fail("mails", "a secret", headers={"x-error": "a secret error"})
    secret = shop.wait_for_letters(1, "--queue", "mails")[0]["id"]
    http = session(shop, shop.add_user(read="^orders$", write="^$"))
    for path in "/", "/causes", "/letters", f"/letters/{letter}":
        html = http.get(path).text
        assert "orders" in html
        assert not re.search(r'secret|="/(replay|discard)\b|/edit"', html), path
    assert "takes write permission" in html
    assert [http.get(path).status_code for path in ("/replay", "/discard", f"/letters/{letter}/edit")] == [403] * 3
    assert [http.get(f"/letters/{secret}{part}").status_code for part in ("", "/body", "/edit")] == [404] * 3
    assert "secret" not in http.get("/export/file").text
    form = hidden_fields(session(shop).get("/discard").text) | hidden_fields(html)
    assert http.post("/discard", data=form).status_code == 403


@built_in
def test_a_second_click_or_a_quicker_colleague_does_nothing_twice(shop):
    first, *_ = with_letters(shop, 4)
    mine, theirs = session(shop), session(shop)
    edit = hidden_fields(theirs.get(f"/letters/{first}/edit").text) | {"body": "mended", "step": "save"}
    assert theirs.post(f"/letters/{first}/edit", data=edit).ok
    assert theirs.post(f"/letters/{first}/edit", data=edit | {"body": "again"}).status_code == 409

    replay_one, replay_all = (hidden_fields(mine.get(path).text) for path in (f"/replay?id={first}", "/replay"))
    assert theirs.post("/discard", data=hidden_fields(theirs.get(f"/discard?id={first}").text)).ok
    late = mine.post("/replay", data=replay_one)
    assert (late.status_code, "was discarded already" in late.text) == (409, True)

    shop.fail("mails", "after the plan")
    shop.wait_for_letters(5)
    started = mine.post("/replay", data=replay_all | {"rate": "0.001"})
    assert "Started to replay 3 letters. Someone else, or a retry, had dealt with 1 other" in started.text
    again = mine.post("/replay", data=replay_all | {"rate": "0.001"})
    assert (again.status_code, "not done twice" in again.text) == (409, True)
    assert [replay["total"] for replay in shop.api.call("GET", "/replays")["items"]] == [3]


@built_in
def test_wrong_input_is_named_and_never_widens_an_action(shop):
    with_letters(shop, 1)
    http = session(shop)
    for path, status, advice in [
        ("/discard?ticked_on=/letters", 400, "No letter is selected"),
        ("/discard?qeue=mails", 400, "no parameter"),
        ("/letters?since=soonish", 400, 'value="soonish"'),
        ("/letters?after=%ff", 400, "After must be"),
        ("/letters/nonsense", 404, "There is no letter"),
        ("/letters?cause_id=4711", 200, "Nothing matches"),
        ("/causes?page=4294967295", 200, "Previous"),
        ("/replay?rate=fast", 400, "Invalid rate"),
        ("/replay?rate=NaN", 400, "The rate is letters a second"),
        ("/replays/7", 404, "There is no replay"),
        ("/scheduled?due_from=then", 400, "Invalid due_from"),
        ("/routes?queue=gone", 404, "has no queue"),
        ("/queue?name=orders&count=0", 400, "1 to 100 messages"),
        ("/nowhere", 404, "There is no page"),
        ("/api/nowhere", 404, '"error"'),
        ("/api/v1/nowhere", 404, '"error"'),
    ]:
        answer = http.get(path, auth=shop.account if path.startswith("/api") else None)
        assert (answer.status_code, advice in answer.text) == (status, True), path
