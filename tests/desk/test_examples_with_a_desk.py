"""The examples of keys and of recurring messages, as a user would run them."""

import os
import re
import subprocess
import sys

import pytest

from broker import ROOT

pytestmark = pytest.mark.on_postgres


def start(desk, name, *flags):
    command = [sys.executable, ROOT / f"examples/{name}.py", *flags]
    environment = os.environ | {"AMQP_URL": desk.amqp_url.removesuffix("%2F")}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def lines(process):
    try:
        output, _ = process.communicate(timeout=40)
    finally:
        process.kill()
    assert process.returncode == 0
    return output.splitlines()


def run_with_twin(desk, name, exchange):
    lines(start(desk.start(""), name, "--declare"))
    desk.run("delay", "enable", exchange)
    printed = lines(start(desk, name, "--seconds", "2"))
    assert desk.rows("scheduled", "list") == []
    return printed


def test_unpaid_order(desk):
    printed = run_with_twin(desk, "unpaid_order", "shop")
    assert printed[2:] == ["order-1 is paid", "order-2 was not paid, and is cancelled"]
    assert desk.depth("orders.overdue") == 0


def test_digest(desk):
    assert run_with_twin(desk, "digest", "notices")[2:] == ["comment 3", "new comments for ada: 3"]
    assert desk.depth("digests") == 0


def test_nightly_job(desk):
    desk.start((ROOT / "examples/nightly_job.toml").read_text())
    worker = start(desk, "nightly_job")
    assert worker.stdout.readline() == "waiting for the night\n"
    desk.run("scheduled", "move", "--exchange", "jobs", "--at", "now", "--yes")
    [line] = lines(worker)
    assert re.fullmatch(r"cleaning up for nightly-cleanup@[\d-]{10}T0[12]:00:00Z", line)
