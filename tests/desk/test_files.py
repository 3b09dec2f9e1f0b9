"""Export and import."""

import base64
import codecs
import csv
import http.server
import io
import json
import socket
import threading

import pytest

from rig import WATCH

pytestmark = pytest.mark.on_postgres

#: What differs once a letter is in another ledger.
LOCAL = ("changed_at", "cause_id", "history")


def exported(desk, *flags, **options):
    return [json.loads(line) for line in desk.run("letters", "export", *flags, **options).stdout.split("\n") if line]


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


@pytest.fixture
def rows(shop):
    """The export of three letters, which are no longer in the shop's ledger."""
    shop.fail_all("orders", ['{"name": "Zoë"}'.encode(), b"\x00\xff"])
    shop.fail("mails", b"mail", user_id=shop.account[0])
    shop.wait_for_letters(3)
    found = exported(shop)
    shop.run("letters", "prune", "--state", "review", "--yes")
    return found


def test_an_export_comes_back_whole_and_only_once(shop):
    shop.fail_all("orders", [(b"to edit", {"x-error": "boom 7", "price": 1 << 40}), b"\x00\xff", b"to discard"])
    shop.wait_for_letters(3)
    shop.run("letters", "edit", shop.letters("--search", "to edit")[0]["id"], "--header", "price=1")
    shop.run("letters", "discard", "--search", "to discard", "--yes")
    shop.run("letters", "export", "--output", "all.jsonl")
    before = exported(shop)
    assert [json.loads(line) for line in (shop.directory / "all.jsonl").read_text().splitlines()] == before
    assert before[0]["original"]["headers"]["price"] == {"type": "l", "value": 1 << 40}
    assert (before[0]["format_version"], before[1]["message"]["body_base64"]) == (1, "AP8=")
    assert exported(shop, "--state", "review", "--limit", "1") == before[:1]

    shop.run("letters", "prune", "--queue", "orders", "--yes")
    assert exported(shop) == []
    assert shop.rows("letters", "import", "all.jsonl") == [{"imported": 3, "already_there": 0}]
    assert shop.rows("letters", "import", "all.jsonl") == [{"imported": 0, "already_there": 3}]
    for old, new in zip(before, exported(shop), strict=True):
        assert new | dict.fromkeys(LOCAL) == old | dict.fromkeys(LOCAL)
        assert (new["history"][:-1], new["history"][-1]["event"]) == (old["history"], "imported")
    assert ("import", 3) in [(entry["action"], entry["count"]) for entry in shop.api.call("GET", "/audit")["items"]]


def test_many_letters_pass_in_several_chunks(shop, rows):
    many = [rows[0] | {"id": f"{rows[0]['id'][:7]}{number:06}"} for number in range(1200)]
    shop.run("letters", "import", "-", stdin=as_lines(many))
    assert [row["id"] for row in exported(shop)] == [row["id"] for row in many]
    assert len(exported(shop, "--limit", "501")) == 501


def test_a_file_as_windows_or_an_editor_saves_it_is_read(shop, rows):
    text = as_lines(rows)
    for saved in [
        codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        text.replace("\n", "\r").encode(),
        text.encode("utf-16"),
        codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        ("\n" + text.replace("\n", "  \n\n")).encode(),
        text.rstrip().encode(),
    ]:
        (shop.directory / "saved").write_bytes(saved)
        shop.run("letters", "import", "saved")
        assert [row["message"] for row in exported(shop)] == [row["message"] for row in rows]
        shop.run("letters", "prune", "--state", "review", "--yes")


def test_an_import_names_the_bad_line_and_takes_nothing(shop, rows):
    good, last = as_lines(rows[:2]).encode() + b"\n", rows[2]
    wrong_header = last["message"] | {"headers": {"n": {"type": "b", "value": 300}}}
    for line, expected in [
        (json.dumps(last).encode()[:-20], "cut short"),
        (b'{"id" 7}', "column 7"),
        (b"id,state,reason", "not a JSON object"),
        (codecs.BOM_UTF8 + json.dumps(last).encode(), r"starts with '\u{feff}'"),
        (b"\x1f\x8b\x08\x00", "not UTF-8"),
        (b'{"id": "7"}', "format_version"),
        (last | {"format_version": 2, "state": 7}, "format version 2"),
        (last | {"state": "lost"}, "`state`"),
        (last | {"died_at": "yesterday"}, "`died_at`"),
        (last | {"id": "7zzzzzzzzzzzz"}, "future"),
        (last | {"queue": "q" * 256}, "`queue`"),
        (last | {"message": wrong_header}, "header n"),
        ({name: value for name, value in last.items() if name != "message"}, "`message`"),
    ]:
        bad = line if isinstance(line, bytes) else json.dumps(line).encode()
        # Much follows it, which must not keep the answer from arriving.
        (shop.directory / "bad").write_bytes(good + bad + b"\n" * (1 << 20))
        complaint = shop.run("letters", "import", "bad", status=1).stderr
        assert "line 4" in complaint
        assert expected in complaint
    assert "absent.jsonl" in shop.run("letters", "import", "absent.jsonl", status=1).stderr
    assert shop.letters() == []


