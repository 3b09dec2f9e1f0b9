"""Retries a failing webhook after 1 min, 5 min, 15 min, 1 h and 1 day, then keeps it for review.

webhooks --(failed)--> webhooks.wait.* --(expired)--> webhooks --(no rung left)--> webhooks.dead

Each wait has a queue of its own, so a short one never stands behind a long one.
"""

import argparse
import asyncio
import math
import os
import uuid
from datetime import timedelta
from typing import NamedTuple

import aio_pika
from aio_pika import DeliveryMode, Message
from aio_pika.abc import AbstractChannel, AbstractIncomingMessage, AbstractQueue
from pamqp.common import FieldTable

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
LADDER = {
    "1 min": timedelta(minutes=1),
    "5 min": timedelta(minutes=5),
    "15 min": timedelta(minutes=15),
    "1 h": timedelta(hours=1),
    "1 day": timedelta(days=1),
}
# A real worker runs for ever. This one exits rather than wait longer than this.
PATIENCE_MS = 10_000


class Rung(NamedTuple):
    label: str
    ttl_ms: int
    queue: str


def dead_letter_to(queue: AbstractQueue) -> FieldTable:
    """Routes to this queue alone. Through the original exchange, its siblings would get every retry too."""
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue.name}


async def declare_ladder(channel: AbstractChannel, target: AbstractQueue, speed_up: float) -> list[Rung]:
    rungs = []
    for label, wait in LADDER.items():
        ttl_ms = math.ceil(wait / timedelta(milliseconds=1) / speed_up)
        # The TTL is in the name because a queue cannot be declared again with another.
        name = f"{target.name}.wait.{ttl_ms}ms"
        await channel.declare_queue(name, durable=True, arguments={"x-message-ttl": ttl_ms, **dead_letter_to(target)})
        print(f"rung {label}: {name}")
        rungs.append(Rung(label, ttl_ms, name))
    return rungs


async def call_webhook(body: bytes) -> None:
    raise ConnectionError(f"could not post {body!r}")


async def work(channel: AbstractChannel, rungs: list[Rung], message: AbstractIncomingMessage) -> Rung | None:
    """Makes one attempt. Returns the rung where the message waits for its next, if it has one."""
    # Count in a header of your own: x-death starts afresh whenever a message is published again.
    retries = int(str(message.headers.get("retries", 0)))
    try:
        await call_webhook(message.body)
    except ConnectionError as error:
        if retries >= len(rungs):
            print(f"attempt {retries + 1}: {error}; giving up")
            await message.reject(requeue=False)
            return None
        rung = rungs[retries]
        print(f"attempt {retries + 1}: {error}; retrying in {rung.label}")
        retry = Message(
            message.body,
            message_id=message.message_id,
            headers={"retries": retries + 1},
            delivery_mode=DeliveryMode.PERSISTENT,
        )
        # Confirmed before the ack, so a crash in between repeats the message and cannot lose it.
        await channel.default_exchange.publish(retry, rung.queue)
        await message.ack()
        return rung
    await message.ack()
    return None


async def main(speed_up: float) -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel(on_return_raises=True)
        await channel.set_qos(prefetch_count=10)

        dead = await channel.declare_queue("webhooks.dead", durable=True)
        webhooks = await channel.declare_queue("webhooks", durable=True, arguments=dead_letter_to(dead))
        rungs = await declare_ladder(channel, webhooks, speed_up)

        event = Message(b"order.paid", message_id=uuid.uuid4().hex, delivery_mode=DeliveryMode.PERSISTENT)
        await channel.default_exchange.publish(event, webhooks.name)

        async with webhooks.iterator() as messages:
            async for message in messages:
                rung = await work(channel, rungs, message)
                if message.message_id != event.message_id:
                    continue  # A retry from an earlier run.
                if rung is None:
                    print(f"it is kept in {dead.name}")
                    break
                if rung.ttl_ms > PATIENCE_MS:
                    print(f"it waits in {rung.queue}; try --speed-up 30000 to watch the whole ladder")
                    break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--speed-up", type=float, default=1, metavar="N", help="divide every wait by N")
    asyncio.run(main(parser.parse_args().speed_up))
