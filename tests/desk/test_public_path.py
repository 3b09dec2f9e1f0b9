"""The pages and the API below the path of `http.public_url`, and the liveness probe."""

import contextlib
import html
import http.client
import http.server
import re
import threading
from html.parser import HTMLParser
from urllib.parse import urljoin, urlsplit

import pytest
import requests

from broker import ROOT
from command import json_lines, restante
from relay import Relay
from rig import KEEP, signed, wait_until

PATH = "/tools/restante"
BELOW = f'[http]\npublic_url = "https://ops.example{PATH}/"\n'
TEXT_ATTRIBUTES = ["value", "title", "aria-keyshortcuts"]
#: Users' text that looks like our own markup.
TEXT = '<a href="/letters"> action="/x" src="/y" href='


@contextlib.contextmanager
def proxy(desk, strips):
    """Yields its URL. It passes on only what is below PATH."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(PATH + "/"):
                return self.send_error(421)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", desk.http_port)) as connection:
                path = self.path.removeprefix(PATH) if strips else self.path
                connection.request(self.command, path, body, dict(self.headers) | {"X-Forwarded-For": "192.0.2.7"})
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "transfer-encoding":
                        self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(reply.read())

        def do_POST(self):
            self.do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Addresses(HTMLParser):
    """What a page asks for, and where its forms go, whichever attribute says so."""

    def __init__(self, text):
        super().__init__()
        self.fetched, self.posted = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        for name, value in attrs:
            if name not in TEXT_ATTRIBUTES and (value or "").startswith("/"):
                (self.posted if name.endswith("action") else self.fetched).append(value)


def kind_of(address):
    parts = urlsplit(address)
    return re.sub(r"/(sch_)?\d[\w-]*", "/ID", parts.path), frozenset(re.findall(r"(\w+)=", parts.query))


@pytest.mark.only("built_in")
@pytest.mark.parametrize("strips", [False, True], ids=["passed_on", "stripped"])
def test_every_page_stays_below_the_path(desk, strips):
    desk.declare_queue("orders", dead="dead")
    desk.amqp.exchange_declare("later", "fanout", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("due"), "later")
    desk.start(KEEP + BELOW + '[alerts]\ninterval = "200ms"\nwarn_size = 0\n')
    desk.run("delay", "enable", "later")
    desk.publish("", TEXT, "later.delayed", headers={"x-delay": 3_600_000})
    desk.fail_all("orders", [(TEXT, {"x-error": TEXT, "path": "/letters"})] * 3)
    desk.wait_for_letters(3)
    desk.run("letters", "replay", "--queue", "orders", "--limit", 1, "--yes")
    letter = desk.letters("--state", "review")[0]["id"]
    alerts = wait_until(lambda: desk.rows("alerts"), "an alert")
    assert all(alert["link"].startswith(f"https://ops.example{PATH}/") for alert in alerts)
    account = desk.add_user("administrator")

    with proxy(desk, strips) as site, requests.Session() as browser:
        browser.trust_env = False
        form = browser.get(f"{site}{PATH}/letters?state=review")
        assert Addresses(form.text).posted == [f"{PATH}/sign-in"]
        fields = {"user": account[0], "password": account[1]}
        back = html.unescape(re.search(r'name="next" value="([^"]*)"', form.text)[1])
        assert (
            browser.post(f"{site}{PATH}/sign-in", fields | {"next": back}).url == f"{site}{PATH}/letters?state=review"
        )
        assert [cookie.path for cookie in browser.cookies] == [PATH]
        for away in "//example.com", "https://example.com/", "/../other", "/%2e%2e/%2E./other", "/..\\other", "/.//x":
            reply = browser.post(f"{site}{PATH}/sign-in", fields | {"next": away}, allow_redirects=False)
            target = reply.headers["Location"]
            assert urljoin(site, target.replace("\\", "/").lower().replace("%2e", ".")).startswith(f"{site}{PATH}/")

        waiting, seen = [f"{PATH}/", f"{PATH}/letters/{letter}"], set()
        while waiting:
            address = waiting.pop()
            if kind_of(address) not in seen:
                seen.add(kind_of(address))
                page = browser.get(site + address)
                assert (page.status_code, "/sign-in" in page.url) == (200, False), address
                found = Addresses(page.text if "text/html" in page.headers["Content-Type"] else "")
                assert all(it.startswith(PATH + "/") for it in found.fetched + found.posted), address
                waiting += found.fetched
        paths = {path.removeprefix(PATH) for path, _ in seen}
        assert paths >= {"/frame", "/assets/restante.js", "/letters/ID/edit", "/replays/ID", "/scheduled/ID", "/queue"}

        shown = browser.get(f"{site}{PATH}/letters/{letter}/edit").text
        assert TEXT in html.unescape(shown)
        assert 'value="/letters"' in shown
        assert browser.get(f"{site}{PATH}/letters/{letter}/body").text == TEXT
        token = {"token": re.search(r'name="token" value="([^"]*)"', shown)[1]}
        assert browser.post(f"{site}{PATH}/pause", token).url == f"{site}{PATH}/"
        assert browser.post(f"{site}{PATH}/sign-out", token).url == f"{site}{PATH}/sign-in"
        assert not browser.cookies

        assert browser.get(f"{site}{PATH}/api/v1/openapi.json").json()["servers"] == [{"url": f"{PATH}/api/v1"}]
        assert browser.get(f"{site}{PATH}/api/overview", auth=account).ok
        url = site.replace("//", f"//{signed(account)}@") + PATH
        assert len(json_lines(restante("--url", url, "--json", "letters", "list", "--state", "review"))) == 2

    for path in "/api/v1/live", "/api/v1/health", "/metrics", f"{PATH}/api/v1/live", PATH, "/":
        assert desk.http.get(path).status_code == 200, path
    assert desk.http.get(f"{PATH}x/api/v1/live").status_code == 404

    # A request that a proxy has stripped could not be told from one that it has passed on.
    for segment in [] if strips else {path.split("/")[1] for path in paths} - {""} | {"api", "metrics", "sign-in"}:
        assert f"an address /{segment} itself" in desk.reload(f'[http]\npublic_url = "http://ops.example/{segment}"\n')


def test_the_script_and_the_style_sheets_name_no_address():
    for file in (ROOT / "crates/web/assets").iterdir():
        assert not re.search(r"""["'`(]/\w|fetch\(["'`]""", file.read_text()), file


@pytest.mark.only("rabbitmq")
def test_a_desk_is_live_without_its_broker_and_its_ledger(desk, new_ledger):
    ledger = urlsplit(new_ledger())
    with Relay(desk.broker_address) as broker, Relay((ledger.hostname, ledger.port)) as database:
        desk.attach_url = desk.amqp_url.replace(f":{desk.broker_address[1]}/", f":{broker.port}/")
        desk.ledger_url = ledger.geturl().replace(f":{ledger.port}/", f":{database.port}/")
        desk.start("")
        broker.cut()
        database.cut()
        wait_until(lambda: desk.http.get("/api/v1/health").status_code == 503, "the health check to fail")
        reply = desk.http.get("/api/v1/live")
        assert (reply.status_code, reply.json()) == (200, {"status": "ok"})
        desk.kill()
