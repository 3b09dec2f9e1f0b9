"""Runs a command of the binary to its end."""

import json
import subprocess

from broker import BINARY, ENVIRONMENT, PATIENCE


def restante(*arguments, status=0, stdin="", cwd=None, timeout=PATIENCE, **variables):
    """Expects `status`, unless that is None. Other keywords are variables of its environment."""
    done = subprocess.run(
        [BINARY, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        env=ENVIRONMENT | variables,
        cwd=cwd,
        timeout=timeout,
        check=False,
    )
    assert status in (None, done.returncode), f"{arguments}: status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def json_lines(done):
    # Not `splitlines`, which also splits at separators that JSON allows in a string.
    return [json.loads(line) for line in done.stdout.split("\n") if line]
