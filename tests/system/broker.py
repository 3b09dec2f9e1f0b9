"""Runs the real binary, again and again on the same data directory and ports."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import pika
import requests

import kit

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("RESTANTE_BIN", ROOT / "target/debug/restante")).resolve()
#: A developer's own RESTANTE_* settings must not reach the broker under test.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("RESTANTE_")}
ENVIRONMENT["RESTANTE_CONFIG"] = os.devnull
READY = re.compile(r"ready amqp://127\.0\.0\.1:(\d+) http://127\.0\.0\.1:(\d+)\n")
#: Seconds allowed for a start or a stop.
PATIENCE = 30


class Http(requests.Session):
    """A session whose URLs are paths below `base`."""

    def __init__(self, base, account):
        super().__init__()
        self.base, self.auth, self.trust_env = base, account, False

    def request(self, method, url, *args, **kwargs):
        kwargs.setdefault("timeout", PATIENCE)
        return super().request(method, self.base + url, *args, **kwargs)

    def call(self, method, path, body=None, **query):
        """Expects success, and returns the JSON, if there is any."""
        response = self.request(method, path, json=body, params=query)
        assert response.ok, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None


class Broker:
    """The first start picks free ports, and later ones keep them."""

    def __init__(self, directory, flags):
        self.directory = directory
        self.data, self.stdout, self.log = directory / "data", directory / "stdout", directory / "stderr"
        self.log.touch()
        self.amqp_port = self.http_port = 0
        self.flags = flags
        self.environment = dict(ENVIRONMENT)
        self.process = None
        self.connections = []

    @property
    def command(self):
        addresses = ["--amqp", f"127.0.0.1:{self.amqp_port}", "--http", f"127.0.0.1:{self.http_port}"]
        return [str(BINARY), "serve", "--data", str(self.data), *addresses, *self.flags]

    @property
    def amqp_url(self):
        return f"amqp://guest:guest@127.0.0.1:{self.amqp_port}/%2F"

    @property
    def http_url(self):
        return f"http://127.0.0.1:{self.http_port}"

    def launch(self):
        """Returns what the process has printed once it is ready, or has ended."""
        with self.stdout.open("w") as stdout, self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=log,
                env=self.environment,
                cwd=self.directory,
            )
        kit.wait_until(lambda: "\n" in self.stdout.read_text() or self.process.poll() is not None, PATIENCE, "a start")
        return self.stdout.read_text()

    def start(self):
        ready = READY.fullmatch(self.launch())
        assert ready, f"no ready line: {self.stdout.read_text()!r}\n{self.log.read_text()}"
        self.amqp_port, self.http_port = map(int, ready.groups())
        return self

    def run_to_exit(self):
        """For a start that should fail. Returns the finished process with its output."""
        return subprocess.run(
            self.command,
            capture_output=True,
            text=True,
            env=self.environment,
            cwd=self.directory,
            timeout=PATIENCE,
            check=False,
        )

    def wait(self):
        """Waits for the process to end, and returns its status."""
        status = self.process.wait(PATIENCE)
        self.process = None
        return status

    def stop(self, how=signal.SIGTERM):
        """Connections are left open, as in a real outage."""
        self.process.send_signal(how)
        assert self.wait() == (-how if how == signal.SIGKILL else 0), self.log.read_text()

    def restart(self, how=signal.SIGTERM):
        self.stop(how)
        self.start()

    def close(self):
        """Ends whatever is left, and fails if the broker died without being asked to."""
        try:
            if self.process:
                self.stop(signal.SIGKILL)
        finally:
            for connection in self.connections:
                with contextlib.suppress(pika.exceptions.AMQPError):
                    connection.close()
            # pytest shows this only for a test that failed.
            print(logged := self.log.read_text())
            shutil.rmtree(self.directory)
        assert "panicked at" not in logged

    def channel(self, confirm=True):
        """A channel on a connection of its own. With `confirm`, a publish returns once the broker has the message."""
        self.connections.append(pika.BlockingConnection(pika.URLParameters(self.amqp_url)))
        channel = self.connections[-1].channel()
        if confirm:
            channel.confirm_delivery()
        return channel

    def request(self, method, path, body=None, account=("guest", "guest")):
        """Returns the response, whatever its status."""
        with Http(self.http_url, account) as session:
            return session.request(method, path, json=body)

    def manage(self, method, path, body=None, **account):
        """A `request` to the management API."""
        return self.request(method, f"/api/{path}", body, **account)

    def declare(self):
        return kit.Declare(self.channel(), unique_name)

    def cpu_seconds(self):
        # The process's name, in brackets, may hold spaces; utime and stime are the 12th and 13th fields after it.
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class ConfiguredBroker(Broker):
    """Has only the flags that it is given, and free ports unless its settings say otherwise."""

    def __init__(self, directory):
        super().__init__(directory, [])
        self.file = directory / "restante.toml"
        self.ports = {}
        del self.environment["RESTANTE_CONFIG"]
        self.environment["XDG_DATA_HOME"] = str(directory / "home")
        self.configure()

    @property
    def command(self):
        return [str(BINARY), "serve", *self.flags]

    def configure(self, **sections):
        """Writes restante.toml; each keyword is a section."""
        lines = []
        for section in {"amqp": {}, "http": {}} | sections:
            keys = ({"listen": "127.0.0.1:0"} if section in ("amqp", "http") else {}) | sections.get(section, {})
            lines += [f"[{section}]", *(f"{key} = {json.dumps(value)}" for key, value in keys.items())]
        self.file.write_text("\n".join(lines) + "\n")
        return self

    def start(self):
        ready = self.launch()
        assert re.fullmatch(r"ready( \w+://\S+:\d+)+\n", ready), self.log.read_text()
        self.ports = {url.scheme: url.port for url in map(urlsplit, ready.split()[1:])}
        self.amqp_port, self.http_port = self.ports.get("amqp"), self.ports.get("http")
        return self


def unique_name(hint):
    return f"system.{hint}.{uuid.uuid4().hex[:8]}"


def make_durable(channel):
    """Returns once all that `channel` did is on disk.

    Acks and rejects get no reply, but the reply to a durable declare follows a sync of the one journal.
    """
    channel.queue_declare(unique_name("barrier"), durable=True)
