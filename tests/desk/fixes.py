"""Runs the doctor's fixes, as a user would."""

import os
import subprocess

from broker import BINARY, ENVIRONMENT
from rig import signed, wait_until


def try_fix(desk, finding, **more):
    variables = {
        "BROKER_API": desk.management.base.replace("://", f"://{signed(desk.account)}@"),
        "RESTANTE_URL": f"http://{signed(desk.account)}@127.0.0.1:{desk.http_port}",
        "RESTANTE_CONFIG": str(desk.file),
        "PATH": f"{BINARY.resolve().parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "*",
    }
    command = ["sh", "-c", finding["fix"]]
    environment = ENVIRONMENT | variables | more
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=30, check=False)


def run_fix(desk, finding):
    """One that asks RabbitMQ for a queue's depth has to wait for the first statistics."""
    if "grep" in finding["fix"]:
        wait_until(lambda: try_fix(desk, finding).returncode == 0, finding["fix"])
    else:
        done = try_fix(desk, finding)
        assert done.returncode == 0, f"{finding['fix']}\n{done.stderr}"
