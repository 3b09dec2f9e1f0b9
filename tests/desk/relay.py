"""Stands between a desk and its broker, to play an outage, a second node or a TLS port."""

import asyncio
import contextlib
import threading
from urllib.parse import quote, urlsplit

from rig import signed


class Relay:
    """Forwards a port on loopback to `target`, within a `with` block. With `tls`, an SSLContext, it speaks TLS."""

    def __init__(self, target, tls=None):
        self.target, self.tls, self.port = target, tls, 0
        #: While set, connections are accepted and never answered.
        self.frozen = False
        self.server, self.tasks = None, set()
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)

    def __enter__(self):
        self.thread.start()
        self.open()
        return self

    def __exit__(self, *_):
        self.cut()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def open(self):
        """Listens, on the same port as before."""
        self.server = self.run(asyncio.start_server(self.forward, "127.0.0.1", self.port, ssl=self.tls))
        self.port = self.server.sockets[0].getsockname()[1]

    def cut(self):
        """Ends every connection, and refuses new ones."""

        async def cut():
            self.server.close()
            # A connection that was accepted just now has no task yet.
            await asyncio.sleep(0.05)
            for task in self.tasks:
                task.cancel()
            await asyncio.gather(*self.tasks, return_exceptions=True)

        self.run(cut())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result()

    async def forward(self, reader, writer):
        self.tasks.add(asyncio.current_task())
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if self.frozen:
                await reader.read()
                return
            broker_reader, broker_writer = await asyncio.open_connection(*self.target)
            await asyncio.gather(copy(reader, broker_writer), self.answer(broker_reader, writer))

    async def answer(self, reader, writer):
        await copy(reader, writer)


async def copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


class Gateway(contextlib.ExitStack):
    """A relay for AMQP and one for the management API, which together pass for a node of the desk's RabbitMQ."""

    def __init__(self, desk, tls=None):
        super().__init__()
        management = urlsplit(desk.rabbit.management_url)
        self.amqp = self.enter_context(Relay(desk.rabbit.address, tls))
        self.http = self.enter_context(Relay((management.hostname, management.port), tls))

    def open(self):
        self.amqp.open()
        self.http.open()

    def cut(self):
        self.amqp.cut()
        self.http.cut()


def attach_through(desk, *gateways, query=""):
    """Makes the desk's next start use these as the nodes of its broker."""
    secure = "s" if gateways[0].amqp.tls else ""
    hosts = ",".join(f"127.0.0.1:{gateway.amqp.port}" for gateway in gateways)
    desk.attach_url = f"amqp{secure}://{signed(desk.account)}@{hosts}/{quote(desk.vhost, safe='')}{query}"
    desk.attach_management_url = ",".join(f"http{secure}://127.0.0.1:{gateway.http.port}" for gateway in gateways)
