"""Alarms, and a disk that is really full.

The small disk is a tmpfs in a mount namespace of its own. Where none can be made, the tests of a full disk run under a
limit on the size of files instead, and warn that they did.
"""

import contextlib
import errno
import itertools
import os
import signal
import socket
import sqlite3
import subprocess
import time
import warnings
from pathlib import Path

import pika
import pytest

import kit
from broker import PATIENCE, Broker, make_durable

MIB = 1 << 20
DISK_BYTES = 64 * MIB
BODY_BYTES = 100_000


class WrappedBroker(Broker):
    """Started by another command."""

    wrapper: tuple[str, ...] = ()

    @property
    def command(self):
        return [*self.wrapper, *super().command]


class SmallDisk:
    """Lasts as long as a process that waits for the end of its input."""

    def __init__(self, directory):
        script = f'mount -t tmpfs -o size={DISK_BYTES} small "$0" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, directory]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.said = self.holder.stdout.readline().decode().strip()
        self.enter = ("nsenter", f"--target={self.holder.pid}", "--user", "--mount", "--preserve-credentials")
        self.filler = Path(f"/proc/{self.holder.pid}/root{directory}/filler")
        self.ledger = self.filler.with_name("ledger")

    def ledger_bytes(self):
        return sum(file.stat().st_blocks * 512 for file in self.ledger.iterdir())

    def fill(self):
        """As another program would, to the last byte."""
        with self.filler.open("ab", buffering=0) as filler, pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            while True:
                filler.write(bytes(MIB))

    def close(self):
        self.holder.communicate(timeout=PATIENCE)


