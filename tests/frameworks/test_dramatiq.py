"""Dramatiq's worker, with its .DQ queue for delays and its .XQ queue for dead letters."""

import json
import signal
import sys

import pytest

import kit
from broker import PATIENCE


class Mailer:
    def __init__(self, broker, launch, outbox):
        outbox.touch()
        self.launch, self.outbox = launch, outbox
        self.variables = {"AMQP_URL": broker.amqp_url, "OUTBOX": str(outbox)}

    def start_worker(self):
        command = ["-m", "dramatiq", "dramatiq_mailer", "--processes", "1", "--threads", "2"]
        return self.launch(sys.executable, *command, **self.variables)[0]

    def send(self, failures=0, delay_ms=0):
        """Returns when it was sent."""
        sender, output = self.launch(
            sys.executable, "dramatiq_mailer.py", f"{failures}", f"{delay_ms}", **self.variables
        )
        assert sender.wait(PATIENCE) == 0
        return float(output.read_text())

    def attempts(self, at_least):
        """When each attempt was made."""
        kit.wait_until(lambda: self.outbox.read_text().count("\n") >= at_least, PATIENCE, f"{at_least} attempts")
        return [float(line) for line in self.outbox.read_text().split()]


@pytest.fixture
def mailer(broker, launch, tmp_path):
    return Mailer(broker, launch, tmp_path / "outbox")


def test_a_delayed_message_waits_in_the_delay_queue_until_its_time(mailer, broker):
    sent = mailer.send(delay_ms=3000)
    assert kit.depth(broker.channel(), "mail.DQ") == 1
    mailer.start_worker()
    (attempt,) = mailer.attempts(at_least=1)
    assert attempt - sent >= 2.99


def test_a_message_that_succeeds_on_a_retry_leaves_nothing_behind(mailer, broker):
    mailer.send(failures=2)
    worker = mailer.start_worker()
    mailer.attempts(at_least=3)
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(PATIENCE) == 0
    assert len(mailer.attempts(at_least=3)) == 3
    assert [kit.depth(broker.channel(), queue) for queue in ("mail", "mail.DQ", "mail.XQ")] == [0, 0, 0]


def test_a_message_that_runs_out_of_retries_ends_in_the_dead_letter_queue(mailer, broker):
    mailer.send(failures=100)
    mailer.start_worker()
    letter = kit.get(broker.channel(), "mail.XQ", timeout=PATIENCE)
    assert kit.history(letter) == [("mail", "rejected", 1)]
    assert "the mail server is away" in json.loads(letter.body)["options"]["traceback"]
    assert len(mailer.attempts(at_least=3)) == 3
