// Orders on NestJS, whose handler rejects a message that it cannot handle. Node has no decorators, so they are called.

import "reflect-metadata";
import { Controller, Module } from "@nestjs/common";
import { NestFactory } from "@nestjs/core";
import { ClientProxyFactory, Ctx, EventPattern, Payload, Transport } from "@nestjs/microservices";
import { AMQP_URL, attempt } from "./handler.js";

class Orders {
  /**
   * @param {{ order: number }} event
   * @param {import("@nestjs/microservices").RmqContext} context
   */
  paid({ order }, context) {
    if (attempt(`${order}`)) {
      context.getChannelRef().ack(context.getMessage());
    } else {
      context.getChannelRef().reject(context.getMessage(), false);
    }
  }
}
Payload()(Orders.prototype, "paid", 0);
Ctx()(Orders.prototype, "paid", 1);
EventPattern("order_paid")(Orders.prototype, "paid", Object.getOwnPropertyDescriptor(Orders.prototype, "paid") ?? {});
Controller()(Orders);

class Shop {}
Module({ controllers: [Orders] })(Shop);

const options = { urls: [AMQP_URL], queue: "orders", noAssert: true };
ClientProxyFactory.create({ transport: Transport.RMQ, options }).emit("order_paid", { order: 1042 });
const shop = await NestFactory.createMicroservice(Shop, {
  transport: Transport.RMQ,
  options: { ...options, noAck: false },
});
await shop.listen();
