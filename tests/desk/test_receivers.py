"""Each receiver gets alerts by its own rules, and no secret gets out."""

import contextlib
import hashlib
import json
import socket
import sqlite3

import pytest

from receivers import SECRET, Mail, PagerDuty, Slack, Telegram, free_port
from rig import wait_until

SIZES = '[alerts]\ninterval = "200ms"\nwarn_size = 1\ncritical_size = 2\ncritical_per_minute = "off"\n'
WATCH = '[[watch]]\nqueue = "dead*"\n'
QUEUE = 'dead <!channel> & *bold* "ж😀" \\'
ERROR = "<!here> & [x](y)\r\nBcc: thief@example.com\x1b[2J " + "😀" * 5000


def test_every_receiver_gets_hostile_names_as_text_though_one_never_answers(desk, receiver, tmp_path):
    silent, hook, slack, telegram, pager = receiver(), receiver(), *map(receiver, [Slack, Telegram, PagerDuty])
    mail = receiver(Mail, tmp_path)
    silent.script = [None] * 100
    slack.script = [(429, "rate_limited", {"Retry-After": 2})]
    telegram.script = [(429, {"ok": False, "description": "Too Many Requests", "parameters": {"retry_after": 2}}, {})]
    pager.script = [(500, "", {})]
    desk.environment["SSL_CERT_FILE"] = str(mail.authority)
    desk.declare_queue(QUEUE)
    desk.start(SIZES + WATCH + "".join(it.configuration for it in (silent, hook, slack, telegram, pager, mail)))

    def incidents():
        return [payload["severity"] for payload in list(pager.open.values())]

    for _ in range(2):
        desk.publish(QUEUE, headers={"x-exception-message": ERROR})
    hook.wait_for("size", queue=QUEUE)
    wait_until(lambda: incidents() == ["warning"], "an incident")
    desk.publish(QUEUE, headers={"x-exception-message": ERROR})
    wait_until(lambda: incidents() == ["critical"], "the critical incident alone")
    desk.wait_for_letters(3, state="review")
    desk.run("letters", "discard", "--state", "review", "--yes")
    wait_until(lambda: not pager.open and all("[RESOLVED" in it.text for it in (slack, telegram, mail)), "the end")

    escaped = slack.text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    for text in (escaped, telegram.text, mail.text):
        assert text.index(f"[WARNING] {QUEUE}") < text.index(f"[CRITICAL] {QUEUE}") < text.index("[RESOLVED")
        assert ("<!here> & [x](y)" in text, f"{desk.http_url}/causes?vhost=" in text) == (True, True)
        assert ("\x1b" in text, "\nBcc" in text) == (False, False)
    assert mail.recipients == ["ops@example.com", "zoe@example.com"]
    assert QUEUE in mail.taken[-1]["Subject"]
    assert silent.taken == []
    assert SECRET not in desk.logged() + desk.http.get("/metrics").text + desk.run("alerts").stdout


@pytest.mark.only("built_in")
def test_a_flood_of_alerts_becomes_a_few_messages(desk, receiver):
    slack, telegram, picky = receiver(Slack), receiver(Telegram), receiver()
    queues = [desk.declare_queue(f"{number:03} {'&' * 30}.dlq") for number in range(120)]
    for queue in queues * 2:
        desk.publish(queue)
    desk.start(SIZES + slack.configuration + telegram.configuration + picky.configuration + 'queues = ["007*"]\n')
    wait_until(lambda: slack.text.count("[WARNING]") == telegram.text.count("[WARNING]") == 120, "every alert")
    assert 1 < len(telegram.taken) <= len(slack.taken) < 12
    assert [notice["queue"] for notice in picky.taken] == [queues[7]]


@pytest.mark.only("built_in")
def test_a_post_is_repeated_after_silence_and_not_after_a_refusal(desk, receiver):
    silent, refusing, telegram = receiver(), receiver(), receiver(Telegram)
    silent.script, refusing.script = [None], [(404, "", {})]
    telegram.script = [(400, {"ok": False, "parameters": {"migrate_to_chat_id": -100777}}, {})]
    desk.declare_queue("orders.dlq")
    desk.start(SIZES + silent.configuration + refusing.configuration + telegram.configuration)
    for _ in range(2):
        desk.publish("orders.dlq")
    assert silent.wait_for("size") == silent.attempts[0]
    assert len(refusing.attempts) == 1
    assert [message["chat_id"] for message in telegram.attempts] == ["42", "-100777"]
    refused = desk.rows("alerts", "receivers")[1]
    assert (refused["name"], refused["dropped"], "404" in refused["last_error"]) == ("webhook-2", 1, True)


