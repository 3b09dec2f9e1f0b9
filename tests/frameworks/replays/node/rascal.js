// Orders on Rascal, which republishes a failed message once to retry it, and once more to reject it with its error.

import rascal from "rascal";
import { AMQP_URL, attempt } from "./handler.js";

const vhost = decodeURIComponent(new URL(AMQP_URL).pathname.slice(1));
const broker = await rascal.BrokerAsPromised.create(
  rascal.withDefaultConfig({
    vhosts: {
      [vhost]: {
        connection: { url: AMQP_URL },
        exchanges: { shop: { assert: false } },
        queues: { orders: { assert: false } },
        publications: { paid: { exchange: "shop", routingKey: "order.paid" } },
        subscriptions: { orders: { queue: "orders" } },
      },
    },
  }),
);
await broker.publish("paid", { order: 1042 });

const subscription = await broker.subscribe("orders");
subscription.on("message", ({ fields }, { order }, ackOrNack) => {
  if (attempt(`${order} from ${fields.exchange} by ${fields.routingKey}`)) {
    ackOrNack();
  } else {
    ackOrNack(new Error(`card declined for order ${order}`), [
      { strategy: "republish", attempts: 1 },
      { strategy: "republish", immediateNack: true },
    ]);
  }
});