def test_an_upload_that_breaks_off_takes_nothing(shop, rows):
    start = as_lines(rows[:2]).encode()
    account = base64.b64encode(":".join(shop.account).encode()).decode()
    head = f"POST /api/v1/letters/import HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {2 * len(start)}\r\n"
    with socket.create_connection(("127.0.0.1", shop.http_port), timeout=10) as connection:
        connection.sendall(f"{head}Authorization: Basic {account}\r\n\r\n".encode() + start)
        connection.shutdown(socket.SHUT_WR)
        assert not connection.recv(1000).startswith(b"HTTP/1.1 200")
    assert shop.rows("letters", "import", "-", stdin=as_lines(rows)) == [{"imported": 3, "already_there": 0}]


def test_files_follow_the_callers_rights(shop, rows):
    account = shop.add_user(read="^orders$", write="^(orders|mails)$")
    complaint = shop.run("letters", "import", "-", stdin=as_lines(rows), account=account, status=1).stderr
    assert "line 3" in complaint
    reader = shop.add_user(write="^$")
    assert "line 1" in shop.run("letters", "import", "-", stdin=as_lines(rows), account=reader, status=1).stderr
    assert shop.letters() == []

    shop.run("letters", "import", "-", stdin=as_lines(rows))
    assert [row["queue"] for row in exported(shop, account=account)] == ["orders", "orders"]


def test_an_imported_letter_starts_no_retry_and_is_not_trusted(shop, rows):
    shop.declare_queue("payroll")
    shop.start(WATCH + '[[rule]]\nretry = { delay = "10ms" }')
    stray, waiting, signed_for = rows
    changed = [
        stray | {"queue": "payroll", "source_verified": False},
        waiting | {"state": "waiting", "due": waiting["died_at"]},
        signed_for,
    ]
    shop.run("letters", "import", "-", stdin=as_lines(changed))
    shop.wait_for_letters(3, state="review")

    shop.run("letters", "replay", "--state", "review", "--yes", status=1)
    assert (shop.depth("payroll"), shop.depth("orders")) == (0, 1)
    assert shop.get("mails").properties.user_id is None


def test_csv_opens_right_and_holds_no_formula(shop):
    formulas = ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"]
    shop.fail_all("orders", [(formula.encode(), {"x-error": formula}) for formula in formulas])
    shop.fail_all("mails", ['订单, "Zoë"\nЩи'.encode(), b"\xff\x00", "😀".encode() * 20_000])
    shop.wait_for_letters(10)
    shop.run("letters", "export", "--output", "letters.CSV")
    saved = (shop.directory / "letters.CSV").read_bytes()
    assert saved.startswith(codecs.BOM_UTF8)
    assert shop.api.get("/letters/export", params={"format": "csv"}).content == saved

    table = list(csv.DictReader(io.StringIO(saved.decode("utf-8-sig"), newline="")))
    assert not [cell for row in table for cell in row.values() if cell.lstrip().startswith(tuple("=+-@"))]
    text, binary, long = table[len(formulas) :]
    assert (text["body"], text["queue"]) == ('订单, "Zoë"\nЩи', "mails")
    assert (binary["body_encoding"], binary["body"]) == ("base64", "/wA=")
    assert long["body"] == "😀" * 16_000 + "…"


class CutOff(http.server.BaseHTTPRequestHandler):
    """Answers as a desk does that dies after the first letter."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"3\r\n{}\n\r\n")
        self.close_connection = True


@pytest.mark.only("built_in")
def test_an_export_that_is_cut_off_fails_and_leaves_the_old_file(desk):
    (file := desk.directory / "letters.jsonl").write_text("the last export")
    before = set(desk.directory.iterdir())
    with http.server.HTTPServer(("127.0.0.1", 0), CutOff) as server:
        threading.Thread(target=server.serve_forever).start()
        desk.http_port = server.server_port
        try:
            for flags in ([], ["--output", file]):
                assert "not whole" in desk.run("letters", "export", *flags, account=desk.account, status=1).stderr
        finally:
            server.shutdown()
    assert (file.read_text(), set(desk.directory.iterdir())) == ("the last export", before)
