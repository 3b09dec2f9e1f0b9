"""`restante doctor` on a running broker: each check finds a broken topology, spares its twin, and has a fix."""

import datetime

import celery
import dramatiq.brokers.rabbitmq
import kombu
import pytest
from kombu.transport import native_delayed_delivery

from fixes import run_fix, try_fix
from rig import forged_death, wait_until

DAY = 86_400_000
DLX, KEY, TTL = "x-dead-letter-exchange", "x-dead-letter-routing-key", "x-message-ttl"
QUORUM = {"x-queue-type": "quorum"}
WATCH = '[[watch]]\nqueue = "*dead"\n'
#: A sound route, to a queue that the desk takes.
SAFE = {DLX: "", KEY: "dead"}


class Corner:
    """A part of a topology, whose names all have one prefix."""

    def __init__(self, desk, prefix):
        self.desk, self.prefix = desk, prefix

    def __call__(self, name):
        return self.prefix + name

    def queue(self, name, arguments=None, consumed=False):
        self.desk.declare_queue(self(name), arguments=arguments)
        if consumed:
            self.desk.amqp.basic_consume(self(name), lambda *_: None)
        return self(name)

    def exchange(self, name, kind, arguments=None):
        self.desk.amqp.exchange_declare(self(name), kind, durable=True, arguments=arguments)
        return self(name)

    def bind(self, queue, exchange, *keys):
        for key in keys:
            self.desk.amqp.queue_bind(queue, exchange, key)

    def policy(self, name, queue, priority, definition):
        pattern = "^" + "".join(f"[{letter}]" if letter in "$.()" else letter for letter in self(queue)) + "$"
        policy = {"pattern": pattern, "priority": priority, "apply-to": "queues", "definition": definition}
        self.desk.management.call(
            "PUT", f"/policies/{self.desk.quoted_vhost}/{len(self.prefix)}{name}{id(self)}", policy
        )


# Each declares a broken topology or its sound twin. The findings of the broken one are about the queue `q`.


def no_dead_letter_exchange(c, broken):
    c.queue("q", {} if broken else SAFE)
    c.policy("limit", "q", 0, {"max-length": 1000})


def missing_exchange(c, broken):
    c.queue("q", {DLX: c("x")})
    if not broken:
        c.bind("dead", c.exchange("x", "fanout"), "")


def no_route__wrong_key(c, broken):
    c.bind(c.queue("dead"), c.exchange("x", "direct"), "dead")
    c.queue("q", {DLX: c("x"), KEY: "expired" if broken else "dead"})


def no_route__by_policy_and_second_exchange(c, broken):
    c.desk.amqp.exchange_bind(c.exchange("y", "topic"), c.exchange("x", "fanout"), "")
    c.bind("dead", c("y"), "other.#" if broken else "letters.#")
    c.queue("q")
    c.policy("route", "q", 0, {"dead-letter-exchange": c("x"), "dead-letter-routing-key": "letters.q"})


def no_route__own_key(c, broken):
    c.bind("dead", c.exchange("x", "direct"), "created", *[] if broken else ["paid"])
    c.bind(c.queue("q", {DLX: c("x")}), c.exchange("in", "direct"), "created", "paid")


def no_route__alternate_exchange(c, broken):
    c.bind("dead", c.exchange("spare", "fanout"), "")
    c.queue("q", {DLX: c.exchange("x", "direct", {"alternate-exchange": c("gone" if broken else "spare")})})


