"""Orders on Taskiq. It acknowledges a task that raises, so this one ends its worker, which is then started again."""

import asyncio
import multiprocessing
import os

from taskiq.api import run_receiver_task
from taskiq_aio_pika import AioPikaBroker, Queue

import handler

broker = AioPikaBroker(os.environ["AMQP_URL"], task_queues=[Queue(name="orders", arguments={"x-delivery-limit": 0})])


@broker.task(task_name="charge")
async def charge(order):
    handler.note(order)
    if not handler.is_fixed():
        os._exit(0)


async def send():
    await broker.startup()
    await charge.kiq(1042)
    await broker.shutdown()


async def work():
    broker.is_worker_process = True
    await broker.startup()
    await run_receiver_task(broker)


def run(main):
    process = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(main()))
    process.start()
    process.join()
    assert process.exitcode == 0


run(send)
while True:
    run(work)
