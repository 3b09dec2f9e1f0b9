"""A mailer on Dramatiq, which notes each attempt in the file that OUTBOX names.

`dramatiq dramatiq_mailer` is its worker, and `python dramatiq_mailer.py FAILURES DELAY_MS` sends one mail.
"""

import os
import sys
import time
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

OUTBOX = Path(os.environ["OUTBOX"])
dramatiq.set_broker(RabbitmqBroker(url=os.environ["AMQP_URL"], confirm_delivery=True))


@dramatiq.actor(queue_name="mail", max_retries=2, min_backoff=200, max_backoff=400)
def send_mail(failures):
    with OUTBOX.open("a") as outbox:
        print(time.time(), file=outbox)
    if len(OUTBOX.read_text().split()) <= failures:
        raise ConnectionError("the mail server is away")


if __name__ == "__main__":
    failures, delay_ms = map(int, sys.argv[1:])
    print(time.time())
    send_mail.send_with_options(args=(failures,), delay=delay_ms or None)
    dramatiq.get_broker().close()
