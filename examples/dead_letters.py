"""Keeps the messages that a worker fails on, and reads from their headers what happened.

orders --(rejected)--> orders.dlx --> orders.dead
"""

import asyncio
import json
import os
from typing import Any, cast

import aio_pika
from aio_pika import DeliveryMode, ExchangeType, Message
from aio_pika.abc import AbstractIncomingMessage

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
ORDERS = [b'{"order": 1}', b"\xff\xfe not JSON"]


async def work(message: AbstractIncomingMessage) -> None:
    try:
        order = json.loads(message.body)["order"]
    except (ValueError, KeyError, TypeError):
        print(f"rejected {message.body!r}")
        # With requeue=True it would come straight back, and fail again.
        await message.reject(requeue=False)
    else:
        print(f"processed order {order}")
        await message.ack()


def report(letter: AbstractIncomingMessage) -> None:
    # The body stays bytes: being undecodable may be why it is here.
    print(f"dead letter {letter.body!r}")
    # Decide by the last death. The first is `expired` for anything that came through a delay queue.
    print(f"  last death: {letter.headers['x-last-death-reason']!s} in {letter.headers['x-last-death-queue']!s}")
    # One entry for each queue and reason, newest first. A repeat raises `count` and adds no entry.
    for death in cast("list[dict[str, Any]]", letter.headers["x-death"]):
        print(f"  x-death: queue={death['queue']} reason={death['reason']} count={death['count']} time={death['time']}")


async def main() -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel(on_return_raises=True)

        # A fanout ignores routing keys, so no letter can miss its binding.
        dlx = await channel.declare_exchange("orders.dlx", ExchangeType.FANOUT, durable=True)
        # No x-dead-letter-exchange here, not even "": that names the default exchange and does not mean "off".
        dead = await channel.declare_queue("orders.dead", durable=True)
        await dead.bind(dlx)
        orders = await channel.declare_queue("orders", durable=True, arguments={"x-dead-letter-exchange": dlx.name})

        for body in ORDERS:
            await channel.default_exchange.publish(Message(body, delivery_mode=DeliveryMode.PERSISTENT), orders.name)

        async with orders.iterator() as messages:
            for _ in ORDERS:
                await work(await anext(messages))

        async with dead.iterator() as letters:
            letter = await anext(letters)
            report(letter)
            # Only now: an ack deletes the last copy.
            await letter.ack()


if __name__ == "__main__":
    asyncio.run(main())
