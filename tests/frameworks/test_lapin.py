"""lapin, with its own recovery of connections, channels and consumers. LAPIN_BIN names the application."""

import os
import signal

import pytest

import kit
from broker import PATIENCE, ROOT

APPLICATION = os.environ.get("LAPIN_BIN", ROOT / "target/lapin/debug/lapin-application")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "clean stop"])
def test_a_worker_carries_on_across_a_restart(broker, launch, how):
    worker, output = launch(APPLICATION, broker.amqp_url)
    kit.wait_until(lambda: "consuming" in output.read_text(), PATIENCE, "the worker to start")
    channel = broker.channel()
    for body in (b"first", b"\xff"):
        kit.publish(channel, "invoices", body, delivery_mode=2)
    kit.wait_for_depth(channel, "invoices.dead", 1)
    # Its confirm follows a sync that covers the acknowledgement and the rejection too.
    kit.publish(channel, "invoices.filed", b"marker", delivery_mode=2)

    broker.flags = ["--amqp", f"127.0.0.1:{broker.amqp_port}"]
    broker.restart(how)
    channel = broker.channel()
    for body in (b"second", b"stop"):
        kit.publish(channel, "invoices", body, delivery_mode=2)

    assert worker.wait(PATIENCE) == 0
    assert output.read_text().splitlines() == ["consuming", "filed first", "filed second"]
    assert kit.bodies(kit.drain(channel, "invoices.filed")) == [b"first", b"marker", b"second"]
    (letter,) = kit.drain(channel, "invoices.dead")
    assert (letter.body, kit.history(letter)) == (b"\xff", [("invoices", "rejected", 1)])
