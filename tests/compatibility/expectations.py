"""How a release's expected.json describes what was put in, and how that is compared with what comes out.

Messages have the form of docs/export.md. Released files are read with this, so it may learn forms and never forget one.
"""

import base64
import hashlib
import time
from datetime import UTC, datetime
from decimal import Decimal

import kit

#: AMQP timestamps have whole seconds.
SLACK = 1.0


def since(start, plus=0):
    """Stands for any time from `start` until now, put off by `plus` seconds."""
    return {"between": [round(start + plus, 3), round(time.time() + plus, 3)]}


def at(moment):
    return {"between": [moment, moment]}


def has_come(window):
    return time.time() >= window["between"][0] - SLACK


def rfc3339(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def typed(value):
    """A header's value with its AMQP type. A number must be a kit.Field."""
    tag, value = value if isinstance(value, kit.Field) else (None, value)
    match value:
        case None:
            return {"type": "V"}
        case bytes():
            return {"type": tag or "x", "base64": base64.b64encode(value).decode()}
        case bool():
            return {"type": "t", "value": value}
        case str():
            return {"type": "S", "value": value}
        case datetime():
            return {"type": "T", "value": int(value.timestamp())}
        case Decimal():
            scale = -value.as_tuple().exponent
            return {"type": "D", "value": {"scale": scale, "digits": int(value.scaleb(scale))}}
        case list():
            return {"type": "A", "value": [typed(item) for item in value]}
        case dict() if "between" not in value:
            return {"type": "F", "value": {name: typed(item) for name, item in value.items()}}
    return {"type": tag, "value": value}


def message(body, headers=None, exchange=None, routing_key=None, **properties):
    if len(body) > 1000:
        content = {"body_sha256": hashlib.sha256(body).hexdigest()}
    else:
        try:
            content = {"body": body.decode()}
        except UnicodeDecodeError:
            content = {"body_base64": base64.b64encode(body).decode()}
    route = {"exchange": exchange, "routing_key": routing_key}
    parts = {"properties": properties, "headers": {name: typed(value) for name, value in (headers or {}).items()}}
    return (
        content
        | {name: value for name, value in route.items() if value is not None}
        | {name: value for name, value in parts.items() if value}
    )


def take(channel, queue, count):
    """The next messages of `queue`, in the same form."""
    with kit.receiving_fields():
        taken = kit.get_many(channel, queue, count)
    return [
        message(body, exchange=method.exchange, routing_key=method.routing_key, **present(vars(properties)))
        for method, properties, body in taken
    ]


def present(fields):
    return {name: value for name, value in fields.items() if value is not None}


def differences(expected, found, path=""):
    """Where `found` lacks or contradicts `expected`. An object may have gained fields; None says that one is absent."""
    if isinstance(expected, dict) and "between" in expected:
        earliest, latest = expected["between"]
        moment = datetime.fromisoformat(found).timestamp() if isinstance(found, str) else found
        if moment is not None and earliest - SLACK <= moment <= latest + SLACK:
            return []
    elif isinstance(expected, dict) and isinstance(found, dict):
        return [line for key in expected for line in differences(expected[key], found.get(key), f"{path}.{key}")]
    elif isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        pairs = enumerate(zip(expected, found, strict=True))
        return [line for index, pair in pairs for line in differences(*pair, f"{path}[{index}]")]
    elif expected == found and isinstance(expected, bool) == isinstance(found, bool):
        return []
    return [f"{path}: expected {expected!r}, found {found!r}"]


def check(expected, found, what):
    wrong = differences(expected, found, what)
    assert not wrong, "\n".join(wrong)
