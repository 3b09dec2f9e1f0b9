"""A masked value reaches a viewer by no route, and no guess finds it."""

import base64
import json

import pytest

from formats import DECODE, FORMATS, fail_in_each_format, write_schemas
from rig import KEEP, wait_until
from test_error_notes import note
from test_roles import role, stranger
from test_scheduled import HOUR, declare, waiting

pytestmark = pytest.mark.on_postgres

#: A cause hides numbers by itself, so most of these are words.
VALUES = {
    "name": "Zebediah",
    "former name": "Wilhelmina",
    "card": "4111222233334444",
    "password": "swordfish",
    "bearer": "opensesame",
    "in a string": "marmalade",
    "in text": "quicksilver",
    "in broken JSON": "periwinkle",
}
NAME, CARD = VALUES["name"], VALUES["card"]
MASK = '[[mask]]\nfields = ["body.customer", "body.cards[*].number"]\nqueues = ["ord*", "due"]\n'
LINKS = "".join(f'[[link]]\nname = "{it}"\nurl = "https://shop.example/{{body.{it}}}"\n' for it in ("sku", "customer"))
QUICK = '[alerts]\ninterval = "100ms"\nwarn_size = 1\n'


def payment(name=NAME):
    """A body, and properties that repeat its masked values."""
    body = {
        "sku": "teapot",
        "customer": {"name": name},
        "cards": [{"number": int(CARD)}],
        "login": {"userPassword": VALUES["password"]},
        "inner": json.dumps({"client_secret": VALUES["in a string"]}),
    }
    trace = (
        f'Traceback (most recent call last):\n  File "/app/shop.py", line 1, in pay\nKeyError: no account for {name}'
    )
    headers = {
        "Authorization": f"Bearer {VALUES['bearer']}",
        "kwargsrepr": repr(body),
        "card": int(CARD),
        "x-error": f"{trace} with {VALUES['password']}, {VALUES['bearer']}",
    }
    return json.dumps(body).encode(), {"headers": headers, "message_id": f"for-{name}", "content_type": "text/json"}


def leaks(content):
    """The masked values in some text or bytes, also in Base64 or hex."""
    text = (content if isinstance(content, str) else content.decode(errors="replace")).lower()

    def spellings(value):
        encoded = [base64.b64encode(b"." * shift + value.encode()).decode()[4:-4] for shift in range(3)]
        return [value, value.encode().hex(" ")[:17], *(it for it in encoded if len(it) >= 8)]

    return {value for value in VALUES.values() if any(it.lower() in text for it in spellings(value))}


def stock(desk, configuration):
    """Starts the desk with letters, scheduled messages and a live message that have every one of the values."""
    for queue in ("orders", "mails", "orders.live"):
        desk.declare_queue(queue, dead="dead")
    declare(desk)
    desk.amqp.queue_bind("orders", "amq.topic", "order.#")
    desk.start(KEEP + LINKS + configuration).run("delay", "enable", "reminders")
    for name in (VALUES["former name"], NAME):
        body, properties = payment(name)
        desk.publish(f"order.{name}", body, "amq.topic", **properties)
        desk.reject("orders")
    desk.fail("orders", payment()[0], message_id="noted")
    note(desk, "noted", f"{NAME} cannot pay with {CARD}")
    broken = f'{{"customer": "{VALUES["in broken JSON"]}", '
    desk.fail("orders", broken.encode(), headers={"x-error": f"bad JSON after {VALUES['in broken JSON']}"})
    desk.fail("mails", f"Dear all, token={VALUES['in text']}".encode())
    desk.wait_for_letters(1, "--search", "cannot pay")
    letters = desk.wait_for_letters(5)[::-1]
    mend = ["--set", "body.customer.name=Nobody", "--yes"]
    desk.run("letters", "mend", "--field", f"body.customer.name={VALUES['former name']}", *mend)

    body, properties = payment()
    desk.publish("orders.live", body, **properties)
    properties["headers"] |= {"x-delay": HOUR}
    if not desk.rabbit:
        desk.amqp.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "topic"})
        desk.publish(f"mail.{NAME}", body, "later", **properties)
    properties["headers"] |= {"x-schedule-key": f"key-{NAME}"}
    desk.publish(f"mail.{NAME}", body, "reminders.delayed", **properties)
    return letters, waiting(desk, 1 if desk.rabbit else 2)


