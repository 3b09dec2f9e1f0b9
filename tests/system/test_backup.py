"""`restante backup`, and restoring by serving the copy."""

import contextlib
import http.server
import json
import signal
import stat
import subprocess
import threading

import pika
import pytest

import kit
from broker import BINARY, ENVIRONMENT, PATIENCE
from stored import bodies, contents, drained, fill, make_letters, publish_all, rows, run, schedule


def back_up(broker, new_broker):
    """Returns a broker that has not started yet on the copy."""
    restored = new_broker()
    rows(broker.data, "backup", restored.data)
    return restored


@contextlib.contextmanager
def meanwhile(step):
    """Calls `step` again and again on another thread."""
    stop, errors = threading.Event(), []

    def loop():
        try:
            while not stop.is_set():
                step()
        except pika.exceptions.AMQPError as error:
            errors.append(error)

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(PATIENCE)
    assert not errors


def test_a_backup_under_load_holds_all_that_was_confirmed(broker, new_broker):
    channel, queued = broker.channel(), bodies("queued", 20)
    make_letters(broker, bodies("letter", 5))
    fill(channel, "orders", queued)
    broker.restart()
    channel = broker.channel()
    schedule(channel, "reminders", bodies("reminder", 4))
    kit.get_many(channel, "orders", 3)
    kit.get_many(channel, "orders", 2, auto_ack=False)
    fill(channel, "stream", [])
    publisher, confirmed = broker.channel(), []

    def publish():
        body = f"{len(confirmed)} ".encode().ljust(2000, b".")
        kit.publish(publisher, "stream", body, delivery_mode=2)
        confirmed.append(body)

    with meanwhile(publish):
        kit.wait_until(lambda: len(confirmed) > 50, PATIENCE, "load")
        promised = len(confirmed)
        restored = back_up(broker, new_broker)

    assert not [path for path in contents(restored.data) if path.parts[0] not in ("broker", "ledger")]
    assert not [path for path in [restored.data, *restored.data.rglob("*")] if stat.S_IMODE(path.stat().st_mode) & 0o77]
    assert [row["kind"] for row in rows(restored.data, "verify")] == ["summary"]
    stream = drained(restored.start(), "stream")
    assert len(stream) >= promised
    assert stream == confirmed[: len(stream)]
    assert drained(restored, "orders") == queued[3:]
    assert len(rows(restored.data, "scheduled", "list")) == 4
    assert len(rows(restored.data, "letters", "list")) == 5
    assert rows(broker.data, "audit")[0]["action"] == "backup"


def test_letters_that_circle_between_broker_and_ledger_are_in_every_backup(new_broker):
    broker = new_broker()
    settings = broker.directory / "restante.toml"
    settings.write_text(
        '[[watch]]\nqueue = "dead"\n[[rule]]\nmatch = { reason = "expired" }\n'
        'retry = { attempts = 1000, delay = "10ms", factor = 1, jitter = 0.9 }\n'
    )
    broker.environment["RESTANTE_CONFIG"] = str(settings)
    channel, ids = broker.start().channel(), {str(number) for number in range(20)}
    fill(channel, "dead", [])
    channel.queue_declare("work", durable=True, arguments={"x-message-ttl": 10, **kit.dead_letter_to("dead")})
    for message_id in ids:
        publish_all(channel, "work", [message_id.encode()], message_id=message_id)
    kit.wait_until(lambda: any(row["attempts"] for row in rows(broker.data, "letters", "list")), PATIENCE, "retries")

    copies = [back_up(broker, new_broker) for _ in range(3)]
    broker.stop()

    for restored in copies:
        # With no rule and nothing watched, each comes to rest in `dead` or stays in the ledger.
        letters = rows(restored.start().data, "letters", "list")
        found = {row["message_id"] for row in letters if row["state"] != "sent"}

        def has_all(restored=restored, found=found):
            found.update(body.decode() for body in drained(restored, "dead"))
            return found == ids

        kit.wait_until(has_all, PATIENCE, "every letter", interval=0.1)
        restored.stop()


def test_a_stopped_broker_is_copied_and_left_as_it_is(broker, new_broker, how):
    make_letters(broker, bodies("letter", 3))
    fill(broker.channel(), "orders", bodies("order", 10))
    broker.stop(how)
    before, restored = contents(broker.data), new_broker()

    done = run("backup", "data", "--data", broker.data, cwd=restored.directory)

    assert "10 messages in the broker, 3 letters" in done.stdout, done.stderr
    assert contents(broker.data) == before
    assert drained(restored.start(), "orders") == bodies("order", 10)
    assert len(rows(restored.data, "letters", "list")) == 3


