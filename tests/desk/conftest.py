"""Fixtures for the desk's black-box tests. Each case runs on the built-in broker (`serve`) and on RabbitMQ (`attach`).

RESTANTE_BIN names the binary, and AMQP_URL and MGMT_URL a RabbitMQ on which its user is an administrator.
`-k built_in` needs no RabbitMQ.

The ledger is SQLite, but on RabbitMQ a case marked `on_postgres` has PostgreSQL; DESK_LEDGER=postgres or =sqlite
chooses for all. POSTGRES_URL names a server, on which each desk leaves a schema. Without it, a private one is started.
"""

import contextlib
import os
import uuid

import pytest

pytest.register_assert_rewrite("broker", "fixes", "kit", "receivers", "rig")

import kit
from broker import BINARY
from receivers import Receiver
from rig import KEEP, Desk, Node, Postgres, Rabbit

ENGINES = ["built_in", "rabbitmq"]


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("only")
        metafunc.parametrize("engine", only.args if only else ENGINES)


@pytest.fixture(scope="session")
def new_ledger():
    """A factory of URLs of empty PostgreSQL ledgers."""
    with contextlib.ExitStack() as stack:
        url = os.environ.get("POSTGRES_URL") or stack.enter_context(Postgres()).url
        yield lambda: f"{url}{'&' if '?' in url else '?'}schema=desk_{uuid.uuid4().hex[:12]}"


@pytest.fixture
def new_desk(request, engine, tmp_path_factory):
    """A factory of desks that have not started yet.

    On RabbitMQ each has a new virtual host, or that of the desk `beside`; `on` is a node other than the shared one.
    """
    assert BINARY.is_file(), f"{BINARY} is missing; run `cargo build` or set RESTANTE_BIN"
    is_marked = engine == "rabbitmq" and request.node.get_closest_marker("on_postgres")
    ledger = os.environ.get("DESK_LEDGER", "postgres" if is_marked else "sqlite")
    new_url = request.getfixturevalue("new_ledger") if ledger == "postgres" else lambda: None

    def make(beside=None, on=None):
        rabbit = vhost = None
        if beside:
            rabbit, vhost = beside.rabbit, beside.vhost
        elif engine == "rabbitmq":
            is_named = on or {"AMQP_URL", "MGMT_URL"} <= os.environ.keys()
            assert is_named, "set AMQP_URL and MGMT_URL, or run `scripts/test desk`, which starts a RabbitMQ"
            rabbit = on or Rabbit(kit.AMQP_URL, kit.MGMT_URL)
        desk = Desk(tmp_path_factory.mktemp("desk"), rabbit, vhost)
        desk.ledger_url = new_url()
        request.addfinalizer(desk.close)
        return desk

    return make


@pytest.fixture
def desk(new_desk):
    """A desk that has not started yet. Declare what it should find, and then call `desk.start(configuration)`."""
    return new_desk()


@pytest.fixture
def node():
    """A running RabbitMQ of the test's own, to stop or kill. Ask for it before `new_desk`. It costs seconds of CPU."""
    with Node() as started:
        yield started


@pytest.fixture
def receiver(request):
    """A factory of local receivers of alerts, by default webhooks. One whose rules were broken fails the test."""

    def make(kind=Receiver, *arguments):
        made = kind(*arguments)
        request.addfinalizer(made.close)
        return made

    return make


@pytest.fixture
def shop(desk):
    """A running desk that keeps for review whatever dies in `orders` or `mails`, by way of the queue `dead`."""
    desk.declare_queue("orders", dead="dead")
    desk.declare_queue("mails", dead="dead")
    return desk.start(KEEP)
