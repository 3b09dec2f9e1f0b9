"""Each format names its version, and what a later release has written is refused by name and left as it is."""

import contextlib
import json
import sqlite3
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import stored

NEWER = 9000


@pytest.fixture
def used(desk):
    """Has run, and has a file of each kind."""
    desk.declare_queue("orders", dead="dead")
    desk.start('[[watch]]\nqueue = "dead"\n').fail("orders")
    desk.wait_for_letters(1)
    desk.publish("orders", b"stays")
    desk.run("letters", "export", "--output", "letters.jsonl")
    desk.stop()
    return desk


def assert_refused(done):
    assert done.returncode == 1
    assert f"format version {NEWER}" in done.stderr


@pytest.mark.parametrize("name", ["checkpoint", "journal-*", "cold-*"])
def test_a_file_of_the_broker(used, name):
    files = list((used.data / "broker").glob(name))
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content.replace(content[:12], content[:8] + NEWER.to_bytes(4, "little")))
    before = {file: file.read_bytes() for file in files}
    assert_refused(done := used.run_to_exit())
    assert any(file.name in done.stderr for file in files)
    assert {file: file.read_bytes() for file in files} == before


def test_a_ledger(used):
    file = used.data / "ledger/ledger.sqlite"
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute("INSERT INTO format VALUES (?)", [NEWER])
    before = file.read_bytes()
    assert_refused(used.run_to_exit())
    assert_refused(used.run("verify", "--repair", "--yes", status=None))
    assert file.read_bytes() == before


def test_an_export(used):
    file = used.directory / "letters.jsonl"
    assert file.read_text().startswith('{"format_version":')
    file.write_text(json.dumps({"format_version": NEWER, "all else": "differs"}))
    done = used.start().run("letters", "import", file, status=1)
    assert f"format version {NEWER}" in done.stderr


def test_the_contact_file(desk):
    file = desk.start().data / "contact.json"
    assert file.read_text().startswith('{"version":')
    file.write_text(json.dumps({"version": NEWER, "all else": "differs"}))
    assert_refused(desk.run("status", status=None))


def test_the_stream_of_a_backup(desk):
    assert desk.start().api.post("/backup").content.startswith(b'{"version":')

    class Newer(BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"version": %d, "all else": "differs"}\n' % NEWER)

    with HTTPServer(("127.0.0.1", 0), Newer) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        done = stored.run("--url", f"http://a:b@127.0.0.1:{server.server_port}", "backup", desk.directory / "backup")
        server.shutdown()
    assert_refused(done)
    assert list(desk.directory.glob("backup/*")) == []