def test_a_viewer_reads_the_rest_and_a_right_guess_finds_nothing(desk, receiver):
    viewer, mixed, hook = stranger(desk, "support"), stranger(desk, "support,shop"), receiver()
    roles = role("view", groups=["support"]) + role("operate", groups=["shop"], queues=["orders"])
    letters, _ = stock(desk, MASK + roles + QUICK + hook.configuration + "[log]\npreview = true\n")
    api, owner = desk.api_as(viewer), desk.api

    edited, plain, noted, broken, mail = (api.call("GET", f"/letters/{it['id']}") for it in letters)
    body = json.loads(plain["message"]["body"])
    assert (body["sku"], body["customer"], body["cards"]) == ("teapot", "***", [{"number": "***"}])
    assert (plain["message_id"], plain["routing_key"], plain["masked"]) == ("for-***", "order.***", True)
    assert (plain["error"], noted["error"]) == ("KeyError: no account for *** with ***, ***", "*** cannot pay with ***")
    assert (edited["cause_id"], edited["size"]) == (plain["cause_id"], plain["size"])
    assert [link["url"] for link in plain["links"]] == ["https://shop.example/teapot"]
    assert "withheld" in broken["message"]["body"]
    assert mail["message"]["body"] == "Dear all, token=***"

    guesses = [("search", value) for value in VALUES.values()]
    guesses += [("header", f"card={CARD}"), ("header", f"Authorization=Bearer {VALUES['bearer']}")]
    fields = ["body.customer.name=Z*", "body.customer.name", "body.cards[0].number>4", "body.cards[*].number is number"]
    fields += [
        "routing_key=order.Z*",
        "properties.message_id=*iah",
        "headers.kwargsrepr=*sword*fish*",
        "body.inner=*lade*",
    ]
    guesses += [("field", it) for it in [*fields, f"body.cards[?@.number == {CARD}]"]]
    for name, guess in guesses:
        assert owner.call("GET", "/letters", **{name: guess})["items"], guess
        for path in ("/letters", "/groups"):
            assert api.call("GET", path, **{name: guess})["items"] == [], guess
        assert api.get("/letters/export", params={name: guess}).text == "", guess
    for name, guess in [("search", NAME), ("search", CARD), ("message_id", f"for-{NAME}"), ("key", f"key-{NAME}")]:
        assert owner.call("GET", "/scheduled", **{name: guess})["items"], guess
        assert api.call("GET", "/scheduled", **{name: guess})["items"] == [], guess
    assert len(desk.letters("--field", "body.sku=teapot", "--search", "no account", account=viewer)) == 2
    found = desk.rows("scheduled", "list", "--search", "teapot", account=viewer)
    assert [it["message_id"] for it in found] == ["for-***"] * (1 if desk.rabbit else 2)
    groups = desk.rows("letters", "groups", "--by", "body.customer", account=viewer)
    assert [(it["value"], it["count"]) for it in groups] == [("***", 3), (None, 2)]

    # Masks follow the role in each queue.
    assert leaks(desk.api_as(mixed).get("/letters/export").text) == set(VALUES.values()) - {VALUES["in text"]}

    exported = desk.run("letters", "export", account=viewer).stdout
    (desk.directory / "masked.jsonl").write_text(exported)
    assert "masked and not whole" in desk.run("letters", "import", "masked.jsonl", status=1).stderr
    wait_until(lambda: "no account for *" in json.dumps(hook.taken), "an alert with the cause")
    assert "teapot" in desk.logged()
    assert leaks(exported + json.dumps(hook.taken) + desk.logged()) == set()


def test_a_new_mask_covers_the_causes_that_are_there_already(desk, receiver):
    viewer, hook = stranger(desk), receiver()
    roles = role("view", users=[viewer[0]])
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + roles)
    for name, error in [(NAME, "no account for {}"), (NAME, "{} is barred"), (VALUES["former name"], "we lost {}")]:
        desk.fail(
            "orders", json.dumps({"customer": f"{name}-7"}).encode(), headers={"x-error": error.format(f"{name}-7")}
        )
    lost, barred, unknown = desk.wait_for_letters(3)
    desk.run("causes", "merge", unknown["cause_id"], barred["cause_id"])
    # A cause with a note outlasts its letters.
    desk.run("causes", "note", lost["cause_id"], "known")
    desk.run("letters", "prune", lost["id"], "--yes")
    api = desk.api_as(viewer)
    assert leaks(api.get("/causes").text) == {NAME, VALUES["former name"]}

    assert "not reloaded" in desk.reload(KEEP + roles + '[[mask]]\nfields = ["customer"]\n')
    desk.reload(KEEP + roles + MASK + QUICK + hook.configuration)
    texts = [cause["text"] for cause in api.call("GET", "/causes")["items"]]
    assert texts == ["no account for *-*", f"*** (cause {lost['cause_id']})"]
    assert api.call("GET", "/letters", cause=unknown["cause"])["items"] == []
    hook.wait_for("size")
    seen = [api.get(path).text for path in ("/causes", "/letters/export", f"/causes/{unknown['cause_id']}", "/alerts")]
    assert leaks("".join(seen) + json.dumps(hook.taken)) == set()
    assert NAME in desk.letters()[0]["cause"]


