//! What the built-in broker holds, as its management API tells it. RabbitMQ holds nothing that could be listed.

use jiff::Timestamp;
use restante_amqp::Message;
use restante_amqp::delay::Lateness;
use serde::Deserialize;

use super::{ApiError, Broker, Content};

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
    pub holder: String,
    pub holder_type: String,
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
    pub id: String,
    pub due: Timestamp,
    pub cursor: String,
    pub retry: bool,
    pub routing_key: String,
    pub message_id: Option<String>,
    pub body_bytes: u64,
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
    pub buckets: Vec<Bucket>,
    pub after: u64,
}

#[derive(Deserialize)]
pub struct Bucket {
    pub count: u64,
}

impl Broker {
    /// Whether it holds scheduled messages itself, as far as [`Self::held`] has found.
    pub fn holds_messages(&self) -> bool {
        self.holds_messages.get() == Some(&true)
    }

    /// Empty on RabbitMQ, also while that is away: the ledger's messages can be looked after without it.
    pub(crate) async fn held(&self) -> Result<Summary, ApiError> {
        let is_built_in = &self.holds_messages;
        if is_built_in.get() == Some(&false) {
            return Ok(Summary::default());
        }
        match self.api().get(&["scheduled", "summary"], &[]).await {
            Ok(summary) => {
                is_built_in.get_or_init(|| true);
                Ok(summary)
            }
            Err(error) if is_built_in.get() == Some(&true) => Err(error),
            Err(error) => {
                if matches!(error, ApiError::NotFound(_) | ApiError::Refused(_)) {
                    is_built_in.get_or_init(|| false);
                }
                Ok(Summary::default())
            }
        }
    }
}
