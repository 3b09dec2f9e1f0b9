"""What the drills' applications share: they outlast a broker's outage, and their messages can be checked."""

import contextlib
import itertools
import threading
import time

import pika

OUTAGES = (pika.exceptions.AMQPError, pika.adapters.utils.connection_workflow.AMQPConnectorException, OSError)
QUORUM = {"x-queue-type": "quorum", "x-delivery-limit": 1_000_000}
AT_LEAST_ONCE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
#: Seconds for everything to arrive after the last kill. A dead desk's claims last 30.
SETTLE = 90


def body_of(message_id):
    return f'{{"order": "{message_id}"}}'.encode()


def settle(is_done):
    """Gives up in silence, for the report says what is missing."""
    deadline = time.monotonic() + SETTLE
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.5)


class Traffic:
    """A consumer and some publishers, each on a thread and a connection of its own, within a `with` block.

    After an outage each moves to the next URL. A subclass has `publish(channel)`, which returns once `is_publishing`
    is false, and `accepts(message_id, send_id)`, which says whether to acknowledge a delivery or to reject it.
    """

    def __init__(self, urls, queue, key, publishers, prefetch):
        self.urls, self.queue, self.key, self.prefetch = urls, queue, key, prefetch
        self.numbers, self.is_publishing, self.is_open = itertools.count(), True, True
        self.confirmed, self.corrupt = set(), 0
        #: The `x-restante-id` of each delivery that was accepted, by `message_id`.
        self.accepted = {}
        jobs = [self.consume] + [self.publish] * publishers
        self.threads = [threading.Thread(target=self.keep_up, args=job) for job in enumerate(jobs)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.is_open = False
        self.stop_publishing()
        self.threads[0].join()

    def stop_publishing(self):
        self.is_publishing = False
        for thread in self.threads[1:]:
            thread.join()

    def keep_up(self, first_url, job):
        for url in itertools.islice(itertools.cycle(self.urls), first_url, None):
            with contextlib.suppress(*OUTAGES), pika.BlockingConnection(pika.URLParameters(url)) as connection:
                job(connection.channel())
                return
            if not self.is_open:
                return
            time.sleep(0.1)

    def consume(self, channel):
        channel.basic_qos(prefetch_count=self.prefetch)
        for delivery, properties, body in channel.consume(self.queue, inactivity_timeout=0.2):
            if not self.is_open:
                return
            if not delivery:
                continue
            message_id, send_id = properties.message_id, (properties.headers or {}).get("x-restante-id")
            self.corrupt += (body, delivery.routing_key) != (body_of(message_id), self.key)
            if self.accepts(message_id, send_id):
                self.accepted.setdefault(message_id, []).append(send_id)
                channel.basic_ack(delivery.delivery_tag)
            else:
                channel.basic_reject(delivery.delivery_tag, requeue=False)
