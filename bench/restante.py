"""One data directory, the process that uses it, and the commands that call that."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from api import management_url
from client import Address
from process import ENVIRONMENT, running


class Restante:
    def __init__(self, binary: Path, data: Path) -> None:
        self.binary, self.data = binary, data
        self.pid, self.url = 0, ""

    @property
    def command(self) -> list[str]:
        return [str(self.binary), "--data", str(self.data)]

    @contextlib.contextmanager
    def running(self, *arguments: str) -> Iterator[Address]:
        with running(self.binary, self.data, *arguments) as process:
            self.pid, self.url = process.pid, process.http_url
            yield Address(process.amqp_port)

    def serving(self, *flags: str) -> contextlib.AbstractContextManager[Address]:
        return self.running("serve", "--amqp", "127.0.0.1:0", *flags)

    def attached(self, rabbitmq: Address, *flags: str) -> contextlib.AbstractContextManager[Address]:
        return self.running("attach", rabbitmq.url, "--management", management_url(rabbitmq.port), *flags)

    def rows(self, *arguments: str, status: int = 0) -> list[dict[str, Any]]:
        command = [*self.command, "--json", *arguments]
        done = subprocess.run(command, capture_output=True, env=ENVIRONMENT, check=False)
        if done.returncode != status:
            raise SystemExit(f"{' '.join(arguments)} ended with {done.returncode}: {done.stderr.decode()}")
        return [json.loads(line) for line in done.stdout.splitlines()]
