"""Corners of the management API: changes that reach open connections, rights, lists, hashes and definitions."""

import base64
import hashlib
import uuid

import pika
import pytest

import kit
import wire

pytestmark = pytest.mark.management

LAG = 25
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture
def vhost(mgmt):
    """A new virtual host, in which its creator has all rights."""
    vhost = f"t-{uuid.uuid4().hex[:12]}"
    assert mgmt.put(f"/api/vhosts/{vhost}", json={}).status_code == 201
    yield vhost
    mgmt.delete(f"/api/vhosts/{vhost}")


@pytest.fixture
def user(mgmt, vhost):
    """The name and password of a user with the management tag and all rights in `vhost`."""
    assert mgmt.put(f"/api/users/{vhost}", json={"password": "secret", "tags": "management"}).status_code == 201
    assert mgmt.put(f"/api/permissions/{vhost}/{vhost}", json=EVERYTHING).status_code == 201
    yield vhost, "secret"
    mgmt.delete(f"/api/users/{vhost}")


@pytest.fixture
def inside(connect, vhost, user):
    """A channel of `user` in `vhost`."""
    return connect(virtual_host=vhost, credentials=pika.PlainCredentials(*user)).channel()


def test_deleting_a_user_closes_its_connections_with_320(mgmt, user, inside):
    assert mgmt.delete(f"/api/users/{user[0]}").status_code == 204
    with kit.connection_error(320):
        inside.connection.sleep(kit.DEADLINE)


@pytest.mark.parametrize("method", ["PUT", "DELETE"])
def test_changed_permissions_apply_to_an_open_channel(mgmt, vhost, user, inside, method):
    inside.queue_declare("before", durable=True)
    narrower = {**EVERYTHING, "configure": "^before$"} if method == "PUT" else None
    assert mgmt.request(method, f"/api/permissions/{vhost}/{user[0]}", json=narrower).status_code == 204
    with kit.channel_error(403):
        inside.queue_declare("after", durable=True)


def test_the_management_tag_reads_policies_and_changes_nothing_of_the_brokers(mgmt, vhost, user):
    policy = {"pattern": "q", "definition": {"max-length": 1}}
    assert mgmt.get(f"/api/policies/{vhost}", auth=user).status_code == 200
    assert [item["name"] for item in mgmt.get("/api/vhosts", auth=user).json()] == [vhost]
    for path in ("nodes", "definitions", "permissions", f"queues/{kit.VHOST}", f"users/{wire.USER}"):
        assert mgmt.get(f"/api/{path}", auth=user).status_code == 401, path
    for path in (f"policies/{vhost}/p", f"operator-policies/{vhost}/p", f"vhosts/{vhost}"):
        assert mgmt.put(f"/api/{path}", json=policy, auth=user).status_code == 401, path


@pytest.mark.parametrize("algorithm", ["sha256", "sha512", "md5"])
def test_a_password_hash_works_and_is_exported(mgmt, user, algorithm):
    hashed = base64.b64encode(b"salt" + hashlib.new(algorithm, b"saltother").digest()).decode()
    fields = {"password_hash": hashed, "hashing_algorithm": f"rabbit_password_hashing_{algorithm}"}
    assert mgmt.put(f"/api/users/{user[0]}", json={**fields, "tags": "management"}).status_code == 204
    assert mgmt.get("/api/whoami", auth=(user[0], "other")).status_code == 200
    assert mgmt.get(f"/api/users/{user[0]}").json().items() >= fields.items()


def test_a_vhost_sets_the_default_queue_type(mgmt, vhost, inside):
    settings = {"description": "d", "tags": ["a", "b"], "default_queue_type": "quorum"}
    assert mgmt.put(f"/api/vhosts/{vhost}", json=settings).status_code == 204
    assert mgmt.get(f"/api/vhosts/{vhost}").json()["metadata"] == settings
    inside.queue_declare("q", durable=True)
    assert mgmt.get(f"/api/queues/{vhost}/q").json()["type"] == "quorum"


