"""Replays: stored jobs with a rate, canaries and a fixed set of letters."""

import signal
import subprocess
import time

import pytest

import kit
from broker import ENVIRONMENT
from rig import DEADLINE, forged_death, wait_until

pytestmark = pytest.mark.on_postgres


def numbered(count, error="timeout", first=0):
    return [(b"%d" % number, {"x-error": f"{error} {number}"}) for number in range(first, first + count)]


def numbers(messages):
    return [int(message.body) for message in messages]


def in_review(desk, messages, queue="orders"):
    before = len(desk.letters())
    desk.fail_all(queue, messages)
    desk.wait_for_letters(before + len(messages))


def start_replay(desk, **options):
    job = desk.api.call("POST", "/replays", {"letters": {"filter": {"queue": "orders"}}, "options": options})
    return f"/replays/{job['id']}"


def wait_for_job(desk, path, condition):
    return wait_until(lambda: condition(job := desk.api.call("GET", path)) and job, "the replay")


def test_a_replay_sends_one_group_in_order_and_returns_when_it_is_done(shop):
    in_review(shop, numbered(30) + numbered(5, "declined", first=100))
    timeouts, _ = shop.rows("letters", "groups")
    shop.run("letters", "replay", "--cause", timeouts["cause"], "--dry-run")
    assert shop.depth("orders") == 0

    shop.run("letters", "replay", "--cause", timeouts["cause"], "--limit", "10", "--yes")
    assert numbers(shop.drain("orders")) == list(range(10))
    shop.run("letters", "replay", "--cause", timeouts["cause"], "--yes")
    assert numbers(shop.drain("orders")) == list(range(10, 30))
    assert [group["count"] for group in shop.rows("letters", "groups")] == [5]
    assert len(shop.letters("--state", "sent")) == 30


def test_a_replayed_letter_that_dies_again_is_the_same_letter(shop):
    in_review(shop, numbered(1))
    (letter,) = shop.letters()
    shop.run("letters", "replay", letter["id"], "--yes")
    shop.run("letters", "replay", letter["id"], "--yes", status=1)
    shop.reject("orders")
    shop.wait_for_letters(1, id=letter["id"], state="review", deaths=2, replays=1)
    assert shop.depth("orders") == 0


def test_to_names_another_queue_which_must_exist(shop):
    in_review(shop, numbered(2))
    assert "typo" in shop.run("letters", "replay", "--queue", "orders", "--to", "typo", "--yes", status=1).stderr
    shop.run("letters", "replay", "--queue", "orders", "--to", "mails", "--yes")
    assert (numbers(shop.drain("mails")), shop.depth("orders")) == ([0, 1], 0)


def test_a_rate_bursts_at_most_one_seconds_worth(shop):
    in_review(shop, numbered(60))
    clock, path = kit.Stopwatch(), start_replay(shop, rate=20)

    def has_all():
        arrived = shop.depth("orders")
        assert arrived <= 20 + 20 * clock.ms / 1000
        return arrived == 60

    kit.wait_until(has_all, DEADLINE, "all letters")
    wait_for_job(shop, path, lambda job: (job["state"], job["sent"]) == ("done", 60))
    for wrong in ("0", "-1", "fast", "nan"):
        shop.run("letters", "replay", "--queue", "orders", f"--rate={wrong}", "--yes", status=2)


def test_a_replay_touches_only_the_letters_that_were_in_the_group_at_its_start(shop):
    in_review(shop, numbered(30))
    (group,) = shop.rows("letters", "groups")
    command = shop.command_line("letters", "replay", "--cause", group["cause"], "--rate", "10", "--yes")
    with subprocess.Popen(command, env=ENVIRONMENT) as replay:
        # Each replayed letter dies again and rejoins the group, and a new one arrives with it.
        replayed = []
        for number in range(100, 130):
            replayed.append(message := shop.reject("orders"))
            headers = {"x-death": [forged_death("orders")], "x-error": message.headers["x-error"]}
            shop.publish("dead", b"%d" % number, headers=headers)
        assert replay.wait(DEADLINE) == 0

    assert numbers(replayed) == list(range(30))
    letters = shop.wait_for_letters(60, "--cause", group["cause"], state="review")
    assert sorted(letter["replays"] for letter in letters) == [0] * 30 + [1] * 30
    assert shop.depth("orders") == 0


