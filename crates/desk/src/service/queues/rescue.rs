//! Saving the messages of a scan that are at their queue's delivery limit.
//!
//! A message's count shows only on delivery, when it is too late to leave it alone. One that a requeue would destroy
//! is stored as a letter at once. At the end it is published again as a copy, which starts a new count, and if the
//! broker confirms that, the letter is deleted. The original is acknowledged only once it has a copy or a letter.

use std::time::Duration;

use bytes::Bytes;
use restante_amqp::client::{self, Delivery, Outcome};
use restante_amqp::{Message, Value};
use restante_ledger::{
    Arrival, Arrivals, CauseKey, DELIVERY_COUNTERS, Fate, LetterId, Origin, Reason, Removal, Selection, State,
};
use tokio::time::timeout;

use super::Opened;
use crate::access::Right;
use crate::link::republish;

/// The most that waits in memory to be copied.
const COPY_BYTES: usize = 128 << 20;
const CONFIRM_TIME: Duration = Duration::from_secs(60);
const COUNT_HEADER: &str = "x-delivery-count";
const CAUSE: &str = "taken by a forced look";
const PROBLEM: &str = "a forced look took it from its queue with no delivery left, and could not put it back";

pub struct Rescue<'a> {
    queue: &'a Opened,
    /// Whether all that follow a copy are copied too, so that they still follow it.
    keeps_order: bool,
    held: Vec<Held>,
    bytes: usize,
}

struct Held {
    tag: u64,
    /// Unless there was no room to hold it for a copy.
    message: Option<Message>,
    /// If it has no delivery left.
    letter: Option<LetterId>,
    is_copied: bool,
}

struct Stored(Arrival);

impl AsRef<Arrival> for Stored {
    fn as_ref(&self) -> &Arrival {
        &self.0
    }
}

impl<'a> Rescue<'a> {
    pub fn new(queue: &'a Opened, keeps_order: bool) -> Self {
        Self { queue, keeps_order, held: Vec::new(), bytes: 0 }
    }

    /// For the messages that are to stay in the queue, in order.
    pub async fn consider(&mut self, deliveries: Vec<Delivery>) {
        let Some(limit) = self.queue.delivery_limit else { return };
        let requeues_left = |delivery: &Delivery| {
            // On a first delivery, the header is left over from another queue.
            let count = delivery.message.header(COUNT_HEADER).filter(|_| delivery.redelivered);
            limit.saturating_sub(count.and_then(Value::as_integer).unwrap_or(0).unsigned_abs())
        };
        let spent = deliveries.iter().filter(|delivery| requeues_left(delivery) == 0);
        let mut letters = self.store(spent.map(|delivery| self.arrival(&delivery.message)).collect()).await.into_iter();
        for delivery in deliveries {
            let left = requeues_left(&delivery);
            let letter = if left == 0 { letters.next() } else { None };
            // The last requeue is left for the queue's own consumer.
            let wants_copy = left <= 1 || (self.keeps_order && !self.held.is_empty());
            let has_copy = wants_copy && self.bytes < COPY_BYTES;
            if has_copy || letter.is_some() {
                self.bytes += delivery.bytes();
                let message = has_copy.then_some(delivery.message);
                self.held.push(Held { tag: delivery.tag, message, letter, is_copied: false });
            }
        }
    }

    /// Returns how many were copied and how many stay in the ledger, and adds the tags of both to `to_acknowledge`.
    pub async fn finish(mut self, to_acknowledge: &mut Vec<u64>) -> (u64, u64) {
        if self.held.is_empty() {
            return (0, 0);
        }
        let Opened { queues, vhost, name, .. } = self.queue;
        let failure = match timeout(CONFIRM_TIME, self.copy()).await {
            Ok(outcome) => outcome.err().map(|error| error.to_string()),
            Err(_) => Some("the broker confirms nothing".into()),
        };
        if let Some(why) = failure {
            tracing::warn!(vhost, queue = name, why, "cannot put back copies after a forced look");
        }
        let (copied, uncopied): (Vec<_>, Vec<_>) = self.held.iter().partition(|held| held.is_copied);
        let kept: Vec<_> = uncopied.into_iter().filter(|held| held.letter.is_some()).collect();
        to_acknowledge.extend(copied.iter().chain(&kept).map(|held| held.tag));

        let ids: Vec<_> = copied.iter().filter_map(|held| held.letter).collect();
        if !ids.is_empty() {
            let letters = Selection { ids: Some(ids), states: vec![State::Review], ..Selection::default() };
            let act = self.queue.act("put back", format!("messages of {}", self.queue.subject()));
            queues
                .context
                .health
                .insist(|| queues.context.ledger.remove(Removal::Delete, letters.clone(), u64::MAX, act.clone()))
                .await;
        }
        (copied.len() as u64, kept.len() as u64)
    }

    /// Waits for a ledger that is away, since to give the messages back would destroy them.
    async fn store(&self, arrivals: Vec<Stored>) -> Vec<LetterId> {
        if arrivals.is_empty() {
            return Vec::new();
        }
        let (queues, arrivals) = (&self.queue.queues, Arrivals::new(arrivals, Vec::new()));
        let taken = queues
            .context
            .health
            .insist(|| queues.context.ledger.store_batch(arrivals.clone(), |_, _| Fate::Review(Some(PROBLEM.into()))));
        taken.await.letters.into_iter().map(|taken| taken.id).collect()
    }

    /// As a death in the scanned queue, so that a replay sends it there.
    fn arrival(&self, message: &Message) -> Stored {
        let Opened { vhost, name, .. } = self.queue;
        let cause = CauseKey {
            vhost: vhost.clone(),
            queue: Some(name.clone()),
            reason: Reason::DeliveryLimit,
            text: CAUSE.into(),
            signature: String::new(),
            taken_from: name.clone(),
            unrouted: None,
        };
        let origin = Origin { exchange: Some(message.exchange.clone()), routing_key: message.routing_key.clone() };
        Stored(Arrival {
            error: Some(CAUSE.into()),
            is_source_verified: true,
            ..Arrival::new(message.clone(), cause, origin)
        })
    }

    async fn copy(&mut self) -> Result<(), client::Error> {
        let Opened { queues, caller, vhost, name, .. } = self.queue;
        // A reader may not publish, and putting back what was there gives them no new power.
        let account = caller.account_for(Right::Write, vhost, "");
        let connection = account.connect(&queues.context.broker, vhost, "restante queue").await?;
        let (publisher, user) =
            (connection.channel().await?, account.0.map_or(queues.context.broker.user(), |_| caller.name()));
        let copies = self.held.iter_mut().filter_map(|held| {
            Some((publisher.publish(&copy_of(&held.message.take()?, name, user)), &mut held.is_copied))
        });
        let mut outcome = Ok(());
        for (confirmation, is_copied) in copies.collect::<Vec<_>>() {
            match confirmation.await {
                Ok(answer) => *is_copied = answer == Outcome::Confirmed,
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
