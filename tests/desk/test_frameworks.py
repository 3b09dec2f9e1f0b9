"""What a replay does to each framework's letter. tests/frameworks has the cases that run a framework's consumer."""

import base64
import json
from pathlib import Path

import pytest

import wire
from test_causes import encoded

FILES = [Path(__file__).parent / "samples" / name for name in ("framework-letters.jsonl", "dead-letters.jsonl")]
LETTERS = {row["source"]: row for path in FILES for row in map(json.loads, path.read_text().splitlines())}


def publish(desk, source):
    """Puts a letter into the queue where it lay, with the key that it had there. Returns a watch for that queue."""
    letter = LETTERS[source]
    into = f"into.{letter['queue']}"
    desk.amqp.exchange_declare(into, "fanout", durable=True)
    desk.amqp.queue_bind(desk.declare_queue(letter["queue"]), into)
    # The headers, delivery_mode, and the letter's name as the message_id.
    headers = wire.table({name: encoded(value) for name, value in letter["headers"].items()})
    properties = wire.u16(0x3080) + headers + b"\x02" + wire.shortstr(source)
    with desk.raw() as client:
        client.send(
            wire.publish(1, letter["routing_key"], base64.b64decode(letter["body_base64"]), properties, exchange=into)
        )
        assert client.works()
    return f'[[watch]]\nqueue = "{letter["queue"]}"\n'


def own_headers(message):
    """Without those that the desk adds."""
    return {name: value for name, value in message.headers.items() if "restante" not in name and "dlq" not in name}


def test_a_replay_has_its_first_properties_and_no_marks_of_its_failure(desk):
    sources = {
        "easynetq_typed_headers": "orders",
        "easynetq_newtonsoft_headers": "orders",
        "kicks_maxretry": "mail",
        "nservicebus_failed": "Sales",
        "rebus_delivery_count": "billing",
        "symfony_retry_json_serializer": "shipping",
        "symfony_retry_php_serializer": "shipping",
    }
    for queue in sources.values():
        desk.declare_queue(queue)
    desk.start("".join({publish(desk, source) for source in sources}))
    desk.wait_for_letters(len(sources), state="review")
    desk.run("letters", "replay", "--state", "review", "--yes")

    assert [own_headers(desk.get("orders")) for _ in range(2)] == [{"tenant": "acme", "version": 2}] * 2
    mail = desk.get("mail")
    assert (mail.properties.content_type, mail.properties.message_id) == ("application/json", "m-1042")
    assert own_headers(mail) == {"tenant": "acme"}
    kept = {f"NServiceBus.{name}" for name in ("MessageId", "EnclosedMessageTypes", "MessageIntent")}
    assert own_headers(desk.get("Sales")).keys() == kept
    assert own_headers(desk.get("billing")).keys() == {
        "rbs2-msg-id",
        "rbs2-msg-type",
        "rbs2-intent",
        "rbs2-content-type",
    }
    for message in (desk.get("shipping"), desk.get("shipping")):
        assert "BusNameStamp" in f"{message}"
        assert "SentToFailureTransportStamp" not in f"{message}"


@pytest.mark.parametrize("dlq", ["orders.billing.dlq", "billing-failures"])
def test_a_partition_of_spring_cloud_stream_gets_its_letter_back(desk, dlq):
    desk.amqp.exchange_declare("orders", "topic", durable=True)
    desk.amqp.exchange_declare("DLX", "direct", durable=True)
    queues = {f"orders.{group}-{index}": (group, index) for group in ("billing", "audit") for index in (0, 1)}
    for queue, (group, index) in queues.items():
        desk.declare_queue(queue, arguments={"x-dead-letter-exchange": "DLX", "x-dead-letter-routing-key": queue})
        desk.amqp.queue_bind(queue, "orders", f"orders-{index}")
        desk.amqp.queue_bind(desk.declare_queue(dlq.replace("billing", group)), "DLX", queue)
    headers = {name: typed["value"] for name, typed in LETTERS["spring_cloud_stream_partition"]["headers"].items()}
    desk.publish("orders.billing-1", b"order", "DLX", headers=headers)
    desk.start("", "--watch", dlq)
    desk.wait_for_letters(1, queue="orders.billing-1", error="card declined")
    desk.run("letters", "replay", "--state", "review", "--yes")
    assert desk.get("orders.billing-1").method.routing_key == "orders-1"
    assert [desk.depth(queue) for queue in queues] == [0] * 4


@pytest.mark.parametrize("serializer", ["System.Text.Json", "Newtonsoft"])
def test_attempts_are_counted_through_easynetqs_wrapper(desk, serializer):
    def kept(value):
        text = isinstance(value, str) and base64.b64encode(value.encode()).decode()
        if serializer == "Newtonsoft":
            return {"$type": "System.Byte[], System.Private.CoreLib", "$value": text} if text else value
        return {"Type": 14, "Value": text} if text else {"Type": 2, "Value": value}

    errors = desk.declare_queue("EasyNetQ_Default_Error_Queue")
    desk.declare_queue("orders")
    desk.start('[[rule]]\nretry = { attempts = 2, delay = "10ms" }', "--watch", errors)
    desk.publish("orders", b"{}", headers={"tenant": "acme"})
    for _ in range(3):
        message = desk.get("orders")
        assert own_headers(message) == {"tenant": "acme"}
        route = {"RoutingKey": message.method.routing_key, "Exchange": message.method.exchange, "Queue": "orders"}
        properties = {"Headers": {name: kept(value) for name, value in message.headers.items()}}
        desk.publish(errors, json.dumps(route | {"Exception": "Boom", "Message": "{}", "BasicProperties": properties}))
    desk.wait_for_letters(1, state="review", attempts=2)
    assert desk.depth("orders") == 0


def test_counters_send_a_letter_to_review_and_job_names_are_its_cause(desk):
    expected = {
        "laravel_attempts_used": ("review", "SendInvoice"),
        "laravel_other_job": ("review", "ResizeImage"),
        "spring_retry_count": ("review", "payments"),
        "brighter_handled_count": ("review", "greetings"),
        "taskiq_task": ("waiting", "shop.tasks:charge"),
        "nestjs_event": ("waiting", "order_paid"),
    }
    for queue in ("default", "payments", "greetings", "taskiq", "events"):
        desk.declare_queue(queue, dead="dlq")
    desk.start("", "--watch", "dlq")
    for source in expected:
        publish(desk, source)
    for letter in desk.wait_for_letters(len(expected)):
        state, name = expected[letter["message_id"]]
        # On a slow machine its first retry has gone by now.
        assert letter["state"] == state or (state, letter["attempts"]) == ("waiting", 1), letter
        assert name in letter["cause"], letter
