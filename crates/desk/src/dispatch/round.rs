//! One batch of claims: where each may go, and what became of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use restante_amqp::client::Connection;
use restante_ledger::{Claim, SendKind, SendOutcome, Target};

use super::outgoing;
use super::publisher::Published;
use super::way_back::{Address, Way};
use crate::link::ApiError;
use crate::topology::Topology;
use crate::{Desk, Reason};

/// A queue that refuses a letter may be full for a moment, or choosing a leader. These are the waits before each
/// further try.
const AFTER_NACK: [Duration; 3] = [Duration::from_millis(250), Duration::from_secs(1), Duration::from_secs(3)];
const WITHOUT_TOPOLOGY: Duration = Duration::from_secs(5);
const TOPOLOGY_AGE: Duration = Duration::from_secs(60);

#[derive(Clone)]
enum Destination<'a> {
    Queue(&'a str),
    Exchange(Bytes, Bytes),
}

/// What the desk's own exchange did not deliver is tried with a new binding, and then without that exchange.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Try {
    AsKnown,
    BoundAnew,
    ByDefaultExchange,
}

type Fresh = Option<Result<Arc<Topology>, ApiError>>;

impl Desk {
    /// One outcome for each claim.
    pub(super) async fn send_round(&self, vhost: &str, claims: &[Claim]) -> Vec<SendOutcome> {
        let (mut outcomes, mut pending, mut fresh) = (vec![SendOutcome::Unknown; claims.len()], Vec::new(), None);
        for (index, claim) in claims.iter().enumerate() {
            match self.destination(claim, &mut fresh).await {
                Ok(destination) => pending.push((index, destination)),
                Err(outcome) => outcomes[index] = outcome,
            }
        }
        let has_user = claims.iter().any(|claim| claim.message.properties().user_id.is_some());
        let may_impersonate = has_user && self.broker().may_impersonate().await;
        let may_keep_user = |user: &[u8]| may_impersonate || user == self.broker().user().as_bytes();

        for attempt in [Try::AsKnown, Try::BoundAnew, Try::ByDefaultExchange] {
            let Ok(connection) = self.0.publishers.connection(vhost).await else { break };
            let Some(ways) = self.ways(&connection, vhost, &pending, attempt).await else { break };
            let (mut messages, mut sent) = (Vec::new(), Vec::new());
            for (index, destination) in std::mem::take(&mut pending) {
                let address = address(&claims[index], &destination, &ways);
                let is_by_own_exchange = address.queue.is_some();
                match outgoing::message(&claims[index], address, may_keep_user) {
                    Ok(message) if connection.fits(&message) => {
                        messages.push(message);
                        sent.push((index, destination, is_by_own_exchange));
                    }
                    Ok(message) => outcomes[index] = too_large(message.properties.len(), &connection),
                    Err(why) => outcomes[index] = SendOutcome::Failed(why),
                }
            }
            let results = self.0.publishers.publish(vhost, &messages).await;
            for ((index, destination, is_by_own_exchange), result) in sent.into_iter().zip(results) {
                match result {
                    Published::Returned | Published::Refused(_) if is_by_own_exchange => {
                        pending.push((index, destination))
                    }
                    _ => outcomes[index] = outcome(&claims[index], &destination, result),
                }
            }
            if pending.is_empty() {
                break;
            }
        }
        outcomes
    }

