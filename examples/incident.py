"""A worker whose orders fail in three ways, for docs/incident.md. It ends when it has been idle for a while.

checkout --(rejected, or copied with the error in a header)--> checkout_error
"""

import argparse
import asyncio
import gzip
import json
import os
from collections import Counter
from typing import Any

import aio_pika
from aio_pika import DeliveryMode, Message
from aio_pika.abc import AbstractIncomingMessage

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
TAX_RATES = {"DE": 19, "FR": 20, "NL": 21, "PL": 23, "GB": 20, "BR": 17, "JP": 10}


def make_order(number: int) -> dict[str, Any]:
    # One of the shop's apps has begun to send a country's long code.
    country = "BRA" if number % 100 < 53 else list(TAX_RATES)[number % len(TAX_RATES)]
    customer = {"email": f"c{number}@example.com", "country": country}
    return {"order": number, "version": 2, "customer": customer, "total": number * 37 % 500, "currency": "EUR"}


def packed(order: dict[str, Any], headers: dict[str, Any]) -> Message:
    return Message(
        gzip.compress(json.dumps(order).encode()),
        headers=headers,
        content_type="application/json",
        content_encoding="gzip",
        message_id=f"order-{order['order']}",
        delivery_mode=DeliveryMode.PERSISTENT,
    )


def handle(order: dict[str, Any], payments_are_back: bool) -> None:
    number = order["order"]
    if number % 100 >= 95:
        raise ValueError(f"unknown product SKU-{number % 977}")
    if number % 100 >= 75 and not payments_are_back:
        raise TimeoutError(f"payments at 10.0.3.{number % 7}:8443 gave no answer for order {number}")


async def main(orders: int, payments_are_back: bool, idle_seconds: float) -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel()
        await channel.set_qos(prefetch_count=200)
        route: dict[str, Any] = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "checkout_error"}
        queue = await channel.declare_queue("checkout", durable=True, arguments=route)
        await channel.declare_queue("checkout_error", durable=True)
        outcomes: Counter[str] = Counter()

        async def work(message: AbstractIncomingMessage) -> None:
            order = json.loads(gzip.decompress(message.body))
            if order["customer"]["country"] not in TAX_RATES:
                outcomes["failed"] += 1
                await message.reject()
                return
            try:
                handle(order, payments_are_back)
                outcomes["handled"] += 1
            except (ValueError, TimeoutError) as error:
                # A reject cannot say why. A copy can, and keeping the other headers lets the desk recognise a replay.
                headers = message.headers | {
                    "x-error": f"{type(error).__name__}: {error.args[0]}",
                    "x-queue": "checkout",
                }
                await channel.default_exchange.publish(packed(order, headers), "checkout_error")
                outcomes["failed"] += 1
            await message.ack()

        # With no confirms to wait for, a flood is quick to make.
        shop = await connection.channel(publisher_confirms=False)
        for number in range(1, orders + 1):
            await shop.default_exchange.publish(packed(make_order(number), {}), "checkout")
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
