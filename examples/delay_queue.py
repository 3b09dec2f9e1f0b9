"""Delays every message by the same time: it expires in a queue that nobody consumes, and dead-letters to the worker's.

invoices.wait.2000ms --(expired)--> invoices --(rejected)--> invoices.dead

The wait belongs to the queue, and no header changes it. For several waits see delay_ladder.py; for any, reminder.py.
"""

import asyncio
import os
import time

import aio_pika
from aio_pika import DeliveryMode, Message
from aio_pika.abc import AbstractQueue
from pamqp.common import FieldTable

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
DELAY_MS = 2000


def dead_letter_to(queue: AbstractQueue) -> FieldTable:
    """Routes by the default exchange. It takes a declared queue, because a route to a missing one is not refused."""
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue.name}


async def main() -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel(on_return_raises=True)

        dead = await channel.declare_queue("invoices.dead", durable=True)
        invoices = await channel.declare_queue("invoices", durable=True, arguments=dead_letter_to(dead))
        # The TTL is in the name because a queue cannot be declared again with another.
        waiting = await channel.declare_queue(
            f"invoices.wait.{DELAY_MS}ms",
            durable=True,
            arguments={"x-message-ttl": DELAY_MS, **dead_letter_to(invoices)},
        )

        started = time.monotonic()
        invoice = Message(b"invoice 7", delivery_mode=DeliveryMode.PERSISTENT)
        await channel.default_exchange.publish(invoice, waiting.name)
        print(f"published {invoice.body!r} to {waiting.name}")

        async with invoices.iterator() as messages:
            message = await anext(messages)
            # Acks at the end of the block, or rejects if it raises.
            async with message.process():
                print(f"received {message.body!r} from {invoices.name} after {time.monotonic() - started:.1f} s")


if __name__ == "__main__":
    asyncio.run(main())