@pytest.mark.only("built_in")
def test_a_body_in_any_format_is_masked(desk):
    viewer = stranger(desk)
    desk.declare_queue("orders", dead="dead")
    write_schemas(desk)
    desk.start(KEEP + DECODE + role("view", users=[viewer[0]]) + '[[mask]]\nfields = "body.customer.country"\n')
    fail_in_each_format(desk, NAME)
    desk.fail("orders", FORMATS["protobuf"].write({"coupon": NAME}), content_type="application/x-protobuf")
    unknown, *letters = desk.wait_for_letters(len(FORMATS) + 1)
    api = desk.api_as(viewer)
    for letter in letters:
        assert api.call("GET", f"/letters/{letter['id']}/body")["customer"] == {"country": "***"}, letter["message_id"]
    assert "withheld" in api.get(f"/letters/{unknown['id']}/body").text
    for flag in ("--body", "--decoded"):
        assert json.loads(desk.run("letters", "show", letters[0]["id"], flag, account=viewer).stdout)["id"]
    assert api.call("GET", "/letters", search=NAME)["items"] == []
    assert len(api.call("GET", "/letters", field="body.id=9007199254740993")["items"]) == len(FORMATS)


@pytest.mark.only("built_in")
@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("", "name the fields"),
        ("fields = []", "name the fields"),
        ('fields = ["email"]', "as in body.email"),
        ('fields = ["body.a[?$.body.b]"]', "cannot refer to `$`"),
        ('fields = ["body.a"]\nqueues = []', "the list is empty"),
        ('fields = ["body.a"]\nqueue = "orders"', "unknown key `mask.queue`"),
    ],
)
def test_a_wrong_mask_is_refused(desk, keys, advice):
    desk.file.write_text(f"[[mask]]\n{keys}\n")
    assert advice in desk.run("config", "check", desk.file, status=2).stderr


@pytest.mark.only("built_in")
def test_a_secret_in_text_is_masked_however_it_is_assigned(desk):
    viewer = stranger(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + role("view", users=[viewer[0]]))
    texts = {
        "<password><![CDATA[{}]]></password>": "sword<fish",
        '<wsse:Password Type="text">{}</wsse:Password>': "swordfish",
        '<field name="password" value="{}"/>': "swordfish",
        "user[password]={}&a=1": "swordfish",
        "user%5Bpassword%5D={}&a=1": "swordfish",
        "user: ada\ndb_password: {}\nsku: teapot": "correct horse battery",
        "password={}&a=1": "!!!@@@###",
    }
    errors = ["401 for Authorization: Bearer openSesame", "Authorization: Basic authentication failed"]
    bodies = [text.format(value).encode() for text, value in texts.items()]
    desk.fail_all("orders", bodies + [(b"{}", {"x-error": error}) for error in errors])
    letters = desk.wait_for_letters(len(texts) + len(errors))[::-1]
    shown = [desk.api_as(viewer).call("GET", f"/letters/{it['id']}") for it in letters]
    assert [it["message"]["body"] for it in shown[:-2]] == [text.format("***") for text in texts]
    assert [it["error"] for it in shown[-2:]] == ["401 for Authorization: Bearer ***", errors[1]]


@pytest.mark.only("built_in")
def test_a_text_of_many_secret_names_does_not_hold_up_intake(desk):
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP)
    desk.fail("orders", b"token> token=a " * 20_000, headers={"x-error": "refused"})
    wait_until(desk.letters, "the letter", timeout=10)


@pytest.mark.only("built_in")
def test_an_error_from_between_two_edits_is_withheld(desk):
    viewer = stranger(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + MASK + role("view", users=[viewer[0]]))
    desk.fail("orders", b'{"customer": "Ada"}', message_id="twice")
    (letter,) = desk.wait_for_letters(1)
    desk.run("letters", "mend", letter["id"], "--set", f"body.customer={NAME}", "--yes")
    desk.run("letters", "replay", letter["id"], "--yes")
    desk.reject("orders")
    desk.wait_for_letters(1, deaths=2)
    note(desk, "twice", f"no account for {NAME}")
    desk.wait_for_letters(1, "--search", "no account")
    api = desk.api_as(viewer)
    assert api.call("GET", f"/letters/{letter['id']}")["error"] == "no account for ***"

    desk.run("letters", "mend", letter["id"], "--set", "body.customer=Nobody", "--yes")
    assert leaks(api.get(f"/letters/{letter['id']}").text + api.get("/letters").text) == set()
    assert api.call("GET", "/letters", search=NAME)["items"] == []
