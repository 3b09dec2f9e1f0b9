"""How late the desk's retries are in a queue of their own, whatever else it is doing."""

import contextlib
import multiprocessing
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

from pamqp.commands import Basic, Queue

from client import Address, Client, method, publication
from figures import spread

QUEUE, DEAD = "probe", "probe.dead"
INTERVAL = DELAY = 0.1
#: Seconds after which a retry that has not come counts as lost.
LONGEST_WAIT = 120
CONFIGURATION = f"""
[[watch]]
queue = "{DEAD}"
[[rule]]
match = {{ queue = "{QUEUE}" }}
retry = {{ attempts = 1, delay = "{DELAY * 1000:.0f}ms", jitter = 0 }}
"""


def declare(client: Client) -> None:
    client.declare(DEAD)
    dies = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD}
    client.call(Queue.Declare(queue=QUEUE, durable=True, arguments=dict(dies)))


def publish(address: Address, parent: Connection) -> None:
    """Until the parent says so. The last message has the body `end`."""
    with contextlib.closing(Client(address)) as client:
        number = 0
        while not parent.poll(INTERVAL):
            client.send(publication("", QUEUE, b"%d" % number))
            number += 1
        client.send(publication("", QUEUE, b"end"))
        client.depth(QUEUE)


def run(address: Address, parent: Connection) -> None:
    """Rejects each message once, and in the end tells the parent how late each came back, in milliseconds."""
    rejected: dict[bytes, float] = {}
    late: dict[bytes, float] = {}
    with contextlib.closing(Client(address, timeout=LONGEST_WAIT)) as client:
        client.call(Basic.Consume(queue=QUEUE))
        threading.Thread(target=publish, args=(address, parent)).start()
        parent.send("ready")
        while b"end" not in late or len(late) < len(rejected):
            tag, body = client.delivery()
            if body in rejected:
                late.setdefault(body, (time.monotonic() - rejected[body] - DELAY) * 1000)
                client.send(method(Basic.Ack(tag)))
            else:
                rejected[body] = time.monotonic()
                client.send(method(Basic.Reject(tag, requeue=False)))
        client.depth(QUEUE)
    parent.send(list(late.values()))


@contextlib.contextmanager
def probing(address: Address) -> Iterator[dict[str, float]]:
    """Probes from a process of its own, which the load's generator cannot hold up. The figures come after the block."""
    figures: dict[str, float] = {}
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=run, args=(address, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.recv()
        started = time.monotonic()
        yield figures
        figures["seconds"] = time.monotonic() - started
        ours.send("end")
        late = ours.recv()
    except EOFError:
        raise SystemExit("the probe has failed, or one of its retries never came") from None
    finally:
        process.kill()
    figures |= {"probes": len(late)} | {f"late_{name}": value for name, value in spread(late).items()}
