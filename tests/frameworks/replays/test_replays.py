"""Each framework's own consumer fails, gets its letter back, fails again, and then succeeds."""

import sys
import time
from typing import NamedTuple

import pytest

from broker import ROOT
from rig import wait_until

#: scripts/test makes an environment for each of these, which cannot share the tests' own.
OLD_CELERY_PYTHON = str(ROOT / "target/old-celery/bin/python")
TASKIQ_PYTHON = str(ROOT / "target/taskiq/bin/python")
CELERY = {"celery_current": sys.executable, "celery_5_2": OLD_CELERY_PYTHON}


class Case(NamedTuple):
    command: list[str]
    #: The queue that gets its letters.
    watched: str
    #: A part of its letter's cause.
    cause: str
    #: How often the handler is called before the first letter, and after a replay that fails.
    calls: tuple[int, int]
    #: What the handler notes.
    seen: str = "1042"


CASES = {
    **{
        name: Case([python, "replays/celery_orders.py", "reject"], "dead", "charge", (2, 1))
        for name, python in CELERY.items()
    },
    "dramatiq": Case([sys.executable, "replays/dramatiq_orders.py"], "orders.XQ", "card declined", (2, 1)),
    "nestjs": Case(["node", "replays/node/nestjs.js"], "dead", "order_paid", (1, 1)),
    "rascal": Case(["node", "replays/node/rascal.js"], "dead", "card declined", (2, 2), "1042 from shop by order.paid"),
    "symfony_json": Case(["php", "replays/symfony_orders.php", "json"], "orders_failed", "card declined", (2, 2)),
    "symfony_php": Case(["php", "replays/symfony_orders.php", "php"], "orders_failed", "card declined", (2, 2)),
    "symfony_base64": Case(["php", "replays/symfony_orders.php", "binary"], "orders_failed", "card declined", (2, 2)),
    "taskiq": Case([TASKIQ_PYTHON, "replays/taskiq_orders.py"], "taskiq.dead_letter", "charge", (1, 1)),
}


def declare_shop(desk):
    desk.amqp.exchange_declare("shop", "topic", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("orders", dead="dead"), "shop", "order.paid")


def assert_settled(desk, application, attempts):
    """A second copy, or one more death, would show within this time."""
    time.sleep(1.5)
    assert application.attempts == attempts
    assert [letter["state"] for letter in desk.letters()] == ["sent"]


@pytest.mark.parametrize("name", CASES)
def test_a_replay_that_fails_is_the_same_letter_and_the_next_is_handled(desk, application, name):
    command, watched, cause, (first, again), seen = CASES[name]
    if watched == "dead":
        declare_shop(desk)
    desk.start("[[rule]]\nkeep = true", "--watch", watched)
    application.start(desk.amqp_url, command)
    application.wait_for_attempts(first)
    (letter,) = desk.wait_for_letters(1, state="review", queue="orders", framework=name.split("_")[0])
    assert cause in letter["cause"]

    desk.run("letters", "replay", letter["id"], "--yes")
    application.wait_for_attempts(first + again)
    desk.wait_for_letters(1, state="review", id=letter["id"], queue="orders", cause=letter["cause"])

    application.fix()
    desk.run("letters", "replay", letter["id"], "--yes")
    application.wait_for_attempts(first + again + 1)
    assert_settled(desk, application, [seen] * (first + again + 1))


def test_an_expired_celery_task_is_run_when_it_is_replayed(desk, application):
    declare_shop(desk)
    desk.start("", "--watch", "dead")
    application.fix()
    application.start(desk.amqp_url, [sys.executable, "replays/celery_orders.py", "late"])
    (letter,) = wait_until(desk.letters, "the task to expire", timeout=60)
    assert (letter["reason"], application.attempts) == ("expired", [])
    desk.run("letters", "replay", letter["id"], "--yes")
    application.wait_for_attempts(1)
    assert_settled(desk, application, ["1042"])


@pytest.mark.parametrize("binding", ["alone", "shared"])
@pytest.mark.parametrize("rights", ["all", "narrow"])
@pytest.mark.parametrize("version", CELERY)
def test_celery_can_retry_a_task_that_the_desk_has_retried(desk, application, version, rights, binding):
    declare_shop(desk)
    desk.amqp.queue_bind(desk.declare_queue("audit"), "shop", "order.paid" if binding == "shared" else "order.packed")
    desk.start('[[rule]]\nretry = { attempts = 1, delay = "10ms" }', "--watch", "dead")
    narrow = {"configure": "^$", "write": r"^(shop|amq\.default)$", "read": "^orders$"}
    worker = desk.add_user(**narrow if rights == "narrow" else {})
    application.start(desk.amqp_url_of(worker), [CELERY[version], "replays/celery_orders.py", "retry"])
    application.wait_for_attempts(3)
    assert_settled(desk, application, ["1042"] * 3)
    # As with no desk, a sibling gets the task and Celery's own retry. It must not get the desk's.
    assert [task.headers["retries"] for task in desk.drain("audit")] == ([0, 1] if binding == "shared" else [])
