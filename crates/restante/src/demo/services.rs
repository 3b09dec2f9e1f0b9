//! The shop's consumers. Each judges the message that it gets, so a letter that has been mended by an edit goes through.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use restante_amqp::client::Consumer;
use restante_amqp::table::write_entry;
use restante_amqp::{Message, Value};
use serde_json::Value as Json;
use tokio::sync::mpsc::UnboundedSender;

use super::orders;
use super::shop::{DEAD, Shop};

pub const QUEUES: [&str; 6] = ["payments", "shipping", "invoices", "receipts", "refunds", "reminders"];

#[derive(Clone)]
pub struct Services {
    pub shop: Shop,
    pub carrier_is_down: Arc<AtomicBool>,
    pub news: UnboundedSender<Handled>,
}

pub struct Handled {
    pub queue: &'static str,
    pub order: u64,
    pub succeeded: bool,
}

enum Failure {
    /// A plain reject, which can say nothing of why.
    Rejected,
    /// As frameworks do it: a copy with the error goes to the dead-letter exchange.
    Reported { error: String, trace: &'static str },
}

impl Services {
    pub async fn run(self, queue: &'static str, mut consumer: Consumer) -> anyhow::Result<()> {
        loop {
            for delivery in consumer.next_batch(100).await? {
                let order: Json = serde_json::from_slice(&delivery.message.body).unwrap_or_default();
                let failure = self.failure(queue, &order, &delivery.message);
                match &failure {
                    None if queue == "payments" => self.shop.announce("order.paid", &order).await?,
                    Some(Failure::Reported { error, trace }) => {
                        self.shop.publish(&with_error(&delivery.message, queue, error, trace)).await?;
                    }
                    _ => {}
                }
                match failure {
                    Some(Failure::Rejected) => consumer.channel().nack(delivery.tag, false, false),
                    _ => consumer.channel().ack(delivery.tag, false),
                }
                let order = order["order"].as_u64().unwrap_or_default();
                self.news.send(Handled { queue, order, succeeded: failure.is_none() }).ok();
            }
        }
    }

    fn failure(&self, queue: &str, order: &Json, message: &Message) -> Option<Failure> {
        let Some(number) = order["order"].as_u64() else { return Some(Failure::Rejected) };
        let is_first_attempt = message.header("x-retry-from-dlq").is_none();
        let (customer, currency) = (&order["customer"], order["currency"].as_str().unwrap_or_default());
        let (error, trace) = match queue {
            "payments" if currency.len() != 3 => (
                format!("java.lang.IllegalArgumentException: Unknown currency {currency} in order {number}"),
                include_str!("traces/payments.txt"),
            ),
            "payments" if is_first_attempt && orders::meets_a_slow_gateway(number) => (
                format!("java.net.SocketTimeoutException: No answer from the gateway after {} ms", 3000 + number % 41),
                include_str!("traces/payments.txt"),
            ),
            "shipping" if order["delivery"] == "express" && self.carrier_is_down.load(Ordering::Relaxed) => (
                format!("CarrierError: connect ECONNREFUSED 192.0.2.{}:443", 10 + number % 3),
                include_str!("traces/shipping.txt"),
            ),
            "invoices" if !customer["country"].is_string() => {
                (format!("ValueError: customer {} has no country", customer["id"]), include_str!("traces/invoices.txt"))
            }
            // The mistake for `explain` to find: one of the shop's apps writes languages with an underscore.
            "receipts" if order["language"].as_str().is_none_or(|language| language.contains('_')) => {
                return Some(Failure::Rejected);
            }
            "refunds" => return Some(Failure::Rejected),
            _ => return None,
        };
        Some(Failure::Reported { error, trace })
    }
}

fn with_error(message: &Message, queue: &str, error: &str, trace: &str) -> Message {
    let trace = trace.replace("{error}", error);
    let exchange = message.header("x-original-exchange").unwrap_or(Value::Text(&message.exchange));
    let added = [
        ("x-error", Value::text(error)),
        ("x-stacktrace", Value::text(&trace)),
        ("x-original-queue", Value::text(queue)),
        ("x-original-exchange", exchange),
        ("x-original-routing-key", Value::Text(&message.routing_key)),
    ];
    let mut properties = Vec::new();
    message.properties().write_with_headers(&mut properties, |headers| {
        message.headers().copy_entries(headers, |name| added.iter().all(|(added, _)| added.as_bytes() != name));
        added.iter().for_each(|(name, value)| write_entry(headers, name, *value));
    });
    Message { exchange: DEAD.into(), routing_key: "dead".into(), properties: properties.into(), ..message.clone() }
}
