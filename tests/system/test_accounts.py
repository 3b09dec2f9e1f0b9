"""The accounts of docs/operations.md, made by its own commands."""

import pika
import pytest

import kit
from manual import DOCS, blocks
from terminal import Terminal


@pytest.fixture
def with_accounts(configured):
    terminal = Terminal(configured)
    configured.start()
    (commands,) = [block.text for block in blocks(DOCS / "operations.md") if "/users/admin" in block.text]
    assert terminal.run(commands) == (0, "", "")
    return configured


def call(broker, account, method, path, **body):
    return broker.request(method, f"/api{path}", body or None, account)


def test_each_account_may_do_what_the_page_says(with_accounts):
    broker, admin, support = with_accounts, ("admin", "FIRST"), ("support", "THIRD")
    assert call(broker, ("guest", "guest"), "GET", "/whoami").status_code == 401
    assert call(broker, admin, "POST", "/v1/protect", glob="shop.*", vhost="/").ok

    with pika.BlockingConnection(pika.URLParameters(broker.amqp_url.replace("guest:guest", "shop:SECOND"))) as shop:
        channel = shop.channel()
        channel.exchange_declare("shop.events", "fanout")
        channel.queue_declare("shop.orders", durable=True)
        channel.queue_bind("shop.orders", "shop.events")
        kit.publish(channel, "", exchange="shop.events", expiration="0")
        with kit.channel_error(403):
            channel.queue_declare("payroll", durable=True)

    (letter,) = kit.wait_until(lambda: call(broker, support, "GET", "/v1/letters").json()["items"], 30, "a letter")
    call(broker, support, "POST", "/v1/letters/discard", filter={"queue": "shop.orders"})
    assert call(broker, admin, "GET", f"/v1/letters/{letter['id']}").json()["state"] == "review"
    assert call(broker, admin, "POST", "/v1/letters/discard", filter={"queue": "shop.orders"}).ok
    assert call(broker, admin, "GET", f"/v1/letters/{letter['id']}").json()["state"] == "discarded"


def test_a_new_first_administrator_gets_back_in(with_accounts):
    with_accounts.configure(admin={"user": "rescue", "password": "FOURTH"}).restart()
    assert call(with_accounts, ("rescue", "FOURTH"), "PUT", "/users/admin", password="NEW", tags="administrator").ok
    assert call(with_accounts, ("admin", "NEW"), "GET", "/users").ok
