"""Tokens for scripts, and the rights of a replay that is under way."""

import pytest

from people import role, stranger, with_letters, with_token
from rig import KEEP, wait_until

pytestmark = pytest.mark.on_postgres


def create(desk, name, *flags, **options):
    (row,) = desk.rows("tokens", "create", name, *flags, **options)
    return row["token"]


def run_with(desk, token, *command, **options):
    return desk.run(*command, RESTANTE_TOKEN=token, **options)


def test_a_token_works_within_its_scope_until_it_ends(desk):
    payment, order = with_letters(desk, "")
    token = create(desk, "nightly", "--can", "operate", "--queue", "pay.*")
    viewing, brief = create(desk, "report", "--can", "view"), create(desk, "brief", "--can", "view", "--expires", "1s")

    assert [letter["id"] for letter in with_token(desk, token).json()["items"]] == [payment]
    for command in (["letters", "discard", order, "--yes"], ["send", "--key", "orders", "a"], ["pause"]):
        run_with(desk, token, *command, status=1)
    run_with(desk, token, "tokens", "create", "child", "--can", "view", status=1)
    run_with(desk, viewing, "letters", "discard", payment, "--yes", status=1)
    run_with(desk, viewing, "tokens", "revoke", "nightly", status=1)
    run_with(desk, token, "letters", "discard", payment, "--yes")
    assert desk.rows("audit")[0]["user"] == "(token) nightly (by owner)"
    assert "already" in desk.run("tokens", "create", "nightly", "--can", "view", status=1).stderr

    wait_until(lambda: with_token(desk, brief).status_code == 401, "the token to expire")
    assert [(row["name"], "token" in row) for row in desk.rows("tokens", "list")] == [
        ("nightly", False),
        ("report", False),
    ]
    assert not any(token.encode() in path.read_bytes() for path in desk.data.rglob("*") if path.is_file())
    desk.run("tokens", "revoke", "nightly")
    assert "revoked" in run_with(desk, token, "status", status=1).stderr


def test_a_token_never_has_more_than_its_maker_has_now(desk):
    viewer, user = stranger(desk), desk.add_user(read="^(orders|pay)", write="^orders$")
    payment, _ = with_letters(desk, role("view", [viewer[0]], queues=["pay.*"]))
    for flags in (["--can", "operate"], ["--can", "view", "--queue", "orders"]):
        desk.run("tokens", "create", "more", *flags, account=viewer, status=1)
    desk.run("tokens", "create", "more", "--can", "admin", account=user, status=1)
    by_role = create(desk, "by role", "--can", "view", account=viewer)
    token = create(desk, "by permission", "--can", "operate", account=user)

    assert [row["name"] for row in desk.rows("tokens", "list", account=viewer)] == ["by role"]
    desk.run("tokens", "revoke", "by role", account=user, status=1)
    assert len(with_token(desk, by_role).json()["items"]) == 1
    for command in (["letters", "discard", payment, "--yes"], ["send", "--key", "orders", "a"]):
        assert "write permission" in run_with(desk, token, *command, status=1).stderr

    desk.reload(KEEP)
    assert with_token(desk, by_role).status_code == 403
    desk.permit(user, read="^$")
    wait_until(lambda: with_token(desk, token).json()["items"] == [], "the permission to end")
    desk.management.call("DELETE", f"/users/{user[0]}")
    wait_until(lambda: with_token(desk, token).status_code == 401, "the user to end")
    assert "by permission" not in [row["name"] for row in desk.rows("tokens", "list")]


@pytest.mark.only("rabbitmq")
def test_a_token_keeps_to_its_makers_topic_permissions(shop):
    user = shop.add_user()
    shop.amqp.queue_bind("orders", "amq.topic", "#")
    topics = {"exchange": "amq.topic", "write": "^open", "read": ".*"}
    shop.management.call("PUT", f"/topic-permissions/{shop.quoted_vhost}/{user[0]}", topics)
    token = create(shop, "ci", "--can", "operate", account=user)

    for key, status in (("closed", 1), ("open", 0)):
        run_with(shop, token, "send", "--exchange", "amq.topic", "--key", key, key, status=status)
    assert [message.body for message in shop.drain("orders")] == [b"open"]


@pytest.mark.parametrize("loss", ["role", "token", "permission"])
def test_a_replay_stops_when_its_right_ends(shop, loss):
    account = stranger(shop) if loss == "role" else shop.add_user()
    shop.reload(KEEP + (role("operate", [account[0]]) if loss == "role" else ""))
    shop.fail_all("orders", [b"order"] * 100)
    shop.wait_for_letters(100, state="review")
    api = shop.api_as(account)
    if loss == "token":
        api.auth, api.headers["Authorization"] = None, f"Bearer {create(shop, 'ci', '--can', 'operate')}"
    replay = api.call("POST", "/replays", {"letters": {"filter": {"queue": "orders"}}, "options": {"rate": 4}})
    shop.get("orders")

    if loss == "role":
        shop.reload(KEEP)
    elif loss == "token":
        shop.run("tokens", "revoke", "ci")
    else:
        shop.permit(account, write="^$")
    path = f"/replays/{replay['id']}"
    wait_until(lambda: shop.api.call("GET", path)["state"] == "stopped", "the replay to stop")
    stopped = shop.api.call("GET", path)
    assert "right to replay has ended" in stopped["problem"]
    assert stopped["sent"] < 100

    shop.api.call("POST", f"{path}/resume")
    wait_until(lambda: shop.api.call("GET", path)["sent"] > stopped["sent"] + 2, "it to go on for an administrator")
