//! Messages to publish, and the arguments of queues.

use restante_amqp::properties::PERSISTENT;
use restante_amqp::{Properties, TableBuf, Value};

use super::MILLISECOND;

#[derive(Clone)]
pub struct Message {
    pub body: Vec<u8>,
    headers: Option<TableBuf>,
    expiration: Option<String>,
    priority: Option<u8>,
    persistent: bool,
}

/// A persistent message.
pub fn message(body: impl AsRef<[u8]>) -> Message {
    Message { body: body.as_ref().into(), headers: None, expiration: None, priority: None, persistent: true }
}

impl Message {
    pub fn transient(self) -> Self {
        Self { persistent: false, ..self }
    }

    pub fn ttl(self, ttl: u64) -> Self {
        Self { expiration: Some((ttl / MILLISECOND).to_string()), ..self }
    }

    pub fn priority(self, priority: u8) -> Self {
        Self { priority: Some(priority), ..self }
    }

    pub fn delay(self, delay: u64) -> Self {
        self.header("x-delay", millis(delay))
    }

    /// `wall` must be a whole millisecond.
    pub fn delivery_time(self, wall: u64) -> Self {
        self.header("x-opt-delivery-time", millis(wall))
    }

    pub fn header(self, name: &str, value: Value) -> Self {
        Self { headers: Some(self.headers.unwrap_or_default().with(name, value)), ..self }
    }

    pub fn properties(&self) -> Properties<'_> {
        Properties {
            headers: self.headers.as_ref().map(TableBuf::as_table),
            expiration: self.expiration.as_deref().map(str::as_bytes),
            priority: self.priority,
            delivery_mode: self.persistent.then_some(PERSISTENT),
            ..Properties::default()
        }
    }
}

#[derive(Clone, Default)]
pub struct Arguments(pub TableBuf);

pub fn arguments() -> Arguments {
    Arguments::default()
}

impl Arguments {
    pub fn with(self, name: &str, value: Value) -> Self {
        Self(self.0.with(name, value))
    }

    pub fn text(self, name: &str, text: &str) -> Self {
        self.with(name, Value::text(text))
    }

    pub fn number(self, name: &str, number: i64) -> Self {
        self.with(name, Value::I64(number))
    }

    pub fn quorum(self) -> Self {
        self.text("x-queue-type", "quorum")
    }

    pub fn ttl(self, ttl: u64) -> Self {
        self.with("x-message-ttl", millis(ttl))
    }

    pub fn max_length(self, length: i64, overflow: &str) -> Self {
        self.number("x-max-length", length).text("x-overflow", overflow)
    }

    pub fn retry_after(self, wait: u64) -> Self {
        self.text("x-delayed-retry-type", "all").with("x-delayed-retry-min", millis(wait))
    }

    pub fn dead_letter_exchange(self, exchange: &str) -> Self {
        self.text("x-dead-letter-exchange", exchange)
    }

    pub fn dead_letters_to(self, queue: &str) -> Self {
        self.dead_letter_exchange("").text("x-dead-letter-routing-key", queue)
    }
}

fn millis(micros: u64) -> Value<'static> {
    Value::I64((micros / MILLISECOND) as i64)
}
