//! Reading and removing a queue's messages where they lie, which only the built-in broker can do.

use restante_amqp::Message;
use serde::Deserialize;
use serde_json::json;

use super::{Api, ApiError, Content};

#[derive(Deserialize)]
pub struct Peeked {
    /// For [`Api::remove`].
    pub id: String,
    /// Its body may be cut.
    #[serde(flatten, with = "Content")]
    pub message: Message,
    pub body_bytes: u64,
    pub redelivered: bool,
    pub expires_in_ms: Option<u64>,
}

impl Api {
    /// The first `count` messages, with each body cut to `body_bytes`.
    pub async fn peek(&self, vhost: &str, queue: &str, count: u64, body_bytes: u32) -> Result<Vec<Peeked>, ApiError> {
        let (count, body_bytes) = (count.to_string(), body_bytes.to_string());
        self.get(&["queues", vhost, queue, "peek"], &[("count", &count), ("truncate", &body_bytes)]).await
    }

    /// Returns how many were still there.
    pub async fn remove(&self, vhost: &str, queue: &str, ids: &[&String]) -> Result<u64, ApiError> {
        #[derive(Deserialize)]
        struct Removed {
            removed: u64,
        }
        Ok(self.post::<Removed>(&["queues", vhost, queue, "remove"], &json!({ "ids": ids })).await?.removed)
    }
}
