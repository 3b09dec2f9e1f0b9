"""Nothing in surface.txt is gone or has changed, and nothing new is missing from it."""

import copy
import re

import pytest

import described
import observed
import references
import surface
from broker import ROOT

#: They print no JSON, but for `migrate`, which needs RabbitMQ and prints what the API answers.
NOT_TOURED = {"demo", "serve", "attach", "config", "completions", "manpages", "migrate"}


@pytest.fixture(scope="module")
def facts():
    return surface.current()


def test_all_that_was_promised_is_kept(facts):
    surface.require_kept(surface.recorded(), facts)


def test_all_that_is_new_is_recorded(facts):
    surface.require_recorded(surface.recorded(), facts)


def test_the_tour_runs_every_command():
    names = [" ".join(words) for words, _ in references.helps() if words[0] not in NOT_TOURED]
    assert [name for name in names if not any(line.startswith(name) for line in observed.COMMANDS)] == []


def test_the_tour_calls_every_route_of_the_management_api():
    source = "".join(path.read_text() for path in (ROOT / "crates/server/src/management").rglob("*.rs"))
    routes = re.findall(r'(?m)^ +\("([^"]+)", (?:get|put|post|delete|polic)', source)
    called = [path.partition("?")[0] for _, path, _ in observed.REQUESTS]
    patterns = {route: re.sub(r"\{\w+\}", "[^/]+", route) for route in routes}
    assert "overview" in routes
    assert [route for route in routes if not any(re.fullmatch(patterns[route], path) for path in called)] == []


def test_recording_adds_and_never_takes_away(tmp_path):
    record = tmp_path / "surface.txt"
    assert surface.add({"b"}, record) == {"b"}
    with pytest.raises(AssertionError, match=r"scripts/record surface`:\na$"):
        surface.require_recorded(surface.recorded(record), {"a", "b"})
    assert surface.add({"a", "b"}, record) == {"a"}
    with pytest.raises(AssertionError, match=r"have changed:\nb$"):
        surface.add({"a", "c"}, record)
    assert record.read_text() == "a\nb\n"


def is_kept(before, after):
    before, after = set(before), set(after)
    assert before != after
    return before <= after


HELP = """\
Usage: restante send [OPTIONS] --key <K> <BODY>

Arguments:
  <BODY>  What to send

Options:
      --key <K>      Its key
  -f, --form <FORM>  How [default: text] [possible values: text, json]
  -h, --help         Print help
"""


@pytest.mark.parametrize(
    ("old", "new", "is_harmless"),
    [
        ("--form", "--format", False),
        ("-f, ", "    ", False),
        ("--form <FORM>", "--form", False),
        ("text, json", "text", False),
        ("default: text", "default: json", False),
        ("[OPTIONS]", "[OPTIONS] --form <FORM>", False),
        ("<K> <BODY>", "<K> <BODY> <MORE>", False),
        ("text, json", "text, json, csv", True),
        ("  -h,", "      --new  New\n  -h,", True),
    ],
)
def test_a_change_to_a_command_is_judged(old, new, is_harmless):
    before, after = (described.command(["send"], text) for text in (HELP, HELP.replace(old, new)))
    assert is_kept(before, after) == is_harmless


def schema(required, **properties):
    return {"type": "object", "required": required, "properties": properties}


TEXT = {"type": "string"}
STATE = {"type": "string", "enum": ["sent"]}


@pytest.mark.parametrize(
    ("side", "changed", "is_harmless"),
    [
        ("In", schema(["id"], id=TEXT), False),
        ("In", schema(["id", "state"], id=TEXT, state=STATE), False),
        ("In", schema(["id", "more"], id=TEXT, state=STATE, more=TEXT), False),
        ("In", schema(["id"], id=TEXT, state=STATE, more=TEXT), True),
        ("Out", schema([], id=TEXT, state=STATE), False),
        ("Out", schema(["id"], id={"type": ["string", "null"]}, state=STATE), False),
        ("Out", schema(["id"], id={"type": "integer"}, state=STATE), False),
        ("Out", schema(["id"], id=TEXT, state=STATE | {"enum": ["done"]}), False),
        ("Out", {"allOf": [schema(["id"], id=TEXT), schema(["more"], state=STATE, more=TEXT)]}, True),
    ],
)
def test_a_change_to_the_api_is_judged(side, changed, is_harmless):
    body = {name: {"content": {"application/json": {"schema": {"$ref": f"#/{name}"}}}} for name in ("In", "Out")}
    operation = {"operationId": "send", "requestBody": body["In"], "responses": {"200": body["Out"]}}
    schemas = {name: schema(["id"], id=TEXT, state=STATE) for name in body}
    before = {"paths": {"/send": {"post": operation}}, "components": {"schemas": schemas}}
    after = copy.deepcopy(before)
    after["components"]["schemas"][side] = changed
    assert is_kept(described.api(before), described.api(after)) == is_harmless


@pytest.mark.parametrize(
    ("changed", "is_harmless"),
    [
        ({"items": [{"name": 1}]}, False),
        ({"items": [{"id": "1"}]}, False),
        ({"items": {"id": 1}}, False),
        ({"items": [{"id": 2.5, "more": True}]}, True),
    ],
)
def test_a_change_to_a_reply_is_judged(changed, is_harmless):
    assert is_kept(observed.fields("row", {"items": [{"id": 1}]}), observed.fields("row", changed)) == is_harmless


@pytest.mark.parametrize(
    ("old", "new", "is_harmless"),
    [
        ("size", "depth", False),
        ("gauge", "counter", False),
        ("queue=", "name=", False),
        ('"}', '",state="x"}', False),
        (" 1\n", " 1\n# TYPE more gauge\nmore 2\n", True),
    ],
)
def test_a_change_to_a_metric_is_judged(old, new, is_harmless):
    text = '# TYPE size gauge\nsize{queue="a"} 1\n'
    assert is_kept(observed.metrics(text), observed.metrics(text.replace(old, new))) == is_harmless