def no_route__delay_target(c, broken):
    c.queue("q", {TTL: 60_000, DLX: "", KEY: c("target")})
    c.policy("safe", "target", 0, {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"})
    if not broken:
        c.queue("target")


def partial_route(c, broken):
    c.bind("dead", c.exchange("x", "direct" if broken else "topic"), "order.paid" if broken else "order.#")
    c.bind(c.queue("q", {DLX: c("x")}), c.exchange("in", "topic"), "order.*")


def empty_exchange_name(c, broken):
    c.queue("source", {DLX: "", KEY: c.queue("q", {TTL: 7 * DAY} | ({DLX: ""} if broken else {}), consumed=True)})


def cycle(c, broken):
    c.exchange("x", "fanout")
    c.queue("retry", {TTL: 5000, DLX: c("x")})
    c.bind(c.queue("q", QUORUM | ({DLX: c("x")} if broken else {DLX: "", KEY: c("retry")})), c("x"), "")


def retry_reaches_siblings(c, broken):
    c.queue("retry", {TTL: 5000, DLX: c.exchange("x", "direct")})
    c.bind(c("retry"), c.exchange("y", "fanout"), "")
    c.bind(c.queue("q", {DLX: c("y")}), c("x"), "paid")
    c.bind(c.queue("other", SAFE), c("x"), "paid" if broken else "shipped")


def delay_queue_expires(c, broken):
    c.queue("q", {TTL: 600_000, "x-expires": 600_000 if broken else 610_000, DLX: "", KEY: c.queue("jobs", SAFE)})


def short_ttl(c, broken):
    c.queue("q", SAFE | {TTL: 1000 if broken else 1001})


def short_ttl__unless_it_is_a_delay(c, broken):
    c.queue("q", {DLX: "", KEY: c.queue("jobs", SAFE, consumed=True)}, consumed=broken)
    c.policy("ttl", "q", 0, {"message-ttl": 500})


def long_ttl(c, broken):
    c.queue("q", {TTL: 30 * DAY} | (SAFE if broken else {DLX: "", KEY: c.queue("jobs", SAFE)}))


def delivery_limit_deletes(c, broken):
    """RabbitMQ 3 has no limit by default, and takes -1 as 0."""
    is_version_3 = c.desk.management.call("GET", "/overview")["rabbitmq_version"].startswith("3.")
    limit = {"x-delivery-limit": -1} if broken == is_version_3 else {}
    c.queue("source", {DLX: "", KEY: c.queue("q", QUORUM | limit, consumed=True)})


def unread_dead_letters(c, broken):
    c.queue("source", {DLX: "", KEY: c.queue("q", consumed=not broken)})


def hidden_policy(c, broken):
    c.queue("q", SAFE)
    c.policy("general", "q", 0, {"max-length": 1000})
    c.policy("special", "q", 5, {"message-ttl": 60_000} | ({} if broken else {"max-length": 10}))


def unlimited_delayed_retry(c, broken):
    limit = {} if broken else QUORUM | {"x-delivery-limit": 20}
    c.queue("q", SAFE | {"x-delayed-retry-type": "all", "x-delayed-retry-min": 1000} | limit)


def delayed_no_route(c, broken):
    """The subject is an exchange. On RabbitMQ it is the twin that `delay enable` makes."""
    if c.desk.rabbit:
        c.exchange("q", "fanout")
        c.desk.run("delay", "enable", c("q"))
    else:
        c.exchange("q", "x-delayed-message", {"x-delayed-type": "topic"})
    if not broken:
        c.bind(c.queue("jobs", SAFE), c("q"), "#")


CASES = [
    no_dead_letter_exchange,
    missing_exchange,
    no_route__wrong_key,
    no_route__by_policy_and_second_exchange,
    no_route__own_key,
    no_route__alternate_exchange,
    no_route__delay_target,
    partial_route,
    empty_exchange_name,
    cycle,
    retry_reaches_siblings,
    delay_queue_expires,
    short_ttl,
    short_ttl__unless_it_is_a_delay,
    long_ttl,
    delivery_limit_deletes,
    unread_dead_letters,
    hidden_policy,
    unlimited_delayed_retry,
    delayed_no_route,
]
ERRORS = {"missing_exchange", "no_route", "empty_exchange_name", "cycle", "delay_queue_expires", "delayed_no_route"}


def start(desk, configuration=WATCH):
    desk.declare_queue("dead")
    desk.start(configuration)
    own = f"/exchanges/{desk.quoted_vhost}/restante.dead-letters"
    wait_until(lambda: desk.management.get(own).ok, "the desk's own exchange")


def found(desk, *flags, status=None, **options):
    return sorted((row["check"], row["subject"]) for row in desk.rows("doctor", *flags, status=status, **options))


def test_each_check_spares_the_twin_finds_the_mistake_and_its_fix_mends_it(desk):
    start(desk)
    twins = [Corner(desk, f"s{number}.") for number in range(len(CASES))]
    for case, corner in zip(CASES, twins, strict=True):
        case(corner, broken=False)
    assert found(desk, status=0) == []

    # No shell may take any part of these names for its own.
    corners = [Corner(desk, f"b{number} 'it\"s' $(false) `false`; é/%.") for number in range(len(CASES))]
    expected = []
    for case, corner in zip(CASES, corners, strict=True):
        case(corner, broken=True)
        check = case.__name__.split("__")[0]
        expected.append((check, corner("q.delayed" if desk.rabbit and case is delayed_no_route else "q")))
    findings = desk.rows("doctor", status=1)
    assert sorted((row["check"], row["subject"]) for row in findings) == sorted(expected)
    for finding in findings:
        assert finding["severity"] == ("error" if finding["check"] in ERRORS else "warning")
        assert finding["vhost"] == desk.vhost

    for finding in findings:
        run_fix(desk, finding)
    # Only the new watch waits for a restart.
    [(check, unread)] = found(desk, status=0)
    assert check == "unread_dead_letters"
    desk.start()
    assert ("unread_dead_letters", unread) not in found(desk)


def test_a_fix_does_not_delete_a_queue_that_holds_a_message(desk):
    start(desk)
    for name, arguments in {"classic": {}, "quorum": QUORUM}.items():
        desk.publish(desk.declare_queue(name, arguments=SAFE | arguments | {TTL: 40 * DAY}), b"kept")
    findings = desk.rows("doctor")
    assert [try_fix(desk, finding).returncode != 0 for finding in findings] == [True, True]
    assert [desk.get(name).body for name in ("classic", "quorum")] == [b"kept", b"kept"]


def test_the_fix_for_a_direct_exchange_that_delays_asks_for_the_key(desk):
    start(desk)
    desk.amqp.exchange_declare("later", "direct", durable=True)
    desk.run("delay", "enable", "later")
    (finding,) = desk.rows("doctor", status=1)

    assert "ROUTING_KEY" in try_fix(desk, finding).stderr
    assert try_fix(desk, finding, ROUTING_KEY="mail $é").returncode == 0

    assert found(desk, status=0) == []
    desk.publish("mail $é", b"due", "later.delayed", headers={"x-delay": 1})
    desk.wait_for_letters(1, routing_key="mail $é", taken_from="restante.dead-letters")


@pytest.mark.only("rabbitmq")
@pytest.mark.parametrize("kind", ["policies", "operator-policies"])
def test_a_policy_that_limits_the_desks_own_queues_is_found_and_its_fix_keeps_their_letters(desk, kind):
    """A desk that may set policies needs no such help."""
    desk.attach_url = desk.amqp_url_of(desk.add_user("management"))
    start(desk)
    desk.amqp.queue_bind("dead", "amq.fanout")
    desk.amqp.exchange_declare("later", "fanout", durable=True)
    desk.amqp.exchange_bind("amq.fanout", "later")
    desk.run("delay", "enable", "later")
    policy = {"pattern": ".*", "apply-to": "queues", "definition": {"message-ttl": 500}}
    desk.management.call("PUT", f"/{kind}/{desk.quoted_vhost}/all", policy)
    own = [
        ("limited_own_queue", name) for name in ("restante.dead-letters", "restante.delayed.later", "restante.errors")
    ]
    assert found(desk, status=0) == [*own, ("short_ttl", "dead")]

    run_fix(desk, next(row for row in desk.rows("doctor") if row["check"] == "limited_own_queue"))

    assert found(desk, status=0) == [("short_ttl", "dead")]
    desk.start('[[watch]]\nqueue = "restante.dead-letters"\ntake = false\n', "--watch", "dead")
    desk.publish("restante.dead-letters")
    # One that was published later has expired, in a queue that the policy still reaches.
    desk.publish(desk.declare_queue("witness", arguments=SAFE))
    desk.wait_for_letters(1, queue="witness")
    assert desk.depth("restante.dead-letters") == 1


def test_letters_show_what_the_topology_cannot(desk):
    start(desk, WATCH + '[[rule]]\nmatch = { reason = "rejected" }\nkeep = true\n')
    for name in ("hasty", "patient", "calm", "stubborn"):
        desk.declare_queue(name, arguments=SAFE)
    for name in ("early", "punctual"):
        desk.declare_queue(name, arguments={TTL: 50, DLX: "", KEY: "calm"})
    desk.declare_queue("shared", arguments={DLX: "", KEY: "calm"})

    desk.publish("hasty", expiration="20")
    desk.fail("patient", expiration=str(31 * DAY))
    desk.fail("calm", expiration="60000")
    now = datetime.datetime.now(datetime.UTC)
    for name, due in {"early": now + datetime.timedelta(hours=1), "punctual": now}.items():
        desk.publish(name, headers={"x-scheduled-time": due.isoformat()})
    for expiration in ("60", "10"):
        desk.publish("shared", expiration=expiration)
    for _ in range(4):
        desk.reject("calm")
    desk.publish("dead", headers={"x-death": [forged_death("stubborn", count=500)]})
    desk.wait_for_letters(8)

    expected = [
        ("early_release", "early"),
        ("endless_retry", "stubborn"),
        ("long_ttl", "patient"),
        ("short_ttl", "hasty"),
    ]
    findings = desk.rows("doctor")
    assert found(desk) == sorted(expected + ([("mixed_delays", "shared")] if desk.rabbit else []))

    for finding in findings:
        run_fix(desk, finding)
    desk.publish(
        "", b"on time", exchange="early.due.delayed" if desk.rabbit else "early.delayed", headers={"x-delay": 50}
    )
    assert desk.get("calm").body == b"on time"


@pytest.mark.only("built_in")
def test_the_built_in_broker_shows_what_never_becomes_a_letter(desk):
    start(desk)
    for name, rounds in {"looping": 25, "recovering": 3}.items():
        desk.declare_queue(f"{name}.retry", arguments={TTL: 1, DLX: "", KEY: name})
        desk.publish(desk.declare_queue(name, arguments={DLX: "", KEY: f"{name}.retry"}))
        for _ in range(rounds):
            desk.reject(name)
    desk.declare_queue("five.minutes", arguments={TTL: 300_000, DLX: "", KEY: "recovering"})
    in_an_hour = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=1)
    desk.publish("five.minutes", headers={"x-scheduled-time": in_an_hour.isoformat()})
    desk.fail(desk.declare_queue("cleaned.dlq"))
    desk.amqp.exchange_declare("by.key", "direct", durable=True)
    desk.amqp.queue_bind("dead", "by.key", "orders")
    desk.amqp.queue_bind(desk.declare_queue("keyed", arguments={DLX: "by.key"}), "amq.direct", "orders")
    desk.amqp.queue_bind("dead", "amq.headers", "", {"kind": "order"})
    desk.declare_queue("headed", arguments={DLX: "amq.headers"})
    assert "no_route" not in dict(found(desk, status=0))

    desk.fail("keyed")
    desk.fail("headed")
    desk.wait_for_letters(2)

    assert found(desk, "--silence", "unread_dead_letters", status=1) == [
        ("deleted_dead_letters", "cleaned.dlq"),
        ("early_release", "five.minutes"),
        ("endless_retry", "looping"),
        ("no_route", "headed"),
        ("no_route", "keyed"),
    ]


def test_frameworks_raise_no_false_error(desk):
    start(desk)
    for name, settings in {
        "classic": {},
        "quorum": {"task_default_queue_type": "quorum", "task_default_exchange_type": "topic"},
    }.items():
        with (
            celery.Celery(broker=desk.amqp_url, set_as_current=False) as app,
            kombu.Connection(desk.amqp_url) as connection,
        ):
            app.conf.update(task_default_queue=f"celery.{name}", **settings)
            queue = app.amqp.default_queue(connection.channel())
            queue.declare()
            if settings:
                native_delayed_delivery.declare_native_delayed_delivery_exchanges_and_queues(connection, "quorum")
                native_delayed_delivery.bind_queue_to_native_delayed_delivery_exchange(connection, queue)
    mailer = dramatiq.brokers.rabbitmq.RabbitmqBroker(url=desk.amqp_url, middleware=[])
    mailer.declare_queue("default", ensure=True)
    mailer.close()
    # Symfony Messenger is PHP, so this is what its AMQP transport declares: once, and for a delay and for a retry.
    # Its x-expires is 100 seconds shorter, which a slow test would outlast.
    desk.amqp.exchange_declare("messages", "fanout", durable=True)
    desk.amqp.queue_bind(desk.declare_queue("messages"), "messages", "")
    desk.amqp.exchange_declare("delays", "direct", durable=True)
    for name, exchange, key in [
        ("delay_messages__1000_delay", "messages", ""),
        ("delay_messages_messages_1000_retry", "", "messages"),
    ]:
        desk.declare_queue(name, arguments={TTL: 1000, "x-expires": 110_000, DLX: exchange, KEY: key})
        desk.amqp.queue_bind(name, "delays", name)

    assert found(desk, status=0) == [
        ("no_dead_letter_exchange", "celery.classic"),
        ("no_dead_letter_exchange", "celery.quorum"),
        ("no_dead_letter_exchange", "messages"),
        ("unread_dead_letters", "default.XQ"),
    ]
    assert ("one copy" in desk.run("doctor").stdout) == (not desk.rabbit)


def test_checks_are_silenced_and_a_caller_sees_only_their_own(desk):
    other = desk.add_vhost()
    start(desk, f'[desk]\nvhosts = ["{other}"]\n[doctor]\nsilence = ["no_dead_letter_exchange:tmp.*"]\n{WATCH}')
    for name in ("tmp.a", "shop.plain", "bank.plain"):
        desk.declare_queue(name)
    desk.declare_queue("bank.lost", arguments={DLX: "gone"})
    desk.management.call("PUT", f"/queues/{other}/far", {"durable": True})
    plain = [("no_dead_letter_exchange", name) for name in ("bank.plain", "far", "shop.plain")]

    wait_until(lambda: found(desk, status=1) == [("missing_exchange", "bank.lost"), *plain], "both virtual hosts")
    assert found(desk, "--silence", "missing-exchange", status=0) == plain
    assert found(desk, "--vhost", other, "--strict", status=1) == [plain[1]]
    assert "missing_exchange" in desk.run("doctor", "--silence", "nonsense", status=2).stderr
    shopkeeper = desk.add_user(read=r"^shop\.")
    assert found(desk, account=shopkeeper, status=0) == [plain[2]]
    assert "no permissions" in desk.run("doctor", "--vhost", other, account=shopkeeper, status=1).stderr

    routes = desk.api.call("GET", "/routes", around="bank.lost")
    assert [(node["kind"], node["name"]) for node in routes["nodes"]] == [
        ("queue", "bank.lost"),
        ("missing_exchange", "gone"),
    ]
    assert [(edge["from"], edge["to"], edge["broken"]) for edge in routes["edges"]] == [(0, 1, True)]
    assert [finding["check"] for finding in routes["findings"]] == ["missing_exchange"]
    assert desk.api_as(shopkeeper).get("/routes", params={"around": "bank.lost"}).status_code == 404
    assert desk.api_as(shopkeeper).call("GET", "/routes")["nodes"] == []


def test_a_brokers_export_gets_the_findings_that_its_topology_shows(desk):
    start(desk)
    for number, case in enumerate([no_dead_letter_exchange, no_route__own_key, cycle, hidden_policy]):
        case(Corner(desk, f"b{number}."), broken=True)
    live = found(desk, status=1)
    assert len(live) == 4

    for path in ("/definitions", f"/definitions/{desk.quoted_vhost}"):
        export = desk.directory / "definitions.json"
        export.write_bytes(desk.management.get(path).content)
        assert found(desk, "--definitions", export, "--vhost", desk.vhost, status=1) == live


@pytest.mark.only("built_in")
def test_a_virtual_host_is_examined_as_soon_as_it_exists(desk):
    desk.start("")
    vhost = desk.add_vhost()
    desk.management.call("PUT", f"/queues/{vhost}/lost", {"durable": True, "arguments": {DLX: "nowhere"}})
    assert [finding["subject"] for finding in desk.rows("doctor", status=1)] == ["lost"]
