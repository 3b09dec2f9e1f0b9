"""Writes this release's fixtures through the binary. `scripts/record fixtures` runs it."""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from broker import BINARY, ROOT
from broker_stock import VirtualHost
from ledger_stock import CONFIGURATION, Ledger
from receivers import Receiver
from rig import Desk, Postgres, wait_until

RELEASES = Path(__file__).with_name("releases")
CLUSTER_NAME = "fixture"
#: Lines of a dump that only some releases of PostgreSQL understand.
UNPORTABLE = re.compile(r"(?m)^(\\(un)?restrict |SET transaction_timeout).*\n")


@contextlib.contextmanager
def new_desk():
    desk = Desk(Path(tempfile.mkdtemp()))
    try:
        yield desk
    finally:
        # It prints its log, which matters only after a failure.
        with contextlib.redirect_stdout(sys.stderr if sys.exception() else None):
            desk.close()


def pack(directory, archive):
    """Most of a data directory is zeros. The archive also keeps its modes, which git would not."""

    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        # It holds a port, a token and nothing that is kept.
        return None if member.name.endswith("contact.json") else member

    with tarfile.open(archive, "w:xz") as tar:
        tar.add(directory, "data", filter=anonymous)


def write_data(desk, target):
    """Each virtual host is named for where its records are after the crash."""
    checkpoint = desk.data / "broker/checkpoint"
    old, both, new = (VirtualHost(desk, name) for name in ("in-checkpoint", "in-both", "in-journal"))
    desk.management.call("PUT", "/cluster-name", {"name": CLUSTER_NAME})
    ledger = Ledger(desk).fill()
    old.fill()
    old.change()
    both.fill()
    desk.stop()
    stopped = checkpoint.read_bytes()
    desk.start()
    wait_until(lambda: checkpoint.read_bytes() != stopped, "the checkpoint of the start")
    started = checkpoint.read_bytes()
    new.fill()
    new.change()
    both.change()
    desk.run("backup", desk.directory / "backup")
    desk.kill()
    if checkpoint.read_bytes() != started:
        sys.exit("a checkpoint has taken the journal's place; try again when the machine is less busy")
    pack(desk.data, target / "crashed.tar.xz")
    pack(desk.directory / "backup", target / "backup.tar.xz")

    desk.start()
    (target / "letters.jsonl").write_text(desk.run("letters", "export").stdout)
    (target / "definitions.json").write_bytes(desk.management.get("/definitions").content)
    (target / "example.toml").write_text(desk.run("config", "example").stdout)
    desk.stop()
    pack(desk.data, target / "stopped.tar.xz")
    vhosts = {host.name: host.expected for host in (old, both, new)}
    return {"cluster_name": CLUSTER_NAME, "vhosts": vhosts, "sqlite": ledger}


def write_postgres(desk, configuration, target):
    with Postgres() as postgres:
        desk.ledger_url = postgres.url
        expected = Ledger(desk.start(configuration)).fill()
        desk.stop()
        (target / "postgres.sql").write_text(UNPORTABLE.sub("", postgres.script("dump")))
    return {"postgres": expected}


def render(value, indent=""):
    """JSON with as much on a line as is easy to read."""
    line = json.dumps(value, ensure_ascii=False)
    if len(line) <= 300 or not isinstance(value, dict | list):
        return line
    keys = [f"{render(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    items = value.values() if isinstance(value, dict) else value
    lines = [f"{indent} {key}{render(item, indent + ' ')}" for key, item in zip(keys, items, strict=True)]
    return line[0] + "\n" + ",\n".join(lines) + "\n" + indent + line[-1]


def write(target):
    if target.exists():
        sys.exit(f"{target} exists. A release's fixtures never change; if it is not yet released, delete them first")
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Receiver()) as receiver:
        draft = Path(scratch)
        # It takes nothing, so that notices wait in the ledger.
        receiver.script = [(503, "away", {})] * 1000
        with new_desk() as desk:
            expected = write_data(desk.start(CONFIGURATION + receiver.configuration), draft)
        with new_desk() as desk:
            expected |= write_postgres(desk, CONFIGURATION + receiver.configuration, draft)
        (draft / "restante.toml").write_text(CONFIGURATION)
        (draft / "expected.json").write_text(render(expected) + "\n")
        shutil.copytree(draft, target)


def of_this_release():
    return RELEASES / subprocess.check_output([BINARY, "--version"], text=True).split()[1]


if __name__ == "__main__":
    release = of_this_release()
    write(release)
    print(f"Wrote {release.relative_to(ROOT)}")
