//! The shop's exchanges and queues, and what it publishes.

use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use restante_amqp::client::{Channel, Connection, Outcome};
use restante_amqp::properties::PERSISTENT;
use restante_amqp::{Message, Properties, Table, TableBuf, Value};
use serde_json::Value as Json;

pub const EVENTS: &str = "shop";
pub const DEAD: &str = "shop.dead";
const LATER: &str = "shop.later";
pub const TIME_TO_PAY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Shop {
    pub channel: Channel,
}

impl Shop {
    pub async fn open(connection: &Connection) -> anyhow::Result<Self> {
        let (channel, none) = (connection.channel().await?, Table::default());
        let delayed = TableBuf::new().with("x-delayed-type", Value::text("topic"));
        channel.declare_exchange(EVENTS, "topic", none).await?;
        channel.declare_exchange(LATER, "x-delayed-message", delayed.as_table()).await?;
        channel.declare_exchange(DEAD, "direct", none).await?;
        channel.declare_queue("shop.dead-letters", none).await?;
        channel.bind_queue("shop.dead-letters", DEAD, "dead", none).await?;

        let dead_letters = |key| {
            let exchange = TableBuf::new().with("x-dead-letter-exchange", Value::text(DEAD));
            exchange.with("x-dead-letter-routing-key", Value::text(key))
        };
        let expiring = dead_letters("dead").with("x-message-ttl", Value::I64(TIME_TO_PAY.as_millis() as i64));
        for (queue, exchange, key, arguments) in [
            ("payments", EVENTS, "order.placed", dead_letters("dead")),
            ("shipping", EVENTS, "order.paid", dead_letters("dead")),
            ("invoices", EVENTS, "order.paid", dead_letters("dead")),
            ("receipts", EVENTS, "order.paid", dead_letters("dead")),
            ("unpaid_orders", EVENTS, "order.reserved", expiring),
            ("reminders", LATER, "reminder.*", dead_letters("dead")),
            // The mistake for `doctor` to find: nothing is bound with this key.
            ("refunds", EVENTS, "order.returned", dead_letters("failed")),
        ] {
            channel.declare_queue(queue, arguments.as_table()).await?;
            channel.bind_queue(queue, exchange, key, none).await?;
        }
        Ok(Self { channel })
    }

    pub async fn announce(&self, event: &str, order: &Json) -> anyhow::Result<()> {
        self.publish(&message(EVENTS, event, order, Table::default())).await
    }

    pub async fn remind(&self, event: &str, order: &Json, delay: Duration) -> anyhow::Result<()> {
        let headers = TableBuf::new().with("x-delay", Value::I64(delay.as_millis() as i64));
        self.publish(&message(LATER, event, order, headers.as_table())).await
    }

    pub async fn publish(&self, message: &Message) -> anyhow::Result<()> {
        let outcome = self.channel.publish(message).await?;
        ensure!(outcome == Outcome::Confirmed, "the broker had no place for a message");
        Ok(())
    }
}

fn message(exchange: &'static str, event: &str, order: &Json, headers: Table) -> Message {
    let (id, correlation) = (format!("{event}-{}", order["order"]), format!("order-{}", order["order"]));
    let mut properties = Vec::new();
    Properties {
        content_type: Some(b"application/json"),
        headers: Some(headers),
        delivery_mode: Some(PERSISTENT),
        message_id: Some(id.as_bytes()),
        correlation_id: Some(correlation.as_bytes()),
        timestamp: Timestamp::now().as_second().try_into().ok(),
        kind: Some(event.as_bytes()),
        app_id: Some(b"shop"),
        ..Properties::default()
    }
    .write(&mut properties);
    let (routing_key, body) = (event.to_owned().into(), order.to_string().into());
    Message { exchange: exchange.into(), routing_key, properties: properties.into(), body }
}
