"""Importing the dumps of other tools. The broker writes the management API's, and the rest are made from that."""

import base64
import codecs
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

import kit
from broker import ENVIRONMENT

pytestmark = pytest.mark.on_postgres

BODIES = ['{"name": "Zoë"}'.encode(), b"\x08\xff\x00" * 40, b"same", b"same", b""]
HEADERS = {"tenant": "acme", "attempt": 2, "big": 1 << 40, "eta": None, "more": {"flags": [True]}}
SENT_AT = 1_769_851_800
PROPERTIES = {"content_type": "application/json", "message_id": "m-1", "timestamp": SENT_AT, "priority": 3}
RABTAP_TEXTS = {"ContentType": "content_type", "MessageID": "message_id", "CorrelationID": "correlation_id"}


def get(desk, queue="orders.dlq", **more):
    request = {"count": 100, "ackmode": "ack_requeue_true", "encoding": "auto"} | more
    return desk.management.post(f"/queues/{desk.quoted_vhost}/{queue}/get", json=request).content


@pytest.fixture
def dump(desk):
    """What the management API gives for the dead letters of `orders`, which the desk does not take."""
    desk.declare_queue("orders", dead="orders.dlq")
    desk.publish("orders", BODIES[0], headers=HEADERS, **PROPERTIES)
    desk.reject("orders")
    desk.fail_all("orders", BODIES[1:])
    kit.wait_until(lambda: desk.depth("orders.dlq") == len(BODIES))
    desk.start("")
    return get(desk)


def body_of(message):
    payload = message["payload"]
    return base64.b64decode(payload) if message["payload_encoding"] == "base64" else payload.encode()


def rfc_3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def go_headers(message):
    headers = {name: None if it == "undefined" else it for name, it in message["properties"]["headers"].items()}
    return headers | {"x-death": [death | {"time": rfc_3339(death["time"])} for death in headers["x-death"]]}


def as_rabtap(message, body=None):
    properties = message["properties"]
    return {its: properties.get(ours, "") for its, ours in RABTAP_TEXTS.items()} | {
        "Headers": go_headers(message),
        "DeliveryMode": properties["delivery_mode"],
        "Priority": properties.get("priority", 0),
        "Timestamp": rfc_3339(properties["timestamp"]) if "timestamp" in properties else "0001-01-01T00:00:00Z",
        "Exchange": message["exchange"],
        "RoutingKey": message["routing_key"],
        "Body": base64.b64encode(body_of(message) if body is None else body).decode(),
    }


def save_as_rabtap(messages, directory, raw=True):
    directory.mkdir()
    for number, message in enumerate(messages):
        stem = directory / f"rabtap-17000000000000000{number:02}"
        stem.with_suffix(".json").write_text(json.dumps(as_rabtap(message, b"" if raw else None), indent=2))
        if raw:
            stem.with_suffix(".dat").write_bytes(body_of(message))
    return directory


def save_as_dump_queue(messages, directory, with_route=True):
    directory.mkdir()
    for number, message in enumerate(messages, 9998):
        properties = {"priority": 0} | {name: it for name, it in message["properties"].items() if name != "headers"}
        if "timestamp" in properties:
            local = datetime.fromtimestamp(properties["timestamp"], timezone(timedelta(hours=1)))
            properties["timestamp"] = local.strftime("%Y-%m-%d %H:%M:%S %z CET")
        if with_route:
            properties |= {name: message[name] for name in ("exchange", "routing_key")}
        (directory / f"msg-{number}").write_bytes(body_of(message))
        saved = json.dumps({"headers": go_headers(message), "properties": properties}, indent=2)
        (directory / f"msg-{number}-headers+properties.json").write_text(saved)
    return directory


