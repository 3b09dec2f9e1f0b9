"""The Debian package, unpacked. Nothing is installed on this machine."""

import configparser
import gzip
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys

import pytest

import references
from broker import BINARY, ENVIRONMENT, PATIENCE, ROOT

pytestmark = pytest.mark.skipif(not shutil.which("dpkg"), reason="only Debian and its kin can build the package")
UNIT = "lib/systemd/system/restante.service"
NAMESPACE = ["unshare", "--map-root-user", "--mount"]


def output(*command, **options):
    return subprocess.check_output(command, text=True, timeout=80, **options)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    directory = tmp_path_factory.mktemp("debian")
    package = output(sys.executable, ROOT / "scripts/deb", "--binary", BINARY, "--output", directory, "--fast").strip()
    output("dpkg-deb", "--raw-extract", package, directory / "tree")
    yield directory / "tree"
    shutil.rmtree(directory)


def test_the_control_files_describe_the_package(tree):
    control = (tree / "DEBIAN/control").read_text()
    assert f"\nVersion: {output(tree / 'usr/bin/restante', '--version').split()[1]}\n" in control
    assert re.search(r"(?m)^Depends: adduser, libc6 \(>= ", control)
    assert re.search(r"(?m)^Depends: .*procps", control), "`systemctl reload` runs its /bin/kill"
    assert (tree / "DEBIAN/conffiles").read_text() == "/etc/restante/restante.toml\n"
    output("md5sum", "--check", "--quiet", "DEBIAN/md5sums", cwd=tree)
    for script in ("postinst", "prerm", "postrm"):
        output("sh", "-n", tree / "DEBIAN" / script)


def test_every_command_has_a_page_with_its_flags_and_its_example(tree):
    for command, text in references.helps():
        page = gzip.decompress((tree / f"usr/share/man/man1/restante-{'-'.join(command)}.1.gz").read_bytes())
        page = page.decode().replace("\\-", "-")
        assert [flag for flag, _ in references.FLAG.findall(text) if f"\\fB{flag}\\fR" not in page] == []
        assert f"restante {' '.join(command)}" in page.partition("\n.EX\n")[2]


def test_the_completions_are_where_each_shell_looks(tree):
    script = 'source "$0"; COMP_WORDS=(restante letters repl) COMP_CWORD=2; _restante restante repl letters'
    bash = tree / "usr/share/bash-completion/completions/restante"
    assert output("bash", "-c", f"{script}; echo ${{COMPREPLY[*]}}", bash) == "replay\n"
    assert (tree / "usr/share/zsh/vendor-completions/_restante").read_text().startswith("#compdef restante\n")
    assert "complete -c restante" in (tree / "usr/share/fish/vendor_completions.d/restante.fish").read_text()


def test_the_copyright_has_what_is_linked_and_not_what_only_builds_or_tests(tree):
    text = (tree / "usr/share/doc/restante/copyright").read_text()
    assert text.startswith((ROOT / "LICENSE").read_text())
    assert "Tokio Contributors" in text
    crates = set(re.findall(r"(?m)^  (\S+) v\d\S*: ", text))
    assert crates & {"ring", "libsqlite3-sys", "tokio", "proptest", "cc"} == {"ring", "libsqlite3-sys", "tokio"}


def test_systemd_accepts_the_unit_and_finds_it_hardened(tree, tmp_path):
    unit = tmp_path / "restante.service"
    unit.write_text((tree / UNIT).read_text().replace("=/usr/bin/restante", f"={tree}/usr/bin/restante"))
    # A key or a value that it does not know is only a warning.
    assert unit.name not in output("systemd-analyze", "verify", "--man=no", unit, stderr=subprocess.STDOUT)
    output("systemd-analyze", "security", "--offline=yes", "--threshold=20", unit)


def test_the_service_tells_systemd_that_it_is_ready_and_commands_find_it(tree, tmp_path):
    if subprocess.run([*NAMESPACE, "true"], check=False).returncode:
        pytest.skip("this machine allows no mount namespace, in which to put the package's /etc")
    (tmp_path / "state").mkdir()
    mounts = 'mount --bind "$0" /var/lib && mount --bind "$1" /etc && shift && exec "$@"'
    installed = [*NAMESPACE, "sh", "-c", mounts, tmp_path / "state", tree / "etc", tree / "usr/bin/restante"]
    user = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
    ports = {"RESTANTE_AMQP": "127.0.0.1:0", "RESTANTE_HTTP": "127.0.0.1:0"}
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(tree / UNIT)
    _, *arguments = shlex.split(unit["Service"]["ExecStart"])

    def restante(*words):
        return output(*installed, *words, env=user, cwd=tmp_path, stderr=subprocess.PIPE)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(PATIENCE)
        environment = {**user, **ports, "NOTIFY_SOCKET": systemd.getsockname()}
        with subprocess.Popen([*installed, *arguments], env=environment, cwd=tmp_path) as service:
            try:
                assert systemd.recv(100) == b"READY=1\n"
                service.send_signal(signal.SIGHUP)
                _, *check = shlex.split(unit["Service"]["ExecReload"])
                assert restante(*check) == f"{arguments[-1]} is valid\n"
                assert restante("backup", "copy").startswith("Backed up")
            finally:
                service.terminate()
    assert service.returncode == 0
    assert restante("verify").startswith("Sound")
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        restante("status")
    assert "systemctl start restante" in refusal.value.stderr
    assert (tmp_path / "state/restante/broker").is_dir()
    assert not (tmp_path / "home").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_no_file_in_the_directory_of_a_service(tmp_path):
    os.chown(tmp_path, 10001, 10001)
    command = [BINARY, "serve", "--data", tmp_path, "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, timeout=PATIENCE, check=False)
    assert done.returncode == 1
    assert "belongs to user 10001" in done.stderr
    assert list(tmp_path.iterdir()) == []
