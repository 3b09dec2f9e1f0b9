"""What the management API changes outlives the process, and definitions are imported at the start."""

import json

import pytest

import kit
from stored import run

DEFINITIONS = {
    "users": [{"name": "zoë", "password": "secret", "tags": "management,policymaker"}],
    "vhosts": [{"name": "shop", "metadata": {"description": "d", "tags": ["t"], "default_queue_type": "quorum"}}],
    "permissions": [{"user": "zoë", "vhost": "shop", "configure": "", "write": ".*", "read": "^jobs$"}],
    "global_parameters": [{"name": "cluster_name", "value": "ours"}],
    "policies": [{"vhost": "shop", "name": "p", "pattern": "^jobs$", "definition": {"message-ttl": 90000}}],
    "parameters": [
        {
            "vhost": "shop",
            "component": "operator_policy",
            "name": "o",
            "value": {"pattern": "", "definition": [["max-length", 2]]},
        },
        {"vhost": "shop", "component": "shovel", "name": "mover", "value": {}},
    ],
    "queues": [{"vhost": "shop", "name": "jobs", "durable": True}],
}
TEXT = json.dumps(DEFINITIONS, indent=2, ensure_ascii=False)
ZOE = ("zoë".encode(), b"secret")


def in_force(broker):
    queue = broker.manage("GET", "queues/shop/jobs", account=ZOE).json()
    return queue["type"], queue["effective_policy_definition"]


def test_accounts_vhosts_and_policies_survive(broker, how):
    assert broker.manage("POST", "definitions", DEFINITIONS).ok
    before = broker.manage("GET", "definitions").json()
    broker.restart(how)
    assert broker.manage("GET", "definitions").json() == before
    assert broker.manage("GET", "cluster-name").json() == {"name": "ours"}
    assert in_force(broker) == ("quorum", {"message-ttl": 90000, "max-length": 2})


@pytest.mark.parametrize("path", ["vhosts/shop", "users/zoë", "permissions/shop/zoë", "policies/shop/p"])
def test_what_is_deleted_stays_deleted(broker, how, path):
    assert broker.manage("POST", "definitions", DEFINITIONS).ok
    message = {"routing_key": "jobs", "properties": {}, "payload": "m", "payload_encoding": "string"}
    assert broker.manage("POST", "exchanges/shop/amq.default/publish", message).json() == {"routed": True}
    assert broker.manage("DELETE", path).status_code == 204
    before = broker.manage("GET", "definitions").json()
    broker.restart(how)
    assert broker.manage("GET", path).status_code == 404
    assert broker.manage("GET", "definitions").json() == before


def test_messages_published_over_http_survive_and_are_got_from_disk(new_broker, how):
    broker = new_broker("--memory-budget", "1MiB").start()
    assert broker.manage("PUT", "queues/%2F/q", {"durable": True}).ok
    payloads = [f"{number:03}" * 40_000 for number in range(40)]
    for payload in payloads:
        message = {"routing_key": "q", "properties": {"delivery_mode": 2}, "payload": payload}
        assert broker.manage("POST", "exchanges/%2F/amq.default/publish", {**message, "payload_encoding": "string"}).ok
    broker.restart(how)
    for ackmode in ("ack_requeue_true", "ack_requeue_false"):
        got = broker.manage("POST", "queues/%2F/q/get", {"count": 99, "ackmode": ackmode, "encoding": "auto"}).json()
        assert [message["payload"] for message in got] == payloads
    assert broker.manage("GET", "queues/%2F/q").json()["messages"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_definitions_are_imported_before_the_ready_line(new_broker, tmp_path, encoding):
    file = tmp_path / "definitions.json"
    file.write_text(TEXT, encoding=encoding, newline="\r\n")
    broker = new_broker("--definitions", str(file)).start()
    assert in_force(broker) == ("quorum", {"message-ttl": 90000, "max-length": 2})
    assert "skipped parameter 'mover' in vhost 'shop': 'shovel' is not supported" in broker.log.read_text()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (TEXT[:40].encode(), "cut short: the JSON ends at line 4 column"),
        (TEXT.encode("latin-1"), "line 4 is not UTF-8 text"),
        (b'{"name": "a package"}', "not definitions"),
        (TEXT.replace("90000", "-1").encode(), "policy 'p' in vhost 'shop': invalid policy setting 'message-ttl'"),
    ],
    ids=["missing", "truncated", "latin-1", "another kind", "invalid object"],
)
def test_a_bad_file_ends_the_start_with_one_line_and_changes_nothing(new_broker, tmp_path, content, cause):
    file = tmp_path / "definitions.json"
    if content:
        file.write_bytes(content)
    broker = new_broker("--definitions", str(file))
    ended = broker.run_to_exit()
    assert (ended.returncode, ended.stdout) == (1, "")
    (line,) = ended.stderr.splitlines()
    assert str(file) in line
    assert cause in line
    broker.flags = ()
    assert [user["name"] for user in broker.start().manage("GET", "users").json()] == ["guest", "restante-desk"]


def test_an_export_leaves_out_what_is_marked_as_restantes_own(broker):
    for name, mark in (("ours", {"x-restante-own": True}), ("theirs", {})):
        assert broker.manage("PUT", f"users/{name}", {"password": "secret", "tags": list(mark)}).ok
        assert broker.manage("PUT", f"permissions/%2F/{name}", dict.fromkeys(("configure", "write", "read"), ".*")).ok
        assert broker.manage("PUT", f"queues/%2F/{name}", {"durable": True, "arguments": mark}).ok
        assert broker.manage("PUT", f"exchanges/%2F/{name}", {"type": "fanout", "durable": True, "arguments": mark}).ok
    for source, queue in (("ours", "theirs"), ("theirs", "ours"), ("theirs", "theirs")):
        assert broker.manage("POST", f"bindings/%2F/e/{source}/q/{queue}", {"routing_key": ""}).ok
    exported = broker.manage("GET", "definitions")
    assert "ours" not in exported.text
    assert "amq.restante" not in exported.text
    assert [len(exported.json()[kind]) for kind in ("users", "queues", "exchanges", "bindings")] == [2, 1, 1, 1]


def test_an_empty_cluster_name_is_refused_so_that_the_export_imports(broker):
    assert broker.manage("PUT", "cluster-name", {"name": ""}).status_code == 400
    assert broker.manage("POST", "definitions", broker.manage("GET", "definitions").json()).status_code == 204


def test_the_doctor_knows_the_desks_exchange_which_an_export_leaves_out(broker, tmp_path):
    protected = run("protect", "payments", "--yes", "--data", broker.data)
    assert "Protected the queues that match payments from now on." in protected.stderr
    broker.channel().queue_declare("payments", durable=True)
    file = tmp_path / "definitions.json"
    file.write_bytes(broker.manage("GET", "definitions").content)

    assert run("doctor", "--definitions", file).stdout == "Examined 1 queue: nothing is wrong.\n"

    file.write_text(file.read_text().replace('"Restante"', '"RabbitMQ"'))
    assert "missing_exchange" in run("doctor", "--definitions", file).stdout


def test_the_list_of_queues_shows_the_key_of_their_dead_letters(broker):
    broker.channel().queue_declare("waiting", durable=True, arguments=kit.dead_letter_to("work"))

    assert "amq.default, key 'work'" in run("queue", "list", "--data", broker.data).stdout
