"""Reaching a PostgreSQL ledger: its port, TLS, a pooler, a server that is away, and what is said about each."""

import shutil
import socket
import subprocess
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from broker import ENVIRONMENT, ROOT
from receivers import free_port
from relay import Relay
from rig import KEEP, Postgres, wait_until

pytestmark = pytest.mark.only("built_in")

SETTINGS = """
ssl = on
ssl_cert_file = '{files}/server.pem'
ssl_key_file = '{files}/server.pem'
ssl_ca_file = '{files}/ca.pem'
hba_file = '{files}/access'
"""
ACCESS = """
hostssl postgres restante 127.0.0.1/32 scram-sha-256
hostssl template1 restante 127.0.0.1/32 cert
"""


@pytest.fixture
def secure():
    """A server that takes only TLS, with a certificate for `localhost`, and the directory of the files."""
    with tempfile.TemporaryDirectory() as name:
        files, authority = Path(name), trustme.CA()
        authority.cert_pem.write_to_path(files / "ca.pem")
        trustme.CA().cert_pem.write_to_path(files / "other.pem")
        authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(files / "server.pem")
        client = authority.issue_cert("desk.example", common_name="restante")
        client.private_key_and_cert_chain_pem.write_to_path(files / "client.pem")
        (files / "access").write_text(ACCESS)
        (files / "server.pem").chmod(0o600)
        if files.stat().st_uid == 0:
            for path in (files, files / "server.pem"):
                shutil.chown(path, "nobody")
        with Postgres(SETTINGS.format(files=files)) as server:
            yield server, files


def test_tls_is_checked_as_far_as_sslmode_asks(desk, secure):
    server, files = secure
    ca, other = f"sslrootcert={files}/ca.pem", f"sslrootcert={files}/other.pem"
    (files / "windows.pem").write_text((files / "ca.pem").read_text(), "utf-16", newline="\r\n")
    for host, rest, refusal in [
        ("127.0.0.1", "postgres", None),
        ("127.0.0.1", "postgres?sslmode=require&channel_binding=require", None),
        ("127.0.0.1", f"postgres?sslmode=verify-ca&{ca}", None),
        ("localhost", f"postgres?sslmode=verify-full&sslrootcert={files}/windows.pem", None),
        ("localhost", f"template1?sslmode=verify-full&{ca}&sslcert={files}/client.pem", None),
        ("localhost", f"template1?sslmode=verify-full&{ca}", "requires a valid client certificate"),
        ("127.0.0.1", f"postgres?sslmode=verify-full&{ca}", "not valid for name"),
        ("localhost", f"postgres?sslmode=require&{other}", "sslrootcert"),
        ("localhost", "postgres?sslmode=verify-full", "sslrootcert"),
        ("127.0.0.1", "postgres?sslmode=disable", "no encryption"),
    ]:
        desk.ledger_url = f"postgres://restante:restante@{host}:{server.port}/{rest}"
        if refusal:
            failed = desk.run_to_exit()
            assert (failed.returncode, refusal in failed.stderr) == (1, True), f"{rest}: {failed.stderr}"
        else:
            assert desk.start().rows("status")[0]["ledger"]["kind"] == "postgres"
            desk.stop()


def test_a_certificate_that_signs_itself_and_has_only_a_common_name_will_do(desk, secure):
    server, files = secure
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.now(UTC), timedelta(days=1)
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(x509.BasicConstraints(True, None), critical=True).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    (files / "server.pem").write_bytes(private + certificate.public_bytes(Encoding.PEM))
    server.kill()
    server.start()

    for host, trusted in (("127.0.0.1", "server.pem"), ("localhost", "ca.pem"), ("localhost", "server.pem")):
        query = f"sslmode=verify-full&sslrootcert={files / trusted}"
        desk.ledger_url = f"postgres://restante:restante@{host}:{server.port}/postgres?{query}"
        if (host, trusted) != ("localhost", "server.pem"):
            assert "invalid peer certificate" in desk.run_to_exit().stderr
    assert desk.start().rows("status")[0]["ledger"]["kind"] == "postgres"


