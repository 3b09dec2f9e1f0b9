"""`restante protect`: by policy, with every other key kept, and undone exactly."""

import hashlib

import pytest

from rig import wait_until

KEEP = '[[rule]]\nmatch = { reason = "rejected" }\nkeep = true\n'


def policies(desk):
    return {policy["name"]: policy for policy in desk.management.call("GET", f"/policies/{desk.quoted_vhost}")}


def set_policy(desk, name, pattern, priority, definition):
    policy = {"pattern": pattern, "priority": priority, "definition": definition}
    desk.management.call("PUT", f"/policies/{desk.quoted_vhost}/{name}", policy)


def in_force(desk):
    """By the broker's own word. Without statistics, RabbitMQ names the policy that applies right now."""
    queues = desk.management.call("GET", f"/queues/{desk.quoted_vhost}", disable_stats="true")
    known = policies(desk)
    users = {name: policy["definition"] for name, policy in known.items() if name != "restante.own-queues"}
    return {queue["name"]: users.get(queue.get("policy"), {}) for queue in queues}


def test_it_plans_protects_keeps_every_key_and_is_undone(desk):
    desk.start(KEEP)
    for name in ("shop.plain", "shop.small", "shop.routed", "shopXother", "bank.small"):
        desk.declare_queue(name)
    desk.declare_queue("shop.own", dead="shop.bin")
    set_policy(desk, "small", "small$", 0, {"max-length": 1})
    set_policy(desk, "routed", "routed", 1, {"dead-letter-exchange": "shop.bin.dlx"})
    set_policy(desk, "unused", r"^shop\.(?=later)", 1, {"message-ttl": 60_000})
    before = policies(desk)

    plan = {row["queue"]: row["outcome"] for row in desk.rows("protect", "shop.*", "--dry-run")}
    assert plan == {
        "shop.bin": "dead_letter_queue",
        "shop.own": "own_arguments",
        "shop.plain": "protected",
        "shop.routed": "own_policy",
        "shop.small": "protected",
    }
    unasked = desk.run("protect", "shop.*", status=2)
    assert "shop.own" in unasked.stdout
    assert "--yes" in unasked.stderr
    assert policies(desk) == before

    desk.run("protect", "shop.*", "--yes")
    for name in ("shop.new", "shop.later", "shop.new.dlq"):
        desk.declare_queue(name)
    to_desk = {"dead-letter-exchange": "restante.dead-letters"}
    expected = {
        "shop.plain": to_desk,
        "shop.new": to_desk,
        "shop.small": to_desk | {"max-length": 1},
        "shop.later": to_desk | {"message-ttl": 60_000},
        "shop.routed": {"dead-letter-exchange": "shop.bin.dlx"},
        "bank.small": {"max-length": 1},
    } | {name: {} for name in ("shopXother", "shop.bin", "shop.new.dlq", "restante.dead-letters")}
    assert in_force(desk).items() >= expected.items()
    assert policies(desk).items() >= before.items()

    desk.fail("shop.new")
    for body in (b"pushed out", b"stays"):
        desk.publish("shop.small", body)
    letters = desk.wait_for_letters(2)
    assert {(letter["queue"], letter["reason"]) for letter in letters} == {
        ("shop.new", "rejected"),
        ("shop.small", "maxlen"),
    }
    desk.run("letters", "replay", "--queue", "shop.new", "--yes")
    desk.get("shop.new")

    protected = policies(desk)
    assert "Nothing to do" in desk.run("protect", "shop.*").stderr
    assert policies(desk) == protected

    desk.run("protect", "shop.*", "--undo", "--yes")
    assert policies(desk) == before
    trail = [
        (entry["action"], entry["count"])
        for entry in desk.api.call("GET", "/audit")["items"]
        if "shop.*" in entry["subject"]
    ]
    assert trail == [("unprotect", 4), ("protect", 2)]


def test_a_glob_of_everything_spares_the_desk_and_follows_a_changed_policy(desk):
    desk.start("")
    desk.declare_queue("orders")
    set_policy(desk, "all", "^orders", 0, {"max-length": 5})
    desk.run("protect", "*", "--yes")
    assert in_force(desk)["restante.dead-letters"] == {}
    assert desk.rows("doctor") == []

    set_policy(desk, "all", "^orders", 0, {"max-length": 7})
    changed = {"max-length": 7, "dead-letter-exchange": "restante.dead-letters"}
    wait_until(lambda: in_force(desk)["orders"] == changed)
    assert desk.rows("doctor") == []


