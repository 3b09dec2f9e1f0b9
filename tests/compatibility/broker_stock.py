"""Puts everything that the broker can store into it, and says what a later release must find there."""

import base64
import hashlib
import time
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import quote

import pika

import kit
from expectations import at, message, rfc3339, since
from kit import Field
from rig import wait_until

DAY = 86_400
#: The longest TTL that there is.
TEN_YEARS = 3650 * DAY
#: Seconds until some of the messages fall due, so that the tests find both those that still wait and those that don't.
SOON = 60
YEAR_2200 = 7_258_118_400
UNROUTED = "amq.restante.unrouted"
PASSWORD = "пароль of a fixture"

PROPERTIES = {
    "content_type": "application/json",
    "content_encoding": "utf-8",
    "priority": 3,
    "correlation_id": "c-7",
    "reply_to": "answers",
    "message_id": "m-1042",
    "timestamp": 1_769_851_800,
    "type": "order.created",
    "app_id": "shop",
    "cluster_id": "west",
}
HEADERS = {
    "text": "Zoë 注文",
    "bytes": b"\x00\xff",
    "flag": True,
    "void": None,
    "decimal": Decimal("19.99"),
    "time": datetime(2026, 1, 31, 9, 30, tzinfo=UTC),
    "array": ["one", Field("I", 2)],
    "table": {"inner": {"deep": False}},
    **{f"signed-{tag}": Field(tag, -5) for tag in "bsIl"},
    **{f"unsigned-{tag}": Field(tag, 200) for tag in "Bui"},
    **{f"real-{tag}": Field(tag, 1.5) for tag in "fd"},
}

EXCHANGES = {
    "orders": {"type": "direct"},
    "events": {"type": "topic", "arguments": {"alternate-exchange": "spare"}},
    "spare": {"type": "fanout"},
    "by-header": {"type": "headers"},
    "inner": {"type": "fanout", "internal": True, "auto_delete": True},
    "unbound": {"type": "fanout"},
    "later": {"type": "x-delayed-message", "arguments": {"x-delayed-type": "topic"}},
}
#: Source, type of destination, destination, key, arguments.
BINDINGS = [
    ("orders", "queue", "plain", "created", {}),
    ("events", "exchange", "inner", "order.#", {}),
    ("inner", "queue", "заказы", "", {}),
    ("spare", "queue", "plain", "", {}),
    ("spare", "queue", "заказы", "", {}),
    ("by-header", "queue", "ranked", "", {"x-match": "any", "tenant": "acme"}),
    ("later", "queue", "released", "remind.*", {}),
]
#: What is published to try the bindings, and the queues that it reaches.
ROUTES = [
    ({"exchange": "orders", "key": "created"}, ["plain"]),
    ({"exchange": "events", "key": "order.paid.late"}, ["заказы"]),
    ({"exchange": "events", "key": "other"}, ["plain", "заказы"]),
    ({"exchange": "by-header", "key": "", "headers": {"tenant": "acme"}}, ["ranked"]),
]
QUORUM = {"x-queue-type": "quorum"}
FULL = {"x-max-length": 1, "x-overflow": "reject-publish"}
AT_ONCE = {"x-message-ttl": 0}
QUEUES = {
    **{name: {} for name in ("plain", "заказы", "thinned", "sparse", "purged", "dead", "lapsed", "released", "held")},
    "ranked": {"x-max-priority": 9, "x-single-active-consumer": True},
    "urgent": QUORUM,
    "counted": QUORUM | {"x-delivery-limit": 5},
    "spent": QUORUM | {"x-delivery-limit": 0} | kit.dead_letter_to("dead"),
    "short": {"x-max-length": 1} | kit.dead_letter_to("dead"),
    "committed": kit.dead_letter_to("dead"),
    "looping": kit.dead_letter_to("bounce"),
    "bounce": AT_ONCE | kit.dead_letter_to("looping"),
    "full": FULL,
    "to-full": AT_ONCE | kit.dead_letter_to("full"),
    "tiny": {"x-max-length-bytes": 1, "x-overflow": "reject-publish"},
    "to-tiny": AT_ONCE | kit.dead_letter_to("tiny"),
    "to-deleted": AT_ONCE | kit.dead_letter_to("deleted"),
    "to-missing": AT_ONCE | {"x-dead-letter-exchange": "missing"},
    "to-unbound": AT_ONCE | {"x-dead-letter-exchange": "unbound"},
    "to-later": AT_ONCE | {"x-dead-letter-exchange": "later"},
    "to-itself": AT_ONCE | {"x-dead-letter-exchange": ""},
    "lasting": {"x-message-ttl": TEN_YEARS * 1000} | kit.dead_letter_to("lapsed"),
    "retrying": QUORUM | {"x-delayed-retry-type": "all", "x-delayed-retry-min": TEN_YEARS * 1000},
    "retried": {"x-delayed-retry-type": "failed", "x-delayed-retry-min": 1},
}


