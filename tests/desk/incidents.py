"""Real producers and consumers, whose orders fail with no error if their country is `BRA`."""

import contextlib
import subprocess
import sys
import threading
from pathlib import Path

import pika

from broker import ENVIRONMENT
from formats import DECODE, FORMATS, order, write_schemas
from rig import KEEP, wait_until

KINDS = ["celery", "protobuf", "gzip"]
COUNTRIES = ["DE", "FR", "JP", "PL", "BR"]
#: These failed for another reason, and were discarded.
EARLIER = [(-number, COUNTRIES[number % 5]) for number in range(1, 11)]
ORDERS = [(number, "BRA" if number % 2 else COUNTRIES[number % 5]) for number in range(40)]


@contextlib.contextmanager
def celery_shop(desk):
    """Yields a function that sends orders, and one that lists those that were handled."""
    file = desk.directory / "handled"
    file.touch()
    place = {"env": ENVIRONMENT | {"AMQP_URL": desk.amqp_url, "HANDLED": str(file)}, "cwd": Path(__file__).parent}
    quietly = ["--pool=solo", "--without-mingle", "--without-gossip", "--without-heartbeat"]
    worker = subprocess.Popen([sys.executable, "-m", "celery", "-A", "celery_checkout", "worker", *quietly], **place)

    def send(orders):
        calls = f"[checkout.delay(number, customer=dict(country=country)) for number, country in {orders}]"
        subprocess.run([sys.executable, "-c", f"from celery_checkout import checkout; {calls}"], check=True, **place)

    try:
        yield send, lambda: [int(line) for line in file.read_text().split()]
    finally:
        worker.kill()
        worker.wait()


@contextlib.contextmanager
def pika_shop(desk, form):
    handled, connection = [], pika.BlockingConnection(pika.URLParameters(desk.amqp_url))
    channel = connection.channel()

    def work(_, method, __, body):
        read = form.read(body)
        if read["customer"]["country"] == "BRA" or read["id"] < 0:
            return channel.basic_reject(method.delivery_tag, requeue=False)
        handled.append(read["id"])
        return channel.basic_ack(method.delivery_tag)

    def send(orders):
        for number, country in orders:
            desk.publish("orders", form.write(order(country, number)), **form.properties)

    channel.basic_consume("orders", work)
    consumer = threading.Thread(target=channel.start_consuming)
    consumer.start()
    try:
        yield send, handled.copy
    finally:
        connection.add_callback_threadsafe(channel.stop_consuming)
        consumer.join()
        connection.close()


@contextlib.contextmanager
def incident(desk, kind):
    """Leaves 20 letters in review, and yields the field at fault. In the end each order must be handled once."""
    write_schemas(desk)
    desk.declare_queue("orders", dead="dead")
    desk.start(KEEP + DECODE)
    with celery_shop(desk) if kind == "celery" else pika_shop(desk, FORMATS[kind]) as (send, handled):
        send(EARLIER)
        desk.wait_for_letters(len(EARLIER))
        desk.run("letters", "discard", "--queue", "orders", "--yes")
        send(ORDERS)
        desk.wait_for_letters(20, "--state", "review", error=None)
        yield "body[1].customer.country" if kind == "celery" else "body.customer.country"
        wait_until(lambda: len(handled()) >= len(ORDERS), "all orders to be handled")
        assert sorted(handled()) == list(range(len(ORDERS)))
