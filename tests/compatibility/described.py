"""The part of the surface that the product describes: its help, its example configuration and its OpenAPI document."""

import json
import re
import tomllib

import references
from manual import DOCS

OPTION = re.compile(r"(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)( <\S+)?(.*(?:\n {8,}.*)*)")
ARGUMENT = re.compile(r"(?m)^  [<\[]\w+[>\]](\.\.\.)?(.*(?:\n {8,}.*)*)")
CHOICES = re.compile(r"\[possible values: ([^\]]+)\]")
DEFAULT = re.compile(r"\[default: ([^\]\s]+)\]")
NOTIFY = "[[notify]]\nurl = 'http://127.0.0.1:9/'\n"
#: Values that the example does not show. Each is put to `config check`, which starts nothing.
WORDS = [
    (NOTIFY, "notify.kind", ["webhook", "alertmanager", "slack"]),
    (NOTIFY + "kind = 'webhook'\n", "notify.min_severity", ["info", "warning", "critical"]),
    ("[[rule]]\nkeep = true\n", "rule.match.reason", ["maxlen", "delivery_limit", "failed", "unroutable"]),
    ("[amqp]\n", "amqp.client_certificates", ["none"]),
    ("[alerts]\n", "alerts.max_lateness", ["off"]),
    ("[alerts]\n", "alerts.remind_every", ["off"]),
    ("[ledger]\n", "ledger.url", ["sqlite:letters.sqlite"]),
]


def values(subject, explanation):
    explanation = " ".join(explanation.split())
    for choices in CHOICES.findall(explanation):
        yield from (f"{subject} may be {choice}" for choice in choices.split(", "))
    yield from (f"{subject} defaults to {default}" for default in DEFAULT.findall(explanation))


def command(words, text):
    subject = f"command {' '.join(words)}:"
    needed = re.sub(r"\[.*?\]", "", re.search(r"Usage: .*", text)[0])
    flags, arguments = re.findall(r"--[\w-]+", needed), re.sub(r"--\S+ <\S+", "", needed).count("<")
    yield f"{subject} needs {', '.join([f'{arguments} arguments', *sorted(flags)])}"
    for short, flag, value, explanation in OPTION.findall(text):
        yield f"{subject} {flag}{' VALUE' if value else ''}"
        yield from values(f"{subject} {flag}", explanation)
        if short:
            yield f"{subject} {short} is {flag}"
    for number, (repeats, explanation) in enumerate(ARGUMENT.findall(text), 1):
        yield f"{subject} argument {number}"
        yield from values(f"{subject} argument {number}", explanation)
        if repeats:
            yield f"{subject} argument {number} may be repeated"


def commands():
    for words, text in references.helps():
        yield from command(words, text)


def keys(table, prefix=""):
    for name, value in table.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            for item in value:
                yield from keys(item, f"{prefix}{name}[].")
        # The keys under `header` are the user's own.
        elif isinstance(value, dict) and name != "header":
            yield from keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def configuration(desk):
    """tests/system/test_configuration.py shows that the example has every key, and the manual every variable."""
    example = desk.run("config", "example").stdout
    yield from (f"key {key}" for key, _ in keys(tomllib.loads(re.sub(r"(?m)^#(?=[\w\[])", "", example))))
    yield from (f"key {key} defaults to {json.dumps(value)}" for key, value in keys(tomllib.loads(example)))

    file = desk.directory / "tried.toml"
    for start, key, words in WORDS:
        for word in words:
            file.write_text(f"{start}{key.partition('.')[2]} = '{word}'\n")
            if desk.run("config", "check", file, status=None).returncode == 0:
                yield f"key {key} may be {word}"

    file.write_text("")
    manual = "".join((DOCS / page).read_text() for page in ("configuration.md", "commands.md"))
    for variable in set(re.findall(r"RESTANTE_[A-Z_]+", manual)) - {"RESTANTE_BIN"}:
        if "is not a setting" not in desk.run("config", "check", file, status=None, **{variable: "0"}).stderr:
            yield f"variable {variable}"


def resolved(schema, document):
    """With references followed and `allOf` merged, for how the Rust types are named and cut up is no promise."""
    if "$ref" in schema:
        return resolved(document["components"]["schemas"][schema["$ref"].rpartition("/")[2]], document)
    merged = {key: value for key, value in schema.items() if key != "allOf"}
    for part in (resolved(part, document) for part in schema.get("allOf", [])):
        properties, required = (merged.get(key, empty) for key, empty in [("properties", {}), ("required", [])])
        merged |= part | {"properties": properties | part.get("properties", {})}
        merged["required"] = required + part.get("required", [])
    return merged


def shape(subject, schema, document, is_input):
    """An input may come to take more types and need fewer fields; an output the reverse."""
    schema = resolved(schema, document)
    choices = [resolved(choice, document) for choice in schema.get("oneOf", [])]
    types = set()
    for part in (schema, *choices):
        types.update([part["type"]] if isinstance(part.get("type"), str) else part.get("type", []))
    if is_input:
        yield from (f"{subject} takes {kind}" for kind in types - {"null"} or ["anything"])
    else:
        yield f"{subject} is {' or '.join(sorted(types)) or 'anything'}"
    for part in (schema, *choices):
        yield from (f"{subject} may be {word}" for word in part.get("enum", []))
        for name, field in part.get("properties", {}).items():
            yield from shape(f"{subject}.{name}", field, document, is_input)
        for step, key in [("[]", "items"), (".*", "additionalProperties")]:
            if isinstance(part.get(key), dict):
                yield from shape(subject + step, part[key], document, is_input)
        required = sorted(part.get("required", []))
        if is_input and "properties" in part:
            yield f"{subject} needs {', '.join(required) or 'nothing'}"
        elif not is_input:
            yield from (f"{subject} has {name}" for name in required)


def api(document):
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            subject, parameters = f"api {method.upper()} {path}:", operation.get("parameters", [])
            needed = sorted(it["name"] for it in parameters if it["required"] and it["in"] != "path")
            needed += ["a body"] if operation.get("requestBody", {}).get("required") else []
            yield f"{subject} is named {operation['operationId']} and needs {', '.join(needed) or 'nothing'}"
            for parameter in parameters:
                yield from shape(
                    f"{subject} {parameter['in']}.{parameter['name']}", parameter["schema"], document, True
                )
            bodies = {"body": operation.get("requestBody", {})} | operation["responses"]
            for status, body in bodies.items():
                # Every route fails alike.
                start = "api failure:" if status == "default" else subject
                for media, content in body.get("content", {}).items():
                    name = f"{start} {status}" if media == "application/json" else f"{start} {status}({media})"
                    yield from shape(name, content.get("schema", {}), document, status == "body")
                if body and "content" not in body:
                    yield f"{start} {status}"