def death(queue, reason, start, count=1, exchange="", **more):
    route = {"exchange": exchange, "routing-keys": [queue]}
    return (
        {"queue": queue, "reason": reason, "count": Field("l", count), "time": Field("T", since(start))} | route | more
    )


class VirtualHost:
    """`fill` adds, and `change` then alters and removes, so that a restart can come between the two."""

    def __init__(self, desk, name):
        self.desk, self.name, self.path = desk, name, quote(name, safe="")
        self.api, self.channel = desk.management, None
        self.objects, self.queues, self.expiring, self.scheduled = {}, {}, {}, []
        # Early, for the desk remembers an account's permissions for a while.
        self.put(f"/vhosts/{self.path}", {"description": "Склад", "tags": ["a", "b"], "default_queue_type": "classic"})

    @property
    def expected(self):
        routes = [publish | {"queues": queues} for publish, queues in ROUTES]
        account = {"users": [self.user(kind) for kind in ("sha256", "sha512", "md5")], "password": PASSWORD}
        expiring = {"queue": "lasting", "then": "lapsed", "messages": self.expiring}
        waiting = {"expiring": expiring, "scheduled": self.scheduled}
        return {"objects": self.objects, "queues": self.queues, "routes": routes} | account | waiting

    def user(self, kind):
        return f"{self.name}-{kind}"

    def put(self, path, body, expected=None):
        self.api.call("PUT", path, body)
        self.objects[path] = body if expected is None else expected

    def delete(self, path):
        self.api.call("DELETE", path)
        self.objects[path] = None

    def connect(self):
        self.desk.connections.append(
            pika.BlockingConnection(pika.URLParameters(self.desk.amqp_url_of(self.desk.account, self.name)))
        )
        self.channel = self.desk.connections[-1].channel()

    def publish(self, key, body, exchange="", **properties):
        with kit.sending_fields():
            kit.publish(self.channel, key, body, exchange, delivery_mode=2, **properties)
        return message(body, exchange=exchange, routing_key=key, delivery_mode=2, **properties)

    def make_durable(self):
        """The reply to a change of topology follows a sync of all before it."""
        self.channel.queue_declare("barrier", durable=True)
        self.channel.queue_delete("barrier")

    def fill(self):
        self.add_accounts()
        self.add_topology()
        self.connect()
        self.add_messages()
        self.add_dead_letters()
        self.add_timed_messages()
        self.make_durable()

    def add_accounts(self):
        for kind, tags in {"sha256": ["administrator"], "sha512": ["monitoring", "other"], "md5": []}.items():
            digest = base64.b64encode(b"salt" + hashlib.new(kind, b"salt" + PASSWORD.encode()).digest()).decode()
            account = {"password_hash": digest, "hashing_algorithm": f"rabbit_password_hashing_{kind}", "tags": tags}
            self.put(f"/users/{self.user(kind)}", account)
            self.put(f"/permissions/{self.path}/{self.user(kind)}", {"configure": "", "write": "^or", "read": ".*"})
        self.put(f"/users/{self.user('deleted')}", {"password": PASSWORD, "tags": []})

    def add_topology(self):
        for name, exchange in EXCHANGES.items():
            self.put(f"/exchanges/{self.path}/{name}", {"durable": True} | exchange)
        for name, arguments in (QUEUES | {"deleted": FULL}).items():
            queue = {"durable": True, "auto_delete": name == "purged", "arguments": arguments}
            self.put(f"/queues/{self.path}/{name}", queue, queue | {"type": arguments.get("x-queue-type", "classic")})
        for source, kind, destination, key, arguments in BINDINGS:
            path, binding = f"/bindings/{self.path}/e/{source}/{kind[0]}/{destination}", {"routing_key": key}
            self.api.call("POST", path, binding | {"arguments": arguments})
            self.objects[path] = [binding | {"arguments": arguments}]
        policy = {"pattern": "^plain$", "apply-to": "classic_queues", "priority": -3}
        self.put(f"/policies/{self.path}/bounded", policy | {"definition": {"max-length": 500}})
        self.put(f"/operator-policies/{self.path}/cap", policy | {"definition": {"max-length-bytes": 1 << 40}})
        in_force = {"max-length": 500, "max-length-bytes": 1 << 40}
        self.objects[f"/queues/{self.path}/plain"]["effective_policy_definition"] = in_force

    def add_messages(self):
        shared = self.publish("other", bytes(range(256)) * 40, "events")
        self.queues["plain"] = [
            shared,
            self.publish("created", b'{"order": 1042}', "orders", headers=HEADERS, user_id="guest", **PROPERTIES),
            self.publish("plain", b"\x00\xff\xfe"),
            self.publish("plain", b""),
            copied := self.publish("plain", b"copied", headers={"CC": ["заказы"], "BCC": ["nowhere"]}),
        ]
        copied["headers"]["BCC"] = None
        self.queues["заказы"] = [shared, copied]
        ranked = {rank: self.publish("ranked", b"rank %d" % rank, priority=rank) for rank in (1, 9, 0, 5)}
        self.queues["ranked"] = [ranked[rank] for rank in (9, 5, 1, 0)]
        self.queues["urgent"] = [self.publish("urgent", b"rank %d" % rank, priority=rank) for rank in (0, 9)][::-1]
        for queue in ("thinned", "sparse", "purged"):
            for number in range(70):
                self.publish(queue, b"%d" % number)
        for queue in ("counted", "spent", "short", "committed", "looping", "retrying", "retried"):
            self.publish(queue, queue.encode(), message_id=queue)

    def add_dead_letters(self):
        start = time.time()
        self.queues["full"] = [self.publish("full", b"first")]
        self.publish("to-full", b"waits for room")
        self.queues["full"].append(message(b"waits for room", {"x-death": [death("to-full", "expired", start)]}))
        self.publish("deleted", b"goes with its queue")
        self.publish("to-deleted", b"target_deleted")
        self.queues[UNROUTED] = []
        for queue, cause, headers in [
            ("to-missing", "missing_exchange", None),
            ("to-unbound", "no_route", None),
            ("to-itself", "cycle", None),
            ("to-tiny", "too_large", None),
            ("to-later", "unreadable_delay", {"x-delay": "soon"}),
            (None, "scheduled_no_route", {"x-delay": 1}),
        ]:
            self.publish(queue or "nothing", cause.encode(), "" if queue else "later", headers=headers)
            self.expect_unrouted(cause)

    def expect_unrouted(self, cause):
        self.queues[UNROUTED].append(message(cause.encode(), {"x-restante-unrouted": cause}))
        kit.wait_for_depth(self.channel, UNROUTED, len(self.queues[UNROUTED]))

    def add_timed_messages(self):
        for name, seconds in {"by the queue": None, "five years": TEN_YEARS // 2, "a minute": SOON}.items():
            start = time.time()
            self.publish("lasting", name.encode(), message_id=name, expiration=seconds and str(seconds * 1000))
            kit.sync(self.channel)
            self.expiring[name] = since(start, seconds or TEN_YEARS)
        for name, seconds in {"a century": 10 * TEN_YEARS, "a minute": SOON}.items():
            start = time.time()
            self.publish("remind.me", name.encode(), "later", message_id=name, headers={"x-delay": seconds * 1000})
            kit.sync(self.channel)
            self.expect_scheduled(name, since(start, seconds), "released")
        exactly = {"x-scheduled-time": rfc3339(YEAR_2200)}
        for name, key, exchange, headers, queue in [
            ("exactly", "remind.me", "later", exactly, "released"),
            ("targeted", "nothing", "later", exactly | {"x-delay-target": "held"}, "held"),
            ("moved", "remind.me", "later", exactly, "released"),
            ("cancelled", "remind.me", "later", exactly, "released"),
            ("held", "held", "", {"x-opt-delivery-time": YEAR_2200 * 1000}, "held"),
            ("held and moved", "held", "", {"x-opt-delivery-time": YEAR_2200 * 1000}, "held"),
        ]:
            self.publish(key, name.encode(), exchange, message_id=name, headers=headers)
            self.expect_scheduled(name, at(YEAR_2200), queue)

    def expect_scheduled(self, name, due, queue):
        kit.sync(self.channel)
        query = {"vhost": self.name, "message_id": name}
        (listed,) = wait_until(lambda: self.desk.api.call("GET", "/scheduled", **query)["items"], name)
        waiting = {"id": listed["id"], "message_id": name, "due": due}
        self.scheduled.append({"waiting": waiting, "queue": queue, "message": message(name.encode(), message_id=name)})

    def change(self):
        self.connect()
        self.settle()
        self.fail()
        self.delete(f"/users/{self.user('deleted')}")
        self.delete(f"/queues/{self.path}/deleted")
        self.expect_unrouted("target_deleted")
        for entry in list(self.scheduled):
            path, name = f"/scheduled/{entry['waiting']['id']}", entry["waiting"]["message_id"]
            if name == "cancelled":
                self.desk.api.call("POST", f"{path}/cancel")
                self.scheduled.remove(entry)
            elif name.endswith("moved"):
                self.desk.api.call("POST", f"{path}/move", {"at": rfc3339(YEAR_2200 - DAY)})
                entry["waiting"]["due"] = at(YEAR_2200 - DAY)
        self.make_durable()

    def settle(self):
        """What is not acknowledged stays with this consumer until the broker goes down."""
        for queue, kept in {"thinned": [n for n in range(70) if n % 10], "sparse": [3, 40, 69]}.items():
            delivered = kit.consume(self.channel, queue)
            kit.pump(self.channel, lambda delivered=delivered: len(delivered) == 70)
            for number in set(range(70)) - set(kept):
                self.channel.basic_ack(delivered[number].tag)
            self.queues[queue] = [message(b"%d" % number) for number in kept]
        self.channel.queue_purge("purged")
        self.queues["purged"] = [self.publish("purged", b"after the purge")]

    def fail(self):
        start = time.time()
        for _ in range(2):
            kit.reject_next(self.channel, "counted", requeue=True)
            kit.reject_next(self.channel, "looping")
        kit.wait_for_depth(self.channel, "looping", 1)
        self.queues["counted"] = [message(b"counted", {"x-delivery-count": Field("l", 2)})]
        deaths = [death("bounce", "expired", start, 2), death("looping", "rejected", start, 2)]
        firsts = {"x-first-death-queue": "looping", "x-first-death-time": Field("S", since(start))}
        self.queues["looping"] = [message(b"looping", {"x-death": deaths, "x-last-death-queue": "bounce"} | firsts)]

        self.queues["dead"] = []

        def expect_death(queue, reason, messages=1, **more):
            headers = {"x-death": [death(queue, reason, start, **more)], "x-first-death-reason": reason}
            self.queues["dead"] += [message(queue.encode(), headers, "", "dead")] * messages
            kit.wait_for_depth(self.channel, "dead", len(self.queues["dead"]))

        kit.reject_next(self.channel, "spent", requeue=True)
        expect_death("spent", "delivery_limit")
        self.queues["short"] = [self.publish("short", b"pushes the other out")]
        expect_death("short", "maxlen")
        transaction = self.channel.connection.channel()
        transaction.tx_select()
        kit.reject_next(transaction, "committed")
        transaction.tx_commit()
        expect_death("committed", "rejected")
        self.publish("committed", b"committed", expiration="1")
        expect_death("committed", "expired", **{"original-expiration": "1"})

        # Those that die together share a note.
        for _ in range(2):
            self.publish("committed", b"committed")
        together = self.channel.connection.channel()
        together.basic_nack(
            kit.get_many(together, "committed", 2, auto_ack=False)[-1].tag, multiple=True, requeue=False
        )
        expect_death("committed", "rejected", 2)

        kit.reject_next(self.channel, "retrying", requeue=True)
        kit.sync(self.channel)
        self.expect_scheduled("retrying", since(start, TEN_YEARS), "retrying")
        behind = self.publish("retried", b"behind the retry")
        kit.reject_next(self.channel, "retried", requeue=True)
        kit.wait_for_depth(self.channel, "retried", 2)
        self.queues["retried"] = [message(b"retried", {"x-delivery-count": Field("l", 1)}), behind]
        self.queues |= {queue: [] for queue in ("spent", "committed", "bounce", "tiny")}
