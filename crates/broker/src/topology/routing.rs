//! Where a message goes from an exchange.

use restante_amqp::{Properties, Table, delay};
use restante_store::Timestamp;

use super::binding::{Destination, Index};
use super::headers::HeaderMatch;
use super::topic::Frontier;
use super::{Exchange, ExchangeId, Topology, Vhost};
use crate::clock::Clock;
use crate::delay::due_time;
use crate::error::Error;
use crate::message::{DeathHeaders, Message};
use crate::queue::QueueId;
use crate::session::ChannelId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Queue(QueueId),
    /// Held by this exchange until then.
    Delay(ExchangeId, Timestamp),
    /// A direct reply-to consumer.
    Reply(ChannelId),
}

/// What a delayed exchange does with a message that asks to wait.
#[derive(Clone, Copy)]
pub enum Delays<'a> {
    Hold(&'a Clock),
    Ignore,
}

/// The outcome of one routing, in buffers that the next one reuses.
#[derive(Default)]
pub struct Routes {
    /// Without repeats.
    pub list: Vec<Route>,
    /// Whether a delayed exchange was asked to go by `x-delay-target`.
    pub named_target: bool,
    number: u64,
    pending: Vec<ExchangeId>,
    frontier: Frontier,
    /// The headers as a consumer would see them, once a headers exchange has asked.
    headers: Vec<u8>,
    death_headers: DeathHeaders,
}

impl Topology {
    /// Fails only for a delay that cannot be read.
    #[inline]
    pub fn route(
        &self,
        start: ExchangeId,
        message: &Message,
        delays: Delays,
        routes: &mut Routes,
    ) -> Result<(), Error> {
        routes.list.clear();
        routes.pending.clear();
        routes.headers.clear();
        routes.named_target = false;
        routes.number += 1;
        let vhost = &self.vhosts[self.exchanges[start].vhost];
        if start == vhost.default_exchange {
            message.for_each_key(|key| routes.list.extend(by_name(vhost, key)));
        } else {
            let mut next = Some(start);
            while let Some(id) = next {
                let exchange = &self.exchanges[id];
                let is_new = exchange.visited.replace(routes.number) != routes.number;
                if is_new && !(exchange.delays && divert(id, vhost, message, delays, routes)?) {
                    follow_bindings(exchange, vhost, message, routes);
                }
                next = routes.pending.pop();
            }
        }
        if routes.list.len() > 1 {
            routes.list.sort_unstable();
            routes.list.dedup();
        }
        Ok(())
    }
}

/// The unrouted queue cannot be named, so that no client can forge a letter there.
#[inline]
fn by_name(vhost: &Vhost, name: &[u8]) -> Option<Route> {
    match vhost.queues.get(name) {
        Some(&queue) => (queue != vhost.unrouted).then_some(Route::Queue(queue)),
        None => vhost.reply_addresses.get(name).map(|&channel| Route::Reply(channel)),
    }
}

/// Returns whether a delayed exchange holds the message or sends it to its target, in place of following bindings.
fn divert(
    id: ExchangeId,
    vhost: &Vhost,
    message: &Message,
    delays: Delays,
    routes: &mut Routes,
) -> Result<bool, Error> {
    let headers = message.published_headers();
    // A dead letter follows its queue's dead-letter route, whatever its publisher once asked for.
    let target = if message.note.has_died() { None } else { delay::target(headers)? };
    routes.named_target |= target.is_some();
    let due = match delays {
        Delays::Hold(clock) if !message.note.released => due_time(headers, clock)?,
        _ => None,
    };
    match (due, target) {
        (Some(due), _) => routes.list.push(Route::Delay(id, due)),
        (None, Some(queue)) => routes.list.extend(by_name(vhost, queue)),
        (None, None) => return Ok(false),
    }
    Ok(true)
}

fn follow_bindings(exchange: &Exchange, vhost: &Vhost, message: &Message, routes: &mut Routes) {
    let Routes { list, pending, frontier, headers, death_headers, .. } = routes;
    let mut matched = false;
    let mut found = |destination| {
        matched = true;
        match destination {
            Destination::Queue(queue) => list.push(Route::Queue(queue)),
            Destination::Exchange(exchange) => pending.push(exchange),
        }
    };
    match &exchange.index {
        Index::Direct(by_key) => message.for_each_key(|key| {
            if let Some(destinations) = by_key.get(key) {
                destinations.iter().for_each(&mut found);
            }
        }),
        Index::Fanout(all) => all.iter().for_each(found),
        Index::Topic(topics) => message.for_each_key(|key| topics.find(key, frontier, &mut found)),
        Index::Headers => {
            if headers.is_empty() {
                message.write_headers(headers, &Properties::trusted(message.envelope.properties), 0, death_headers);
            }
            for binding in exchange.bindings.keys() {
                if HeaderMatch::of(binding.arguments.as_table()).is_ok_and(|rule| rule.matches(Table::trusted(headers)))
                {
                    found(binding.destination);
                }
            }
        }
    }
    if !matched && let Some(alternate) = &exchange.alternate {
        pending.extend(vhost.exchange(alternate));
    }
}
