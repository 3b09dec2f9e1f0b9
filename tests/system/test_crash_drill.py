"""A short run of the crash drill: SIGKILL under load, with every message accounted for."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from broker import ENVIRONMENT, ROOT

ROUNDS = 3
PATHS = {"plain", "reject", "ttl", "overflow", "delayed"}
FAULTS = ("lost", "duplicated", "early", "corrupt")


def run_drill(broker):
    """The drill starts and kills the broker itself. Returns its exit status and its output."""
    pid, log = shlex.quote(str(broker.directory / "pid")), shlex.quote(str(broker.log))
    # The shell stays to reap the broker, so that the kill can wait until the ports and the lock are free.
    start = f"{shlex.join(broker.command)} 2>>{log} & echo $! >{pid}; wait $!"
    kill = f"pid=$(cat {pid}) && kill -KILL $pid && while kill -0 $pid 2>/dev/null; do sleep 0.02; done"
    options = ["--url", broker.amqp_url, "--start", start, "--kill", kill, "--rounds", str(ROUNDS)]
    command = [sys.executable, ROOT / "tests/conformance/crash_drill.py", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT, start_new_session=True) as drill:
        try:
            output, _ = drill.communicate()
        finally:
            # The drill leaves its last broker running, in its process group.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(drill.pid, signal.SIGKILL)
    return drill.returncode, output


@pytest.mark.timeout(240)
def test_nothing_is_lost_duplicated_early_or_corrupt(broker):
    # It ran only to choose the ports.
    broker.stop()
    status, output = run_drill(broker)
    assert status == 0, output
    # The exit status ignores duplicates and skipped paths.
    report = json.loads(output.splitlines()[-1])
    assert {fault: report["totals"][fault] for fault in FAULTS} == dict.fromkeys(FAULTS, 0), output
    assert (report["skipped"], report["topology_losses"], len(report["restart_seconds"])) == ([], 0, ROUNDS)
    assert {path for path, row in report["paths"].items() if row["delivered"]} == PATHS
