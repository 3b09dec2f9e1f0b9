"""Messages that say when they are due, and the consumer that finds how late they are."""

import contextlib
import re
import time

from pamqp.commands import Basic, Channel

from client import Address, Client, method, publication

QUEUE = "due"
BODY_BYTES = 256
PREFETCH = 1000
STAMP = re.compile(rb"<(\d{10}) (\d{16})>")


class Stamped:
    """Makes messages for a delaying exchange. The routing key is the queue's name, and `message_id` a number."""

    def __init__(self, exchange: str, header: str) -> None:
        number, value, due = "N" * 10, "V" * 14, "D" * 16
        body = f"<{number} {due}>".ljust(BODY_BYTES, ".").encode()
        frames = publication(exchange, QUEUE, body, message_id=number, headers={header: value}).replace(b"%", b"%%")
        for mark in (number, value, due):
            frames = frames.replace(mark.encode(), b"%%0%dd" % len(mark))
        self.template = frames

    def frames(self, number: int, value: int, due: float) -> bytes:
        """`value` is the header's, and `due` is in Unix seconds."""
        return self.template % (value, number, number, due * 1e6)


def lateness_ms(address: Address, count: int) -> list[float]:
    """Consumes so many stamped messages, each of which must come once."""
    late: dict[bytes, float] = {}
    unread = b""
    with contextlib.closing(Client(address)) as client:
        client.call(Basic.Qos(prefetch_count=PREFETCH))
        client.send(method(Basic.Consume(queue=QUEUE)))
        # Looking for the stamps costs a small part of what parsing the frames would.
        while len(late) < count:
            received, now = client.socket.recv(1 << 20), time.time()
            if not received:
                raise SystemExit("the broker closed the consumer's connection")
            unread += received
            stamps = list(STAMP.finditer(unread))
            for stamp in stamps:
                if stamp[1] in late:
                    raise SystemExit("a message came twice")
                late[stamp[1]] = now * 1000 - int(stamp[2]) / 1000
            if stamps:
                unread = unread[stamps[-1].end() :]
                client.send(method(Basic.Ack(len(late), multiple=True)))
        # Its answer shows that the acknowledgements have been read.
        client.send(method(Channel.Close(200, "done", 0, 0)))
        while method(Channel.CloseOk()) not in unread and (received := client.socket.recv(1 << 20)):
            unread += received
    return list(late.values())
