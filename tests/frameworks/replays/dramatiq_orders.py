"""Orders on Dramatiq, which retries once and then rejects into `orders.XQ`."""

import os
import signal

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

import handler

broker = RabbitmqBroker(url=os.environ["AMQP_URL"], confirm_delivery=True)


@dramatiq.actor(broker=broker, queue_name="orders", max_retries=1, min_backoff=50, max_backoff=100)
def charge(order):
    handler.note(order)
    if not handler.is_fixed():
        raise ValueError("card declined")


charge.send(1042)
dramatiq.Worker(broker, worker_threads=1).start()
signal.pause()
