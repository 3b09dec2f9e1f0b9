"""A proxy on the desk's machine gives nobody what only that machine may have."""

import base64
import socket

import pytest

from rig import wait_until

GUEST = ("guest", "guest")
PROXIED = [
    {"X-Forwarded-For": "192.0.2.7"},
    {"X-Forwarded-For": "127.0.0.1"},
    {"X-Forwarded-Host": "ops.example"},
    {"X-Forwarded-Proto": "https"},
    {"Forwarded": "for=192.0.2.7"},
    {"X-Real-IP": "192.0.2.7"},
    {"CF-Connecting-IP": "192.0.2.7"},
    {"Via": "1.1 edge"},
    {"Host": "ops.example"},
    {"Host": "localhost.example:8443"},
    {"Host": "127.0.0.1.example"},
]
BY_PROXY = PROXIED[0]


def status_through_plain_nginx(desk, path):
    """The request is what nginx 1.22 sends when it has only a `proxy_pass`."""
    account = f"Authorization: Basic {base64.b64encode(b'guest:guest').decode()}\r\n"
    request = f"GET {path} HTTP/1.0\r\nHost: 127.0.0.1:{desk.http_port}\r\nConnection: close\r\n{account}\r\n"
    with socket.create_connection(("127.0.0.1", desk.http_port)) as connection, connection.makefile("rb") as reply:
        connection.sendall(request.encode())
        return int(reply.readline().split()[1])


def test_guest_uses_the_api_only_from_this_machine_and_others_from_anywhere(desk):
    desk.start("")
    other, by_name = desk.add_user("administrator"), {"Host": f"desk.example:{desk.http_port}"}

    def status(path, account, headers):
        return desk.http.get(path, auth=account, headers=headers).status_code

    for headers in [*PROXIED, by_name]:
        assert [status("/api/v1/letters", account, headers) for account in (GUEST, other)] == [401, 200], headers
    assert "not through a proxy" in desk.http.get("/api/v1/letters", auth=GUEST, headers=BY_PROXY).text
    assert status_through_plain_nginx(desk, "/api/v1/letters") == 401
    for host in "localhost", "LOCALHOST:8080", "[::1]:15672", "127.0.0.2":
        assert status("/api/v1/letters", GUEST, {"Host": host}) == 200, host
    assert desk.http.get("/api/v1/health", headers=BY_PROXY).json().keys() == {"status"}


@pytest.mark.only("built_in")
def test_the_management_api_does_likewise(desk):
    desk.start("")
    other = desk.add_user("administrator")
    for headers in BY_PROXY, {"Host": f"desk.example:{desk.http_port}"}:
        statuses = [desk.http.get("/api/users", auth=it, headers=headers).status_code for it in (GUEST, other)]
        assert statuses == [401, 200], headers
    foreign = {"Origin": "http://elsewhere.invalid"}
    assert desk.http.post("/api/definitions", json={}, auth=other, headers=foreign).status_code == 401


def test_guest_neither_signs_in_to_the_pages_through_a_proxy_nor_brings_a_session(desk):
    desk.start("")
    form = {"user": "guest", "password": "guest"}
    for headers in BY_PROXY, {"Host": "127.0.0.1.example"}:
        refusal = desk.http.post("/sign-in", data=form, headers=headers, allow_redirects=False)
        assert (refusal.status_code, "set-cookie" in refusal.headers) == (401, False)
    http = desk.http
    assert "/sign-in" not in http.post("/sign-in", data=form).url
    assert "/sign-in" in http.get("/letters", headers=BY_PROXY).url


def test_metrics_are_open_to_a_direct_scrape_and_through_a_proxy_only_if_configured(desk):
    desk.start("")
    for headers in {}, {"Host": f"desk.example:{desk.http_port}"}:
        assert "restante_build_info" in desk.http.get("/metrics", headers=headers).text
    for headers in PROXIED:
        assert desk.http.get("/metrics", headers=headers).status_code == 401, headers
    assert status_through_plain_nginx(desk, "/metrics") == 401
    accounts = [GUEST, desk.add_user("management"), desk.add_user("monitoring")]
    assert [desk.http.get("/metrics", auth=it, headers=BY_PROXY).status_code for it in accounts] == [401, 403, 200]

    desk.start("[http]\npublic_metrics = true\n")
    assert "restante_build_info" in desk.http.get("/metrics", headers=BY_PROXY).text


def test_metrics_show_an_account_only_the_queues_of_its_virtual_hosts(shop):
    shop.fail("orders")
    wait_until(lambda: 'queue="orders"' in shop.http.get("/metrics").text, "the death to be counted")
    member, stranger = shop.add_user("monitoring", read="^$"), shop.add_user("monitoring", vhost=shop.add_vhost())
    seen, unseen = (shop.http.get("/metrics", auth=account, headers=BY_PROXY).text for account in (member, stranger))
    assert 'queue="orders"' in seen
    assert 'queue="dead"' in seen
    assert "restante_broker_up 1" in unseen
    assert f'vhost="{shop.vhost}"' not in unseen
