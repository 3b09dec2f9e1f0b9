"""An AMQP client for frames that were made beforehand, which loads a broker far more than a library can."""

import contextlib
import socket
import struct
from typing import Any, NamedTuple
from urllib.parse import quote

from pamqp import frame
from pamqp.body import ContentBody
from pamqp.commands import Basic, Channel, Connection, Queue
from pamqp.header import ContentHeader, ProtocolHeader

from figures import PATIENCE

METHOD, HEADER, BODY, HEARTBEAT = 1, 2, 3, 8
FRAME_MAX = 131072
PIECE_BYTES = FRAME_MAX - 8
CLOSES = {struct.pack(">I", close.index) for close in (Connection.Close, Channel.Close)}


class Address(NamedTuple):
    """On loopback, where `guest` signs in."""

    port: int
    vhost: str = "/"

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@127.0.0.1:{self.port}/{quote(self.vhost, safe='')}"


class Refused(Exception):
    """Its first argument is the reply code, or `dropped`."""


def method(request: Any, channel: int = 1) -> bytes:
    return frame.marshal(request, channel)


def publication(exchange: str, key: str, body: bytes, **properties: Any) -> bytes:
    """The frames of a persistent message."""
    header = ContentHeader(0, len(body), Basic.Properties(delivery_mode=2, **properties))
    pieces = (ContentBody(body[at : at + PIECE_BYTES]) for at in range(0, len(body), PIECE_BYTES))
    return b"".join(map(method, (Basic.Publish(exchange=exchange, routing_key=key), header, *pieces)))


class Client:
    """A connection with channel 1 open, which reads only when it is told to."""

    def __init__(self, address: Address, heartbeat: int = 0, timeout: float = PATIENCE) -> None:
        self.socket = socket.create_connection(("127.0.0.1", address.port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.answers = self.socket.makefile("rb")
        self.call(ProtocolHeader(), 0)
        self.call(Connection.StartOk(response="\0guest\0guest"), 0)
        self.send(method(Connection.TuneOk(channel_max=2047, frame_max=FRAME_MAX, heartbeat=heartbeat), 0))
        self.call(Connection.Open(address.vhost), 0)
        self.call(Channel.Open())

    def send(self, *frames: bytes) -> None:
        try:
            self.socket.sendall(b"".join(frames))
        except ConnectionError as error:
            raise Refused("dropped") from error

    def skip_to(self, kind: Any = None) -> bytes:
        """Returns the frame of the next method, or of the next of this kind."""
        wanted = struct.pack(">I", kind.index) if kind else b""
        with contextlib.suppress(ConnectionError):
            while len(head := self.answers.read(7)) == 7:
                rest = self.answers.read(int.from_bytes(head[3:]) + 1)
                if head[0] == METHOD and rest[:4] in CLOSES:
                    raise Refused(str(int.from_bytes(rest[4:6])), rest[7 : 7 + rest[6]].decode(errors="replace"))
                if head[0] == METHOD and rest.startswith(wanted):
                    return head + rest
        raise Refused("dropped")

    def receive(self, kind: Any = None) -> Any:
        """Like `skip_to`, and parses it."""
        return frame.unmarshal(self.skip_to(kind))[2]

    def delivery(self) -> tuple[int, bytes]:
        """The tag and the body of the next delivery, whose body must be one frame."""
        tag = self.receive(Basic.Deliver).delivery_tag
        _, body = (self.answers.read(int.from_bytes(self.answers.read(7)[3:]) + 1) for _ in (HEADER, BODY))
        return tag, body[:-1]

    def call(self, request: Any, channel: int = 1) -> Any:
        self.send(method(request, channel))
        return self.receive()

    def declare(self, queue: str, passive: bool = False) -> int:
        """Returns how many messages are ready, once all that was sent before has been handled."""
        self.send(method(Queue.Declare(queue=queue, durable=True, passive=passive)))
        return int(self.receive(Queue.DeclareOk).message_count)

    def depth(self, queue: str) -> int:
        return self.declare(queue, passive=True)

    def close(self) -> None:
        self.answers.close()
        self.socket.close()
