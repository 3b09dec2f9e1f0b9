//! One connection to each virtual host, opened when it is needed and again when it is lost.

use std::collections::HashMap;
use std::sync::Arc;

use restante_amqp::client::{Connection, Error};
use tokio::sync::Mutex;

use crate::link::Broker;
use crate::lock::Lock;

pub struct Connections {
    broker: Broker,
    name: &'static str,
    open: Lock<HashMap<String, Arc<Mutex<Option<Connection>>>>>,
}

impl Connections {
    pub fn new(broker: Broker, name: &'static str) -> Self {
        Self { broker, name, open: Lock::default() }
    }

    pub async fn get(&self, vhost: &str) -> Result<Connection, Error> {
        let place = self.open.lock().entry(vhost.into()).or_default().clone();
        let mut place = place.lock().await;
        if let Some(connection) = place.as_ref().filter(|connection| !connection.is_closed()) {
            return Ok(connection.clone());
        }
        Ok(place.insert(self.broker.connect(vhost, self.name).await?).clone())
    }

    pub fn forget(&self, vhost: &str) {
        self.open.lock().remove(vhost);
    }

    pub async fn close(&self) {
        let places = std::mem::take(&mut *self.open.lock());
        // An `async` closure here crashes incremental builds with Rust 1.95.
        let close = |place: Arc<Mutex<Option<Connection>>>| async move {
            if let Some(connection) = place.lock().await.take() {
                connection.close().await;
            }
        };
        futures_util::future::join_all(places.into_values().map(close)).await;
    }
}
