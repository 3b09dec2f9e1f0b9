"""The API server accepts the chart's manifests, and the binary runs with what they would give a container."""

import contextlib
import json
import os
import re
import subprocess
import uuid

import pytest

from broker import BINARY, ROOT, Broker, Http
from command import restante
from manual import DOCS, blocks
from rig import Postgres

pytestmark = pytest.mark.timeout(300)

CONFIG = """
[[watch]]
queue = "*.dlq"

[[notify]]
kind = "webhook"
url = "http://127.0.0.1:1/alerts"
token_file = "/run/restante/receivers/token"

[[role]]
groups = ["payments"]
can = "operate"

[[mask]]
fields = ["body.customer.email"]

[oidc]
issuer = "http://127.0.0.1:1"
client_id = "restante"
"""
EVERYTHING = {
    "secrets": {name: {"name": "desk"} for name in ["amqpUrl", "managementUrl", "ledgerUrl", "oidcClientSecret"]},
    "extraSecrets": ["receivers"],
    "config": CONFIG,
    "publicUrl": "https://ops.example/restante/",
    "extraArgs": ["--log-format", "json"],
    "extraEnv": [{"name": "TZ", "value": "UTC"}],
    "replicas": 2,
    "rollingUpdate": True,
    "ingress": {"enabled": True, "className": "nginx", "tlsSecret": "ops-tls", "annotations": {"a.example/b": "1"}},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "podLabels": {"team": "payments"},
    "podAnnotations": {"a.example/c": "true"},
}