def saved(desk, content, name="dump.json"):
    (desk.directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return desk.directory / name


def imported(desk, path, *flags):
    (counts,) = desk.rows("letters", "import", path, *flags)
    return counts["imported"], counts["already_there"]


def test_each_tools_dump_gives_letters_that_go_back_as_they_were(desk, dump):
    messages = json.loads(dump)
    pretty = json.dumps(messages, indent=2, ensure_ascii=False).replace("\n", "\r\n")
    paths = [
        saved(desk, dump),
        saved(desk, pretty.encode("utf-16"), "powershell.json"),
        saved(desk, codecs.BOM_UTF8 + pretty.encode(), "notepad.json"),
        saved(desk, "".join(json.dumps(as_rabtap(it), indent=2) + "\n" for it in messages), "rabtap.json"),
        saved(desk, "".join(json.dumps(as_rabtap(it)) + "\n" for it in messages), "nopp.json"),
        save_as_rabtap(messages, desk.directory / "raw"),
        save_as_rabtap(messages, desk.directory / "json", raw=False),
        save_as_dump_queue(messages, desk.directory / "full"),
        save_as_dump_queue(messages, desk.directory / "old", with_route=False),
    ]
    died_at = messages[0]["properties"]["headers"]["x-death"][0]["time"]
    for path in paths:
        assert imported(desk, path) == (5, 0), path
        assert imported(desk, path) == (0, 5)
        first = min(
            desk.wait_for_letters(5, "--state", "review", queue="orders", reason="rejected"), key=lambda it: it["id"]
        )
        assert (first["died_at"], first["taken_from"]) == (
            rfc_3339(died_at),
            "(a dump)" if path.name == "old" else "orders.dlq",
        )
        shown = desk.show(first)
        assert [event["event"] for event in shown["history"]] == ["died", "imported"]
        death = shown["message"]["headers"]["x-death"]["value"][0]["value"]
        assert (death["time"], death["count"]) == ({"type": "T", "value": died_at}, {"type": "l", "value": 1})

        desk.run("letters", "replay", "--state", "review", "--yes")
        back = [desk.get("orders") for _ in BODIES]
        assert [message.body for message in back] == BODIES
        assert back[0].properties.headers.items() >= HEADERS.items()
        assert {name: getattr(back[0].properties, name) for name in PROPERTIES} == PROPERTIES
        assert [getattr(back[1].properties, name) for name in PROPERTIES] == [None] * 4
        assert imported(desk, path) == (0, 5)
        desk.run("letters", "prune", "--state", "sent", "--yes")


def test_a_later_dump_adds_only_what_is_new_whichever_tool_wrote_it(desk, dump):
    messages = json.loads(dump)
    response = desk.api.post("/letters/import", data=get(desk, count=3))
    assert response.json() == {"imported": 3, "already_there": 0}
    directory = save_as_rabtap(messages, desk.directory / "raw")
    assert imported(desk, min(directory.glob("*.json"))) == (0, 1)
    assert imported(desk, directory) == (2, 3)
    assert imported(desk, saved(desk, get(desk, encoding="base64"))) == (0, 5)
    assert imported(desk, saved(desk, "[]")) == (0, 0)


@pytest.mark.only("rabbitmq")
def test_rabbitmqadmins_output_is_read_with_its_binary_headers(desk, dump):
    desk.fail("orders", b"binary", headers={"key": b"\xff\x00" * 50})
    kit.wait_until(lambda: desk.depth("orders.dlq") == 6)
    base = desk.rabbit.management_url
    script = saved(desk, desk.management.request("GET", "/../cli/rabbitmqadmin").content, "rabbitmqadmin")
    user, password = desk.account
    command = [sys.executable, script, "-U", base, "-u", user, "-p", password, "-V", desk.vhost, "-f", "pretty_json"]
    output = subprocess.check_output([*command, "get", "queue=orders.dlq", "count=10"], env=ENVIRONMENT)
    assert imported(desk, saved(desk, output)) == (6, 0)
    (letter,) = desk.letters("--search", "binary")
    assert base64.b64decode(desk.show(letter)["message"]["headers"]["key"]["base64"]) == b"\xff\x00" * 50


def test_a_dump_that_is_cut_or_unknown_is_refused_by_name(desk, dump):
    messages = json.loads(dump)
    rabtap = "".join(json.dumps(as_rabtap(it), indent=2) for it in messages)
    cases = [
        (saved(desk, content, f"bad{number}"), said)
        for number, (content, said) in enumerate(
            [
                (get(desk, truncate=20), "message 2: its body is cut short, to 20 of its 120 bytes"),
                (dump[:-30], "message 5: it ends too soon"),
                (dump.rstrip()[:-1], "cut short"),
                (rabtap[:-30], "message 5: it ends too soon"),
                (dump.decode().encode("utf-16")[:-41], "message 5"),
                (json.dumps([messages[0] | {"payload": "Zo├½" * 9}]), "changed or recoded"),
                (json.dumps([*messages, {"body": "x"}]), "message 6: it was written by an unknown tool"),
                (json.dumps([messages[0] | {"properties": {"priority": "high"}}]), "`priority`"),
                ('{"error": "not_found"}', "unknown tool"),
                ("+-------------+\n| routing_key |\n", "raw_json"),
                ('[{"payload": ' + "[" * 100_000, "recursion limit"),
            ]
        )
    ]
    for number, (save, name, content, said) in enumerate(
        [
            (save_as_rabtap, "rabtap-1700000000000000001.dat", None, "the body of rabtap-1700000000000000001.json"),
            (save_as_rabtap, "rabtap-1700000000000000004.json", None, "rabtap-1700000000000000004.dat"),
            (save_as_rabtap, "other.json", "{}", "(other.json): it was written by an unknown tool"),
            (save_as_dump_queue, "msg-9999", None, "the body of msg-9999"),
            (save_as_dump_queue, "msg-10002-headers+properties.json", None, "msg-10002"),
            (save_as_dump_queue, "msg-10002-headers+properties.json", '{"headers', "is cut short"),
        ]
    ):
        file = save(messages, desk.directory / f"directory{number}") / name
        file.write_text(content) if content else file.unlink()
        cases.append((file.parent, said))
    (desk.directory / "empty").mkdir()
    for path, said in [*cases, (desk.directory / "empty", "no files that rabtap")]:
        complaint = desk.run("letters", "import", path, status=1).stderr
        assert path.name in complaint
        assert said in complaint
    assert desk.letters() == []


def test_a_dump_goes_back_only_where_the_topology_and_the_callers_rights_allow(desk, dump):
    desk.declare_queue("payroll")
    forged = dump.decode().replace('"queue":"orders"', '"queue":"payroll"')
    assert imported(desk, saved(desk, forged)) == (5, 0)
    desk.run("letters", "replay", "--state", "review", "--yes", status=1)
    assert desk.depth("payroll") == 0
    desk.run("letters", "prune", "--state", "review", "--yes")

    elsewhere = saved(desk, forged.replace("orders.dlq.dlx", "on-another-broker"))
    account = desk.add_user(write="^orders$")
    assert "message 1" in desk.run("letters", "import", elsewhere, account=account, status=1).stderr
    assert imported(desk, elsewhere) == (5, 0)
    desk.run("letters", "replay", "--state", "review", "--yes")
    assert desk.depth("payroll") == 5


def test_bodies_alone_and_times_in_milliseconds_are_taken(desk, dump):
    directory = save_as_dump_queue(json.loads(dump)[:1], desk.directory / "late")
    (file,) = directory.glob("*.json")
    file.write_text(file.read_text().replace("2026-01-31 10:30", "58026-01-31 10:30"))
    assert imported(desk, directory) == (1, 0)
    assert desk.show(desk.letters()[0])["message"]["properties"]["timestamp"] == SENT_AT + 140 * 146_097 * 86_400

    file.unlink()
    (directory / "notes.txt").touch()
    assert "notes.txt" in desk.run("letters", "import", directory).stderr
    assert {letter["queue"] for letter in desk.letters()} == {"orders", None}
