"""`restante doctor --definitions`, which needs no broker."""

import json

import pytest

from command import restante

LOST = "заказы"
EXPORT = {
    "rabbit_version": "4.2.5",
    "vhosts": [{"name": "shop", "metadata": {"default_queue_type": "quorum"}}],
    "queues": [
        {"name": LOST, "vhost": "shop", "durable": True, "arguments": {"x-dead-letter-exchange": "dlx"}},
        {"name": "orders.dlq", "vhost": "shop", "durable": True, "arguments": {}},
    ],
    "exchanges": [{"name": "dlx", "vhost": "shop", "type": "direct", "durable": True, "arguments": {}}],
    "bindings": [
        {
            "source": "dlx",
            "vhost": "shop",
            "destination": "orders.dlq",
            "destination_type": "queue",
            "routing_key": "dead",
        }
    ],
    "parameters": [
        {
            "component": "operator_policy",
            "vhost": "shop",
            "name": "cap",
            "value": {"pattern": "^з", "apply-to": "queues", "priority": 0, "definition": {"message-ttl": 500}},
        }
    ],
}
TEXT = json.dumps(EXPORT, indent=2, ensure_ascii=False)
FINDINGS = [("no_route", LOST), ("short_ttl", LOST), ("delivery_limit_deletes", "orders.dlq")]


@pytest.fixture
def doctor(tmp_path):
    def run(content, *flags):
        (tmp_path / "definitions.json").write_bytes(content)
        return restante("doctor", "--definitions", "definitions.json", *flags, status=None, cwd=tmp_path)

    return run


def found(done, field="subject"):
    return [(row["check"], row[field]) for row in map(json.loads, done.stdout.splitlines())]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read_the_same(doctor, encoding):
    done = doctor(TEXT.replace("\n", "\r\n").encode(encoding), "--json")
    assert (done.returncode, found(done)) == (1, FINDINGS)


def test_rabbitmq_3_writes_empty_tables_as_lists_and_has_no_default_delivery_limit(doctor):
    text = TEXT.replace("4.2.5", "3.12.14").replace('"arguments": {}', '"arguments": []')
    assert found(doctor(text.encode(), "--json")) == FINDINGS[:2]


def test_the_export_of_one_virtual_host_takes_its_name_from_the_flag(doctor):
    lists = ("queues", "exchanges", "bindings")
    single = {
        name: [{key: value for key, value in each.items() if key != "vhost"} for each in EXPORT[name]] for name in lists
    }
    assert found(doctor(json.dumps(single).encode(), "--json"), "vhost") == [("no_route", "/")]
    assert found(doctor(json.dumps(single).encode(), "--json", "--vhost", "eu"), "vhost") == [("no_route", "eu")]
    assert "no virtual host 'eu', only 'shop'" in doctor(TEXT.encode(), "--vhost", "eu").stderr


def test_the_configuration_silences_checks_though_its_other_files_are_elsewhere(doctor, tmp_path):
    configuration = tmp_path / "restante.toml"
    configuration.write_text('[desk]\nca = "missing.pem"\n[doctor]\nsilence = ["no_route", "short_ttl:з*"]\n')
    done = doctor(TEXT.encode(), "--config", configuration)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        0,
        "Examined 2 queues: 0 errors and 1 warning (2 silenced).",
    )

    configuration.write_text('[doctor]\nsilence = ["no_rout"]\n')
    done = doctor(TEXT.encode(), "--config", configuration)
    assert done.returncode == 2
    assert "restante.toml:2" in done.stderr


def test_names_cannot_steer_the_terminal(doctor):
    done = doctor(TEXT.replace(LOST, "a\\u001b[2J\\u202eb\\n").encode())
    assert done.returncode == 1
    assert not {"\x1b", "\u202e"} & set(done.stdout)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (TEXT.encode()[: TEXT.encode().index(LOST.encode()) + 2], "cut short: the JSON ends at line 13"),
        (TEXT.encode()[: TEXT.encode().index(LOST.encode()) + 3], "line 13 is not UTF-8 text, or is cut short"),
        (TEXT.encode("utf-16")[:401], "cut short"),
        (b"", "it is empty"),
        (b"\n# queues\nqueues:\n  - name: orders\n", "line 2 is not JSON"),
        (b'[{"name": "orders"}]', "line 1 is a list"),
        (b'{"name": "package", "version": "1.0.0"}', "these are not definitions"),
        (b'{"queues": [{"name": "a"},\n{"name": 5}]}', "expected a string at line 2 column 10, in queues[1].name"),
        (b'{"bindings": [{"source": "x"}]}', "missing field `destination` at line 1 column 29, in bindings[0]"),
        (b'{"queues": [],}', "trailing comma at line 1 column 15"),
        (b'{"queues": []} {}', "trailing characters at line 1 column 16"),
        (b'{"queues": [{"name": "a", "arguments": {"a": ' + b"[" * 100_000, "recursion limit"),
        (TEXT.encode("cp1251"), "line 13 is not UTF-8"),
        (b"\x1f\x8b\x08\x00", "line 1 is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_the_place_and_the_cause(doctor, content, said):
    done = doctor(content)
    assert (done.returncode, done.stdout) == (2, "")
    assert "definitions.json" in done.stderr
    assert said in done.stderr


def through_dlx(kind, key, work=None, dead=None):
    """`work`, fed by a fanout, dead-letters by `dlx` to `dead`."""
    queues = {"work": {"x-dead-letter-exchange": "dlx"} | (work or {}), "dead": dead or {}}
    bindings = [("in", "work", ""), ("dlx", "dead", key)]
    export = {
        "queues": [{"name": name, "vhost": "/", "durable": True, "arguments": it} for name, it in queues.items()],
        "exchanges": [{"name": name, "vhost": "/", "type": it} for name, it in (("in", "fanout"), ("dlx", kind))],
        "bindings": [
            {"source": source, "vhost": "/", "destination": queue, "destination_type": "queue", "routing_key": key}
            for source, queue, key in bindings
        ],
    }
    return json.dumps(export).encode()


@pytest.mark.parametrize(
    ("content", "finding"),
    [
        (through_dlx("direct", "dead"), ("no_route", "work")),
        (through_dlx("direct", "dead", work={"x-dead-letter-routing-key": "expired"}), ("no_route", "work")),
        (
            through_dlx("fanout", "", dead={"x-dead-letter-exchange": "", "x-message-ttl": 3_600_000}),
            ("empty_exchange_name", "dead"),
        ),
    ],
    ids=["own keys", "wrong key", "off with a short TTL"],
)
def test_a_common_mistake_is_one_error(doctor, content, finding):
    done = doctor(content, "--json")
    assert (found(done), done.returncode) == ([finding], 1)
