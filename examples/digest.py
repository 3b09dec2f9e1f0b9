"""Sends one digest of a user's comments, once no new one has come for ten minutes.

notices.delayed --(when due, unless replaced)--> notices --> digests

First: restante delay enable notices. The exchange must exist for that, and `--declare` makes it.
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
        digests = await channel.declare_queue("digests", durable=True)
        await digests.bind(await channel.declare_exchange("notices", durable=True), "digest")
        if only_declare:
            return
        twin = await channel.get_exchange("notices.delayed")

        for count in (1, 2, 3):
            # Each takes the place of the one before, and the wait starts again.
            headers: HeadersType = {"x-schedule-key": "digest-ada", "x-delay": int(seconds * 1000)}
            body = f"new comments for ada: {count}".encode()
            await twin.publish(Message(body, headers=headers, delivery_mode=DeliveryMode.PERSISTENT), "digest")
            print(f"comment {count}")
            await asyncio.sleep(seconds / 10)

        async with digests.iterator() as messages:
            message = await anext(messages)
            async with message.process():
                print(message.body.decode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="how long it must be quiet")
    parser.add_argument("--declare", action="store_true", help="only declare the exchange and the queue")
    args = parser.parse_args()
    asyncio.run(main(args.seconds, args.declare))
