"""A real Kubernetes API server on loopback, with no node. `scripts/test helm` installs it, and Helm."""

import contextlib
import shutil
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
import requests

import kit
from authority import Authority
from broker import Http

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def running(directory, program, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with (
        (directory / f"{program}.log").open("w") as log,
        subprocess.Popen([program, *flags], cwd=directory, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """An administrator's session. The server knows ServiceMonitors."""
    assert all(map(shutil.which, ["helm", "etcd", "kube-apiserver"])), "a program is missing; run `scripts/test helm`"
    directory, authority, token = tmp_path_factory.mktemp("kubernetes"), Authority(), uuid.uuid4().hex
    store, peers, api = free_ports(3)
    store, peers, files = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peers}", authority.install(directory)
    (directory / "tokens.csv").write_text(f"{token},tester,1,system:masters\n")
    etcd = running(
        directory,
        "etcd",
        listen_client_urls=store,
        advertise_client_urls=store,
        listen_peer_urls=peers,
        initial_advertise_peer_urls=peers,
        initial_cluster=f"default={peers}",
    )
    server = running(
        directory,
        "kube-apiserver",
        etcd_servers=store,
        bind_address="127.0.0.1",
        advertise_address="127.0.0.1",
        endpoint_reconciler_type="none",
        secure_port=api,
        tls_cert_file=files["certificate"],
        tls_private_key_file=files["key"],
        token_auth_file="tokens.csv",
        service_account_issuer=f"https://127.0.0.1:{api}",
        service_account_key_file=files["key"],
        service_account_signing_key_file=files["key"],
        service_cluster_ip_range="192.0.2.0/24",
        # No controller runs that would make a namespace's default account.
        disable_admission_plugins="ServiceAccount",
    )
    with etcd, server as process, Http(f"https://127.0.0.1:{api}", None) as session:
        session.verify, session.headers["Authorization"] = authority.export(directory / "ca.pem"), f"Bearer {token}"

        def answers(path):
            assert process.poll() is None, (directory / "kube-apiserver.log").read_text()[-3000:]
            with contextlib.suppress(requests.ConnectionError):
                return session.get(path).ok

        kit.wait_until(lambda: answers("/readyz"), 180, "the API server", interval=0.5)
        definition = Path(__file__).with_name("service-monitor.yaml").read_text()
        session.post(DEFINITIONS, definition, headers={"Content-Type": "application/yaml"}).raise_for_status()
        kit.wait_until(lambda: answers("/apis/monitoring.coreos.com/v1/servicemonitors"), 60, "the definition")
        yield session
