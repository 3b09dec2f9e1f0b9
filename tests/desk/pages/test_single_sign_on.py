"""Chromium signs in at a real provider, through nginx with TLS and a path, to two desks that take turns."""

import json
import os
import shutil
import socket
import subprocess

import pytest
from playwright.sync_api import expect

from authority import Authority
from broker import ROOT
from browsing import press, shows
from people import role, with_token
from rig import KEEP, wait_until

NGINX = """
daemon off; master_process off; pid nginx.pid;
events {}
http {
    log_format desks '$upstream_addr $uri';
    access_log access.log desks;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    upstream desks { server 127.0.0.1:FIRST; server 127.0.0.1:SECOND; }
    # Each flow begins at one desk and ends at the other.
    map $uri $desk { /restante/oidc/start 127.0.0.1:FIRST; /restante/oidc/callback 127.0.0.1:SECOND; default desks; }
    server {
        listen 127.0.0.1:FRONT ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.key;
        location /restante/ {
            proxy_pass http://$desk;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $remote_addr;
        }
    }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def server(request, tmp_path):
    """Starts a program, and waits for its port."""

    def start(port, *command):
        process = subprocess.Popen(command, cwd=tmp_path)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        wait_until(lambda: is_listening(port), f"{command[0]} to listen")
        return process

    return start


def sign_in_at_provider(page, name):
    page.get_by_role("link", name="Use single sign-on").click()
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill("any")
    press(page, "Sign-in")
    press(page, "Continue")


@pytest.mark.only("rabbitmq")
def test_people_sign_in_at_a_provider_and_any_desk_serves_them(
    new_desk, new_ledger, browser, server, tmp_path, request
):
    nginx = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin:{ROOT}/target/nginx/usr/sbin")
    assert nginx, "nginx is missing; `scripts/test desk` installs it"
    authority, front, port = Authority(), free_port(), free_port()
    public = f"https://127.0.0.1:{front}/restante/"
    client = {
        "port": port,
        "secret": "s3cret+/ %",
        "redirect": f"{public}oidc/callback",
        "groups": {"ann": ["payments"]},
    }
    settings = json.dumps(client | authority.install(tmp_path))
    provider = server(port, "node", ROOT / "tests/desk/provider/provider.js", settings)
    (tmp_path / "secret").write_text(client["secret"] + "\n")

    first, ledger = new_desk(), new_ledger()
    second = new_desk(beside=first)
    for queue in ("pay.eu", "orders"):
        first.declare_queue(queue, dead="dead")
    oidc = f"""
        [http]
        public_url = "{public}"
        [oidc]
        issuer = "https://localhost:{port}"
        client_id = "restante"
        client_secret_file = "{tmp_path}/secret"
        ca = "{authority.export(tmp_path / "authority.pem")}"
    """
    for desk in (first, second):
        desk.ledger_url = ledger
        desk.start(oidc + KEEP + role("operate", groups=["payments"], queues=["pay.*"]))
    for queue in ("pay.eu", "orders"):
        first.fail(queue)
    first.wait_for_letters(2, state="review")
    text = NGINX.replace("FIRST", str(first.http_port)).replace("SECOND", str(second.http_port))
    (tmp_path / "nginx.conf").write_text(text.replace("FRONT", str(front)))
    server(front, nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr")

    def open_page(path):
        context = browser.new_context(ignore_https_errors=True)
        request.addfinalizer(context.close)
        # The provider's pages would load a font from elsewhere.
        context.route(
            lambda url: not url.startswith(("https://127.0.0.1:", "https://localhost:")), lambda it: it.abort()
        )
        page = context.new_page()
        page.goto(public + path)
        return page

    nobody = open_page("")
    sign_in_at_provider(nobody, "bob")
    shows(nobody, "has no role here")

    page = open_page("discard?queue=pay.eu")
    sign_in_at_provider(page, "ann")
    expect(page).to_have_url(f"{public}discard?queue=pay.eu")
    (cookie,) = [it for it in page.context.cookies() if it["name"].startswith("restante")]
    assert (cookie["path"], cookie["secure"], cookie["httpOnly"]) == ("/restante", True, True)
    provider.kill()
    press(page, "Discard 1 letter")
    shows(page, "Discarded 1 letter")
    assert [entry["user"] for entry in second.rows("audit")] == ["(oidc) ann"]

    first.start()
    second.stop()
    page.goto(f"{public}tokens")
    page.get_by_label("Name").fill("report")
    press(page, "Create token")
    letters = with_token(first, page.locator("#secret").inner_text(), "/letters?state=discarded&state=review")
    assert [letter["queue"] for letter in letters.json()["items"]] == ["pay.eu"]

    press(page, "Sign out")
    page.context.add_cookies([cookie])
    page.goto(f"{public}audit")
    shows(page, "Use single sign-on")
    assert f"127.0.0.1:{second.http_port} /restante/oidc/callback" in (tmp_path / "access.log").read_text()
