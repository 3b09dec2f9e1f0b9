"""A command acts with its caller's rights on the broker, never the desk's."""

import subprocess
import time

import pytest

import kit
from relay import Gateway, attach_through
from rig import wait_until

KEEP = """
[[watch]]
queue = "dead"

[[rule]]
match = { reason = "rejected" }
retry = { attempts = 0 }
"""


def with_letters(desk, *queues):
    """Starts the desk, and returns the id of a letter from each queue."""
    for queue in queues:
        desk.declare_queue(queue, dead="dead")
    desk.start(KEEP)
    for queue in queues:
        desk.fail(queue, f"body of {queue}".encode())
    ids = {letter["queue"]: letter["id"] for letter in desk.wait_for_letters(len(queues), state="review")}
    return [ids[queue] for queue in queues]


def status_as(desk, account):
    return desk.api_as(account).get("/letters").status_code


@pytest.mark.parametrize("tags", ["management", ""], ids=["tagged", "untagged"])
def test_a_reader_sees_the_letters_of_their_queues_and_changes_none(desk, tags):
    order, payment = with_letters(desk, "orders", "payments")
    reader = desk.add_user(tags, configure="", write="", read="^orders$")

    assert [letter["id"] for letter in desk.letters(account=reader)] == [order]
    assert [group["count"] for group in desk.rows("letters", "groups", account=reader)] == [1]
    assert "body of orders" in desk.run("letters", "show", order, account=reader).stdout
    exported = desk.run("letters", "export", account=reader).stdout
    assert ("body of orders" in exported, "payments" in exported) == (True, False)
    assert desk.letters("--search", "payments", account=reader) == []
    assert desk.rows("queue", "peek", "orders", account=reader) == []

    desk.run("letters", "show", payment, account=reader, status=1)
    for command in (
        ["letters", "replay", order, "--yes"],
        ["letters", "discard", order, "--yes"],
        ["letters", "edit", order, "--header", "a=b"],
        ["send", "--key", "orders", "body"],
    ):
        assert "write permission" in desk.run(*command, account=reader, status=1).stderr, command
    for command in (["queue", "peek", "payments"], ["queue", "prune", "payments", "--older-than", "1s", "--yes"]):
        assert "read permission" in desk.run(*command, account=reader, status=1).stderr, command
    assert "policymaker" in desk.run("protect", "orders", "--yes", account=reader, status=1).stderr
    assert [letter["state"] for letter in desk.letters()] == ["review", "review"]
    assert desk.depth("orders") == 0


def test_a_writer_sends_letters_only_where_they_may_write(desk):
    order, payment = with_letters(desk, "orders", "payments")
    writer = desk.add_user(configure="", write="^orders$")

    desk.run("letters", "replay", order, "--to", "payments", "--yes", account=writer, status=1)
    desk.run("letters", "replay", payment, "--yes", account=writer, status=1)
    desk.run("letters", "replay", order, "--yes", account=writer)

    assert desk.get("orders").body == b"body of orders"
    assert desk.depth("payments") == 0


@pytest.mark.parametrize("tags", ["management", "administrator"])
def test_a_user_of_another_vhost_gets_at_no_message(desk, tags):
    (order,) = with_letters(desk, "orders")
    stranger = desk.add_user(tags, vhost=desk.add_vhost())

    assert desk.run("--json", "letters", "list", account=stranger, status=None).stdout == ""
    for command in (["letters", "show", order], ["queue", "peek", "orders"], ["send", "--key", "orders", "body"]):
        assert "body of" not in desk.run(*command, account=stranger, status=1).stdout
    assert desk.api_as(stranger).get("/queues").status_code == (200 if tags == "administrator" else 403)


def test_a_revoked_right_and_a_changed_password_take_effect(desk):
    with_letters(desk, "orders")
    account = user, password = desk.add_user()
    assert len(desk.letters(account=account)) == 1
    for wrong in (None, (user, "wrong"), (user, ""), ("nobody", password)):
        assert status_as(desk, wrong) == 401, wrong

    desk.permit(account, read="^$")
    wait_until(lambda: desk.letters(account=account) == [], "the right to end")
    desk.management.call("PUT", f"/users/{user}", {"password": "p@ss:wörd/#", "tags": ""})
    wait_until(lambda: status_as(desk, account) == 401, "the password to end")
    assert desk.letters(account=(user, "p@ss:wörd/#")) == []
    assert desk.http.get("/api/v1/letters", auth=(user, "p@ss:wörd/#".encode())).status_code == 200
    refusal = desk.http.get("/api/v1/letters", auth=(user, "p@ss:wörd/#".encode("latin-1")))
    assert (refusal.status_code, "in UTF-8" in refusal.text) == (401, True)
    assert password not in desk.logged()


@pytest.mark.only("rabbitmq")
def test_the_desk_needs_only_the_management_tag_and_then_admits_only_administrators(desk):
    desk.attach_url = desk.amqp_url_of(desk.add_user("management"))
    (order,) = with_letters(desk, "orders")

    refused = desk.run("letters", "list", account=desk.add_user("policymaker"), status=1)
    assert "only administrators" in refused.stderr
    desk.run("letters", "replay", order, "--yes", account=desk.account)
    assert desk.get("orders").body == b"body of orders"