def test_a_start_without_the_ledger_fails_plainly_and_shows_no_password(desk, new_ledger):
    server = urlsplit(new_ledger())
    with Relay((server.hostname, server.port)) as relay:
        relay.cut()
        for place, status, cause in [
            (f"127.0.0.1:{relay.port}/postgres", 1, f"PostgreSQL at 127.0.0.1:{relay.port}"),
            (f"{server.hostname}:{server.port}/postgres", 1, "password authentication failed"),
            (f"127.0.0.1:{relay.port}/postgres?sslmode=yes", 2, "sslmode must be"),
            (f"localhost?s3cret=1@127.0.0.1:{relay.port}/postgres", 2, "%40"),
        ]:
            desk.ledger_url = f"postgres://restante:s3cret@{place}"
            failed = desk.run_to_exit()
            assert (failed.returncode, failed.stdout) == (status, ""), failed.stderr
            assert cause in failed.stderr
            assert "s3cret" not in failed.stderr


def test_the_password_may_come_from_the_environment(desk, new_ledger):
    server = urlsplit(new_ledger())
    desk.ledger_url = server.geturl().replace(f":{server.password}@", "@")
    assert "PGPASSWORD" in desk.run_to_exit().stderr
    desk.environment["PGPASSWORD"] = server.password
    assert desk.start().rows("status")[0]["ledger"]["kind"] == "postgres"


def test_the_port_may_come_from_a_parameter_or_the_environment(desk, new_ledger):
    server = urlsplit(new_ledger())
    bare = server.geturl().replace(f":{server.port}/", "/")
    with Relay((server.hostname, server.port)) as closed:
        closed.cut()
        for url, variable in [
            (bare, server.port),
            (f"{bare}&port={server.port}", closed.port),
            (f"{bare}&host=127.0.0.1,{server.hostname}&port={closed.port},{server.port}", closed.port),
            (server.geturl(), closed.port),
        ]:
            desk.ledger_url, desk.environment["PGPORT"] = url, str(variable)
            assert desk.start().rows("status")[0]["ledger"]["kind"] == "postgres"


@pytest.fixture
def pooled():
    """A server, the URL of a PgBouncer before it, and a function that runs a query on all its four connections."""
    script, port = ROOT / "scripts/postgres", free_port()
    url = f"postgres://restante:restante@127.0.0.1:{port}/postgres"

    def on_each(query):
        # No client ends its transaction until all have begun theirs.
        command = [script, "psql", str(port), "-Atq"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": ENVIRONMENT}
        clients = [subprocess.Popen(command, **pipes) for _ in range(4)]
        for client in clients:
            print(f"BEGIN; {query};", file=client.stdin, flush=True)
        rows = [client.stdout.readline().strip() for client in clients]
        for client in clients:
            client.communicate("COMMIT;")
        return rows

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with Postgres() as server, subprocess.Popen([script, "pool", str(server.port), str(port)]) as pooler:
        try:
            wait_until(is_listening, "PgBouncer")
            yield server, url, on_each
        finally:
            pooler.kill()


def test_behind_pgbouncer_in_transaction_mode_it_keeps_to_its_schema_and_leaves_no_state(desk, pooled):
    server, desk.ledger_url, on_each = pooled
    state = """SELECT pg_backend_pid(), (SELECT md5(string_agg(name || setting, '' ORDER BY name)) FROM pg_settings),
        (SELECT count(*) FROM pg_prepared_statements), (SELECT count(*) FROM pg_cursors)"""
    before = set(on_each(state))
    assert len(before) == 4
    desk.declare_queue("orders", dead="dead")
    desk.amqp.exchange_declare("later", "fanout", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("due"), "later")
    desk.start(KEEP).run("delay", "enable", "later")

    desk.fail_all("orders", [(b"order", {"x-exception-message": f"no {word}"}) for word in "abcdefghijklmnopqrst"])
    desk.wait_for_letters(20, "--search", "order")
    desk.run("letters", "replay", "--queue", "orders", "--yes")
    desk.wait_for_letters(20, state="sent")
    desk.publish("", b"reminder", "later.delayed", headers={"x-delay": 50})
    assert (desk.depth("orders"), desk.get("due").body) == (20, b"reminder")
    assert desk.rows("status")[0]["problems"] == []
    desk.stop()

    assert "PostgreSQL at" not in desk.logged()
    assert server.sql("SELECT DISTINCT schemaname FROM pg_stat_user_tables") == "restante"
    # A connection that the desk left within a transaction is replaced.
    assert {row.partition("|")[2] for row in on_each(state)} == {row.partition("|")[2] for row in before}
