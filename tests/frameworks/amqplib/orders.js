// An order service on amqplib, over TLS with a client certificate in place of a password. It prints what it saw, as JSON.

import { readFileSync } from "node:fs";
import amqp from "amqplib";

const [url, authorityFile, identityFile] = process.argv.slice(2);
const identity = readFileSync(identityFile);
const connection = await amqp.connect(url, {
  ca: [readFileSync(authorityFile)],
  cert: identity,
  key: identity,
  credentials: amqp.credentials.external(),
});
const channel = await connection.createConfirmChannel();
await channel.prefetch(10);

console.log(JSON.stringify({ retried: await retry(), quoted: await quote(), returned: await misroute() }));
await connection.close();

/** An order that is rejected comes back through a waiting queue, until its third delivery succeeds. */
async function retry() {
  await channel.assertQueue("orders", { deadLetterExchange: "", deadLetterRoutingKey: "orders.wait" });
  await channel.assertQueue("orders.wait", { deadLetterExchange: "", deadLetterRoutingKey: "orders", messageTtl: 100 });
  const body = Buffer.alloc(1 << 20, "order");
  channel.sendToQueue("orders", body, { persistent: true, headers: { customer: "Zoë", lines: [1, 2.5, true] } });
  await channel.waitForConfirms();

  /** @type {amqp.ConsumeMessage} */
  const order = await new Promise((resolve) => {
    channel.consume("orders", (message) => {
      if (!message) throw new Error("the consumer was cancelled");
      const rejections = message.properties.headers?.["x-death"]?.find((death) => death.reason === "rejected");
      if ((rejections?.count ?? 0) < 2) return channel.nack(message, false, false);
      channel.ack(message);
      resolve(message);
    });
  });
  const headers = order.properties.headers ?? {};
  return {
    intact: order.content.equals(body),
    headers: { customer: headers.customer, lines: headers.lines },
    deaths: headers["x-death"]?.map((death) => [death.queue, death.reason, death.count]),
  };
}

/** A request and its answer, by direct reply-to. */
async function quote() {
  const replyTo = "amq.rabbitmq.reply-to";
  const { queue } = await channel.assertQueue("", { exclusive: true });
  await channel.consume(queue, (request) => {
    if (!request) throw new Error("the consumer was cancelled");
    const { replyTo, correlationId } = request.properties;
    channel.sendToQueue(replyTo, Buffer.from(`${request.content}: 12 EUR`), { correlationId });
    channel.ack(request);
  });
  return new Promise((resolve) => {
    channel
      .consume(replyTo, (reply) => resolve([reply?.properties.correlationId, `${reply?.content}`]), { noAck: true })
      .then(() => channel.sendToQueue(queue, Buffer.from("tea"), { replyTo, correlationId: "7" }));
  });
}

function misroute() {
  return new Promise((resolve) => {
    channel.once("return", (message) => resolve(message.fields));
    channel.publish("amq.topic", "nobody.listens", Buffer.from("lost"), { mandatory: true });
  });
}
