"""`letters mend`: one change to every letter that matches."""

import json
import re
import shlex

import pytest

import kit
from formats import DECODE, FORMATS, fail_in_each_format, order, read_replayed, write_schemas
from rig import KEEP

WRONG = ["--field", "body.customer.country=BRA"]
FIX = ["--set", "body.customer.country=BR"]


def mend(desk, *arguments, **options):
    (result,) = desk.rows("letters", "mend", *arguments, "--yes", **options)
    return result


def reasons(result):
    return {skipped["reason"]: skipped["count"] for skipped in result["reasons"]}


def bodies(desk):
    return [row["message"]["body"] for row in desk.rows("letters", "export")]


@pytest.mark.on_postgres
def test_every_format_is_previewed_mended_and_replayed_by_the_printed_command(desk):
    write_schemas(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + DECODE)
    fail_in_each_format(desk, "BRA")
    desk.fail("orders", json.dumps(order("BR")), message_id="failed for another reason")
    desk.wait_for_letters(len(FORMATS) + 1)

    preview = desk.run("letters", "mend", *WRONG, *FIX, "--dry-run").stdout
    assert f"{len(FORMATS)} letters to mend" in preview
    assert re.search(r'- +"country": "BRA"\n +\+ +"country": "BR"\n', preview)
    assert "--yes" in desk.run("letters", "mend", *WRONG, *FIX, status=2).stderr
    assert not any(letter["edited"] for letter in desk.letters())

    printed = desk.run("letters", "mend", *WRONG, *FIX, "--yes").stdout
    assert f"Mended {len(FORMATS)} letters" in printed
    desk.run(*shlex.split(re.search(r"restante (letters replay --mend \w+)", printed)[1]), "--yes")
    assert read_replayed(desk) == dict.fromkeys(FORMATS, order("BR"))
    (left,) = desk.letters("--state", "review")
    assert left["message_id"] == "failed for another reason"

    trail = desk.rows("audit")
    (entry,) = [entry for entry in trail if entry["action"] == "mend"]
    assert (entry["count"], "set body.customer.country" in entry["subject"]) == (len(FORMATS), True)
    assert "BR" not in json.dumps([entry["subject"] for entry in trail])


def test_the_rest_stays_exactly_and_what_cannot_be_mended_is_counted(shop):
    body = '{"z": 1.10, "big": 123456789012345678901234567890, "old": 1,\n "e": "\\u00e9", "country": "BRA"}'
    headers = {"tries": kit.Field("s", 3), "tenant": "7", "x-debug": True}
    shop.fail_all("orders", [(body, headers), "words", b"\xff", "[1]", ("{}", {"tries": True})])
    first = shop.wait_for_letters(5)[-1]

    sets = ["--set", "body.country=BR", "--set", "headers.tries=0", "--set", "headers.tenant=8"]
    result = mend(shop, *sets, "--unset", "body.old", "--unset", "headers.x-debug")

    assert (result["count"], result["done"], result["skipped"]) == (5, 1, 4)
    assert reasons(result) == {
        "the body has no fields": 2,
        "there is no place for body.country": 1,
        "headers.tries has a type that cannot hold the value, or too long a name": 1,
    }
    shown = shop.show(first)
    assert shown["message"]["body"] == body.replace("BRA", "BR").replace(' "old": 1,', "")
    assert shown["original"]["body"] == body
    assert shown["message"]["headers"]["tries"] == {"type": "s", "value": 0}
    assert shown["message"]["headers"]["tenant"] == {"type": "S", "value": "8"}
    assert "x-debug" not in shown["message"]["headers"]
    assert [letter["id"] for letter in shop.letters("--mend", result["mend"])] == [first["id"]]
    assert reasons(mend(shop, first["id"], *sets)) == {"nothing would change": 1}


@pytest.mark.on_postgres
def test_a_second_run_with_nothing_left_to_do_tells_how_to_send_what_the_first_mended(shop):
    shop.fail_all("orders", [json.dumps(order("BRA"))] * 2)
    shop.wait_for_letters(2)
    # The first no longer matches its letters, and the second would change nothing.
    runs = [[*WRONG, *FIX], ["--queue", "orders", "--set", "body.checked=true"]]
    for flags in runs:
        replay = f"letters replay --mend {mend(shop, *flags)['mend']}"
        assert replay in shop.run("letters", "mend", *flags, "--yes").stdout
    shop.run("letters", "discard", "--queue", "orders", "--yes")
    assert "nothing to mend" in shop.run("letters", "mend", *runs[0], "--yes").stdout


def test_a_mend_through_a_command_that_is_cut_off_is_finished_by_running_it_again(shop):
    shop.fail_all("orders", [f'{{"n": "{number}"}}' for number in range(8)])
    shop.wait_for_letters(8)
    # It is slow enough at the fourth letter for those before to be saved, and kills its caller at the sixth.
    (shop.directory / "first-run").touch()
    command = """body=$(cat); echo >> calls
        case $body in *3*) test -e first-run && sleep 1.1;; *5*) rm first-run && kill -9 $PPID;; *7*) exit 3;; esac
        echo "$body" | sed 's/"}/!"}/'"""

    shop.run("letters", "mend", "--through", command, "--yes", status=-9)
    assert "".join(bodies(shop)).count("!") == 4
    result = mend(shop, "--through", command)

    assert reasons(result) == {"mended through this command before": 4, "the command failed (exit status: 3)": 1}
    assert bodies(shop) == [f'{{"n": "{number}!"}}' for number in range(7)] + ['{"n": "7"}']
    assert len(shop.letters("--mend", result["mend"])) == 7
    assert len((shop.directory / "calls").read_text()) == 6 + 4
    assert "sed" not in json.dumps(shop.rows("audit"))


