"""Fixtures for real consumers whose letters the desk sends back. Each case runs on both brokers, as in tests/desk.

An application here reads AMQP_URL, sends itself order 1042, and then consumes. Its handler adds a line to the file that
ATTEMPTS names, and fails until the file that FIXED names exists.
"""

import os

import pytest

pytest.register_assert_rewrite("rig")

import kit
from rig import Desk, Rabbit, wait_until


@pytest.fixture(params=["built_in", "rabbitmq"])
def desk(request, tmp_path_factory):
    """A desk that has not started yet. Ask for it before `application`, so that it outlives the consumer."""
    rabbit = None
    if request.param == "rabbitmq":
        assert {"AMQP_URL", "MGMT_URL"} <= os.environ.keys(), "set AMQP_URL and MGMT_URL, or run `scripts/test replays`"
        rabbit = Rabbit(kit.AMQP_URL, kit.MGMT_URL)
    desk = Desk(tmp_path_factory.mktemp("desk"), rabbit)
    yield desk
    desk.close()


class Application:
    def __init__(self, launch, directory):
        self.launch, self.log, self.fixed = launch, directory / "attempts", directory / "fixed"
        self.log.touch()

    def start(self, url, command):
        self.process, _ = self.launch(*command, AMQP_URL=url, ATTEMPTS=str(self.log), FIXED=str(self.fixed))

    def fix(self):
        self.fixed.touch()

    @property
    def attempts(self):
        return self.log.read_text().splitlines()

    def wait_for_attempts(self, count):
        def have_been_made():
            assert self.process.poll() is None, "the application has ended"
            return len(self.attempts) >= count

        wait_until(have_been_made, f"{count} attempts", timeout=60)


@pytest.fixture
def application(launch, tmp_path):
    return Application(launch, tmp_path)
