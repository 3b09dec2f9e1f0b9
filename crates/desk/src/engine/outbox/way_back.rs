//! How a message reaches one queue, and no other.
//!
//! By the desk's headers exchange it keeps its routing key, so that its next death is routed like its first. The
//! default exchange needs no permission to bind, and costs it that key.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use restante_amqp::client::{Connection, Error};
use restante_analysis::own::RETURN_EXCHANGE;
use tokio::time::Instant;

use crate::link::declare;
use crate::lock::Lock;

/// Permissions change, and queues come and go.
const KNOWN_FOR: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    OwnExchange,
    DefaultExchange,
}

/// Where a message is published.
pub struct Address<'a> {
    pub exchange: Bytes,
    pub routing_key: Bytes,
    /// For the header that the way back is bound on, if it goes by the desk's own exchange.
    pub queue: Option<&'a str>,
}

impl Way {
    pub fn address<'a>(self, queue: &'a str, routing_key: &Bytes) -> Address<'a> {
        match self {
            Self::OwnExchange => {
                Address { exchange: RETURN_EXCHANGE.into(), routing_key: routing_key.clone(), queue: Some(queue) }
            }
            Self::DefaultExchange => {
                Address { exchange: Bytes::new(), routing_key: queue.to_owned().into(), queue: None }
            }
        }
    }
}

/// By virtual host and queue.
#[derive(Default)]
pub struct WaysBack(Lock<HashMap<(String, String), (Way, Instant)>>);

impl WaysBack {
    /// Binds the queue if need be, or `anew`: one that was deleted and declared again has lost its binding.
    /// Fails only if the broker gives no answer.
    pub async fn find(&self, connection: &Connection, vhost: &str, queue: &str, anew: bool) -> Result<Way, Error> {
        let key = (vhost.to_owned(), queue.to_owned());
        if let Some(&(way, _)) = self.0.lock().get(&key).filter(|(_, at)| !anew && at.elapsed() < KNOWN_FOR) {
            return Ok(way);
        }
        let way = match declare::way_back(connection, queue).await {
            Ok(()) => Way::OwnExchange,
            Err(error) if error.is(restante_amqp::ReplyCode::NotFound) => return Ok(Way::DefaultExchange),
            Err(Error::Channel { text, .. }) => {
                tracing::warn!(
                    vhost,
                    queue,
                    why = text,
                    "letters go back by the default exchange, and lose their routing key"
                );
                Way::DefaultExchange
            }
            Err(error) => return Err(error),
        };
        let mut known = self.0.lock();
        known.retain(|_, (_, at)| at.elapsed() < KNOWN_FOR);
        known.insert(key, (way, Instant::now()));
        Ok(way)
    }
}
