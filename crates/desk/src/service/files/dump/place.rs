//! Where a dumped message was, which no dump says, and where it may go back to.

use std::sync::Arc;

use restante_amqp::{Message, Properties};
use restante_analysis::topology::{Role, Topology};
use restante_ledger::Arrival;

use super::Dumped;
use crate::Settings;
use crate::engine::read_dumped;

/// Stands for the queue that a message was dumped from, if the topology does not show it.
const UNKNOWN_QUEUE: &str = "(a dump)";
/// How many of the queues that its route reaches are tried for a message.
const CANDIDATES: usize = 16;

/// The virtual host that a dump is imported into.
#[derive(Clone)]
pub struct Place {
    pub settings: Arc<Settings>,
    pub topology: Arc<Topology>,
}

impl Place {
    /// Reads a message as the intake would have, in the queue that its exchange and key lead to.
    pub fn arrival(&self, Dumped { message, has_route }: Dumped) -> Result<Arrival, String> {
        let Self { settings, topology } = self;
        let (exchange, key) = (message.exchange.clone(), message.routing_key.clone());
        let message = Message::try_from(message).map_err(|error| error.to_string())?;
        Properties::parse(&message.properties).map_err(|error| format!("its headers are not valid AMQP: {error}"))?;
        let read = |queue: &str| read_dumped(settings, topology, queue, message.clone());

        let mut reached = if has_route { topology.route(&exchange, key.as_bytes()) } else { Vec::new() };
        reached.retain(|queue| !queue.contains('\0'));
        reached.sort_by_key(|queue| topology.queue(queue).is_none_or(|queue| queue.role != Role::DeadLetters));
        let likeliest = reached.into_iter().take(CANDIDATES).map(read).min_by_key(
            |Arrival { cause, is_source_verified, .. }| {
                (!is_source_verified, !cause.queue.as_ref().is_some_and(|source| cause.taken_from.contains(source)))
            },
        );
        Ok(likeliest.unwrap_or_else(|| {
            // It is from another broker, or its queue is gone, so no route can confirm or refute its source. Whoever
            // imports it may write to that queue.
            let is_named = exchange.is_empty() && !key.is_empty() && !key.contains('\0');
            let arrival = read(if is_named { &key } else { UNKNOWN_QUEUE });
            Arrival { is_source_verified: arrival.cause.queue.is_some(), ..arrival }
        }))
    }
}