@pytest.mark.only("rabbitmq")
def test_a_desk_that_may_set_no_policy_says_that_a_copy_is_out_of_date(desk):
    desk.attach_url = desk.amqp_url_of(desk.add_user("management"))
    desk.start("").declare_queue("orders")
    set_policy(desk, "all", "^orders", 0, {"max-length": 5})
    desk.run("protect", "*", "--yes", account=desk.account)

    set_policy(desk, "all", "^orders", 0, {"max-length": 7})
    assert "policymaker" in wait_until(lambda: desk.api.call("GET", "/status")["problems"])[0]["message"]
    [finding] = desk.rows("doctor")
    assert (finding["check"], finding["subject"]) == ("hidden_policy", "orders")
    assert finding["fix"].startswith("restante protect '*'")
    desk.run("protect", "*", "--yes", account=desk.account)
    assert in_force(desk)["orders"] == {"max-length": 7, "dead-letter-exchange": "restante.dead-letters"}
    assert desk.rows("doctor") == []


def test_a_glob_is_no_regular_expression_and_only_a_policymaker_may_use_it(desk):
    desk.start("")
    matching, others = ["a+(b)[ж]:1", "a+(b)[x]:$"], ["aa(b)[x]:1", "a+(b)[xy]:1", "a+(b)[ж]:"]
    for name in matching + others:
        desk.declare_queue(name)
    glob, before = "a+(b)[?]:?", policies(desk)

    for flag in ("--dry-run", "--yes"):
        assert "policymaker" in desk.run("protect", glob, flag, account=desk.add_user("management"), status=1).stderr
    stranger = desk.add_user("policymaker", vhost=desk.add_vhost())
    desk.run("protect", glob, "--yes", account=stranger, status=1)
    assert policies(desk) == before

    policymaker = desk.add_user("policymaker")
    desk.run("protect", glob, "--yes", account=policymaker)
    assert sorted(name for name, definition in in_force(desk).items() if definition) == sorted(matching)
    assert desk.api.call("GET", "/audit")["items"][0]["user"] == policymaker[0]


def test_no_pattern_is_longer_than_rabbitmq_takes_however_many_queues_are_left_out(desk):
    desk.start("")
    services = [f"shop.{hashlib.sha256(bytes([number])).hexdigest()}ж" for number in range(30)]
    for name in services:
        desk.declare_queue(name)
        desk.declare_queue(f"{name}_error")
    before = policies(desk)

    def is_in_force(keys):
        found = in_force(desk)
        return all(
            (found[name], found[f"{name}_error"]) == (keys | {"dead-letter-exchange": "restante.dead-letters"}, keys)
            for name in services
        )

    desk.run("protect", "shop.*", "--yes")
    assert is_in_force({})
    set_policy(desk, "small", "^shop", 0, {"max-length": 5})
    wait_until(lambda: is_in_force({"max-length": 5}), "the desk to copy the policy")
    assert max(len(policy["pattern"].encode()) for policy in policies(desk).values()) <= 1024
    assert "Nothing to do" in desk.run("protect", "shop.*").stderr
    assert [finding for finding in desk.rows("doctor") if finding["check"] == "hidden_policy"] == []

    desk.run("protect", "shop.*", "--undo", "--yes")
    assert policies(desk).keys() == before.keys() | {"small"}


def test_it_warns_of_nservicebus_and_the_policy_that_it_advises_lifts_the_limit(desk):
    desk.start("")
    assert "NServiceBus" in desk.run("protect", "Sales*", "--yes").stderr
    set_policy(desk, "unlimited", "^Sales$", 0, {"delivery-limit": -1})
    wait_until(lambda: "restante.protect:Sales*:unlimited" in policies(desk))

    desk.declare_queue("Sales", arguments={"x-queue-type": "quorum"})

    path = f"/queues/{desk.quoted_vhost}/Sales"
    wait_until(lambda: desk.management.call("GET", path).get("delivery_limit") == "unlimited")
    assert in_force(desk)["Sales"]["dead-letter-exchange"] == "restante.dead-letters"
