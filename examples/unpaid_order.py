"""Cancels each order after 15 minutes, unless it is paid by then.

shop.delayed --(when due, unless cancelled)--> shop --> orders.overdue

First: restante delay enable shop. The exchange must exist for that, and `--declare` makes it.
"""

import argparse
import asyncio
import os

import aio_pika
from aio_pika import DeliveryMode, Message
from aio_pika.abc import HeadersType

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")


async def main(seconds: float, only_declare: bool) -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel()
        overdue = await channel.declare_queue("orders.overdue", durable=True)
        await overdue.bind(await channel.declare_exchange("shop", durable=True), "overdue")
        if only_declare:
            return
        twin = await channel.get_exchange("shop.delayed")

        async def publish(body: str, headers: HeadersType) -> None:
            message = Message(body.encode(), headers=headers, delivery_mode=DeliveryMode.PERSISTENT)
            await twin.publish(message, "overdue")

        for order in ("order-1", "order-2"):
            await publish(order, {"x-schedule-key": order, "x-delay": int(seconds * 1000)})
            print(f"{order} is placed")
        # A plain publish: there is no reply to wait for, and the message itself goes nowhere.
        await publish("", {"x-schedule-cancel": "order-1"})
        print("order-1 is paid")

        async with overdue.iterator() as messages:
            message = await anext(messages)
            async with message.process():
                # A payment in the last moment can come too late for the cancel, so a real shop checks the order here.
                print(f"{message.body.decode()} was not paid, and is cancelled")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=900, help="how long an order may stay unpaid")
    parser.add_argument("--declare", action="store_true", help="only declare the exchange and the queue")
    args = parser.parse_args()
    asyncio.run(main(args.seconds, args.declare))
