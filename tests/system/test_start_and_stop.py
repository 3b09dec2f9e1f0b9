"""What an operator or a supervisor sees of `restante serve`: its output, its signals and its exit status."""

import signal
import socket

import pytest

import kit
from kit import bodies, drain, publish


def refusal(broker):
    """Expects a start to fail, and returns the one line that says why."""
    done = broker.run_to_exit()
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_the_ready_line_names_ports_that_listen_and_is_all_of_stdout(broker):
    for port in (broker.amqp_port, broker.http_port):
        socket.create_connection(("127.0.0.1", port), kit.DEADLINE).close()
    kit.sync(broker.channel())
    broker.stop()
    assert broker.stdout.read_text() == f"ready amqp://127.0.0.1:{broker.amqp_port} {broker.http_url}\n"


def test_a_restart_gets_the_same_ports_back_at_once(broker, how):
    ports = broker.amqp_port, broker.http_port
    broker.channel()
    broker.restart(how)
    assert (broker.amqp_port, broker.http_port) == ports


def test_a_missing_data_directory_is_created_with_its_parents(new_broker):
    broker = new_broker()
    broker.data /= "deeply/nested"
    broker.start()
    assert any(broker.data.iterdir())


@pytest.mark.parametrize("request_to_stop", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_clean_stop_tells_clients_and_keeps_their_messages(broker, declare, request_to_stop):
    queue, channel = declare.queue(), broker.channel()
    for body in (b"unacknowledged", b"ready"):
        publish(channel, queue, body, delivery_mode=2)
    kit.get(channel, queue, auto_ack=False)

    broker.process.send_signal(request_to_stop)
    with kit.connection_error(320) as caught:
        channel.connection.sleep(kit.DEADLINE)
    assert caught.value.reply_text.startswith("CONNECTION_FORCED")
    assert broker.wait() == 0

    assert bodies(drain(broker.start().channel(), queue)) == [b"unacknowledged", b"ready"]


def test_clients_that_never_answer_do_not_hold_up_a_stop(broker):
    broker.channel()
    with (
        socket.create_connection(("127.0.0.1", broker.amqp_port)),
        socket.create_connection(("127.0.0.1", broker.http_port)),
    ):
        broker.process.terminate()
        assert broker.wait() == 0


@pytest.mark.parametrize("listener", ["amqp_port", "http_port"])
def test_a_taken_port_is_named(new_broker, listener):
    broker = new_broker()
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        port = occupant.getsockname()[1]
        setattr(broker, listener, port)
        assert f"127.0.0.1:{port}" in refusal(broker)


def test_a_data_directory_in_use_is_named_and_its_owner_is_unharmed(broker, declare, new_broker):
    queue = declare.queue()
    publish(broker.channel(), queue, b"before", delivery_mode=2)
    intruder = new_broker()
    intruder.data = broker.data
    assert str(broker.data) in refusal(intruder)

    publish(broker.channel(), queue, b"after", delivery_mode=2)
    broker.restart()
    assert bodies(drain(broker.channel(), queue)) == [b"before", b"after"]


def test_an_unwritable_data_directory_is_named(new_broker):
    broker = new_broker()
    # Permissions do not stop root, but a file in the way stops everyone.
    broker.data.touch()
    broker.data /= "inside"
    assert str(broker.data) in refusal(broker)


@pytest.mark.parametrize(
    "flags",
    [
        "--nonesuch",
        "--max-message-size large",
        "--memory-budget 1KiB",
        "--consumer-timeout soon",
        "--keep-unrouted perhaps",
    ],
)
def test_wrong_usage_names_the_flag_and_exits_with_2(new_broker, flags):
    done = new_broker(*flags.split()).run_to_exit()
    assert (done.returncode, done.stdout) == (2, "")
    assert flags.split()[0] in done.stderr
