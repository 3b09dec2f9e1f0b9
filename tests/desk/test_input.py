"""What people type means the same wherever they give it, and what they are shown cannot act on their terminal."""

import http.client
import json
import re
import subprocess
from time import sleep

import pytest
import requests

from broker import PATIENCE
from command import restante
from rig import KEEP, SECRET, wait_until
from screen import without_a_reader

pytestmark = pytest.mark.only("built_in")
#: As a rule and not a name, so that no database of zones is needed.
BERLIN = "CET-1CEST,M3.5.0,M10.5.0/3"
INSTANT = "2035-01-30T23:00:00Z"
HOSTILE = "注文\x1b[2J\x9b\u202e\x07"


@pytest.fixture
def desk(desk):
    desk.environment["TZ"] = BERLIN
    return desk


def schedule(desk, key="orders", **fields):
    return desk.api.call("POST", "/send", {"routing_key": key, "body": "x", "at": INSTANT} | fields)


def test_a_time_is_read_alike_everywhere(shop):
    schedule(shop, message_id="m")
    (held,) = shop.api.call("GET", "/scheduled")["items"]
    (in_broker,) = shop.management.call("GET", "/scheduled")["items"]
    api, management = shop.api, shop.management
    prune = {"queue": "mails", "dry_run": True}
    places = [
        lambda time: schedule(shop, at=time)["due"],
        lambda time: api.call("POST", f"/scheduled/{held['id']}/move", {"at": time})["due"],
        lambda time: api.call("POST", "/scheduled/move", {"message_id": "m", "at": time})["items"][0]["due"],
        lambda time: api.call("POST", "/queues/prune", prune | {"before": time})["before"],
        lambda time: api.call("POST", "/queues/prune", prune | {"older_than": time})["before"],
        lambda time: api.call("GET", "/scheduled/histogram", **{"from": time})["buckets"][0]["from"],
        lambda time: management.call("PATCH", f"/scheduled/{in_broker['id']}", {"due": time})["due"],
        lambda time: management.call("GET", "/scheduled/histogram", **{"from": time})["buckets"][0]["from"],
    ]
    for number, place in enumerate(places):
        for time in [INSTANT, "2035-01-31 00:00+01:00", "2035-01-31 00:00", "2035-01-31", 2053810800, 2053810800000]:
            assert place(time) == INSTANT, (number, time)
        for time, advice in [("03/04/2035", "ambiguous"), ("2035-03-25 02:30", "skip"), ("2035-10-28 02:30", "twice")]:
            with pytest.raises(AssertionError, match=f"400 .*{advice}"):
                place(time)

    move = ["scheduled", "move", held["id"], "--at", "2035-01-31"]
    moved = shop.run("--json", *move, TZ=BERLIN)
    assert json.loads(moved.stdout)["due"] == INSTANT
    assert "2035-01-31 00:00:00 +01:00 (CET)" in moved.stderr
    assert "TZ names no zone" in shop.run(*move, status=2, TZ="Europe/Berln").stderr


def test_an_age_may_be_a_time_and_a_number_fares_as_its_text(shop):
    shop.fail("orders")
    shop.wait_for_letters(1)
    for bound, count in [("older_than", 1), ("since", 0)]:
        assert shop.api.call("POST", "/letters/discard/plan", {"filter": {bound: 2053810800}})["count"] == count
    with pytest.raises(AssertionError, match=r"400 .*with its unit"):
        schedule(shop, at=None, delay=90)

    shop.publish("mails", timestamp=1_600_000_000)
    shop.publish("mails", timestamp=1_700_000_000)
    pruned = shop.run("queue", "prune", "mails", "--older-than", "2022-01-31", "--yes", TZ=BERLIN)
    assert "Removed 1 message older than 2022-01-31 00:00:00 +01:00 (CET)" in pruned.stdout
    assert "read as local time" in pruned.stderr
    assert shop.get("mails").properties.timestamp == 1_700_000_000