def test_a_canary_that_dies_stops_the_replay(shop):
    in_review(shop, numbered(10))
    command = shop.command_line("letters", "replay", "--queue", "orders", "--canary", "2", "--yes")
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as replay:
        assert numbers([shop.get("orders"), shop.reject("orders")]) == [0, 1]
        _, complaint = replay.communicate(timeout=DEADLINE)
    assert replay.returncode == 1
    assert "canar" in complaint
    shop.wait_for_letters(9, "--state", "review")
    assert shop.depth("orders") == 0


def test_the_rest_follow_canaries_that_live(shop):
    in_review(shop, numbered(10))
    clock, path = kit.Stopwatch(), start_replay(shop, canary=2, canary_wait="1s")
    assert numbers([shop.get("orders") for _ in range(3)]) == [0, 1, 2]
    assert clock.has_run(1000)
    wait_for_job(shop, path, lambda job: (job["state"], job["sent"]) == ("done", 10))


def test_a_replay_can_be_paused_across_a_restart_resumed_and_cancelled(shop):
    in_review(shop, numbered(100))
    path = start_replay(shop, rate=5)
    wait_for_job(shop, path, lambda job: job["sent"])
    shop.api.call("POST", f"{path}/pause")
    shop.wait_for_letters(0, "--state", "waiting")
    paused_at = shop.depth("orders")
    shop.restart()
    time.sleep(1)
    assert (shop.api.call("GET", path)["state"], shop.depth("orders")) == ("paused", paused_at)

    shop.api.call("POST", f"{path}/resume")
    wait_for_job(shop, path, lambda job: job["sent"] > paused_at)
    shop.api.call("POST", f"{path}/cancel")
    shop.wait_for_letters(0, "--state", "waiting")
    job = shop.api.call("GET", path)
    assert (job["state"], numbers(shop.drain("orders"))) == ("cancelled", list(range(job["sent"])))
    assert len(shop.letters("--state", "review")) == 100 - job["sent"] > 0
    assert shop.api.post(f"{path}/resume").status_code == 409
    actions = [entry["action"] for entry in shop.api.call("GET", "/audit")["items"]]
    assert actions == ["cancel", "resume", "pause", "replay"]


def test_a_replay_goes_on_after_a_crash(shop):
    in_review(shop, numbered(60))
    path = start_replay(shop, rate=20)
    wait_for_job(shop, path, lambda job: job["sent"])
    shop.restart(signal.SIGKILL)
    wait_for_job(shop, path, lambda job: job["state"] == "done")
    sends = {(int(message.body), message.headers["x-restante-id"]) for message in shop.drain("orders")}
    assert sorted(number for number, _ in sends) == list(range(60))


def test_two_replays_of_the_same_letters_send_each_once(shop):
    in_review(shop, numbered(40))
    for path in [start_replay(shop, rate=20) for _ in range(2)]:
        wait_for_job(shop, path, lambda job: job["state"] == "done")
    assert sorted(numbers(shop.drain("orders"))) == list(range(40))


def test_a_canary_is_waited_for_until_a_consumer_has_dealt_with_it(shop):
    in_review(shop, numbered(5))
    path = start_replay(shop, canary=1, canary_wait="100ms")
    canary = shop.get("orders", auto_ack=False)
    time.sleep(1)
    assert shop.api.call("GET", path)["waiting_for"] == "a consumer of orders to handle its canaries"
    shop.amqp.basic_reject(canary.tag, requeue=False)
    wait_for_job(shop, path, lambda job: (job["state"], job["sent"]) == ("stopped", 1))

    shop.run("replays", "resume", path.split("/")[-1])
    assert numbers([shop.get("orders") for _ in range(4)]) == [1, 2, 3, 4]
    wait_for_job(shop, path, lambda job: job["state"] == "done")


def test_when_healed_probes_with_different_letters_and_then_sends_each_once(shop):
    in_review(shop, numbered(12))
    replay = ["letters", "replay", "--queue", "orders", "--yes"]
    shop.run(*replay, "--probe-every", "1s", status=2)
    shop.run(*replay, "--when-healed", "--canary", "1", status=2)
    with subprocess.Popen(
        shop.command_line(*replay, "--when-healed", "--probe-every", "300ms"), env=ENVIRONMENT
    ) as run:
        clock = kit.Stopwatch()
        assert numbers([shop.reject("orders") for _ in range(3)]) == [0, 1, 2]
        assert clock.has_run(600)
        assert numbers([shop.get("orders") for _ in range(12)]) == [*range(3, 12), 0, 1, 2]
        assert run.wait(DEADLINE) == 0
    (job,) = shop.rows("replays", "list")
    assert (job["state"], job["sent"], job["died_again"], shop.depth("orders")) == ("done", 12, 3, 0)