def test_a_stopped_broker_gives_the_ledger_that_it_would_serve(broker, tmp_path):
    file = tmp_path / "letters.sqlite"
    broker.environment["RESTANTE_LEDGER"] = f"sqlite:{file}"
    broker.restart()
    make_letters(broker, bodies("letter", 3))
    broker.stop()

    def command(*words):
        return subprocess.run(
            [BINARY, *words], capture_output=True, text=True, env=broker.environment, timeout=PATIENCE, check=True
        )

    done = command("backup", tmp_path / "copy", "--data", broker.data)

    assert "3 letters" in done.stdout
    assert f"{broker.data}/ledger/ledger.sqlite is left out" in done.stderr
    file.unlink()
    assert "3 letters" in command("verify", "--data", tmp_path / "copy").stdout


def test_an_attached_desk_gives_its_ledger(broker, tmp_path):
    fill(broker.channel(), "dead", bodies("letter", 2))
    data = tmp_path / "desk"
    places = ["--management", broker.http_url, "--data", data, "--http", "127.0.0.1:0"]
    command = [BINARY, "attach", broker.amqp_url, *places, "--watch", "dead"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=ENVIRONMENT) as desk:
        try:
            assert desk.stdout.readline().startswith(b"ready")
            kit.wait_until(lambda: len(rows(data, "letters", "list")) == 2, PATIENCE, "the letters", interval=0.2)
            (row,) = rows(data, "backup", tmp_path / "copy")
        finally:
            desk.terminate()

    assert (row["messages"], row["letters"]) == (None, 2)
    assert list(map(str, contents(tmp_path / "copy"))) == ["ledger/ledger.sqlite"]


def test_only_an_administrator_may_and_only_into_an_empty_directory(broker, tmp_path):
    assert broker.request("PUT", "/api/users/ada", {"password": "secret", "tags": "monitoring,policymaker"}).ok
    assert broker.request("PUT", "/api/permissions/%2F/ada", dict.fromkeys(["configure", "write", "read"], ".*")).ok
    place = f"127.0.0.1:{broker.http_port}"

    refused = run("backup", tmp_path / "a/b", "--url", f"http://ada:secret@{place}")
    assert refused.returncode == 1
    assert "administrator" in refused.stderr
    assert not any(tmp_path.iterdir())

    assert run("backup", tmp_path, "--url", f"http://guest:guest@{place}").returncode == 0
    before = contents(tmp_path)
    again = run("backup", tmp_path, "--data", broker.data)
    assert again.returncode == 1
    assert "not empty" in again.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize(("path", "why"), [("broker/checkpoint", "broke off"), ("broker/../../out", "does not know")])
def test_an_answer_that_is_short_or_strange_leaves_nothing(tmp_path, path, why):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"version": 1, "files": [{"path": path, "bytes": 99}]}).encode() + b"\nshort")

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        failed = run("backup", tmp_path / "copy", "--url", f"http://a:b@127.0.0.1:{server.server_port}")

    assert failed.returncode == 1
    assert why in failed.stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("words", [["backup", "copy"], ["verify"]], ids=["backup", "verify"])
def test_a_copy_that_is_interrupted_leaves_nothing(tmp_path, words, sign):
    done = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"version": 1, "files": [{"path": "broker/checkpoint", "bytes": 99}]}\nshort')
            done.wait(PATIENCE)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        command = [BINARY, *words, "--url", f"http://a:b@127.0.0.1:{server.server_port}"]
        environment = ENVIRONMENT | {"TMPDIR": str(tmp_path)}
        with subprocess.Popen(command, env=environment, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            kit.wait_until(lambda: list(tmp_path.glob("*/broker/checkpoint")), PATIENCE, "the copy to begin")
            process.send_signal(sign)
            _, said = process.communicate(timeout=PATIENCE)
        done.set()

    assert process.returncode == 1
    assert "interrupted" in said
    assert not any(tmp_path.iterdir())


def test_a_backup_whose_command_was_killed_does_not_pass_for_one(new_broker):
    restored, asked, done = new_broker(), threading.Event(), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.set()
            done.wait(PATIENCE)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://a:b@127.0.0.1:{server.server_port}"
        with subprocess.Popen([BINARY, "backup", restored.data, "--url", url], env=ENVIRONMENT) as command:
            assert asked.wait(PATIENCE)
            command.kill()
        done.set()

    for refused in (restored.run_to_exit(), run("verify", "--data", restored.data)):
        assert refused.returncode == 1
        assert "not finished" in refused.stderr