def test_a_page_shows_how_it_read_a_local_time(shop):
    with requests.Session() as browser:
        browser.trust_env, browser.headers["Origin"] = False, shop.http_url
        form = browser.get(f"{shop.http_url}/sign-in", timeout=PATIENCE).text
        fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form))
        browser.post(f"{shop.http_url}/sign-in", fields | {"user": "guest", "password": "guest"}, timeout=PATIENCE)
        for path in ["letters?since", "causes?older_than", "scheduled?due_from"]:
            page = browser.get(f"{shop.http_url}/{path}=2035-01-31", timeout=PATIENCE)
            assert "2035-01-31 00:00:00 +01:00 (CET)" in page.text, path

        schedule(shop, at="in 1h")
        url = f"{shop.http_url}/scheduled/{shop.rows('scheduled', 'list')[0]['id']}"
        move = {"token": re.search(r'name="token" value="([^"]*)"', page.text)[1], "change": "move"}
        assert "ambiguous" in browser.post(url, move | {"at": "03/04/2035"}, timeout=PATIENCE).text
        assert "2035-01-31 00:00" in browser.post(url, move | {"at": "2035-01-31"}, timeout=PATIENCE).text
        assert shop.rows("scheduled", "list")[0]["due"] == INSTANT


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_both_apis_take_json_as_windows_saves_it(desk, encoding):
    def saved(body):
        return json.dumps(body, ensure_ascii=False, indent=1).replace("\n", "\r\n").encode(encoding)

    assert desk.management.put("/queues/%2F/注文", data=saved({"durable": True})).ok
    assert desk.api.post("/send", data=saved({"routing_key": "注文", "body": "заказ"})).ok
    assert desk.get("注文").body.decode() == "заказ"


def test_a_misplaced_url_is_refused_without_its_password(engine):
    url = f"amqp://ann:a@/:#%{SECRET}@127.0.0.1:1"
    for arguments in [[url], ["serve", url], ["serve", "--amqp", url], ["letters", "list", "--limit", url]]:
        refusal = restante(*arguments, status=2).stderr
        assert "@127.0.0.1:1" in refusal
        assert SECRET not in refusal


def test_no_command_passes_a_control_character_or_minds_a_closed_pipe(desk):
    desk.declare_queue(HOSTILE, dead="dead")
    desk.start(KEEP)
    desk.fail(HOSTILE, HOSTILE.encode(), message_id=HOSTILE, headers={"x-error": HOSTILE, "注文": "a", "name": "b"})
    desk.publish(HOSTILE, HOSTILE.encode(), headers={HOSTILE: HOSTILE})
    schedule(desk, HOSTILE, message_id=HOSTILE, body=HOSTILE)
    (letter,), (held,) = desk.wait_for_letters(1), desk.rows("scheduled", "list")

    shown = {}
    for command in [
        *["status", "alerts", "audit", "doctor", "replays list", "delay list", "queue list", "scheduled list"],
        *["letters list", "letters groups", "letters replay --state review --dry-run", "protect * --dry-run"],
        f"letters show {letter['id']}",
        f"scheduled show {held['id']}",
        f"queue peek {HOSTILE}",
        f"queue prune {HOSTILE} --older-than 1h --dry-run",
    ]:
        done, unread = desk.run(*command.split()), without_a_reader(desk, *command.split())
        shown[command] = done.stdout + done.stderr
        assert (unread.returncode, "pipe" in unread.stderr) == (0, False), command
    shown["a refusal"] = desk.run("queue", "peek", HOSTILE + "?", status=1).stderr
    shown["wrong usage"] = desk.run("letters", "list", "--since", HOSTILE, status=2).stderr
    wait_until(lambda: "new_cause" in desk.logged(), "the alert in the log")
    shown["the log"] = desk.logged()

    for place, text in shown.items():
        assert not set(text) & set("\x1b\x9b\u202e\x07"), place
    assert all("注文" in shown[place] for place in ["queue list", "letters list", "a refusal", "the log"])
    # Both names are four columns wide.
    assert len(set(re.findall(r"^  (?:注文|name)( +)", shown[f"letters show {letter['id']}"], re.MULTILINE))) == 1


def test_a_closed_pipe_neither_stops_the_work_nor_hides_a_finding(desk):
    desk.declare_queue("plain")
    assert without_a_reader(desk, "protect", "plain", "--yes").returncode == 0
    assert len(desk.management.call("GET", "/policies")) == 1

    desk.declare_queue("lossy", arguments={"x-dead-letter-exchange": "missing"})
    unread = without_a_reader(desk, "doctor", "--strict")
    assert (unread.returncode, unread.stderr) == (1, "")


def test_the_broker_outlives_the_reader_of_its_log(desk):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(desk.command, env=desk.environment, **pipes) as process:
        try:
            assert process.stdout.readline().startswith(b"ready")
            process.stderr.close()
            # It logs that it is stopping.
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_a_refusal_keeps_the_connection_or_says_that_it_closes_it(shop):
    connection = http.client.HTTPConnection("127.0.0.1", shop.http_port, timeout=PATIENCE)
    for length, body, says in ((2, b"{}", None), (2, b"{}", None), (1 << 20, b"", "close")):
        connection.request("POST", "/api/v1/replays", headers={"Content-Length": str(length)})
        sleep(0.1)  # So that the body arrives after the refusal is decided.
        connection.send(body)
        answer = connection.getresponse()
        answer.read()
        assert (answer.status, answer.getheader("Connection")) == (401, says)