def test_a_policy_gives_an_exchange_an_alternate(mgmt, vhost, inside):
    inside.exchange_declare("main")
    inside.queue_declare("rest", durable=True)
    inside.queue_bind("rest", "amq.fanout")
    policy = {"pattern": "^main$", "definition": {"alternate-exchange": "amq.fanout"}}
    assert mgmt.put(f"/api/policies/{vhost}/p", json=policy).status_code == 201
    kit.publish(inside, "nowhere", b"m", exchange="main")
    assert kit.get(inside, "rest").body == b"m"


def test_a_policy_expires_a_queue_that_exists(mgmt, vhost, inside):
    inside.queue_declare("q", durable=True)
    assert mgmt.put(f"/api/policies/{vhost}/p", json={"pattern": "^q$", "definition": {"expires": 200}}).ok
    kit.wait_until(lambda: mgmt.get(f"/api/queues/{vhost}/q").status_code == 404, interval=0.1)


def test_the_overflow_policy_beats_the_argument_in_a_quorum_queue(mgmt, vhost, inside):
    definition = {"overflow": "drop-head", "max-length": 1}
    assert mgmt.put(f"/api/policies/{vhost}/p", json={"pattern": "^q$", "definition": definition}).ok
    inside.queue_declare("q", durable=True, arguments={"x-queue-type": "quorum", "x-overflow": "reject-publish"})
    inside.confirm_delivery()
    for body in (b"1", b"2", b"3", b"4"):
        kit.publish(inside, "q", body)
    assert kit.bodies(kit.drain(inside, "q")) == [b"4"]


def test_an_empty_name_in_the_path_publishes_to_the_default_exchange(mgmt, vhost, inside):
    inside.queue_declare("q", durable=True)
    message = {"routing_key": "q", "properties": {}, "payload": "m", "payload_encoding": "string"}
    assert mgmt.post(f"/api/exchanges/{vhost}//publish", json=message).json() == {"routed": True}
    assert kit.get(inside, "q").body == b"m"


