"""--max-message-size and --consumer-timeout."""

import kit
from kit import Stopwatch, get, publish

MIB = 1024 * 1024


def test_a_message_may_reach_the_size_limit_but_not_pass_it(new_broker):
    broker = new_broker("--max-message-size", "1MiB").start()
    queue, channel = broker.declare().queue(), broker.channel()
    publish(channel, queue, bytes(MIB))
    with kit.channel_error(406) as caught:
        publish(channel, queue, bytes(MIB + 1))
    assert str(MIB) in caught.value.reply_text
    assert [len(message.body) for message in kit.drain(channel.connection.channel(), queue)] == [MIB]


def test_a_consumer_that_does_not_ack_in_time_loses_its_channel_and_its_message(new_broker):
    broker = new_broker("--consumer-timeout", "2s").start()
    queue, channel = broker.declare().queue(), broker.channel()
    inbox, watch = kit.consume(channel, queue), Stopwatch()
    publish(channel, queue, b"m")
    kit.pump(channel, lambda: inbox)
    with kit.channel_error(406):
        kit.wait_until(lambda: kit.sync(channel), what="the channel to close")
    assert watch.has_run(2000)
    message = get(channel.connection.channel(), queue)
    assert (message.body, message.method.redelivered) == (b"m", True)


def test_a_consumer_that_has_acked_may_idle_past_the_timeout(new_broker):
    broker = new_broker("--consumer-timeout", "2s").start()
    queue, channel = broker.declare().queue(), broker.channel()
    inbox = kit.consume(channel, queue)
    publish(channel, queue, b"first")
    kit.pump(channel, lambda: inbox)
    channel.basic_ack(inbox[0].tag)
    channel.connection.sleep(3.5)
    publish(channel, queue, b"second")
    kit.pump(channel, lambda: len(inbox) == 2)
    assert kit.bodies(inbox) == [b"first", b"second"]