@pytest.mark.only("built_in")
def test_a_command_gets_the_decoded_body_and_what_it_spoils_is_skipped(desk):
    write_schemas(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + DECODE)
    fail_in_each_format(desk, "BRA")
    desk.wait_for_letters(len(FORMATS))

    for command, why in [("true", "printed nothing"), ("echo oops", "not JSON"), ("/absent", "could not run")]:
        done = desk.run("letters", "mend", "--through", command, "--yes", status=1)
        assert why in done.stdout + done.stderr
    assert '"BR"' in desk.run("letters", "mend", "--through", "sed s/BRA/BR/", "--dry-run").stdout
    assert not any(letter["edited"] for letter in desk.letters())

    desk.run("letters", "replay", "--mend", mend(desk, "--through", "sed s/BRA/BR/")["mend"], "--yes")
    assert read_replayed(desk) == dict.fromkeys(FORMATS, order("BR"))


def test_it_is_held_to_the_letters_that_were_counted(shop):
    shop.fail_all("orders", ['{"n": 1}', '{"n": 2}', '{"n": 3}'])
    *_, edited, discarded = shop.wait_for_letters(3)
    request = {"filter": {"queue": "orders"}, "set": ["body.ok=true"]}
    plan = shop.api.call("POST", "/letters/mend/plan", request)
    assert (plan["count"], plan["skipped"], len(plan["examples"])) == (3, 0, 3)

    shop.fail("orders", '{"n": 4}')
    shop.wait_for_letters(4)
    shop.run("letters", "edit", edited["id"], "--body", "-", stdin='{"n": 0}')
    shop.run("letters", "discard", discarded["id"], "--yes")
    request["filter"]["revision"] = plan["revision"]

    assert shop.api.call("POST", "/letters/mend", request)["done"] == 1
    assert bodies(shop) == ['{"n": 1}', '{"n": 0}', '{"n": 3,"ok": true}', '{"n": 4}']
    assert mend(shop, "--set", "body.ok=true", "--limit", 1)["done"] == 1
    assert bodies(shop)[1:] == ['{"n": 0,"ok": true}', '{"n": 3,"ok": true}', '{"n": 4}']


def test_it_takes_the_right_to_write(shop):
    shop.fail("orders", "{}")
    shop.fail("mails", "{}")
    mail, _ = shop.wait_for_letters(2)
    account = shop.add_user(write="^orders$")

    for change in [["--set", "body.a=1"], ["--through", "echo [1]"]]:
        assert "mails" in shop.run("letters", "mend", *change, "--yes", account=account, status=1).stderr
    plan = shop.api.call("POST", "/letters/mend/plan", {"filter": {}, "set": ["body.a=1"]})
    through = {"name": "x", "bodies": [{"id": mail["id"], "body_base64": "WzFd"}]}
    request = {"filter": {"revision": plan["revision"]}, "through": through}
    assert shop.api_as(account).post("/letters/mend", json=request).status_code == 403
    assert bodies(shop) == ["{}", "{}"]
    assert mend(shop, "--queue", "orders", "--set", "body.a=1", account=account)["done"] == 1


@pytest.mark.only("built_in")
def test_many_letters_are_mended_in_rounds_under_one_entry_of_the_audit_trail(desk):
    desk.declare_queue("orders", dead="dead", arguments={"x-message-ttl": 0})
    desk.start(KEEP)
    channel = desk.amqp.connection.channel()
    for number in range(4500):
        channel.basic_publish("", "orders", json.dumps(order("BRA", number)))
    kit.wait_until(lambda: desk.api.call("GET", "/letters/count")["review"] == 4500, 60, "the intake")

    assert mend(desk, *WRONG, *FIX)["done"] == 4500
    assert mend(desk, "--through", "sed s/BR/DE/", "--limit", 210)["done"] == 210

    groups = desk.rows("letters", "groups", "--by", "body.customer.country")
    assert [(group["value"], group["count"]) for group in groups] == [("BR", 4290), ("DE", 210)]
    assert [entry["count"] for entry in desk.rows("audit") if entry["action"] == "mend"] == [210, 4500]


@pytest.mark.only("built_in")
def test_a_change_that_makes_no_sense_is_refused(shop):
    for flags, complaint in [
        ([], "--set"),
        (["--set", "body.a"], "write PATH=VALUE"),
        (["--set", "routing_key=x"], "replay them with --to"),
        (["--unset", "body"], "name a field of body"),
        (["--set", "body.a=1", "--state", "sent"], "waiting or in review"),
    ]:
        done = shop.run("letters", "mend", *flags, "--yes", status=None)
        assert (done.returncode != 0, complaint in done.stderr) == (True, True), done.stderr
