"""A shop's background work on Celery. The worker reads AMQP_URL and QUEUE_TYPE."""

import os
import time

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue

DEAD_LETTERS = "shop.dead"


def create(url, queue_type):
    shop = Celery("shop", broker=url, backend="rpc://", set_as_current=False)
    arguments = {"x-queue-type": queue_type, "x-dead-letter-exchange": DEAD_LETTERS}
    shop.conf.update(
        # On quorum queues Celery delays in the broker, which it can do only for a topic exchange.
        task_queues=[Queue("shop", Exchange("shop", "topic"), "shop", queue_arguments=arguments)],
        task_default_queue="shop",
        task_acks_late=True,
        broker_transport_options={"confirm_publish": True},
    )

    @shop.task(name="remind", shared=False)
    def remind():
        return time.time()

    @shop.task(name="charge", shared=False, bind=True, max_retries=2, default_retry_delay=1)
    def charge(task, failures):
        if task.request.retries < failures:
            raise task.retry(exc=TimeoutError("the bank did not answer"))
        return task.request.retries

    @shop.task(name="ship", shared=False)
    def ship(address):
        raise Reject(f"there is no {address}", requeue=False)

    return shop


if __name__ == "__main__":
    shop = create(os.environ["AMQP_URL"], os.environ["QUEUE_TYPE"])
    shop.worker_main(["worker", "--concurrency=2", "--loglevel=INFO"])
