"""A worker whose orders fail in three ways, for docs/incident.md. It ends when it has been idle for a while.

checkout --(failed, with the error in a header)--> checkout_error
"""

import argparse
import asyncio
import json
import os
from collections import Counter

import aio_pika
from aio_pika import DeliveryMode, Message
from aio_pika.abc import AbstractIncomingMessage

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")


def handle(order: int, payments_are_back: bool) -> None:
    if order % 20 == 0:
        raise ValueError(f"unknown product SKU-{order % 977}")
    if order % 4 == 0:
        raise KeyError(f"customer c{order}@example.com has no address")
    if not payments_are_back:
        raise TimeoutError(f"payments at 10.0.3.{order % 7}:8443 gave no answer for order {order}")


async def main(orders: int, payments_are_back: bool, idle_seconds: float) -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=200)
        queue = await channel.declare_queue("checkout", durable=True)
        await channel.declare_queue("checkout_error", durable=True)
        outcomes: Counter[str] = Counter()

        async def work(message: AbstractIncomingMessage) -> None:
            try:
                handle(json.loads(message.body)["order"], payments_are_back)
                outcomes["handled"] += 1
            except (ValueError, KeyError, TimeoutError) as error:
                # A reject cannot say why. A copy can, and keeping the other headers lets the desk recognise a replay.
                headers = message.headers | {
                    "x-error": f"{type(error).__name__}: {error.args[0]}",
                    "x-queue": "checkout",
                }
                copy = Message(message.body, headers=headers, message_id=message.message_id, delivery_mode=2)
                await channel.default_exchange.publish(copy, "checkout_error")
                outcomes["failed"] += 1
            await message.ack()

        # With no confirms to wait for, a flood is quick to make.
        shop = await connection.channel(publisher_confirms=False)
        for order in range(1, orders + 1):
            body = json.dumps({"order": order}).encode()
            message = Message(body, message_id=f"order-{order}", delivery_mode=DeliveryMode.PERSISTENT)
            await shop.default_exchange.publish(message, "checkout")
        await queue.consume(work)

        seen = -1
        while seen != outcomes.total() or seen < orders:
            seen = outcomes.total()
            await asyncio.sleep(idle_seconds)
        print(f"handled {outcomes['handled']}, failed {outcomes['failed']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--orders", type=int, default=0, help="publish this many first")
    parser.add_argument("--payments-are-back", action="store_true")
    parser.add_argument("--idle", type=float, default=1, help="seconds without a message, after which it ends")
    arguments = parser.parse_args()
    asyncio.run(main(arguments.orders, arguments.payments_are_back, arguments.idle))