    async fn destination<'a>(&self, claim: &'a Claim, fresh: &mut Fresh) -> Result<Destination<'a>, SendOutcome> {
        let Claim { cause, origin, .. } = claim;
        match (&claim.target, cause.queue.as_deref(), &origin.exchange) {
            (Target::Queue(queue), ..) => Ok(Destination::Queue(queue)),
            (Target::Exchange { exchange, routing_key }, ..) => {
                let key = routing_key.clone().map_or_else(|| origin.routing_key.clone(), Bytes::from);
                Ok(Destination::Exchange(exchange.clone().into(), key))
            }
            (Target::Source, Some(queue), _) => {
                self.check_source(claim, queue, fresh).await.map(|()| Destination::Queue(queue))
            }
            (Target::Source, None, Some(exchange))
                if cause.reason == Reason::Unroutable && claim.is_source_verified =>
            {
                Ok(Destination::Exchange(exchange.clone(), origin.routing_key.clone()))
            }
            (Target::Source, None, _) => {
                Err(SendOutcome::Failed("it does not say where it died; replay it with --to QUEUE".into()))
            }
        }
    }

    /// Headers can be forged, so a letter's word is not enough to send it somewhere.
    async fn check_source(&self, claim: &Claim, queue: &str, fresh: &mut Fresh) -> Result<(), SendOutcome> {
        let (vhost, taken_from) = (&claim.cause.vhost, &claim.cause.taken_from);
        if claim.is_source_verified
            || self.settings().allows_source(vhost, taken_from, queue)
            || self.known_topology(vhost, TOPOLOGY_AGE).is_some_and(|topology| topology.feeds(queue, taken_from))
        {
            return Ok(());
        }
        if fresh.is_none() {
            *fresh = Some(self.topology(vhost, Duration::ZERO).await);
        }
        let why = match fresh.as_ref() {
            Some(Ok(topology)) if topology.feeds(queue, taken_from) => return Ok(()),
            Some(Ok(topology)) if !topology.has_queue(queue) => format!("its queue '{queue}' does not exist"),
            // Nobody is waiting for a retry, so it can wait for the broker.
            Some(Err(ApiError::Unreachable(_))) if claim.kind == SendKind::Retry => {
                return Err(SendOutcome::Refused(WITHOUT_TOPOLOGY));
            }
            Some(Err(error)) => format!("it could not be checked that '{queue}' feeds '{taken_from}': {error}"),
            _ => format!("it says that it died in '{queue}', whose dead letters do not go to '{taken_from}'"),
        };
        Err(SendOutcome::Failed(format!(
            "{why}; replay it with --to QUEUE, or list the queue under `sources` in [[watch]]"
        )))
    }

    /// `None` if the connection is lost.
    async fn ways<'a>(
        &self,
        connection: &Connection,
        vhost: &str,
        pending: &[(usize, Destination<'a>)],
        attempt: Try,
    ) -> Option<HashMap<&'a str, Way>> {
        let mut ways = HashMap::new();
        for (_, destination) in pending.iter().filter(|_| attempt != Try::ByDefaultExchange) {
            if let Destination::Queue(queue) = *destination
                && !ways.contains_key(queue)
            {
                if attempt == Try::BoundAnew {
                    self.0.ways_back.forget(vhost, queue);
                }
                ways.insert(queue, self.0.ways_back.find(connection, vhost, queue).await.ok()?);
            }
        }
        Some(ways)
    }
}

fn address<'a>(claim: &Claim, destination: &Destination<'a>, ways: &HashMap<&str, Way>) -> Address<'a> {
    match destination.clone() {
        Destination::Queue(queue) => {
            ways.get(queue).unwrap_or(&Way::DefaultExchange).address(queue, &claim.origin.routing_key)
        }
        Destination::Exchange(exchange, routing_key) => Address { exchange, routing_key, queue: None },
    }
}

fn too_large(bytes: usize, connection: &Connection) -> SendOutcome {
    SendOutcome::Failed(format!(
        "its headers take {bytes} bytes, which do not fit in the broker's frame of {}; remove one with `restante letters edit`",
        connection.frame_max()
    ))
}

fn outcome(claim: &Claim, destination: &Destination, result: Published) -> SendOutcome {
    let to = || claim.target.describe(&claim.cause, &claim.origin);
    SendOutcome::Failed(match (result, destination) {
        (Published::Confirmed, _) => return SendOutcome::Confirmed,
        (Published::Unknown, _) => return SendOutcome::Unknown,
        (Published::Nacked, _) => match AFTER_NACK.get(claim.refusals as usize) {
            Some(&wait) => return SendOutcome::Refused(wait),
            None => format!("{} refuses it, as a queue does that is full", to()),
        },
        (Published::Returned, Destination::Queue(queue)) => format!("queue '{queue}' does not exist"),
        (Published::Returned, Destination::Exchange(..)) => format!("there is no route to a queue for {}", to()),
        (Published::Refused(why), _) => format!("the broker refuses it: {why}"),
    })
}
