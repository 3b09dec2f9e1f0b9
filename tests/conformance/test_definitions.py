"""Odd files of definitions that RabbitMQ imports."""

import base64
import hashlib
import uuid

import pytest

import kit

pytestmark = pytest.mark.management

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture
def own(mgmt):
    """The name of a virtual host and of a user, which are both deleted afterwards."""
    name = f"t-{uuid.uuid4().hex[:12]}"
    yield name
    mgmt.delete(f"/api/users/{name}")
    mgmt.delete(f"/api/vhosts/{name}")


@pytest.fixture
def load(mgmt, own):
    """Imports the lists into the virtual host `own`, with a queue `sound` that shows that the file was taken."""

    def load(vhost=None, **fields):
        fields["queues"] = [*fields.get("queues", []), {"name": "sound"}]
        for kind in ("permissions", "policies", "parameters", "queues", "exchanges", "bindings"):
            fields[kind] = [{"vhost": own} | item for item in fields.get(kind, [])]
        response = mgmt.post("/api/definitions", json={"vhosts": [{"name": own} | (vhost or {})]} | fields)
        assert response.ok, response.text
        assert mgmt.get(f"/api/queues/{own}/sound").ok
        return response

    return load


def hashed(algorithm, encode=base64.b64encode):
    return encode(b"salt" + hashlib.new(algorithm, b"saltsecret").digest()).decode()


def signs_in(mgmt, user):
    return mgmt.get("/api/whoami", auth=(user, "secret")).ok


@pytest.mark.parametrize(
    ("version", "algorithm"),
    [
        ({"rabbit_version": "3.5.7"}, "md5"),
        ({"rabbitmq_version": "3.0.4"}, "md5"),
        ({"rabbit_version": "3.6.0"}, "sha256"),
    ],
)
def test_the_version_of_an_export_tells_how_it_was_hashed(mgmt, own, load, version, algorithm):
    users = [{"name": own, "password_hash": hashed(algorithm), "tags": "management"}]
    assert load(users=users, **version).status_code == 204
    assert signs_in(mgmt, own)


@pytest.mark.parametrize(
    ("fields", "works"),
    [
        ({"password_hash": "c2hvcnQ="}, False),
        ({"password_hash": "c2hvcnR="}, False),
        ({"password_hash": hashed("md5")}, False),
        ({"password_hash": hashed("sha256"), "hashing_algorithm": "hashing_by_a_plugin"}, False),
        ({"password_hash": hashed("sha256") + "\n"}, True),
        (
            {
                "password_hash": hashed("sha512", base64.encodebytes),
                "hashing_algorithm": "rabbit_password_hashing_sha512",
            },
            True,
        ),
    ],
)
def test_a_user_with_an_odd_hash_is_imported(mgmt, own, load, fields, works):
    load(users=[{"name": own, "tags": ["management"]} | fields], permissions=[{"user": own} | EVERYTHING])
    assert mgmt.get(f"/api/permissions/{own}/{own}").ok
    assert signs_in(mgmt, own) == works


@pytest.mark.parametrize(
    ("fields", "tags"),
    [({"administrator": True}, ["administrator"]), ({"administrator": "false"}, []), ({"tags": [7, "a"]}, ["7", "a"])],
)
def test_tags_in_old_and_odd_forms(mgmt, own, load, fields, tags):
    load(users=[{"name": own, "password_hash": ""} | fields])
    assert mgmt.get(f"/api/users/{own}").json()["tags"] == tags


def test_a_user_may_bring_its_permissions(mgmt, own, load):
    load()
    load(users=[{"name": own, "password": "secret", "tags": "", "permissions": {own: EVERYTHING | {"read": "^a"}}}])
    assert mgmt.get(f"/api/permissions/{own}/{own}").json()["read"] == "^a"


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"default_queue_type": "classic", "metadata": {"default_queue_type": "quorum"}}, "quorum"),
        ({"default_queue_type": "nonsense", "description": 5}, "classic"),
    ],
)
def test_the_default_queue_type_is_that_of_the_metadata(mgmt, own, load, fields, kind):
    load(vhost=fields)
    assert mgmt.get(f"/api/queues/{own}/sound").json()["type"] == kind


def test_odd_queues_exchanges_and_bindings_do_not_stop_an_import(mgmt, own, load):
    load(
        queues=[
            {"name": "untyped", "arguments": {"x-queue-type": "undefined"}},
            {"name": "transient", "durable": False, "arguments": {"x-queue-type": "quorum"}},
        ],
        exchanges=[{"name": "x", "type": "direct", "durable": True, "internal": 0}],
        bindings=[{"source": "", "destination": "sound", "destination_type": "queue", "routing_key": "sound"}],
    )
    assert mgmt.get(f"/api/queues/{own}/untyped").json()["type"] == "classic"
    assert mgmt.get(f"/api/queues/{own}/transient").status_code == 404
    assert not mgmt.get(f"/api/exchanges/{own}/x").json()["internal"]


def policy(name, priority, pattern="^sound$"):
    return {
        "name": name,
        "pattern": pattern,
        "apply-to": "queues",
        "priority": priority,
        "definition": {"max-length": 1},
    }


@pytest.mark.parametrize(
    "policies",
    [
        [policy("a", 0), policy("winner", 1.0)],
        [policy("a", 1), policy("b", 1.25), policy("winner", 1.5), policy("c", -0.5)],
        [policy("a", 1.25), policy("b", 1.5), policy("winner", 2)],
        [policy("a", 5), policy("winner", 10**20)],
        [policy("winner", 0) | {"definition": {"message-ttl": 2**40, "expires": 2**40}}],
        [policy("winner", 0, "^[a-z[&&]+$"), policy("a", 1, "^[^][:alpha:]]")],
    ],
    ids=["1.0", "fractions", "fractions below a whole", "huge", "long durations", "classes"],
)
def test_odd_policies_rank_and_match_as_written(mgmt, own, load, policies):
    load(policies=policies)
    kit.wait_until(lambda: mgmt.get(f"/api/queues/{own}/sound").json().get("policy") == "winner", 25)


def test_a_priority_of_1_0_is_taken_for_an_operator_policy_and_by_a_request(mgmt, own, load):
    terms = {name: value for name, value in policy("", 1.0).items() if name != "name"}
    assert load(parameters=[{"component": "operator_policy", "name": "p", "value": terms}]).status_code == 204
    assert mgmt.put(f"/api/policies/{own}/p", json=terms).ok
    assert [mgmt.get(f"/api/{kind}/{own}/p").json()["priority"] for kind in ("policies", "operator-policies")] == [1, 1]


@pytest.mark.parametrize("file", [{}, {"rabbit_version": "3.8.0"}])
def test_a_file_may_define_nothing(mgmt, file):
    assert mgmt.post("/api/definitions", json=file).status_code == 204