@pytest.mark.only("rabbitmq")
@pytest.mark.parametrize(
    ("tags", "rights", "lack"),
    [("", {}, "`management` tag"), ("management", {"read": "^restante"}, "read access to queue 'dead'")],
)
def test_the_desk_names_what_its_account_lacks_and_goes_on_once_it_has_it(desk, tags, rights, lack):
    desk.declare_queue("orders", dead="dead")
    desk.fail("orders")
    account = user, password = desk.add_user(tags, **rights)
    desk.attach_url = desk.amqp_url_of(account)
    desk.start(KEEP)

    wait_until(lambda: lack in desk.logged(), "the log to name it")
    wait_until(lambda: lack in desk.run("status", status=None).stdout, "the status to name it")
    desk.management.call("PUT", f"/users/{user}", {"password": password, "tags": "management"})
    desk.permit(account)
    desk.wait_for_letters(1, state="review")
    assert password not in desk.logged()


@pytest.mark.only("rabbitmq")
def test_a_sign_in_outlasts_an_outage_and_admits_nobody_new(desk):
    with Gateway(desk) as gateway:
        attach_through(desk, gateway)
        with_letters(desk, "orders", "payments")
        known, new = desk.add_user(read="^orders$"), desk.add_user()
        assert len(desk.letters(account=known)) == 1

        gateway.cut()
        # Each of these takes a second, so that the broker's last word is stale afterwards.
        assert [status_as(desk, account) for account in (new, (known[0], "wrong"), (known[0], ""))] == [503] * 3
        assert [letter["queue"] for letter in desk.letters(account=known)] == ["orders"]
        assert len(desk.letters()) == 2


@pytest.mark.only("rabbitmq")
def test_an_outage_gives_back_no_revoked_right_and_tells_a_stranger_no_address(desk):
    with Gateway(desk) as gateway:
        attach_through(desk, gateway)
        with_letters(desk, "orders", "payments")
        deleted, narrowed = desk.add_user(), desk.add_user()
        assert [len(desk.letters(account=account)) for account in (deleted, narrowed)] == [2, 2]
        desk.management.call("DELETE", f"/users/{deleted[0]}")
        desk.permit(narrowed, read="^orders$")
        # A request of theirs would make the desk ask at once, so there is nothing to wait for but the time.
        time.sleep(21)

        gateway.cut()
        assert status_as(desk, deleted) == 503
        assert [letter["queue"] for letter in desk.letters(account=narrowed)] == ["orders"]
        refusal = desk.api_as(deleted).get("/status", headers={"X-Forwarded-For": "192.0.2.7"})
        assert (refusal.status_code, str(gateway.http.port) in refusal.text) == (503, False)


@pytest.mark.only("built_in")
def test_the_built_in_desks_account_cannot_be_changed_and_is_not_exported(desk):
    management = desk.management
    user, permission = "/users/restante-desk", "/permissions/%2F/restante-desk"
    for refused in (
        management.put(user, json={"password": "known", "tags": ""}),
        management.put(permission, json={"configure": "", "write": "", "read": ""}),
        management.delete(user),
        management.delete(permission),
    ):
        assert (refused.status_code, "Restante's own" in refused.text) == (400, True)
    management.call("POST", "/users/bulk-delete", {"users": ["restante-desk"]})
    management.call("POST", "/definitions", {"users": [{"name": "restante-desk", "password": "known", "tags": ""}]})

    assert status_as(desk, ("restante-desk", "known")) == 401
    assert "restante-desk" not in management.get("/definitions").text
    desk.run("send", "--key", desk.declare_queue("orders"), "still works")
    assert kit.get(desk.amqp, "orders").body == b"still works"


@pytest.mark.only("built_in")
@pytest.mark.parametrize("name", ["owner", "(retention)"])
def test_a_user_does_not_pass_for_the_desk_by_name(desk, name):
    desk.declare_queue("payroll", dead="dead")
    desk.declare_queue("shop.orders", dead="dead")
    desk.start('[ledger]\nkeep_closed = "1s"\n' + KEEP).fail_all("payroll", [b"1", b"2", b"3"])
    desk.fail("shop.orders")
    desk.wait_for_letters(4)
    account = (name, "secret")
    desk.management.call("PUT", f"/users/{name}", {"password": "secret", "tags": "management"})
    desk.permit(account, configure="", write=r"^shop\.", read=r"^shop\.")
    command = desk.command_line("letters", "replay", "--queue", "payroll", "--rate", "0.01", "--yes")
    with subprocess.Popen(command, env=desk.environment) as follower:
        try:
            (replay,) = wait_until(lambda: desk.rows("replays", "list"))
        finally:
            follower.kill()
    wait_until(lambda: {it["user"] for it in desk.rows("audit")} == {"owner", "(retention)"})

    assert desk.rows("audit", account=account) == desk.rows("replays", "list", account=account) == []
    assert "no replay" in desk.run("replays", "cancel", replay["id"], account=account, status=None).stderr

    desk.run("letters", "discard", "--queue", "shop.orders", "--yes", account=account)
    assert [it["user"] for it in desk.rows("audit", account=account)] == [f"(user) {name}"]
