"""Schedules reminders, each for its own time, through the delayed exchange. They arrive in order of due time.

reminders.later --(when due)--> reminders --(rejected)--> reminders.dead
"""

import asyncio
import os
import time
from datetime import UTC, datetime, timedelta

import aio_pika
from aio_pika import DeliveryMode, ExchangeType, Message
from aio_pika.abc import HeadersType

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")


async def main() -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        # A publish raises if no binding matches it yet.
        channel = await connection.channel(on_return_raises=True)

        dead = await channel.declare_queue("reminders.dead", durable=True)
        reminders = await channel.declare_queue(
            "reminders", durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name}
        )
        # It holds each message until it is due, then routes it as a direct exchange would.
        delayed = await channel.declare_exchange(
            "reminders.later", ExchangeType.X_DELAYED_MESSAGE, durable=True, arguments={"x-delayed-type": "direct"}
        )
        await reminders.bind(delayed, "remind")

        started = time.monotonic()
        schedule: dict[bytes, HeadersType] = {
            # Milliseconds from now. Months work as well as seconds, and survive a restart.
            b"water the plants": {"x-delay": 3000},
            b"take out the tea bag": {"x-delay": 1000},
            # An exact time, in RFC 3339. RabbitMQ's plugin lacks this header.
            b"join the call": {"x-scheduled-time": (datetime.now(UTC) + timedelta(seconds=2)).isoformat()},
        }
        for body, headers in schedule.items():
            await delayed.publish(Message(body, headers=headers, delivery_mode=DeliveryMode.PERSISTENT), "remind")
            print(f"scheduled {body!r} with {headers}")

        async with reminders.iterator() as messages:
            for _ in schedule:
                message = await anext(messages)
                # Acks at the end of the block, or rejects if it raises.
                async with message.process():
                    print(f"reminder after {time.monotonic() - started:.1f} s: {message.body!r}")


if __name__ == "__main__":
    asyncio.run(main())