@pytest.mark.parametrize(
    ("pattern", "allowed", "refused"),
    [
        (r"^job\.\w{32}$", "job." + "a1" * 16, "job.a1"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        pytest.param(r"^[.-\w]+$", "a-b.c", "a/b", marks=pytest.mark.beyond),
        (r"^[^\W\d]+-\d\s\S$", "a-1 b", "1-1 b"),
        (r"^\Qa.b\E\d$", "a.b1", "a-b1"),
        (r"^\\w$", "\\w", "\\a"),
    ],
)
def test_a_pattern_has_perls_classes(mgmt, vhost, user, inside, pattern, allowed, refused):
    assert mgmt.put(f"/api/permissions/{vhost}/{user[0]}", json={**EVERYTHING, "configure": pattern}).ok
    assert inside.queue_declare(allowed, durable=True).method.queue == allowed
    with kit.channel_error(403):
        inside.queue_declare(refused, durable=True)


def test_a_policys_priority_must_be_a_number(mgmt, vhost):
    policy = {"pattern": "", "definition": {"max-length": 1}, "priority": "1"}
    response = mgmt.put(f"/api/policies/{vhost}/p", json=policy)
    assert response.status_code == 400
    assert "priority" in response.json()["reason"]


@pytest.mark.parametrize(
    ("check", "status"),
    [
        ("metadata-store/initialized", 200),
        ("metadata-store/initialized/with-data", 200),
        ("certificate-expiration/1/days", 200),
        ("certificate-expiration/1/ages", 400),
        ("certificate-expiration/some/days", 400),
    ],
)
def test_health_checks_with_longer_paths(mgmt, check, status):
    assert mgmt.get(f"/api/health/checks/{check}").status_code == status


@pytest.mark.parametrize(
    "path",
    [
        "bindings/{}/e/amq.direct/q/absent",
        "exchanges/{}/absent/bindings/source",
        "exchanges/{}/absent/bindings/destination",
    ],
)
def test_what_does_not_exist_has_no_bindings(mgmt, vhost, path):
    response = mgmt.get(f"/api/{path.format(vhost)}")
    assert (response.status_code, response.json()) == (200, [])


def test_a_rate_shows_traffic(mgmt, vhost, inside):
    inside.queue_declare("q", durable=True)

    def rate():
        kit.publish(inside, "q")
        stats = mgmt.get(f"/api/queues/{vhost}/q").json().get("message_stats", {})
        return stats.get("publish_details", {}).get("rate", 0) > 0

    kit.wait_until(rate, LAG, interval=0.1)


def test_a_list_is_filtered_by_regex_narrowed_to_nested_columns_and_sorted_by_depth(mgmt, vhost, inside):
    for queue, depth in (("Qa", 3), ("Qb", 1), ("Qc", 2), ("other", 5)):
        inside.queue_declare(queue, durable=True)
        for _ in range(depth):
            kit.publish(inside, queue)
    query = {
        "page": 1,
        "name": "^q.$",
        "use_regex": "true",
        "sort": "messages",
        "columns": "name,message_stats.publish",
    }
    expected = [{"name": queue, "message_stats": {"publish": n}} for n, queue in enumerate(["Qb", "Qc", "Qa"], 1)]
    kit.wait_until(
        lambda: mgmt.get(f"/api/queues/{vhost}", params=query).json()["items"] == expected, LAG, interval=0.2
    )


@pytest.mark.parametrize("query", ["page=0", "page=x", "page=1&page_size=501", "page=1&name=(&use_regex=true"])
def test_wrong_page_parameters_are_400(mgmt, query):
    assert mgmt.get(f"/api/exchanges?{query}").status_code == 400


def test_the_location_of_a_new_binding_deletes_it(mgmt, vhost, inside):
    inside.queue_declare("q", durable=True)
    ends = f"/api/bindings/{vhost}/e/amq.direct/q"
    location = mgmt.post(f"{ends}/q", json={"routing_key": "a/b c"}).headers["Location"]
    assert [mgmt.delete(f"{ends}/{location}").status_code for _ in range(2)] == [204, 404]


def test_a_vhosts_definitions_round_trip(mgmt, vhost, inside):
    inside.exchange_declare("x", "headers", durable=True)
    inside.queue_declare("q", durable=True, arguments={"x-max-length": 3})
    inside.queue_bind("q", "x", "k", {"x-match": "any", "a": 1})
    for kind in ("policies", "operator-policies"):
        assert mgmt.put(f"/api/{kind}/{vhost}/p", json={"pattern": "^q$", "definition": {"max-length": 2}}).ok
    before = mgmt.get(f"/api/definitions/{vhost}").json()
    for path in ("queues/{}/q", "exchanges/{}/x", "policies/{}/p", "operator-policies/{}/p"):
        assert mgmt.delete("/api/" + path.format(vhost)).status_code == 204
    assert mgmt.post(f"/api/definitions/{vhost}", json=before).status_code == 204
    assert mgmt.get(f"/api/definitions/{vhost}").json() == before
    assert [len(before[kind]) for kind in ("queues", "exchanges", "bindings", "policies", "parameters")] == [1] * 5


@pytest.mark.beyond
class TestBeyond:
    @pytest.mark.parametrize(
        ("method", "path", "body", "status", "cause"),
        [
            ("POST", "overview", None, 405, "Allow"),
            ("GET", "queues/%FF", None, 400, "UTF-8"),
            ("PUT", "queues/{}/" + "n" * 256, {}, 400, "255"),
            ("PUT", "queues/{}/q", {"durable": 7}, 400, "durable"),
            ("PUT", "queues/{}/q", {"arguments": {"k" * 256: 1}}, 400, "255"),
            ("PUT", "queues/{}/q", {"padding": "x" * 2**20}, 400, "1048576"),
            ("PUT", "users/{}", {"password": 314159, "tags": ""}, 400, "password: expected a string"),
            ("PUT", "policies/{}/p", {"pattern": "(", "definition": {"expires": 1}}, 400, "pattern"),
            ("PUT", "parameters/shovel/{}/s", {}, 400, "does not support"),
        ],
        ids=lambda value: str(value)[:20],
    )
    def test_a_wrong_request_is_told_the_cause(self, mgmt, vhost, method, path, body, status, cause):
        response = mgmt.request(method, "/api/" + path.format(vhost), json=body)
        assert response.status_code == status
        assert cause in response.json()["reason"]

    def test_a_page_of_another_site_changes_nothing(self, mgmt, vhost):
        assert mgmt.delete(f"/api/vhosts/{vhost}", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 401
        assert mgmt.get(f"/api/vhosts/{vhost}").ok

    def test_a_failed_sign_in_waits(self, mgmt):
        watch = kit.Stopwatch()
        assert mgmt.get("/api/whoami", auth=(wire.USER, "wrong")).status_code == 401
        assert watch.has_run(1000)

    def test_deaths_are_counted_and_no_policy_reaches_the_unrouted_queue(self, mgmt, vhost, inside):
        assert mgmt.put(f"/api/policies/{vhost}/p", json={"pattern": "", "definition": {"max-length": 0}}).ok
        inside.confirm_delivery()
        for queue, arguments in (("plain", {}), ("astray", {"x-dead-letter-exchange": "missing"})):
            inside.queue_declare(queue, durable=True, arguments=arguments)
            kit.publish(inside, queue)
        queues = {queue["name"]: queue for queue in mgmt.get(f"/api/queues/{vhost}").json()}
        counted = [
            [queues[name]["dead_letter_stats"][key] for key in ("maxlen", "dropped", "unrouted")]
            for name in ("plain", "astray")
        ]
        assert counted == [[1, 1, 0], [1, 0, 1]]
        assert queues["amq.restante.unrouted"]["policy"] is None
        # The desk takes the letter from there, once it has noticed the virtual host.
        path = f"/api/v1/letters?vhost={vhost}"
        (letter,) = kit.wait_until(lambda: mgmt.get(path).json()["items"], 25, "the unrouted letter")
        assert (letter["queue"], letter["taken_from"]) == ("astray", "amq.restante.unrouted")

    def test_a_policy_sets_delayed_retry(self, mgmt, vhost, inside):
        inside.queue_declare("q", durable=True)
        definition = {"delayed-retry-type": "all", "delayed-retry-min": 300}
        assert mgmt.put(f"/api/policies/{vhost}/p", json={"pattern": "^q$", "definition": definition}).ok
        kit.publish(inside, "q")
        watch = kit.Stopwatch()
        kit.reject_next(inside, "q", requeue=True)
        kit.get(inside, "q")
        assert watch.has_run(300)

    @pytest.mark.parametrize(
        ("kind", "invalid"),
        [
            ("queues", {"name": "culprit", "arguments": {"x-message-ttl": "soon"}}),
            ("exchanges", {"name": "culprit", "durable": "perhaps"}),
            ("policies", {"name": "culprit", "pattern": "", "definition": {"max-lenght": 1}}),
            ("bindings", {"source": "amq.direct", "destination": "culprit", "destination_type": "queue"}),
        ],
    )
    def test_an_invalid_object_refuses_all_definitions(self, mgmt, vhost, kind, invalid):
        definitions = {"queues": [{"name": "sound"}]}
        definitions.setdefault(kind, []).append(invalid)
        response = mgmt.post(f"/api/definitions/{vhost}", json=definitions)
        assert response.status_code == 400
        assert "culprit" in response.json()["reason"]
        assert mgmt.get(f"/api/queues/{vhost}/sound").status_code == 404

    def test_unsupported_definitions_are_skipped_and_listed(self, mgmt, vhost):
        definitions = {
            "queues": [{"name": "sound"}, {"name": "log", "arguments": {"x-queue-type": "stream"}}],
            "exchanges": [{"name": "hash", "type": "x-consistent-hash"}],
            "bindings": [{"source": "hash", "destination": "sound", "destination_type": "queue"}],
            "parameters": [{"name": "move", "component": "shovel", "value": {}}],
            "policies": [{"name": "ha", "pattern": "", "definition": {"ha-mode": "all", "max-length": 4}}],
        }
        skipped = mgmt.post(f"/api/definitions/{vhost}", json=definitions).json()["skipped"]
        assert sorted(item["name"] for item in skipped) == ["ha", "hash", "hash -> sound", "log", "move"]
        assert mgmt.get(f"/api/queues/{vhost}/sound").json()["effective_policy_definition"] == {"max-length": 4}
