//! What a queue's arguments come to.

use restante_amqp::{Table, Value};

use super::QueueKind;
use crate::name::Name;

const DEFAULT_DELIVERY_LIMIT: i64 = 20;
/// A quorum queue has two priorities, and the higher begins here.
const QUORUM_HIGH_PRIORITY: u8 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

/// `x-delayed-retry-*`.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub after_failure: bool,
    pub after_nack: bool,
    min_ms: u64,
    max_ms: u64,
}

impl Retry {
    pub fn wait_ms(self, failures: u32) -> u64 {
        self.min_ms.saturating_mul(failures.max(1).into()).min(self.max_ms)
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub message_ttl_ms: Option<u64>,
    pub expires_ms: Option<u64>,
    /// The most ready messages, and the most bytes in their bodies. `None` when neither is limited.
    pub capacity: Option<(u64, u64)>,
    pub overflow: Overflow,
    pub dead_letter_exchange: Option<Name>,
    pub dead_letter_key: Option<Name>,
    pub delivery_limit: Option<u64>,
    pub retry: Option<Retry>,
    pub consumer_timeout_ms: Option<u64>,
    pub single_active_consumer: bool,
    max_priority: u8,
}

impl Settings {
    /// The arguments have been checked.
    pub fn new(kind: QueueKind, arguments: Table) -> Self {
        let integer = |name: &str| arguments.get(name).and_then(Value::as_integer);
        let count = |name: &str| integer(name).and_then(|number| u64::try_from(number).ok());
        let text = |name: &str| arguments.get(name).and_then(Value::as_text);

        let (length, bytes) = (count("x-max-length"), count("x-max-length-bytes"));
        let retry = |after_failure, after_nack| {
            let min_ms = count("x-delayed-retry-min")?;
            Some(Retry { after_failure, after_nack, min_ms, max_ms: count("x-delayed-retry-max").unwrap_or(min_ms) })
        };
        Self {
            message_ttl_ms: count("x-message-ttl"),
            expires_ms: count("x-expires"),
            capacity: length.or(bytes).map(|_| (length.unwrap_or(u64::MAX), bytes.unwrap_or(u64::MAX))),
            overflow: match (text("x-overflow"), kind) {
                (Some(b"reject-publish"), _) => Overflow::RejectPublish,
                (Some(b"reject-publish-dlx"), QueueKind::Classic) => Overflow::RejectPublishDlx,
                _ => Overflow::DropHead,
            },
            dead_letter_exchange: text("x-dead-letter-exchange").map(Name::from),
            dead_letter_key: text("x-dead-letter-routing-key").map(Name::from),
            delivery_limit: match kind {
                QueueKind::Classic => None,
                QueueKind::Quorum => integer("x-delivery-limit").unwrap_or(DEFAULT_DELIVERY_LIMIT).try_into().ok(),
            },
            retry: match text("x-delayed-retry-type") {
                Some(b"all") => retry(true, true),
                Some(b"failed") => retry(true, false),
                Some(b"returned") => retry(false, true),
                _ => None,
            },
            consumer_timeout_ms: count("x-consumer-timeout"),
            single_active_consumer: arguments.get("x-single-active-consumer") == Some(Value::Bool(true)),
            max_priority: count("x-max-priority").map_or(0, |priority| priority as u8),
        }
    }

    /// The lane for a message of this priority.
    #[inline]
    pub fn level(&self, kind: QueueKind, priority: u8) -> u8 {
        match kind {
            QueueKind::Classic => priority.min(self.max_priority),
            QueueKind::Quorum => (priority >= QUORUM_HIGH_PRIORITY).into(),
        }
    }

    /// Whether this many ready messages, with bodies of this many bytes, are within the limits.
    #[inline]
    pub fn allows(&self, messages: u64, bytes: u64) -> bool {
        self.capacity.is_none_or(|(most_messages, most_bytes)| messages <= most_messages && bytes <= most_bytes)
    }
}