def render(values, namespace="default"):
    """`values` are a dictionary, or YAML."""
    command = ["helm", "template", "shop", ROOT / "packaging/helm", "--namespace", namespace, "--values", "-"]
    text = values if isinstance(values, str) else json.dumps(values)
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def install(cluster, values):
    """Returns the objects as the server has stored them, by kind."""
    namespace, objects = f"test-{uuid.uuid4().hex[:8]}", {}
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ["enforce", "warn"]}
    cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})
    done = render(values, namespace)
    assert (done.returncode, done.stderr) == (0, "")
    for manifest in done.stdout.split("---\n")[1:]:
        version, kind = re.search(r"(?m)^apiVersion: (\S+)\nkind: (\w+)", manifest).groups()
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        path = f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{namespace}/{plural}"
        reply = cluster.post(f"{path}?fieldValidation=Strict", manifest, headers={"Content-Type": "application/yaml"})
        assert (reply.status_code, reply.headers.get("Warning")) == (201, None), reply.text
        objects[kind] = reply.json()

    # Pod Security is enforced on pods, and no controller runs that would make one.
    template, pods = objects["Deployment"]["spec"]["template"], f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
    pod = {"metadata": template["metadata"] | {"name": "desk"}, "spec": template["spec"]}
    reply = cluster.post(pods, json=pod)
    assert reply.status_code == 201, reply.text
    unrestricted = pod | {"spec": pod["spec"] | {"securityContext": {}}}
    assert "violates PodSecurity" in cluster.post(pods, json=unrestricted).text
    assert pod["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert objects["Service"]["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
    return objects


class Container(Broker):
    """The binary with a pod's arguments, variables and volumes. It keeps to `directory` and to loopback."""

    def __init__(self, directory, objects, secrets):
        directory.mkdir()
        pod = objects["Deployment"]["spec"]["template"]["spec"]
        (self.spec,) = pod["containers"]
        super().__init__(directory, self.spec["args"])
        mounts = {mount["name"]: mount["mountPath"] for mount in self.spec["volumeMounts"]}
        mounted = re.compile("|".join(mounts.values()))

        def moved(text):
            return mounted.sub(lambda path: f"{directory}{path[0]}", text)

        for volume in pod["volumes"]:
            files = {}
            if "configMap" in volume:
                assert volume["configMap"]["name"] == objects["ConfigMap"]["metadata"]["name"]
                files = objects["ConfigMap"]["data"]
            elif "secret" in volume:
                files = secrets[volume["secret"]["secretName"]]
            elif "projected" in volume:
                sources = [source["secret"] for source in volume["projected"]["sources"]]
                files = {item["path"]: secrets[it["name"]][item["key"]] for it in sources for item in it["items"]}
            place = directory / mounts[volume["name"]][1:]
            place.mkdir(parents=True)
            for name, text in files.items():
                (place / name).write_text(moved(text))
        of_image = dict(re.findall(r"(RESTANTE_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()))
        variables = of_image | {it["name"]: it.get("value", "") for it in self.spec["env"]}
        assert variables["RESTANTE_HTTP"] == f"0.0.0.0:{self.spec['ports'][0]['containerPort']}"
        self.environment = {name: moved(value) for name, value in variables.items()} | {"RESTANTE_HTTP": "127.0.0.1:0"}

    @property
    def command(self):
        return [BINARY, *self.flags]

    def start(self):
        """Returns a session for its port, once it has passed its probes."""
        ready = self.launch()
        assert ready.startswith("ready "), self.log.read_text()
        http = Http(ready.split()[1], None)
        for probe in "startupProbe", "livenessProbe", "readinessProbe":
            assert http.get(self.spec[probe]["httpGet"]["path"]).status_code == 200, self.log.read_text()
        assert not re.search("is ignored|ignoring|guest:guest", self.log.read_text())
        return http


@pytest.fixture
def broker(tmp_path_factory):
    with contextlib.closing(Broker(tmp_path_factory.mktemp("broker"), [])) as broker:
        yield broker.start()


@pytest.fixture
def ledger_url():
    with contextlib.ExitStack() as stack:
        url = os.environ.get("POSTGRES_URL") or stack.enter_context(Postgres()).url
        yield f"{url}{'&' if '?' in url else '?'}schema=helm_{uuid.uuid4().hex[:12]}"


def test_one_pod_keeps_sqlite_on_a_volume(cluster, broker, tmp_path):
    objects = install(cluster, {"secrets": {"managementUrl": {"name": "restante"}}})
    assert objects.keys() == {"ConfigMap", "Deployment", "PersistentVolumeClaim", "Service"}
    deployment, claim = objects["Deployment"]["spec"], objects["PersistentVolumeClaim"]["metadata"]["name"]
    assert (deployment["replicas"], deployment["strategy"]) == (1, {"type": "Recreate"})
    assert {"name": "data", "persistentVolumeClaim": {"claimName": claim}} in deployment["template"]["spec"]["volumes"]

    secrets = {"restante": {"amqp-url": broker.amqp_url + "\n", "management-url": broker.http_url}}
    with contextlib.closing(Container(tmp_path / "pod", objects, secrets)) as container:
        container.start()
        assert list((tmp_path / "pod/var/lib/restante").rglob("ledger.sqlite"))
        # As `kubectl exec` would.
        subprocess.run([BINARY, "status"], env=container.environment, capture_output=True, check=True)
        container.stop()


def test_replicas_share_postgresql_behind_an_ingress(cluster, broker, ledger_url, tmp_path):
    objects = install(cluster, EVERYTHING)
    assert objects.keys() == {"ConfigMap", "Deployment", "Ingress", "Service", "ServiceMonitor"}
    (rule,), monitor = objects["Ingress"]["spec"]["rules"], objects["ServiceMonitor"]["spec"]
    (route,) = rule["http"]["paths"]
    assert (rule["host"], route["backend"]["service"]["name"]) == ("ops.example", "shop-restante")
    assert monitor["selector"]["matchLabels"].items() <= objects["Service"]["metadata"]["labels"].items()

    urls = {"amqp-url": broker.amqp_url, "management-url": broker.http_url, "ledger-url": ledger_url}
    secrets = {"desk": urls | {"oidc-client-secret": "hunter2"}, "receivers": {"token": "hunter2"}}
    with contextlib.ExitStack() as stack:
        for number in range(objects["Deployment"]["spec"]["replicas"]):
            http = stack.enter_context(contextlib.closing(Container(tmp_path / str(number), objects, secrets))).start()
            assert http.get(route["path"]).url.endswith("/restante/sign-in")
            assert "restante_build_info" in http.get(monitor["endpoints"][0]["path"]).text
        assert not list(tmp_path.rglob("ledger.sqlite"))


def test_the_values_in_the_manual_are_accepted(cluster):
    printed = [block.text for block in blocks(DOCS / "kubernetes.md") if block.language == "yaml"]
    assert printed
    for values in printed:
        install(cluster, values)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "name a PostgreSQL ledger"),
        ({"rollingUpdate": True}, "name a PostgreSQL ledger"),
        ({"ingress": {"enabled": True}}, "needs publicUrl"),
        ({"secrets": {"amqpUrl": {"name": ""}}}, "secrets.amqpUrl.name"),
        ({"replicaCount": 2}, "replicaCount"),
    ],
)
def test_values_that_cannot_work_are_refused(values, cause):
    done = render(values)
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_chart_is_of_this_release():
    version = re.search(r"(?m)^appVersion: (\S+)", (ROOT / "packaging/helm/Chart.yaml").read_text())[1]
    assert version in restante("--version").stdout.split()
