"""The clients that bench/hostile.py sets on its own broker. Each case returns what became of it, or raises Breach."""

import contextlib
import socket
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any
from urllib.parse import urlsplit

from pamqp.commands import Basic, Channel, Queue, Tx

from api import fetch
from client import BODY, FRAME_MAX, HEADER, METHOD, Address, Client, Refused, method
from process import Running

MIB = 1 << 20
PATIENCE = 60
PERSISTENT = b"\x10\x00\x02"


class Breach(Exception):
    """The broker neither refused nor contained a client."""


def raw_frame(kind: int, channel: int, payload: bytes) -> bytes:
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + b"\xce"


def short(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def sized(content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + content


def opening(key: str, size: int, exchange: str = "", channel: int = 1, properties: bytes = b"\0\0") -> bytes:
    """Of a mandatory message."""
    publish = raw_frame(METHOD, channel, b"\x00\x3c\x00\x28\0\0" + short(exchange) + short(key) + b"\x01")
    return publish + raw_frame(HEADER, channel, struct.pack(">HHQ", 60, 0, size) + properties)


def body(size: int, channel: int = 1) -> bytes:
    most = FRAME_MAX - 8
    return b"".join(raw_frame(BODY, channel, bytes(min(most, size - at))) for at in range(0, size, most))


def message(key: str, size: int = 256, exchange: str = "", properties: bytes = b"\0\0") -> bytes:
    return opening(key, size, exchange, properties=properties) + body(size)


def bind(queue: str, exchange: str, key: str, arguments: bytes = b"") -> bytes:
    """It asks for no answer."""
    names = short(queue) + short(exchange) + short(key)
    return raw_frame(METHOD, 1, b"\x00\x32\x00\x14\0\0" + names + b"\x01" + sized(arguments))


def connect(port: int, heartbeat: int = 0) -> Client:
    return Client(Address(port), heartbeat, PATIENCE)


@dataclass
class Stage:
    broker: Running
    seconds: float
    #: Counts are divided by it.
    divisor: int
    #: Starts the healthy client; what a case does before that is not measured.
    begin: Callable[[], None]
    opened: contextlib.ExitStack

    def peer(self) -> Client:
        return self.opened.enter_context(contextlib.closing(connect(self.broker.amqp_port)))

    def bare_socket(self, port: int) -> socket.socket:
        return self.opened.enter_context(socket.create_connection(("127.0.0.1", port), timeout=PATIENCE))

    def meanwhile(self, items: Iterable[Any]) -> Iterator[Any]:
        """Until the case's time is up, and at least one."""
        end = time.monotonic() + self.seconds
        for item in items:
            yield item
            if time.monotonic() > end:
                return

    def together(self, clients: int, misbehave: Callable[[Client], None]) -> set[str]:
        """Returns how the clients ended."""

        def run(peer: Client) -> str:
            try:
                misbehave(peer)
            except Refused as refusal:
                return str(refusal.args[0])
            except TimeoutError:
                return "not read"
            return "served"

        with ThreadPoolExecutor(clients) as pool:
            return set(pool.map(run, [self.peer() for _ in range(clients)]))

    def flood(self, clients: int, frames: bytes) -> set[str]:
        def misbehave(peer: Client) -> None:
            for _ in self.meanwhile(count()):
                peer.send(frames)
                peer.depth("jobs")

        return self.together(clients, misbehave)

    def many_queues(self, peer: Client) -> int:
        queues = 10_000 // self.divisor
        for name in map("q{}".format, range(queues)):
            peer.send(method(Queue.Declare(queue=name, durable=True, nowait=True)), bind(name, "amq.fanout", ""))
        peer.declare("jobs")
        return queues


def check(ends: set[str], *allowed: str) -> str:
    if not ends <= set(allowed):
        raise Breach(f"the clients ended as {sorted(ends)}")
    return ", ".join(f"refused with {end}" if end.isdigit() else end for end in sorted(ends))


def never_reads(stage: Stage) -> str:
    """Consumers of large messages, and publishers whose messages all come back."""
    filler, large, returned = stage.peer(), message("jobs", MIB), message("nowhere", MIB)
    for _ in range(200 // stage.divisor):
        filler.send(large)
    filler.declare("jobs")
    stage.begin()
    for _ in range(20):
        stage.peer().send(method(Basic.Consume(queue="jobs", no_ack=True)))

    def misbehave(peer: Client) -> None:
        peer.socket.settimeout(stage.seconds)
        for _ in range(200):
            peer.send(returned)

    return check(stage.together(max(1, 20 // stage.divisor), misbehave), "not read", "dropped")


def hoard(stage: Stage, total: int, consumers: int) -> tuple[Client, list[Client], int]:
    """Returns once the consumers, which read and do not acknowledge, get no more; also how many they hold."""
    watcher, batch = stage.peer(), message("jobs", 16) * 1000
    for _ in range(total // 1000):
        watcher.send(batch)
    watcher.declare("jobs")
    stage.begin()
    hoarders = [stage.peer() for _ in range(consumers)]
    for peer in hoarders:
        peer.send(method(Basic.Consume(queue="jobs")))
        peer.socket.settimeout(0.2)
    before, ready = -1, total
    while ready != before or ready == total:
        for peer in hoarders:
            with contextlib.suppress(TimeoutError):
                while peer.socket.recv(MIB):
                    pass
        before, ready = ready, watcher.declare("jobs")
    return watcher, hoarders, total - ready


def never_acks(stage: Stage) -> str:
    total = 2_200_000 // stage.divisor
    watcher, hoarders, held = hoard(stage, total, 3)
    if held > 2_001_000:
        raise Breach(f"{held} deliveries are held")
    for peer in hoarders:
        peer.close()
    while watcher.declare("jobs") < total:
        time.sleep(0.02)
    return f"held {held:,}, all requeued"


def acks_all_at_once(stage: Stage) -> str:
    _, (peer,), held = hoard(stage, 1_000_000 // stage.divisor, 1)
    peer.socket.settimeout(PATIENCE)
    peer.send(method(Basic.Ack(held, multiple=True)))
    peer.declare("jobs")
    return f"served: {held:,} in one ack"


def trickles(stage: Stage) -> str:
    """A byte at a time: messages, and handshakes that never end."""
    peers, frames = [stage.peer() for _ in range(1000 // stage.divisor)], message("jobs", 4000)
    strangers = [stage.bare_socket(stage.broker.amqp_port) for _ in peers]
    stage.begin()
    for stranger in strangers:
        stranger.sendall(b"AMQ")
    sent = 0
    for sent in stage.meanwhile(range(1, len(frames))):
        for peer in peers:
            peer.send(frames[sent - 1 : sent])
        time.sleep(0.01)
    for peer in peers:
        peer.send(frames[sent:])
    if (arrived := max(peer.declare("jobs") for peer in peers)) != len(peers):
        raise Breach(f"{arrived} of {len(peers)} messages arrived")
    return "served"


def half_sends(stage: Stage) -> str:
    """Half of a 16 MiB message on each of 2,047 channels; once time is up, the first frame of each."""

    def misbehave(peer: Client) -> None:
        peer.send(*(method(Channel.Open(), channel) for channel in range(2, 2048)))
        end = time.monotonic() + stage.seconds
        for channel in range(1, 2048):
            size = 8 * MIB if time.monotonic() < end else 100
            peer.send(opening("jobs", 16 * MIB, channel=channel), body(size, channel))
        peer.skip_to(Basic.Ack)

    stage.begin()
    return check(stage.together(max(1, 2 // stage.divisor), misbehave), "406", "320", "dropped")


def never_commits(stage: Stage) -> str:
    batch = message("jobs", 64 << 10) * 16

    def misbehave(peer: Client) -> None:
        peer.send(method(Tx.Select()))
        for _ in range(160):
            peer.send(batch)
        peer.declare("jobs")

    stage.begin()
    return check(stage.together(max(1, 3 // stage.divisor), misbehave), "406", "320", "dropped")


def commits_the_most(stage: Stage) -> str:
    peer, total = stage.peer(), 100_000 // stage.divisor
    stage.begin()
    peer.send(method(Tx.Select()), message("jobs", properties=PERSISTENT) * total, method(Tx.Commit()))
    return f"served: {peer.declare('jobs'):,} in one commit"


def nests_tables(stage: Stage) -> str:
    def nested(depth: int) -> bytes:
        entries = b""
        for _ in range(depth):
            entries = b"\0F" + sized(entries)
        return entries

    def with_headers(entries: bytes) -> bytes:
        return message("nowhere", 0, properties=b"\x20\x00" + sized(entries))

    stage.begin()
    check(stage.flood(4, with_headers(nested(127) * 160) * 8), "served")
    return check(stage.flood(1, with_headers(nested(20_000 // stage.divisor))), "501")


def tangles_topics(stage: Stage) -> str:
    """Runs of wildcards, which are served, and then patterns that keep thousands of matches going at once."""

    def mixed(number: int, words: tuple[str, str], length: int) -> str:
        return "".join(words[number >> (place % 11) & 1] for place in range(length))

    peer, publish = stage.peer(), message(".".join("a" * 127), 0, "amq.topic")
    stage.begin()
    peer.send(*(bind("jobs", "amq.topic", mixed(n, ("#.", "*."), 126) + "b") for n in range(600 // stage.divisor)))
    peer.declare("jobs")
    check(stage.flood(2, publish * 100), "served")
    tangles = [bind("jobs", "amq.topic", mixed(n, ("a.", "*."), 11) + "#.a." * 55 + "b") for n in range(1000)]
    # As many as still may be routed.
    peer.send(*tangles[:50])
    peer.declare("jobs")
    check(stage.flood(4, publish), "served")
    peer.send(*tangles[50 : max(200, 1000 // stage.divisor)])
    peer.declare("jobs")
    return check(stage.flood(4, publish), "406")


def matches_large_headers(stage: Stage) -> str:
    def names(first: int, many: int) -> bytes:
        return b"".join(short(f"{number:x}") + b"V" for number in range(first, first + many))

    peer, any_of = stage.peer(), short("x-match") + b"S" + sized(b"any")
    publish = message("", 0, "amq.match", b"\x20\x00" + sized(names(0, 15_000)))
    bindings = [bind("jobs", "amq.match", str(n), any_of + names(20_000, 10_000)) for n in range(100)]
    stage.begin()
    peer.send(*bindings[:10])
    peer.declare("jobs")
    check(stage.flood(4, publish), "served")
    peer.send(*bindings[10:])
    peer.declare("jobs")
    return check(stage.flood(4, publish), "406")


def fans_out(stage: Stage) -> str:
    queues = stage.many_queues(stage.peer())
    stage.begin()
    return check(stage.flood(4, message("", 256, "amq.fanout") * 5), "served") + f": to {queues:,} queues"


def churns(stage: Stage) -> str:
    """Declares and deletes queues as fast as it can."""
    declare, delete = Queue.Declare(queue="brief", durable=True, nowait=True), Queue.Delete(queue="brief", nowait=True)
    stage.begin()
    return check(stage.flood(8, (method(declare) + method(delete)) * (5000 // stage.divisor)), "served")


def deletes_bindings(stage: Stage) -> str:
    peer, total = stage.peer(), 100_000 // stage.divisor
    stage.begin()
    peer.send(*(bind("jobs", "amq.topic", f"orders.{number}.*") for number in range(total)))
    peer.send(method(Queue.Delete(queue="jobs")))
    peer.skip_to(Queue.DeleteOk)
    return f"served: a queue with {total:,}"


def changes_policies(stage: Stage) -> str:
    queues = stage.many_queues(stage.peer())
    stage.begin()
    for length in stage.meanwhile(count(1)):
        policy = {"pattern": "^q", "definition": {"max-length": length}}
        fetch(f"{stage.broker.http_url}/api/policies/%2F/p", "PUT", policy)
    return f"served: over {queues:,} queues"


def exhausts_descriptors(stage: Stage) -> str:
    """The broker may open 256 files. It must still write its own, and take new clients afterwards."""
    writer, peers, large = stage.peer(), list[Client](), message("jobs", MIB, properties=PERSISTENT)
    stage.begin()
    for _ in range(300):
        stage.bare_socket(urlsplit(stage.broker.http_url).port or 0)
    with contextlib.suppress(Refused):
        peers.extend(stage.peer() for _ in range(300))
    if len(peers) == 300:
        raise Breach("no connection was turned away")
    # More than fits in memory, or in one file of the journal.
    for part in repeat(large, 100):
        writer.send(part)
    if (stored := writer.declare("jobs")) != 100:
        raise Breach(f"{stored} messages were stored")
    for peer in peers:
        peer.close()
    # Their places are free once the broker has seen them go. Strangers take them, and give way after a second.
    writer.declare("jobs")
    for _ in range(300):
        stage.bare_socket(stage.broker.amqp_port)
    while True:
        with contextlib.suppress(Refused):
            stage.peer()
            return f"turned away past {len(peers)}"
        time.sleep(0.1)


CASES: dict[str, Callable[[Stage], str]] = {
    case.__name__.replace("_", "-"): case
    for case in (
        never_reads,
        never_acks,
        acks_all_at_once,
        trickles,
        half_sends,
        never_commits,
        commits_the_most,
        nests_tables,
        tangles_topics,
        matches_large_headers,
        fans_out,
        churns,
        deletes_bindings,
        changes_policies,
        exhausts_descriptors,
    )
}
