"""Which looks at a queue are refused, and that a forced one loses nothing."""

import subprocess
import time

import pytest

import kit
from relay import Relay
from rig import signed, wait_until

QUORUM = {"x-queue-type": "quorum"}
PEEK, PRUNE = ("queue", "peek", "jobs"), ("queue", "prune", "jobs", "--older-than", "24h")
LOOKS = [(*PEEK, "--limit", "3"), PEEK, (*PRUNE, "--dry-run"), (*PRUNE, "--yes")]
TEN = [b"%d" % number for number in range(10)]
#: More than the built-in broker prunes in place.
MANY = 10_001

rabbitmq = pytest.mark.only("rabbitmq")


def fill(desk, arguments, bodies=TEN, **properties):
    desk.declare_queue("jobs", arguments=arguments)
    for body in bodies:
        desk.publish("jobs", body, **properties)


def requeue_all(desk, count, times):
    """As a consumer that crashes does."""
    for _ in range(times):
        channel, got = desk.channel(), []
        channel.basic_qos(prefetch_count=count)
        channel.basic_consume("jobs", lambda *delivery, got=got: got.append(delivery))
        kit.wait_until(lambda channel=channel, got=got: channel.connection.process_data_events() or len(got) == count)
        channel.connection.close()
        kit.wait_for_depth(desk.amqp, "jobs", count)


def limit_length(desk, most):
    """Leaves the queue over its limit, if it holds more."""
    policy = {"pattern": "^jobs$", "definition": {"max-length": most, "overflow": "reject-publish"}}
    desk.management.call("PUT", f"/policies/{desk.quoted_vhost}/short", policy)


def forced_looks(desk):
    return [(entry["user"], entry["count"]) for entry in desk.rows("audit") if entry["action"] == "force look"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"x-max-length": 10, "x-message-ttl": 600_000, "x-expires": 600_000, "x-max-priority": 5},
        {"x-max-length": 10, "x-overflow": "reject-publish", "x-single-active-consumer": True},
        {"x-delayed-retry-type": "all", "x-delayed-retry-min": 60_000},
    ],
    ids=["drop-head", "reject-publish", "retry"],
)
def test_a_reader_needs_no_flag_for_a_classic_queue(desk, arguments):
    desk.start("")
    fill(desk, arguments)
    reader = desk.add_user(configure="", write="")

    for look in LOOKS:
        assert "warning" not in desk.run(*look, account=reader).stderr
    desk.run(*PEEK, "--force", account=reader)

    assert kit.bodies(desk.drain("jobs")) == TEN
    assert forced_looks(desk) == []


@rabbitmq
@pytest.mark.parametrize("limit", [{}, {"x-delivery-limit": -1}], ids=["default", "unlimited"])
def test_a_look_at_a_quorum_queue_is_refused_and_takes_nothing(desk, limit):
    fill(desk, QUORUM | limit)
    desk.start()

    for look in LOOKS:
        refusal = desk.run(*look, status=1).stderr
        assert "'jobs' is a quorum queue" in refusal
        assert "--force" in refusal
    assert desk.api.post("/queues/peek", json={"queue": "jobs"}).status_code == 409

    assert [(it.body, it.method.redelivered) for it in desk.drain("jobs")] == [(body, False) for body in TEN]
    assert desk.rows(*PEEK) == []
    assert forced_looks(desk) == []


@rabbitmq
@pytest.mark.parametrize("is_single", [False, True], ids=["shared", "single active"])
def test_a_look_beside_a_consumer_is_refused(desk, is_single):
    fill(desk, {"x-single-active-consumer": is_single})
    desk.start()
    channel = desk.channel()
    channel.basic_qos(prefetch_count=1)
    channel.basic_consume("jobs", lambda *_: None)
    kit.wait_for_depth(desk.amqp, "jobs", 9)

    if is_single:
        assert "single active consumer" in desk.run(*PEEK, "--force", status=1).stderr
        return
    assert "has 1 consumer" in desk.run(*PEEK, status=1).stderr
    peek = desk.api.call("POST", "/queues/peek", {"queue": "jobs", "limit": 2, "force": True})
    assert [row["message"]["body"] for row in peek["messages"]] == ["1", "2"]
    assert forced_looks(desk) == [(desk.account[0], 2)]


@rabbitmq
def test_forced_looks_leave_a_consumer_its_last_requeue(desk):
    fill(desk, QUORUM | {"x-delivery-limit": 3}, [b"only"], headers={"CC": ["bystander"]}, user_id=desk.account[0])
    desk.declare_queue("bystander")
    desk.start()
    reader = desk.add_user(configure="", write="")

    for _ in range(3):
        assert len(desk.rows(*PEEK, "--force", account=reader)) == 1
    requeue_all(desk, 1, times=1)

    assert kit.bodies(desk.drain("jobs")) == [b"only"]
    assert (desk.depth("bystander"), desk.letters()) == (0, [])
    assert forced_looks(desk) == [(reader[0], 1)] * 3


