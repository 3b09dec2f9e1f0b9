"""Orders on Celery, which declares nothing. The argument says what the task does.

reject  fails until it is fixed: it retries once, and then rejects
late    the same, but it expires before the worker starts
retry   rejects on its first run, calls `retry` on its second, and succeeds on its third
"""

import os
import sys
import time

from celery import Celery
from celery.exceptions import Reject
from kombu import Exchange, Queue

import handler

(mode,) = sys.argv[1:]
shop = Celery("shop", broker=os.environ["AMQP_URL"])
shop.conf.update(
    task_queues=[Queue("orders", Exchange("shop", "topic", no_declare=True), "order.paid", no_declare=True)],
    task_default_queue="orders",
    task_acks_late=True,
    worker_enable_remote_control=False,
    broker_transport_options={"confirm_publish": True},
)


@shop.task(name="charge", bind=True, max_retries=1)
def charge(task, order):
    attempt = handler.note(order)
    if attempt == 3 if mode == "retry" else handler.is_fixed():
        return
    if attempt == 2 if mode == "retry" else task.request.retries < task.max_retries:
        raise task.retry(countdown=0)
    raise Reject("card declined", requeue=False)


charge.apply_async([1042], expires=0.5 if mode == "late" else None)
if mode == "late":
    time.sleep(1.5)
shop.worker_main(["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"])
