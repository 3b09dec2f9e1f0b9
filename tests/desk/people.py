"""Roles, and accounts to give them to."""

from rig import KEEP


def role(can, users=(), groups=(), **where):
    keys = {"can": can, "users": list(users), "groups": list(groups)} | where
    return "[[role]]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())


def stranger(desk, tags=""):
    """An account with no permissions."""
    account = desk.add_user(tags)
    desk.management.call("DELETE", f"/permissions/{desk.quoted_vhost}/{account[0]}")
    return account


def with_letters(desk, roles):
    """Starts the desk, and returns the ids of a letter from `pay.eu` and of one from `orders`."""
    for queue in ("pay.eu", "orders"):
        desk.declare_queue(queue, dead="dead")
    desk.start(KEEP + roles)
    for queue in ("pay.eu", "orders"):
        desk.fail(queue, f"body of {queue}".encode())
    ids = {letter["queue"]: letter["id"] for letter in desk.wait_for_letters(2, state="review")}
    return ids["pay.eu"], ids["orders"]


def signed_in(desk, account):
    """An HTTP session that is signed in to the pages."""
    http = desk.http
    http.post("/sign-in", data={"user": account[0], "password": account[1]}).raise_for_status()
    return http


def is_signed_in(desk, cookie):
    """`cookie` is the value of a session's."""
    answer = desk.http.get("/audit", cookies={f"restante-{desk.http_port}": cookie}, allow_redirects=False)
    assert answer.status_code in (200, 303), answer.text
    return answer.status_code == 200


def with_token(desk, token, path="/letters"):
    return desk.http.get(f"/api/v1{path}", headers={"Authorization": f"Bearer {token}"})
