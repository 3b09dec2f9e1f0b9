"""docs/incident.md, with its commands as they are printed, but for a twentieth of the orders and shorter waits."""

import csv
import re
import shlex
import subprocess
import sys

from broker import ENVIRONMENT, ROOT
from rig import wait_until

SHORTER = {"--orders 10000": "--orders 500", "c4996@": "c496@", "--rate 1000": "--rate 1000 --canary-wait 1s"}


def printed_commands():
    text = (ROOT / "docs/incident.md").read_text()
    for long, short in SHORTER.items():
        assert long in text
        text = text.replace(long, short)
    return [line for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL) for line in block.splitlines()]


def test_the_walk_through(desk):
    start, *commands = printed_commands()
    desk.start((ROOT / shlex.split(start)[-1]).read_text())
    worker, said = None, {}
    try:
        for command in commands:
            program, *words = shlex.split(command)
            if program == "restante":
                is_too_early = "--canary" in words and "--rate" not in words
                said[" ".join(words)] = desk.run(*words, status=int(is_too_early))
                continue
            if worker:
                worker.kill()
                worker.wait()
            # In the background it must outlast a slow machine.
            arguments = [*words[:-1], "--idle", "100"] if words[-1] == "&" else words
            environment = ENVIRONMENT | {"AMQP_URL": desk.amqp_url}
            worker = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=environment)
            if words[-1] == "&":
                wait_until(lambda: desk.amqp.queue_declare("checkout", passive=True).method.consumer_count == 1)
            else:
                assert worker.wait(120) == 0
                wait_until(lambda: desk.api.call("GET", "/letters/count")["review"] == 390)
        wait_until(lambda: desk.depth("checkout") == 0)
    finally:
        worker.kill()
        worker.wait()

    assert re.search(r"^1 +265 .* checkout rejected: checkout$", said["letters groups"].stdout, re.MULTILINE)
    findings = re.findall(r"^ *\d+ +\d+% .*", said["letters explain --cause 1"].stdout, re.MULTILINE)
    assert [finding.split() for finding in findings] == [["265", "100%", "0%", "body.customer.country", "=", "BRA"]]
    assert "order-496" in said["letters list --search c496@example.com"].stdout
    assert "a canary died again" in said["letters replay --cause 2 --canary 10 --yes"].stderr
    assert desk.api.call("GET", "/letters/count") == {"waiting": 0, "sent": 365, "review": 0, "discarded": 25}
    with (desk.directory / "unknown-products.csv").open(encoding="utf-8-sig") as exported:
        assert len(list(csv.DictReader(exported))) == 25
