//! What the built-in broker holds, as its management API tells it. RabbitMQ holds nothing that could be listed.

use jiff::Timestamp;
use restante_amqp::Message;
use restante_amqp::delay::Lateness;
use serde::Deserialize;

use super::view::{Id, Place, ScheduledMessage};
use crate::link::{ApiError, Content};
use crate::{Caller, Desk, Error, Result};

#[derive(Default, Deserialize)]
pub struct Summary {
    pub holders: Vec<Holder>,
    #[serde(with = "LatenessFields")]
    pub lateness: Lateness,
}

#[derive(Deserialize)]
#[serde(remote = "Lateness")]
struct LatenessFields {
    counts: [u64; 12],
    sum_micros: u64,
}

#[derive(Deserialize)]
pub struct Holder {
    #[serde(flatten)]
    pub name: HolderName,
    pub key: u64,
    pub count: u64,
    pub behind_seconds: f64,
}

#[derive(Deserialize)]
pub struct HolderName {
    pub vhost: String,
    holder: String,
    holder_type: String,
}

#[derive(Default, Deserialize)]
pub struct Listed {
    pub items: Vec<Held>,
    pub next: Option<String>,
}

#[derive(Deserialize)]
pub struct Held {
    #[serde(flatten)]
    pub holder: HolderName,
    id: String,
    pub due: Timestamp,
    pub cursor: String,
    retry: bool,
    routing_key: String,
    message_id: Option<String>,
    body_bytes: u64,
}

#[derive(Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub held: Held,
    #[serde(flatten, with = "Content")]
    pub message: Message,
}

#[derive(Deserialize)]
pub struct Counted {
    pub before: u64,
    pub buckets: Vec<super::ScheduledBucket>,
    pub after: u64,
}

impl HolderName {
    pub fn place(&self) -> Place<'_> {
        if self.holder_type == "queue" { Place::Queue(&self.holder) } else { Place::Exchange(&self.holder) }
    }
}

impl Held {
    pub fn view(&self, caller: &Caller) -> ScheduledMessage {
        let (vhost, place) = (&self.holder.vhost, self.holder.place());
        let holder = place.holder(vhost, 1);
        ScheduledMessage {
            id: Id::Broker(self.id.clone()).to_string(),
            due: self.due,
            message_id: self.message_id.clone(),
            vhost: holder.vhost,
            exchange: holder.exchange,
            queue: holder.queue,
            routing_key: self.routing_key.clone(),
            size: self.body_bytes,
            retry: self.retry,
            may_change: place.allows(|name| caller.may_write(vhost, name)),
        }
    }
}

impl Desk {
    /// Empty on RabbitMQ, also while that is away: the ledger's messages can be looked after without it.
    pub(super) async fn broker_summary(&self) -> Result<Summary> {
        let is_built_in = &self.0.scheduler.is_built_in;
        if is_built_in.get() == Some(&false) {
            return Ok(Summary::default());
        }
        match self.broker().api().get(&["scheduled", "summary"], &[]).await {
            Ok(summary) => {
                is_built_in.get_or_init(|| true);
                Ok(summary)
            }
            Err(error) if is_built_in.get() == Some(&true) => Err(error.into()),
            Err(error) => {
                if matches!(error, ApiError::NotFound(_) | ApiError::Refused(_)) {
                    is_built_in.get_or_init(|| false);
                }
                Ok(Summary::default())
            }
        }
    }
}

/// For a request about one message.
pub fn failure(id: &Id, error: ApiError) -> Error {
    match error {
        ApiError::NotFound(_) => id.unknown(),
        ApiError::Refused(_) => id.gone(),
        other => other.into(),
    }
}
