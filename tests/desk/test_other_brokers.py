"""Brokers that the registries lack, played by mocks that say what their source says."""

import contextlib
import socketserver
import threading
from urllib.parse import urlsplit

import pytest

import wire
from relay import Relay
from rig import KEEP, signed, wait_until

pytestmark = pytest.mark.only("rabbitmq")


class LavinMq(socketserver.StreamRequestHandler):
    """Greets with the properties of `connection_factory.cr`, and keeps what the client then says."""

    def handle(self):
        texts = {"product": "LavinMQ", "platform": "Crystal 1.18.2", "version": "2.9.1"}
        properties = wire.table({name: b"S" + wire.longstr(text) for name, text in texts.items()})
        self.rfile.read(len(wire.PROTOCOL_HEADER))
        offers = wire.longstr("AMQPLAIN PLAIN") + wire.longstr("en_US")
        self.wfile.write(wire.method(0, wire.START, b"\x00\x09", properties, offers))
        self.server.heard += self.rfile.read()


@pytest.fixture
def lavinmq():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), LavinMq) as server:
        server.heard, server.daemon_threads = b"", True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_lavinmq_is_refused_by_name_at_the_start_or_once_it_answers(desk, lavinmq):
    with Relay(lavinmq.server_address) as relay:
        desk.attach_url = f"amqp://{signed(desk.account)}@127.0.0.1:{relay.port}/{desk.quoted_vhost}"
        failed = desk.run_to_exit()
        assert (failed.returncode, failed.stdout) == (1, "")
        assert "LavinMQ 2.9.1" in failed.stderr

        relay.cut()
        desk.start("")
        relay.open()
        assert "LavinMQ 2.9.1" in desk.run("send", "--key", "orders", "body", status=1).stderr
    assert lavinmq.heard == b""


class TimesOut(Relay):
    """Cancels a consumer after its next delivery and leaves the channel open, as RabbitMQ 4.3 does at its timeout."""

    is_armed = False

    async def answer(self, reader, writer):
        cancel = b""
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            while True:
                head = await reader.readexactly(7)
                rest = await reader.readexactly(int.from_bytes(head[3:]) + 1)
                writer.write(head + rest)
                frame = wire.Frame(head[0], int.from_bytes(head[1:3]), rest[:-1])
                if frame.ids == wire.DELIVER and self.is_armed:
                    tag = wire.Reader(frame.payload[4:]).shortstr()
                    cancel, self.is_armed = wire.method(frame.channel, wire.CANCEL, wire.shortstr(tag), b"\x01"), False
                elif frame.kind == wire.BODY:
                    writer.write(cancel)
                    cancel = b""


def test_what_a_consumer_timeout_takes_back_is_not_stored_as_well(desk, new_ledger):
    server = urlsplit(new_ledger())
    desk.declare_queue("orders", dead="dead")
    with TimesOut(desk.rabbit.address) as broker, Relay((server.hostname, server.port)) as ledger:
        desk.attach_url = f"amqp://{signed(desk.account)}@127.0.0.1:{broker.port}/{desk.quoted_vhost}"
        desk.ledger_url = server.geturl().replace(f"{server.hostname}:{server.port}", f"127.0.0.1:{ledger.port}")
        desk.start(KEEP).fail("orders", b"first")
        desk.wait_for_letters(1)

        ledger.cut()
        broker.is_armed = True
        desk.fail("orders", b"held")
        wait_until(lambda: "consumer timeout" in desk.logged(), "the log to name the cause")
        ledger.open()
        desk.fail("orders", b"last")

        wait_until(lambda: desk.run("letters", "list", "--search", "last", status=None).stdout.count("orders"))
        assert len(desk.letters()) == 3
