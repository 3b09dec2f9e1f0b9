"""Waits for the message that the desk sends each night at three, and runs the job.

the desk, with nightly_job.toml --> jobs --> jobs.cleanup

To see it now: restante scheduled move --exchange jobs --at now
"""

import asyncio
import os

import aio_pika

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")


async def main() -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel()
        queue = await channel.declare_queue("jobs.cleanup", durable=True)
        await queue.bind(await channel.declare_exchange("jobs", durable=True), "cleanup")
        print("waiting for the night", flush=True)

        async with queue.iterator() as messages:
            message = await anext(messages)
            async with message.process():
                # The id has the job's name and its time. After a crash it can come twice, so record it with the work.
                print(f"cleaning up for {message.message_id}")


if __name__ == "__main__":
    asyncio.run(main())