@rabbitmq
def test_a_forced_prune_copies_what_has_no_delivery_left_and_keeps_the_order(desk):
    fill(desk, QUORUM | {"x-delivery-limit": 2}, TEN[:4])
    requeue_all(desk, 4, times=2)
    desk.publish("jobs", b"old", timestamp=int(time.time()) - 200_000)
    # More acknowledgements than RabbitMQ passes on to a quorum queue at once.
    later = [b"later %d" % number for number in range(200)]
    for body in later:
        desk.publish("jobs", body)
    desk.start()

    (report,) = desk.rows(*PRUNE, "--yes", "--force")

    assert report["counts"].items() >= {"old": 1, "copied": 204, "kept_in_ledger": 0}.items()
    assert kit.bodies(desk.drain("jobs")) == TEN[:4] + later
    assert desk.letters() == []


@rabbitmq
@pytest.mark.on_postgres
@pytest.mark.parametrize("look", [PEEK, (*PRUNE, "--yes")], ids=["peek", "prune"])
def test_what_an_overfull_queue_does_not_take_back_becomes_a_letter(desk, look):
    fill(desk, QUORUM | {"x-delivery-limit": 2})
    requeue_all(desk, 10, times=2)
    limit_length(desk, 5)
    desk.start()

    for _ in range(2):
        desk.run(*PEEK, "--limit", "2", "--force")
    done = desk.run(*look, "--force")

    letters = desk.letters()
    assert len(letters) >= 4, done.stderr
    assert {(it["state"], it["queue"], it["reason"]) for it in letters} == {("review", "jobs", "delivery_limit")}
    assert "could not put it back" in letters[0]["problem"]
    left = kit.bodies(desk.drain("jobs"))
    desk.management.call("DELETE", f"/policies/{desk.quoted_vhost}/short")
    desk.run("letters", "replay", "--queue", "jobs", "--yes")
    assert sorted(left + [desk.get("jobs").body for _ in letters]) == TEN
    assert desk.depth("jobs") == 0


class RationedRelay(Relay):
    """Answers only as many further connections as `ration` says."""

    ration = float("inf")

    async def forward(self, *ends):
        self.frozen, self.ration = self.ration <= 0, self.ration - 1
        await super().forward(*ends)


@rabbitmq
def test_a_message_with_no_delivery_left_outlives_a_desk_that_dies_while_it_looks(desk):
    fill(desk, QUORUM | {"x-delivery-limit": 1})
    requeue_all(desk, 10, times=1)
    with RationedRelay(desk.rabbit.address) as relay:
        desk.attach_url = f"amqp://{signed(desk.account)}@127.0.0.1:{relay.port}/{desk.quoted_vhost}"
        desk.start()
        wait_until(lambda: any(queue["consuming"] for queue in desk.api.call("GET", "/status")["queues"]))
        # One to take the messages, and none to publish their copies.
        relay.ration = 1
        with subprocess.Popen(desk.command_line(*PEEK, "--force"), stderr=subprocess.DEVNULL):
            desk.wait_for_letters(10, state="review")
            desk.kill()

    desk.attach_url = None
    desk.start()
    desk.run("letters", "replay", "--queue", "jobs", "--yes")
    assert [desk.get("jobs").body for _ in TEN] == TEN
    assert desk.depth("jobs") == 0


@pytest.mark.only("built_in")
def test_the_built_in_broker_prunes_in_place(desk):
    desk.start("")
    fill(desk, QUORUM | {"x-delivery-limit": 0})
    desk.publish("jobs", b"old", timestamp=int(time.time()) - 200_000)

    assert "Removed 1 message" in desk.run(*PRUNE, "--yes", account=desk.add_user("", configure="", write="")).stdout

    assert [(it.body, it.method.redelivered) for it in desk.drain("jobs")] == [(body, False) for body in TEN]


@pytest.mark.only("built_in")
def test_a_prune_that_is_too_large_for_that_must_be_forced_there_too(desk):
    desk.start("")
    fill(desk, QUORUM | {"x-delivery-limit": 0}, [])
    channel = desk.amqp.connection.channel()
    for number in range(MANY):
        channel.basic_publish("", "jobs", b"%d" % number)
    kit.wait_for_depth(channel, "jobs", MANY)
    limit_length(desk, MANY - 3)

    assert "delivery limit of 0" in desk.run(*PRUNE, "--dry-run", status=1).stderr
    (report,) = desk.rows(*PRUNE, "--yes", "--force")

    assert report["counts"].items() >= {"copied": MANY - 3, "kept_in_ledger": 3}.items()
    assert (desk.depth("jobs"), len(desk.letters())) == (MANY - 3, 3)
