"""Lets price quotes go stale, by the queue's TTL or by their own. The shorter of the two applies.

quotes --(expired)--> quotes.dlx --> quotes.stale
"""

import asyncio
import os
import time
from datetime import timedelta

import aio_pika
from aio_pika import DeliveryMode, ExchangeType, Message

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")

# Seconds suit only data that is about to be replaced. Give real work a TTL that outlasts a deployment or an outage.
QUEUE_TTL_MS = 3000
QUOTES = {
    b"2 s of its own": timedelta(seconds=2),
    b"no TTL of its own": None,
    b"1 min of its own": timedelta(minutes=1),
}


async def main() -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel(on_return_raises=True)

        # Without a dead-letter exchange, an expired message leaves no trace.
        dlx = await channel.declare_exchange("quotes.dlx", ExchangeType.FANOUT, durable=True)
        stale = await channel.declare_queue("quotes.stale", durable=True)
        await stale.bind(dlx)
        quotes = await channel.declare_queue(
            "quotes", durable=True, arguments={"x-message-ttl": QUEUE_TTL_MS, "x-dead-letter-exchange": dlx.name}
        )

        started = time.monotonic()
        for body, ttl in QUOTES.items():
            # aio-pika takes a timedelta or seconds here, never milliseconds.
            message = Message(body, expiration=ttl, delivery_mode=DeliveryMode.PERSISTENT)
            await channel.default_exchange.publish(message, quotes.name)
        print(f"published {len(QUOTES)} quotes to a queue with a TTL of {QUEUE_TTL_MS} ms and no consumer")

        async with stale.iterator() as letters:
            for _ in QUOTES:
                letter = await anext(letters)
                reason = letter.headers["x-last-death-reason"]
                print(f"{reason!s} after {time.monotonic() - started:.1f} s: {letter.body!r}")
                await letter.ack()


if __name__ == "__main__":
    asyncio.run(main())
