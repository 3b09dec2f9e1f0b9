"""How the desk reaches its broker: TLS, several nodes, and coming back after an outage."""

import ssl
import time

import pytest
import trustme

from broker import ConfiguredBroker
from relay import Gateway, attach_through
from rig import wait_until

RETRY_ONCE = """
[[watch]]
queue = "dead"

[[rule]]
match = { reason = "rejected" }
retry = { attempts = 1, delay = "50ms" }
"""


def assert_retries(desk, body):
    """The desk takes a letter and sends it back, which needs both of its connections."""
    desk.fail("orders", body)
    # After an outage, an earlier letter may come twice.
    wait_until(lambda: desk.get("orders").body == body, "the retry")


def server_context(authority, name="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


def saved(path, pem, encoding="ascii"):
    path.write_text(pem.bytes().decode(), encoding=encoding, newline="\r\n")
    return path


@pytest.mark.only("rabbitmq")
def test_attach_speaks_tls_and_shows_a_client_certificate(desk):
    authority = trustme.CA()
    context = server_context(authority)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca = saved(desk.directory / "ca.pem", authority.cert_pem, "utf-16")
    own = saved(desk.directory / "own.pem", authority.issue_cert("desk").private_key_and_cert_chain_pem, "utf-8-sig")
    desk.declare_queue("orders", dead="dead")

    with Gateway(desk, context) as gateway:
        attach_through(desk, gateway, query=f"?cacertfile={ca}&certfile={own}")
        desk.start(RETRY_ONCE)
        assert_retries(desk, b"sealed")
        assert len(desk.letters(account=desk.account)) == 1


@pytest.mark.only("rabbitmq")
@pytest.mark.parametrize(
    ("name", "is_trusted", "cause"), [("127.0.0.1", False, "not trusted"), ("other", True, "name")]
)
def test_a_certificate_that_does_not_hold_is_refused_with_the_cause(desk, name, is_trusted, cause):
    authority = trustme.CA()
    ca = saved(desk.directory / "ca.pem", (authority if is_trusted else trustme.CA()).cert_pem)
    desk.declare_queue("orders")

    with Gateway(desk, server_context(authority, name)) as gateway:
        attach_through(desk, gateway, query=f"?cacertfile={ca}")
        desk.start()
        assert cause in desk.run("send", "--key", "orders", "secret", status=1).stderr
        wait_until(lambda: "certificate" in desk.logged(), "the log to say so")
    assert desk.depth("orders") == 0


@pytest.mark.only("rabbitmq")
def test_the_desk_starts_without_its_broker_and_comes_back_after_each_outage(desk):
    desk.declare_queue("orders", dead="dead")
    with Gateway(desk) as gateway:
        attach_through(desk, gateway)
        gateway.cut()
        desk.start(RETRY_ONCE)
        wait_until(lambda: "refused" in desk.logged(), "the log to say so")
        # `x-death` has whole seconds, so a letter from the second in which the watch began counts as old.
        time.sleep(1)

        for body in (b"first", b"second"):
            gateway.open()
            assert_retries(desk, body)
            gateway.cut()


@pytest.mark.only("rabbitmq")
def test_the_desk_moves_on_from_a_node_that_is_silent_or_lost(desk):
    desk.declare_queue("orders", dead="dead")
    with Gateway(desk) as silent, Gateway(desk) as first, Gateway(desk) as second:
        silent.amqp.frozen = True
        silent.http.cut()
        attach_through(desk, silent, first, second)
        desk.start(RETRY_ONCE)
        assert_retries(desk, b"through the first")

        first.cut()
        assert_retries(desk, b"through the second")
        assert len(desk.letters(account=desk.account)) >= 2


@pytest.mark.only("rabbitmq")
def test_a_wrong_port_or_password_is_named_and_the_password_is_not(desk):
    host, port = desk.broker_address
    user, http = desk.account[0], desk.rabbit.management_url.partition("://")[2]
    for url, cause in [
        (f"amqp://{user}:s3cr@t@{http}", "AMQP port"),
        (f"amqps://{user}:s3cr@t@{host}:{port}", "does not speak TLS"),
        (f"amqp://{user}:s3cr@t@{host}:{port}", "password"),
    ]:
        desk.attach_url = f"{url}/{desk.quoted_vhost}"
        desk.start()
        assert cause in desk.run("send", "--key", "orders", "body", status=1).stderr
    refusal = f"at {desk.rabbit.management_url} does not accept the name or password"
    wait_until(lambda: refusal in desk.logged(), "the log to name the management API")
    assert "s3cr" not in desk.logged()


@pytest.mark.only("built_in")
def test_the_built_in_desk_needs_no_listener_that_it_could_use(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(RETRY_ONCE).run("pause")
    desk.fail("orders", b"waiting")
    identity = saved(desk.directory / "own.pem", trustme.CA().issue_cert("other").private_key_and_cert_chain_pem)
    desk.stop()

    closed = ConfiguredBroker(desk.directory)
    closed.file.write_text(RETRY_ONCE)
    closed.flags = ["--data", desk.data, "--amqp", "off", "--amqps", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    closed.flags += ["--tls-certificate", identity, "--tls-key", identity]
    desk.process = closed.start().process
    desk.run("resume")

    desk.wait_for_letters(1, state="sent")
    assert [row["message"]["body"] for row in desk.rows("queue", "peek", "orders")] == ["waiting"]


def test_the_desks_connections_name_their_platform(shop):
    def own():
        listed = shop.management.call("GET", f"/vhosts/{shop.quoted_vhost}/connections")
        properties = [connection.get("client_properties", {}) for connection in listed]
        return [each for each in properties if each.get("product") == "Restante"]

    assert {each.get("platform") for each in wait_until(own)} == {"Rust"}
