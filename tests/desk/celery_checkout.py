"""A Celery application whose task is rejected, with no error, for a reason that only its arguments show."""

import os
from pathlib import Path

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue

app = Celery("checkout", broker=os.environ["AMQP_URL"])
app.conf.update(
    task_acks_late=True,
    task_default_queue="orders",
    task_queues=[Queue("orders", Exchange("orders"), "orders", queue_arguments={"x-dead-letter-exchange": "dead.dlx"})],
    worker_enable_remote_control=False,
)


@app.task(name="checkout")
def checkout(number, customer):
    if customer["country"] == "BRA" or number < 0:
        raise Reject(requeue=False)
    with Path(os.environ["HANDLED"]).open("a") as handled:
        print(number, file=handled)