def test_alerts_test_tries_each_receiver_and_names_each_fault_without_its_secret(desk, receiver, tmp_path):
    hook, moved, slack, telegram, pager = receiver(), receiver(), *map(receiver, [Slack, Telegram, PagerDuty])
    untrusted = receiver(Mail, tmp_path)
    (tmp_path / "token").write_bytes(f"{SECRET}\r\n".encode("utf-8-sig"))
    sound = hook.configuration + f'token_file = "{tmp_path / "token"}"\n' + pager.configuration
    desk.start(sound)
    assert desk.run("alerts", "test").stdout.count("delivered") == 2
    assert (len(hook.notices("test")), hook.headers["Authorization"]) == (1, f"Bearer {SECRET}")
    assert ([event["event_action"] for event in pager.taken], pager.open) == (["trigger", "resolve"], {})

    moved.script = [(307, "", {"Location": hook.origin + hook.path})]
    slack.script = [(410, "channel_is_archived", {})]
    telegram.script = [(401, {"ok": False, "description": f"Unauthorized: {telegram.path}"}, {})]
    away = f'[[notify]]\nkind = "slack"\nname = "away"\nurl = "http://u:{SECRET}@127.0.0.1:{free_port()}/{SECRET}"\n'
    desk.start("".join(it.configuration for it in (moved, slack, telegram, untrusted)) + away)
    results = desk.rows("alerts", "test", status=1)
    faults = ["redirect", "channel_is_archived", "Unauthorized", "certificate", "refused"]
    assert [fault in result["error"] for fault, result in zip(faults, results, strict=True)] == [True] * 5, results
    assert (len(hook.attempts), untrusted.taken) == (1, [])
    assert SECRET not in str(results) + desk.logged()


@pytest.mark.only("built_in")
@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ('kind = "slak"', "write one of webhook"),
        ('kind = "webhook"', "also set `url`"),
        (f'kind = "slack"\nurl = "hooks.example/{SECRET}"', "https://"),
        (f'kind = "telegram"\ntoken = "1:{SECRET}"', "also set `chat_id`"),
        (f'kind = "slack"\nurl = "http://127.0.0.1:1/"\ntoken = "{SECRET}"', "no such key"),
        (f'kind = "pagerduty"\nrouting_key = "{SECRET}"\nrouting_key_file = "key"', "not both"),
        (f'kind = "email"\nurl = "smtp://u:{SECRET}@mail.example"\nfrom = "desk"\nto = "a@b.example"', "one address"),
        (f'kind = "webhook"\nurl = "https://u:p@{SECRET}/x@hooks.example/"', "%2F"),
        (f'kind = "alertmanager"\nurl = "https://u:12#{SECRET}@hooks.example/"', "%23"),
        (f'kind = "email"\nurl = "smtp://a.b:12/{SECRET}@mail.example"\nfrom = "a@b.c"\nto = "a@b.c"', "%2F"),
        ('kind = "webhook"\nurl_file = "absent"', "absent: No such file"),
    ],
)
def test_a_wrong_receiver_is_refused_with_advice(desk, text, advice):
    desk.file.write_text(f"[[notify]]\n{text}\n")
    complaint = desk.run("config", "check", desk.file, status=2).stderr
    assert (advice in complaint, SECRET in complaint) == (True, False), complaint


@pytest.mark.only("built_in")
def test_two_installations_have_an_incident_each_and_one_from_before_the_upgrade_ends(new_desk, receiver):
    pager, slack, desks = receiver(PagerDuty), receiver(Slack), [new_desk(), new_desk()]
    pager.pause = slack.pause = 0
    for count, desk in enumerate(desks, 1):
        desk.declare_queue("orders", dead="dead")
        desk.start(SIZES + pager.configuration + slack.configuration).fail_all("orders", ["a", "b"])
        wait_until(lambda count=count: len(pager.open) == len(slack.taken) == count, "another incident")
    old, new = desks
    (alert,) = new.rows("alerts")
    signature = f"From Restante on {socket.gethostname()} (installation {alert['installation']}), for the built-in"
    assert signature in slack.taken[1]["text"]
    new.amqp.queue_purge("dead")
    wait_until(lambda: len(pager.open) == 1, "the end of one")

    # The other is put back as release 0.1.0 stored it and opened it.
    old.stop()
    with contextlib.closing(sqlite3.connect(next(old.data.rglob("*.sqlite")))) as ledger, ledger:
        added = "'$.installation', '$.firing[0].shares', '$.firing[0].alert.installation', '$.firing[0].alert.sources'"
        ledger.execute(
            f"UPDATE notes SET text = json_set(json_remove(text, {added}), '$.version', 1) WHERE name = 'alerts'"
        )
    names = hashlib.sha256(json.dumps(["/", "dead", None], separators=",:").encode()).hexdigest()[:32]
    pager.open = {f"restante-size-warning-{names}": {}}
    old.start().fail("orders")
    wait_until(lambda: [it.get("severity") for it in list(pager.open.values())] == ["critical"], "the worse one alone")
    old.amqp.queue_purge("dead")
    wait_until(lambda: not pager.open, "its end")


def test_mail_greets_with_the_machines_name_or_the_one_in_its_url(desk, receiver, tmp_path):
    mail = receiver(Mail, tmp_path)
    desk.environment["SSL_CERT_FILE"] = str(mail.authority)
    machine = socket.gethostname()
    is_usable = not machine.startswith("localhost") and "_" not in machine
    for path, name in [("", machine if is_usable else "example.com"), ("/desk.example.org", "desk.example.org")]:
        desk.start(mail.configuration.replace("?tls", f"{path}?tls")).run("alerts", "test")
        assert mail.greeting == name
