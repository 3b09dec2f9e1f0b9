"""Runs the real binary, again and again on the same data directory and ports."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pika

import kit

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("RESTANTE_BIN", ROOT / "target/release/restante")).resolve()
#: A developer's own RESTANTE_* settings must not reach the broker under test.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("RESTANTE_")}
READY = re.compile(r"ready amqp://127\.0\.0\.1:(\d+) http://127\.0\.0\.1:(\d+)\n")
#: Seconds allowed for a start or a stop.
PATIENCE = 30


class Broker:
    """The first start picks free ports, and later ones keep them."""

    def __init__(self, directory, flags):
        self.directory = directory
        self.data, self.stdout, self.log = directory / "data", directory / "stdout", directory / "stderr"
        self.log.touch()
        self.amqp_port = self.http_port = 0
        self.flags = flags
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

    def start(self):
        with self.stdout.open("w") as stdout, self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log, env=ENVIRONMENT
            )
        kit.wait_until(lambda: "\n" in self.stdout.read_text() or self.process.poll() is not None, PATIENCE, "a start")
        ready = READY.fullmatch(self.stdout.read_text())
        assert ready, f"no ready line: {self.stdout.read_text()!r}\n{self.log.read_text()}"
        self.amqp_port, self.http_port = map(int, ready.groups())
        return self

    def run_to_exit(self):
        """For a start that should fail. Returns the finished process with its output."""
        return subprocess.run(
            self.command, capture_output=True, text=True, env=ENVIRONMENT, timeout=PATIENCE, check=False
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
            print(self.log.read_text())
            shutil.rmtree(self.directory)

    def channel(self, confirm=True):
        """A channel on a connection of its own. With `confirm`, a publish returns once the broker has the message."""
        self.connections.append(pika.BlockingConnection(pika.URLParameters(self.amqp_url)))
        channel = self.connections[-1].channel()
        if confirm:
            channel.confirm_delivery()
        return channel

    def declare(self):
        return kit.Declare(self.channel(), unique_name)

    def cpu_seconds(self):
        # The process's name, in brackets, may hold spaces; utime and stime are the 12th and 13th fields after it.
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def unique_name(hint):
    return f"system.{hint}.{uuid.uuid4().hex[:8]}"


def make_durable(channel):
    """Returns once all that `channel` did is on disk.

    Acks and rejects get no reply, but the reply to a durable declare follows a sync of the one journal.
    """
    channel.queue_declare(unique_name("barrier"), durable=True)
