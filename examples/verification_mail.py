"""Sends verification mails whose links last 24 hours, and deletes the tokens that go unused.

That takes two messages. The mail has a TTL, so that a dead link is never sent. But once the mailer acks it, nothing
is left to expire, so the token's cleanup is a delayed message of its own.

signup.mail --(expired or rejected)--> signup.dead
signup.later --(when due)--> signup.cleanup --(rejected)--> signup.dead
"""

import argparse
import asyncio
import json
import os
import secrets
from dataclasses import dataclass, field
from datetime import timedelta

import aio_pika
from aio_pika import DeliveryMode, ExchangeType, Message
from aio_pika.abc import AbstractChannel, AbstractExchange, AbstractQueue
from pamqp.common import FieldTable

AMQP_URL = os.environ.get("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/")
LIFETIME = timedelta(hours=24)
# Real workers run for ever. This program exits rather than wait longer than this.
PATIENCE = timedelta(seconds=10)


@dataclass
class Signups:
    channel: AbstractChannel
    mail: AbstractQueue
    delayed: AbstractExchange
    lifetime: timedelta
    # Stands for a database table of token and address.
    tokens: dict[str, str] = field(default_factory=dict)

    async def sign_up(self, address: str) -> str:
        token = secrets.token_urlsafe()
        self.tokens[token] = address
        body = json.dumps({"address": address, "token": token}).encode()
        # The cleanup goes first, so that no token is mailed without one.
        delay_ms = self.lifetime // timedelta(milliseconds=1)
        cleanup = Message(body, headers={"x-delay": delay_ms}, delivery_mode=DeliveryMode.PERSISTENT)
        await self.delayed.publish(cleanup, "cleanup")
        mail = Message(body, expiration=self.lifetime, delivery_mode=DeliveryMode.PERSISTENT)
        await self.channel.default_exchange.publish(mail, self.mail.name)
        print(f"{address} signed up")
        return token

    async def send_waiting_mail(self) -> None:
        while message := await self.mail.get(fail=False):
            async with message.process():
                print(f"mailed a link to {json.loads(message.body)['address']}")

    def verify(self, token: str) -> None:
        print(f"{self.tokens.pop(token)} followed the link")

    def clean_up(self, token: str) -> None:
        # A cleanup comes for a used token too, and may come twice, so a missing token is no error.
        if address := self.tokens.pop(token, None):
            print(f"deleted the unused token of {address}")


async def main(lifetime: timedelta) -> None:
    async with await aio_pika.connect(AMQP_URL) as connection:
        channel = await connection.channel(on_return_raises=True)

        dead = await channel.declare_queue("signup.dead", durable=True)
        to_dead: FieldTable = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name}
        mail = await channel.declare_queue("signup.mail", durable=True, arguments=to_dead)
        cleanup = await channel.declare_queue("signup.cleanup", durable=True, arguments=to_dead)
        delayed = await channel.declare_exchange(
            "signup.later", ExchangeType.X_DELAYED_MESSAGE, durable=True, arguments={"x-delayed-type": "direct"}
        )
        await cleanup.bind(delayed, "cleanup")

        signups = Signups(channel, mail, delayed, lifetime)
        token = await signups.sign_up("ada@example.com")
        await signups.sign_up("bob@example.com")
        await signups.send_waiting_mail()
        signups.verify(token)
        print("the mailer goes down")
        await signups.sign_up("cy@example.com")

        if lifetime > PATIENCE:
            hours = lifetime / timedelta(hours=1)
            print(f"in {hours:g} h the unsent mail expires and the cleanups fall due; try --lifetime 3 to watch")
            return

        async with cleanup.iterator() as messages:
            while signups.tokens:
                message = await anext(messages)
                async with message.process():
                    signups.clean_up(json.loads(message.body)["token"])

        async with dead.iterator() as letters:
            letter = await anext(letters)
            print(f"never sent, {letter.headers['x-last-death-reason']!s}: {letter.body!r}")
            await letter.ack()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--lifetime", type=float, default=LIFETIME.total_seconds(), metavar="SECONDS", help="default: 24 hours"
    )
    asyncio.run(main(timedelta(seconds=parser.parse_args().lifetime)))
