//! Where a letter goes, and whether it may.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use restante_analysis::topology::Topology;
use restante_ledger::{LetterSend, Outcome, SendKind, Target};

use crate::Reason;
use crate::engine::Context;
use crate::link::ApiError;

pub const TOPOLOGY_AGE: Duration = Duration::from_secs(60);
const WITHOUT_TOPOLOGY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// That one, and no other.
    Queue(String),
    /// With a routing key.
    Exchange(Bytes, Bytes),
}

/// The topology as it is now, read once for a batch at most.
pub struct Fresh<'a> {
    pub context: &'a Context,
    pub vhost: &'a str,
    pub read: Option<Result<Arc<Topology>, ApiError>>,
}

impl Fresh<'_> {
    pub async fn get(&mut self) -> Result<Arc<Topology>, ApiError> {
        match &self.read {
            Some(read) => read.clone(),
            None => self.read.insert(self.context.broker.topology(self.vhost, Duration::ZERO).await).clone(),
        }
    }
}

pub async fn of_letter(send: &LetterSend, fresh: &mut Fresh<'_>) -> Result<Destination, Outcome> {
    let LetterSend { cause, origin, .. } = send;
    match (&send.target, &cause.queue, &origin.exchange) {
        (Target::Queue(queue), ..) => Ok(Destination::Queue(queue.clone())),
        (Target::Exchange { exchange, routing_key }, ..) => {
            let key = routing_key.clone().map_or_else(|| origin.routing_key.clone(), Bytes::from);
            Ok(Destination::Exchange(exchange.clone().into(), key))
        }
        (Target::Source, Some(queue), _) => {
            check_source(send, queue, fresh).await.map(|()| Destination::Queue(queue.clone()))
        }
        (Target::Source, None, Some(exchange)) if cause.reason == Reason::Unroutable && send.is_source_verified => {
            Ok(Destination::Exchange(exchange.clone(), origin.routing_key.clone()))
        }
        (Target::Source, None, _) => {
            Err(Outcome::Failed("it does not say where it died; replay it with --to QUEUE".into()))
        }
    }
}

/// Headers can be forged, so a letter's word is not enough to send it somewhere.
async fn check_source(send: &LetterSend, queue: &str, fresh: &mut Fresh<'_>) -> Result<(), Outcome> {
    let (Context { broker, settings, .. }, vhost, taken_from) = (fresh.context, fresh.vhost, &send.cause.taken_from);
    if send.is_source_verified
        || settings.allows_source(vhost, taken_from, queue)
        || broker.known_topology(vhost, TOPOLOGY_AGE).is_some_and(|topology| topology.feeds(queue, taken_from))
    {
        return Ok(());
    }
    let unchecked = |error| format!("it could not be checked that '{queue}' feeds '{taken_from}': {error}");
    let why = match fresh.get().await {
        Ok(topology) if topology.feeds(queue, taken_from) => return Ok(()),
        Ok(topology) if !topology.has_queue(queue) => format!("its queue '{queue}' does not exist"),
        Ok(_) => format!("it says that it died in '{queue}', whose dead letters do not go to '{taken_from}'"),
        // Nobody is waiting for a retry, so it can wait for the broker.
        Err(error @ ApiError::Unreachable(_)) if send.kind == SendKind::Retry => {
            return Err(Outcome::PutOff {
                wait: WITHOUT_TOPOLOGY,
                problem: unchecked(error),
                is_refusal: false,
                only: vec![],
            });
        }
        Err(error) => unchecked(error),
    };
    Err(Outcome::Failed(format!("{why}; replay it with --to QUEUE, or list the queue under `sources` in [[watch]]")))
}
