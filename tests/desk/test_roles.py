"""A role acts through the desk's account, and only within its patterns."""

import pytest

from people import role, stranger, with_letters
from rig import KEEP, wait_until


def refused(desk, account, *commands):
    for command in commands:
        error = desk.run(*command, account=account, status=1).stderr
        assert "lacks" in error or "viewer" in error, (command, error)


def test_a_viewer_reads_their_queues_and_changes_nothing(desk):
    viewer, nobody = stranger(desk, "support"), stranger(desk, "management")
    payment, order = with_letters(desk, role("view", groups=["support"], queues=["pay.*"]))
    desk.publish("pay.eu", b"live")

    assert [letter["id"] for letter in desk.letters(account=viewer)] == [payment]
    assert [queue["name"] for queue in desk.rows("queue", "list", account=viewer)] == ["pay.eu"]
    desk.run("letters", "show", order, account=viewer, status=1)
    refused(
        desk,
        viewer,
        ["letters", "replay", payment, "--yes"],
        ["letters", "discard", payment, "--yes"],
        ["letters", "explain", "--queue", "pay.eu", "--compare-live", "1s"],
        ["queue", "prune", "pay.eu", "--older-than", "1s", "--yes"],
        ["send", "--key", "pay.eu", "body"],
        ["pause", "--queue", "pay.eu"],
    )
    desk.run("queue", "peek", "pay.eu", account=viewer, status=1 if desk.rabbit else 0)
    assert not desk.get("pay.eu").method.redelivered
    assert desk.api_as(nobody).get("/letters").status_code == 403
    assert desk.api_as((viewer[0], "wrong")).get("/letters").status_code == 401

    desk.reload(KEEP)
    assert desk.api_as(viewer).get("/letters").status_code == 403


def test_an_operator_reaches_no_queue_outside_their_patterns(desk):
    operator = stranger(desk)
    payment, order = with_letters(desk, role("operate", [operator[0]], queues=["pay.*"]))
    desk.amqp.exchange_declare("events", "topic", durable=True)
    desk.amqp.queue_bind("pay.eu", "events", "#")
    desk.amqp.queue_bind("orders", "events", "order.*")
    desk.run("delay", "enable", "events")

    refused(
        desk,
        operator,
        ["send", "--key", "orders", "body"],
        ["send", "--exchange", "events", "--key", "order.paid", "body"],
        ["send", "--exchange", "events", "--key", "order.paid", "--delay", "1s", "body"],
        ["send", "--exchange", "events.delayed", "--key", "order.paid", "body"],
        ["send", "--exchange", "events.delayed", "--key", "paid", "--header", "x-delay-target=orders", "body"],
        ["send", "--exchange", "events.delayed", "--key", "paid", "--header", "x-schedule-cancel=a", "body"],
        ["letters", "replay", payment, "--to", "orders", "--yes"],
        ["queue", "peek", "orders"],
        ["protect", "pay.*", "--yes"],
    )
    desk.run("letters", "replay", order, "--yes", account=operator, status=1)
    desk.run("letters", "replay", payment, "--yes", account=operator)
    desk.run("send", "--exchange", "events", "--key", "paid", "now", account=operator)
    assert len(desk.rows("queue", "peek", "pay.eu", account=operator)) == 2
    desk.run("send", "--exchange", "events", "--key", "paid", "--delay", "200ms", "later", account=operator)

    assert [desk.get("pay.eu").body for _ in range(3)] == [b"body of pay.eu", b"now", b"later"]
    assert desk.depth("orders") == 0


def test_only_an_admin_of_everything_acts_on_the_whole_desk(desk):
    local, whole = stranger(desk), stranger(desk)
    desk.declare_queue("pay.us")
    with_letters(desk, role("admin", [local[0]], vhost=desk.vhost, queues=["pay.*"]) + role("admin", [whole[0]]))

    refused(desk, local, ["pause"], ["leave", "--dry-run"], ["protect", "*", "--yes"], ["alerts", "test"])
    for path in ("/backup", "/ledger/check"):
        assert desk.api_as(local).post(path).status_code == 403
    desk.run("protect", "pay.u*", "--yes", account=local)
    for command in (["pause"], ["resume"], ["leave", "--dry-run"]):
        desk.run(*command, account=whole)
    assert {entry["user"] for entry in desk.rows("audit", account=whole)} == {local[0], whole[0]}
    assert desk.management.get("/queues", auth=whole).status_code == 401


@pytest.mark.only("rabbitmq")
def test_with_roles_a_desk_that_is_no_administrator_serves_everyone(desk):
    desk.attach_url = desk.amqp_url_of(desk.add_user("management"))
    untagged, tagged = stranger(desk), stranger(desk, "management,payments")
    payment, _ = with_letters(desk, role("view", [untagged[0]]) + role("operate", groups=["payments"]))

    assert len(desk.letters(account=untagged)) == 2
    assert desk.api_as((untagged[0], "wrong")).get("/letters").status_code == 401
    desk.run("letters", "discard", payment, "--yes", account=tagged)
    desk.management.call("PUT", f"/users/{untagged[0]}", {"password": "another", "tags": ""})
    wait_until(lambda: desk.api_as(untagged).get("/letters").status_code == 401, "the password to end")


def test_a_scheduled_message_that_had_no_route_is_replayed_only_by_a_role_for_all_queues(desk):
    narrow, whole = stranger(desk), stranger(desk)
    desk.declare_queue("orders")
    desk.amqp.exchange_declare("events", "topic", durable=True)
    desk.start(KEEP + role("operate", [narrow[0]], queues=["*dead*"]) + role("operate", [whole[0]]))
    desk.run("delay", "enable", "events")
    desk.publish("paid", b"late", exchange="events.delayed", headers={"x-delay": 1})
    (letter,) = desk.wait_for_letters(1, state="review")
    desk.amqp.queue_bind("orders", "events", "#")

    refused(desk, narrow, ["letters", "replay", letter["id"], "--yes"])
    desk.run("letters", "replay", letter["id"], "--yes", account=whole)
    assert desk.get("orders").body == b"late"