class Publisher:
    """Publishes numbered messages with confirms, and does not wait when it is blocked."""

    def __init__(self, broker, queues):
        self.queues, self.sent, self.confirmed, self.notices, self.is_closed = queues, 0, 0, [], False
        self.connection = pika.SelectConnection(
            pika.URLParameters(broker.amqp_url),
            on_open_callback=lambda connection: connection.channel(on_open_callback=self._on_channel),
            on_close_callback=lambda *_: setattr(self, "is_closed", True),
        )
        self.connection.add_on_connection_blocked_callback(lambda _, frame: self.notices.append(frame.method.reason))
        self.connection.add_on_connection_unblocked_callback(lambda *_: self.notices.append("unblocked"))
        self.channel = None
        self.until(lambda: self.channel, "a channel")

    def _on_channel(self, channel):
        channel.confirm_delivery(self._on_confirm, lambda _: setattr(self, "channel", channel))

    def _on_confirm(self, frame):
        assert isinstance(frame.method, pika.spec.Basic.Ack)
        self.confirmed = max(self.confirmed, frame.method.delivery_tag)

    def until(self, condition, what):
        loop = self.connection.ioloop

        def probe():
            loop.call_later(0.002, loop.stop)
            loop.start()
            return condition()

        kit.wait_until(probe, PATIENCE, what, interval=0)

    def publish(self):
        queue, body = self.queues[self.sent % len(self.queues)], str(self.sent).encode().ljust(BODY_BYTES)
        self.channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
        self.sent += 1

    def send(self, most=2 * DISK_BYTES // BODY_BYTES):
        """Ends early if it is blocked, or the broker has gone."""
        told = len(self.notices)
        for _ in range(most):
            self.publish()
            self.until(
                lambda: self.sent - self.confirmed < 8 or self.notices[told:] or self.is_closed, "room in the window"
            )
            if self.notices[told:] or self.is_closed:
                return
        self.await_confirms()

    def await_confirms(self):
        self.until(lambda: self.confirmed == self.sent, "every confirm")


def numbers(broker, queue):
    """Consumes and acknowledges all that is there."""
    channel = broker.channel()
    count, found = kit.depth(channel, queue), []
    channel.basic_qos(prefetch_count=20)
    for method, _, body in itertools.islice(channel.consume(queue, inactivity_timeout=PATIENCE), count):
        found.append(int(body))
        channel.basic_ack(method.delivery_tag)
    channel.close()
    return found


def concerns(broker):
    return [problem["concern"] for problem in broker.request("GET", "/api/v1/status").json()["problems"]]


def declare(broker, *queues):
    channel = broker.channel()
    for queue in queues:
        channel.queue_declare(queue, durable=True)
    return channel


@pytest.fixture
def wrapped(tmp_path_factory):
    broker = WrappedBroker(tmp_path_factory.mktemp("broker"), ["--watch", "jobs.dlq"])
    yield broker
    broker.close()


def lose_nothing_under_a_file_size_limit(broker):
    broker.wrapper = ("sh", "-c", 'ulimit -f 8192 && exec "$@"', "sh")
    declare(broker.start(), "jobs")
    publisher = Publisher(broker, ["jobs"])
    publisher.send()
    assert broker.wait() == 1
    assert "File too large" in broker.log.read_text()

    broker.wrapper = ()
    found = numbers(broker.start(), "jobs")
    assert len(found) >= publisher.confirmed > 0
    assert found == list(range(len(found)))


def on_a_small_disk(test):
    def run(wrapped):
        wrapped.data.mkdir()
        try:
            disk = SmallDisk(wrapped.data)
        except FileNotFoundError as error:
            why = str(error)
        else:
            with contextlib.closing(disk):
                if (why := disk.said) == "mounted":
                    wrapped.wrapper = disk.enter
                    return test(wrapped.start(), disk)
        warnings.warn(f"no tmpfs can be mounted ({why}), so this ran under a file-size limit", stacklevel=1)
        return lose_nothing_under_a_file_size_limit(wrapped)

    return run


def test_a_file_size_limit_ends_the_process_and_loses_nothing_confirmed(wrapped):
    lose_nothing_under_a_file_size_limit(wrapped)


@on_a_small_disk
def test_publishers_are_blocked_before_the_disk_is_full_until_consumers_have_made_room(broker, disk):
    declare(broker, "jobs")
    publisher = Publisher(broker, ["jobs"])
    publisher.send()
    assert publisher.notices[0] == "low on disk"
    assert publisher.confirmed * BODY_BYTES > DISK_BYTES / 3

    found = numbers(broker, "jobs")
    publisher.await_confirms()
    assert "unblocked" in publisher.notices
    assert found + numbers(broker, "jobs") == list(range(publisher.sent))


@on_a_small_disk
def test_with_no_byte_free_it_starts_delivers_stops_and_is_freed_by_a_delete(broker, disk):
    declare(broker, "jobs", "junk")
    publisher = Publisher(broker, ["jobs", "junk"])
    publisher.send(320)
    disk.fill()
    publisher.send()
    assert publisher.notices[0] == "low on disk"

    for number, how in [(0, signal.SIGKILL), (2, signal.SIGTERM), (4, signal.SIGKILL)]:
        disk.fill()
        broker.stop(how)
        disk.fill()
        channel = broker.start().channel()
        message = kit.get(channel, "jobs", auto_ack=False)
        assert int(message.body) == number
        channel.basic_ack(message.tag)
        make_durable(channel)

    waiting = Publisher(broker, ["elsewhere"])
    waiting.publish()
    waiting.until(lambda: waiting.notices, "connection.blocked")
    channel.queue_delete("junk")
    waiting.await_confirms()
    found = numbers(broker, "jobs")
    assert found == list(range(6, 6 + 2 * len(found), 2))
    assert found[-1] + 2 >= publisher.confirmed


@on_a_small_disk
def test_dead_letters_wait_in_the_broker_while_the_ledger_has_no_room(broker, disk):
    channel = declare(broker, "jobs.dlq")
    channel.queue_declare("jobs", durable=True, arguments=kit.dead_letter_to("jobs.dlq"))
    publisher = Publisher(broker, ["jobs"])
    publisher.send(20)
    disk.fill()
    kit.wait_until(lambda: "alarm" in concerns(broker), PATIENCE, "the alarm")
    # The broker has given back what it could.
    disk.fill()
    for _ in range(20):
        kit.reject_next(channel, "jobs")
        disk.fill()
    kit.wait_until(lambda: "ledger" in concerns(broker), PATIENCE, "the desk to say that its ledger is full")
    broker.stop()
    disk.fill()
    broker.start()
    disk.filler.unlink()
    kit.wait_until(lambda: len(broker.request("GET", "/api/v1/letters").json()["items"]) == 20, PATIENCE, "20 letters")


def letters(broker, verb, state="review", limit=None):
    """Counts, discards or prunes the letters in a state, and returns how many."""
    if verb == "count":
        return broker.request("GET", f"/api/v1/letters/count?state={state}").json()[state]
    answer = broker.request("POST", f"/api/v1/letters/{verb}", {"filter": {"state": [state]}, "limit": limit})
    assert answer.ok, answer.text
    return answer.json()["done"]


def declare_doomed(broker):
    channel = declare(broker, "jobs.dlq")
    channel.queue_declare("jobs", durable=True, arguments=kit.dead_letter_to("jobs.dlq") | {"x-message-ttl": 0})
    return channel


def make_letters_by_expiry(broker, count):
    channel = declare_doomed(broker)
    for _ in range(count):
        channel.basic_publish("", "jobs", bytes(1500))
    kit.wait_until(lambda: letters(broker, "count") == count, PATIENCE, "the letters")


@on_a_small_disk
def test_pruning_the_letters_that_fill_the_disk_lets_publishers_go_on(broker, disk):
    declare_doomed(broker)
    publisher = Publisher(broker, ["jobs"])

    def take_more():
        publisher.send(10)
        publisher.until(lambda: publisher.notices or letters(broker, "count") == publisher.sent, "the letters")
        return publisher.notices

    kit.wait_until(take_more, PATIENCE, "connection.blocked")
    before = disk.ledger_bytes()
    assert letters(broker, "prune") > 50
    assert disk.ledger_bytes() < before / 4
    publisher.until(lambda: "unblocked" in publisher.notices, "connection.unblocked")


@on_a_small_disk
def test_letters_can_be_discarded_and_pruned_with_no_byte_free(broker, disk):
    make_letters_by_expiry(broker, 4000)
    for restart in (None, signal.SIGKILL, signal.SIGTERM):
        if restart:
            broker.stop(restart)
            disk.fill()
            broker.start()
        disk.fill()
        assert letters(broker, "discard", limit=1300) == 1300
        disk.fill()
        assert letters(broker, "prune", "discarded", limit=10) == 10
    disk.fill()
    before = disk.ledger_bytes()
    assert letters(broker, "prune", "discarded") == 3870
    assert letters(broker, "count") == 100
    assert disk.ledger_bytes() < before / 2


@on_a_small_disk
def test_a_ledger_that_there_is_no_room_to_rewrite_shrinks_once_it_is_pruned(broker, disk):
    make_letters_by_expiry(broker, 4000)
    broker.stop()
    copy = broker.directory / "earlier.sqlite"
    copy.write_bytes((disk.ledger / "ledger.sqlite").read_bytes())
    with contextlib.closing(sqlite3.connect(copy)) as ledger:
        ledger.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    (disk.ledger / "ledger.sqlite").write_bytes(copy.read_bytes())
    disk.fill()
    broker.start()
    disk.fill()
    before = disk.ledger_bytes()

    assert letters(broker, "prune") == 4000
    assert disk.ledger_bytes() < before / 2


@pytest.mark.parametrize(
    ("flags", "resource", "field", "metric"),
    [
        (("--memory-limit", "1MiB"), "memory", "mem_alarm", "memory_used"),
        (("--disk-free-limit", "1PiB"), "disk", "disk_free_alarm", "free_disk_space"),
    ],
)
def test_an_alarm_is_shown_everywhere(new_broker, flags, resource, field, metric):
    broker = new_broker(*flags).start()
    declare(broker, "jobs")
    publisher = Publisher(broker, ["jobs"])
    publisher.publish()
    publisher.until(lambda: publisher.notices, "connection.blocked")
    assert publisher.notices == [f"low on {resource}"]

    states = [connection["state"] for connection in broker.request("GET", "/api/connections").json()]
    assert (states.count("blocked"), set(states)) == (1, {"blocked", "blocking"})
    [node] = broker.request("GET", "/api/nodes").json()
    assert [name for name in ("mem_alarm", "disk_free_alarm") if node[name]] == [field]
    assert (node["mem_used"] > node["mem_limit"]) == node["mem_alarm"]
    assert (node["disk_free"] < node["disk_free_limit"]) == node["disk_free_alarm"]
    for check in ("alarms", "local-alarms"):
        reply = broker.request("GET", f"/api/health/checks/{check}")
        assert (reply.status_code, reply.json()["alarms"]) == (503, [{"node": node["name"], "resource": resource}])
    assert f"\nrabbitmq_alarms_{metric}_watermark 1\n" in broker.request("GET", "/metrics").text
    assert f"{resource} alarm" in broker.log.read_text()
    kit.wait_until(lambda: concerns(broker) == ["alarm"], what="the desk to show the alarm")

    message = {"routing_key": "jobs", "payload": "", "payload_encoding": "string", "properties": {}}
    reply = broker.request("POST", "/api/exchanges/%2F/amq.default/publish", message)
    assert reply.status_code == 503
    assert f"low on {resource}" in reply.json()["reason"]


def test_a_blocked_client_that_has_gone_is_noticed_without_heartbeats(new_broker):
    broker = new_broker("--disk-free-limit", "1PiB").start()
    connection = pika.BlockingConnection(pika.URLParameters(broker.amqp_url + "?heartbeat=0"))
    kit.publish(connection.channel(), "nowhere")

    def is_listed():
        time.sleep(0.2)
        return any(connection["state"] == "blocked" for connection in broker.request("GET", "/api/connections").json())

    kit.wait_until(is_listed, what="the connection to be blocked")
    gone = connection._impl._transport._sock
    gone.shutdown(socket.SHUT_RDWR)
    gone.close()
    kit.wait_until(lambda: not is_listed(), PATIENCE, "the connection to go")
