//! Saving a message that has been taken, and that one more requeue would take past its queue's delivery limit.
//!
//! Its count shows only on delivery, when it is too late to leave it alone. So a copy is published and confirmed, and
//! only then is the original acknowledged.

use std::time::Duration;

use bytes::Bytes;
use restante_amqp::client::{self, Delivery, Outcome};
use restante_amqp::{Message, Value};
use restante_ledger::DELIVERY_COUNTERS;
use tokio::time::timeout;

use super::Opened;
use crate::{Error, republish};

/// Past this, a scan ends early, and only what must be copied is.
const HELD_BYTES: usize = 128 << 20;
const CONFIRM_TIME: Duration = Duration::from_secs(60);
const COUNT_HEADER: &str = "x-delivery-count";

pub struct Rescue<'a> {
    queue: &'a Opened,
    /// Whether all that follow a copy are copied too, so that they still follow it.
    keeps_order: bool,
    held: Vec<Delivery>,
    bytes: usize,
}

impl<'a> Rescue<'a> {
    pub fn new(queue: &'a Opened, keeps_order: bool) -> Self {
        Self { queue, keeps_order, held: Vec::new(), bytes: 0 }
    }

    /// For each message that is to stay in the queue, in order.
    pub fn consider(&mut self, delivery: Delivery) {
        // On a first delivery, the header is left over from another queue.
        let count = delivery.message.header(COUNT_HEADER).and_then(Value::as_integer).filter(|_| delivery.redelivered);
        let is_spent = self.queue.delivery_limit.is_some_and(|limit| count.unwrap_or(0).unsigned_abs() >= limit);
        if is_spent || (self.keeps_order && !self.held.is_empty() && !self.is_full()) {
            self.bytes += delivery.message.properties.len() + delivery.message.body.len();
            self.held.push(delivery);
        }
    }

    pub fn is_full(&self) -> bool {
        self.bytes > HELD_BYTES
    }

    /// Returns how many were copied.
    pub async fn finish(self) -> Result<u64, Error> {
        if self.held.is_empty() {
            return Ok(0);
        }
        let why = match timeout(CONFIRM_TIME, self.copy()).await {
            Ok(Ok(())) => return Ok(self.held.len() as u64),
            Ok(Err(why)) => why.to_string(),
            Err(_) => "the broker confirms nothing".into(),
        };
        Err(Error::Unavailable(format!(
            "messages in '{}' had no delivery left, and not all could be put back as copies, so the queue has \
             dead-lettered or dropped the rest: {why}",
            self.queue.name
        )))
    }

    async fn copy(&self) -> Result<(), client::Error> {
        let Opened { desk, caller, vhost, name, channel, .. } = self.queue;
        // A reader must do no harm by looking. Putting back what was there gives them no new power.
        let account = caller.credentials().filter(|_| caller.may_write(vhost, ""));
        let connection = match account {
            Some(account) => desk.broker().connect_as(account, vhost, "restante queue").await?,
            None => desk.broker().connect(vhost, "restante queue").await?,
        };
        let (publisher, user) = (connection.channel().await?, account.map_or(desk.broker().user(), |_| caller.name()));
        let copies = self.held.iter().map(|delivery| publisher.publish(&copy_of(&delivery.message, name, user)));
        let mut outcome = Ok(());
        for (confirmation, original) in copies.collect::<Vec<_>>().into_iter().zip(&self.held) {
            match confirmation.await {
                Ok(Outcome::Confirmed) => channel.ack(original.tag, false),
                Ok(_) => outcome = Err(client::Error::Lost("the queue is full, or gone".into())),
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }
}

fn copy_of(message: &Message, queue: &str, user: &str) -> Message {
    // A copy starts its counts again, and must go to no other queue.
    let is_kept = |name: &str| !DELIVERY_COUNTERS.contains(&name) && !matches!(name, "CC" | "BCC");
    let properties = republish::properties(message.properties(), |id| id == user.as_bytes(), is_kept, &[]);
    let (routing_key, body) = (queue.to_owned().into(), message.body.clone());
    Message { exchange: Bytes::new(), routing_key, properties, body }
}
