"""Each crate packages whole. Building the packages, as `cargo package --workspace` does, would take minutes."""

import os
import re
import subprocess
import tarfile
import tomllib
from pathlib import PurePosixPath

import pytest

from broker import ROOT

CRATES = sorted(path.parent.name for path in ROOT.glob("crates/*/Cargo.toml"))
BESIDE_THE_FILE = re.compile(r'(?:include(?:_str|_bytes)?!\(\s*|#\[path = )"([^"]+)"')
BESIDE_THE_MANIFEST = re.compile(r'"CARGO_MANIFEST_DIR"\),\s*"/([^"]+)"')
#: What a registry takes.
LARGEST = 10 << 20


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    target = tmp_path_factory.mktemp("target")
    flags = ["--workspace", "--locked", "--no-verify", "--allow-dirty", "--target-dir", target]
    subprocess.run(["cargo", "package", *flags], cwd=ROOT, check=True)
    return target / "package"


@pytest.mark.parametrize("crate", CRATES)
def test_a_crate_holds_all_that_it_reads(archives, crate):
    directory = ROOT / "crates" / crate
    name = tomllib.loads((directory / "Cargo.toml").read_text())["package"]["name"]
    (path,) = archives.glob(f"{name}-[0-9]*.crate")
    with tarfile.open(path) as archive:
        files = {member.name.partition("/")[2]: archive.extractfile(member).read() for member in archive}

    assert path.stat().st_size < LARGEST
    assert tomllib.loads(files["Cargo.toml"].decode())["package"].keys() >= {"description", "license", "readme"}
    for document in ("LICENSE", "README.md"):
        assert files[document] == (ROOT / document).read_bytes()

    needed = {file.relative_to(directory) for file in directory.glob("*/**/*") if file.is_file()}
    for source in (name for name in files if name.endswith(".rs")):
        text = files[source].decode()
        needed.update(PurePosixPath(source).parent / named for named in BESIDE_THE_FILE.findall(text))
        needed.update(BESIDE_THE_MANIFEST.findall(text))
    assert set(map(os.path.normpath, needed)) - files.keys() == set()
