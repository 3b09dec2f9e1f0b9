"""Every example runs as a user would run it, twice in a row, and prints what it should."""

import os
import re
import subprocess
import sys

import pytest

import kit
from broker import ROOT

EXAMPLES = ROOT / "examples"
LADDER = {"1 min": 60_000, "5 min": 300_000, "15 min": 900_000, "1 h": 3_600_000, "1 day": 86_400_000}
FAILURE = "could not post b'order.paid'"


@pytest.fixture
def run(broker):
    """Runs an example, and returns its lines."""

    def run_example(name, *flags):
        command = [sys.executable, EXAMPLES / f"{name}.py", *flags]
        environment = {**os.environ, "AMQP_URL": broker.amqp_url.removesuffix("%2F")}
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=40, check=False)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout.splitlines()

    return run_example


def assert_timed(lines, expected):
    """Like ==, except that the N of "after N s" may be larger than expected: a busy machine is slow, never early."""
    seconds = re.compile(r"(?<=after )[\d.]+(?= s)")
    assert [seconds.sub("N", line) for line in lines] == [seconds.sub("N", line) for line in expected]
    for line, earliest in zip(lines, expected, strict=True):
        assert list(map(float, seconds.findall(line))) >= list(map(float, seconds.findall(earliest))), line


def test_every_example_has_a_test_and_a_row_in_the_readme():
    names, readme = [path.stem for path in EXAMPLES.glob("*.py")], (EXAMPLES / "README.md").read_text()
    assert names
    # Those that need a desk run on both brokers.
    tests = {*globals(), *re.findall(r"def (test_\w+)", (ROOT / "tests/desk/test_examples_with_a_desk.py").read_text())}
    assert [name for name in names if f"test_{name}" not in tests or f"({name}.py)" not in readme] == []


def test_users_install_the_versions_that_are_tested():
    tested = (ROOT / "tests/requirements.txt").read_text().splitlines()
    assert set((EXAMPLES / "requirements.txt").read_text().splitlines()) <= set(tested)


def test_dead_letters(run):
    for _ in range(2):
        *lines, death = run("dead_letters")
        assert lines == [
            "processed order 1",
            r"rejected b'\xff\xfe not JSON'",
            r"dead letter b'\xff\xfe not JSON'",
            "  last death: rejected in orders",
        ]
        assert re.fullmatch(r"  x-death: queue=orders reason=rejected count=1 time=\d{4}-.+", death)


def test_ttl(run):
    expected = [
        "published 3 quotes to a queue with a TTL of 3000 ms and no consumer",
        "expired after 2.0 s: b'2 s of its own'",
        "expired after 3.0 s: b'no TTL of its own'",
        "expired after 3.0 s: b'1 min of its own'",
    ]
    for _ in range(2):
        assert_timed(run("ttl"), expected)


def test_delay_queue(run):
    expected = ["published b'invoice 7' to invoices.wait.2000ms", "received b'invoice 7' from invoices after 2.0 s"]
    for _ in range(2):
        assert_timed(run("delay_queue"), expected)


def test_delay_ladder(run, broker):
    for _ in range(2):
        assert run("delay_ladder") == [
            *(f"rung {label}: webhooks.wait.{ttl}ms" for label, ttl in LADDER.items()),
            f"attempt 1: {FAILURE}; retrying in 1 min",
            "it waits in webhooks.wait.60000ms; try --speed-up 30000 to watch the whole ladder",
        ]
    assert kit.depth(broker.channel(), "webhooks.wait.60000ms") == 2


def test_delay_ladder_to_the_end(run, broker):
    for _ in range(2):
        assert run("delay_ladder", "--speed-up", "30000") == [
            *(f"rung {label}: webhooks.wait.{ttl // 30000}ms" for label, ttl in LADDER.items()),
            *(f"attempt {number}: {FAILURE}; retrying in {label}" for number, label in enumerate(LADDER, 1)),
            f"attempt 6: {FAILURE}; giving up",
            "it is kept in webhooks.dead",
        ]
    letters = kit.get_many(broker.channel(), "webhooks.dead", 2)
    assert [(letter.body, letter.headers["retries"]) for letter in letters] == [(b"order.paid", 5)] * 2


def test_reminder(run):
    expected = [
        "reminder after 1.0 s: b'take out the tea bag'",
        "reminder after 2.0 s: b'join the call'",
        "reminder after 3.0 s: b'water the plants'",
    ]
    for _ in range(2):
        lines = run("reminder")
        assert [line.split()[0] for line in lines[:3]] == ["scheduled"] * 3
        assert_timed(lines[3:], expected)


def signups(*mailed):
    return [
        "ada@example.com signed up",
        "bob@example.com signed up",
        *(f"mailed a link to {user}@example.com" for user in mailed),
        "ada@example.com followed the link",
        "the mailer goes down",
        "cy@example.com signed up",
    ]


def test_verification_mail(run, broker):
    outlook = "in 24 h the unsent mail expires and the cleanups fall due; try --lifetime 3 to watch"
    assert run("verification_mail") == [*signups("ada", "bob"), outlook]
    # The mailer is back, and finds the mail that the first run left.
    assert run("verification_mail") == [*signups("cy", "ada", "bob"), outlook]
    channel = broker.channel()
    assert [mail.properties.expiration for mail in kit.drain(channel, "signup.mail")] == ["86400000"]
    assert kit.depth(channel, "signup.cleanup") == 0


def test_verification_mail_to_the_end(run):
    for _ in range(2):
        *lines, letter = run("verification_mail", "--lifetime", "3")
        assert lines == [
            *signups("ada", "bob"),
            "deleted the unused token of bob@example.com",
            "deleted the unused token of cy@example.com",
        ]
        assert letter.startswith("""never sent, expired: b'{"address": "cy@example.com",""")


def test_incident(run):
    assert run("incident", "--orders", "100", "--idle", "0.3") == ["handled 22, failed 78"]
    assert run("incident", "--orders", "100", "--idle", "0.3", "--payments-are-back") == ["handled 42, failed 58"]


def test_retries(run):
    """With no desk behind its queue. The guide's test has the retries."""
    for _ in range(2):
        assert run("retries") == ["first try of b'payment 1': the bank gave no answer"]


def test_mistakes(run):
    """The guide's test has what the doctor makes of them."""
    for _ in range(2):
        assert run("mistakes") == ["the broker accepted every mistake"]
