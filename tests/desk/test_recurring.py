"""`[[recurring]]`."""

import re
from datetime import datetime, timedelta

import pytest

from command import restante
from rig import wait_until
from test_scheduled import declare, waiting

pytestmark = pytest.mark.on_postgres


def recurring(cron, more="", name="job"):
    return f'[[recurring]]\nname = "{name}"\ncron = "{cron}"\nexchange = "reminders"\nrouting_key = "mail.a"\n{more}\n'


def test_each_occurrence_is_sent_once_among_all_desks(desk, new_desk):
    declare(desk)
    configuration = recurring("* * * * * *", 'body = "{}"\nheaders = { tenant = "acme" }')
    desk.start(configuration)
    if desk.rabbit and desk.ledger_url:
        other = new_desk(beside=desk)
        other.ledger_url = desk.ledger_url
        other.start(configuration)
    got = [desk.get("due") for _ in range(4)]
    times = [datetime.fromisoformat(it.properties.message_id.removeprefix("job@")) for it in got]
    assert times == sorted(set(times))
    assert len({it.headers["x-restante-id"] for it in got}) == 4
    assert (got[0].body, got[0].headers["tenant"], got[0].properties.delivery_mode) == (b"{}", "acme", 2)


def test_the_next_occurrence_is_a_row_that_follows_the_configuration(desk):
    declare(desk)
    desk.start(recurring("0 3 1 1 *", 'zone = "Asia/Tokyo"'))
    [first] = waiting(desk, 1)
    assert (first["recurring"], first["message_id"], first["due"][4:]) == (
        "job",
        f"job@{first['due']}",
        "-12-31T18:00:00Z",
    )

    desk.run("scheduled", "cancel", first["id"])
    desk.kill()
    desk.start()
    [second] = waiting(desk, 1)
    assert datetime.fromisoformat(second["due"]) - datetime.fromisoformat(first["due"]) >= timedelta(days=365)

    desk.start(recurring("0 3 1 1 *", 'zone = "Asia/Tokyo"\nbody = "new"'))
    wait_until(lambda: [(row["due"], row["size"]) for row in waiting(desk, 1)] == [(second["due"], 3)], "the new body")
    desk.run("leave", "--dry-run")
    desk.start("")
    waiting(desk, 0)
    assert desk.depth("due") == 0


def test_a_reload_adds_changes_and_removes_an_entry_and_keeps_a_move(desk):
    declare(desk)
    desk.start("").reload(recurring("0 3 1 1 *"))
    [first] = waiting(desk, 1)
    desk.run("scheduled", "move", first["id"], "--at", "2200-01-01T00:00:00Z")
    desk.reload(recurring("0 3 1 1 *", 'body = "new"'))
    [changed] = wait_until(lambda: [row for row in waiting(desk, 1) if row["size"] == 3], "the new body")
    assert (changed["due"], changed["message_id"]) == ("2200-01-01T00:00:00Z", first["message_id"])

    desk.reload(recurring("* * * * * *", 'body = "often"'))
    assert desk.get("due").body == b"often"
    desk.reload("")
    waiting(desk, 0)


@pytest.mark.only("rabbitmq")
def test_desks_of_different_virtual_hosts_on_one_ledger_may_use_one_name(new_desk, new_ledger):
    desks, ledger = [new_desk(), new_desk()], new_ledger()
    for desk in desks:
        desk.ledger_url = ledger
        declare(desk)
        desk.start(recurring("* * * * * *")).get("due")
    for desk in desks:
        desk.drain("due")
        assert desk.get("due").properties.message_id < desk.get("due").properties.message_id


@pytest.mark.only("built_in")
def test_config_check_prints_the_next_times_and_refuses_what_is_wrong(engine, tmp_path):
    def check(text, status):
        (tmp_path / "restante.toml").write_text(text)
        return restante("config", "check", tmp_path / "restante.toml", status=status)

    printed = check(recurring("0 3 * * *", 'zone = "asia/tokyo"'), 0).stdout
    assert len(set(re.findall(r"[\d-]{10}T03:00:00\+09:00", printed))) == 3
    for text, advice in [
        (recurring("0 3 * *"), "five fields"),
        (recurring("61 3 * * *"), "five fields"),
        (recurring("0 0 30 2 *"), "never fires"),
        (recurring("0 3 * * *", 'zone = "Berlin"'), "Europe/Berlin"),
        (recurring("0 3 * * *", 'missed = "all"'), '"once" or "skip"'),
        (recurring("0 3 * * *") * 2, "has this name"),
    ]:
        refused = check(text, None)
        assert (refused.returncode > 0, advice in refused.stderr) == (True, True), text
