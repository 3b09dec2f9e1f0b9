//! From a delivery to a letter.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use restante_amqp::client::{Delivery, ID_HEADER};
use restante_amqp::{Message, Table, TableBuf, Value};
use restante_analysis::cause::{self, Evidence};
use restante_analysis::own::{KEY_HEADER, LETTER_HEADER, QUEUE_HEADER, UNROUTED_QUEUE, behind_return_exchange};
use restante_analysis::topology::Topology;
use restante_ledger::{Arrival, CauseKey, Echo, Origin};
use tokio::time::{Instant, timeout};

use super::consumer::Shared;
use crate::engine::{Context, Received};
use crate::{Reason, Settings};

/// A route that was there this recently may have carried the letter.
const TOPOLOGY_AGE: Duration = Duration::from_secs(60);
/// For a fresh topology. A letter that is stored without one is checked again before it is sent.
const PATIENCE: Duration = Duration::from_secs(3);

/// A message that makes its reader panic is kept as it is, or it would come back for ever.
pub fn read(settings: &Settings, vhost: &str, taken_from: &str, delivery: Delivery) -> Received {
    let Delivery { message, redelivered: is_redelivered, .. } = delivery;
    let (vhost, taken_from) = (vhost.to_owned(), taken_from.to_owned());
    let (queue, text, signature, unrouted) = Default::default();
    let cause = CauseKey { vhost, queue, reason: Reason::Failed, text, signature, taken_from, unrouted };
    let origin = Origin { exchange: None, routing_key: message.routing_key.clone() };
    let mut arrival = Arrival { is_redelivered, is_from_queue: true, ..Arrival::new(message, cause, origin) };
    let retried_already = catch_unwind(AssertUnwindSafe(|| diagnose(settings, &mut arrival))).unwrap_or_else(|_| {
        arrival.cause.text = "(the desk could not read it)".into();
        true
    });
    Received { arrival, retried_already }
}

/// A message that another tool took from a queue.
pub fn read_dumped(settings: &Settings, topology: &Topology, taken_from: &str, message: Message) -> Arrival {
    let delivery = Delivery { tag: 0, redelivered: false, message };
    let mut arrival = read(settings, topology.vhost(), taken_from, delivery).arrival;
    trace(&mut arrival, Some(topology));
    arrival
}

/// Returns whether it was retried already.
fn diagnose(settings: &Settings, arrival: &mut Arrival) -> bool {
    let Arrival { message, cause, .. } = arrival;
    let found = cause::diagnose(message, &cause.taken_from, settings);
    // The desk's own headers are on the message, or inside what a framework has wrapped it in.
    let may_be_wrapped = found.framework.is_some() && message.header(LETTER_HEADER).is_none();
    let wrapped = may_be_wrapped.then(|| cause::wrapped_headers(message)).flatten();
    let sent = wrapped.as_ref().map_or_else(|| message.headers(), TableBuf::as_table);
    let behind = found.exchange.as_ref().and_then(|name| Some(name.slice_ref(behind_return_exchange(name)?)));
    let has_its_key = || text(sent, KEY_HEADER).is_some_and(|key| found.routing_key == key);
    let came_back = behind.as_ref().is_some_and(|exchange| exchange.is_empty() || has_its_key());
    let returned_to = || text(sent, QUEUE_HEADER).filter(|queue| came_back && !queue.contains('\0')).map(Into::into);
    (cause.queue, cause.reason) = (found.queue.or_else(returned_to), found.reason);
    (cause.text, cause.signature, cause.unrouted) = (found.cause, found.signature, found.unrouted);
    // No client can publish to the built-in broker's queue of unrouted letters.
    arrival.is_source_verified = found.evidence == Evidence::Naming
        || cause.taken_from == UNROUTED_QUEUE
        || cause.queue.as_ref().is_some_and(|queue| settings.allows_source(&cause.vhost, &cause.taken_from, queue));
    arrival.echo = echo(sent);
    arrival.origin = Origin {
        exchange: behind.filter(|exchange| !exchange.is_empty()).or(found.exchange),
        routing_key: found.routing_key,
    };
    (arrival.died_at, arrival.error) = (found.died_at, found.error);
    arrival.framework = found.framework;
    found.retried_already
}

fn text<'a>(headers: Table<'a>, name: &str) -> Option<&'a str> {
    str::from_utf8(headers.get(name).and_then(Value::as_text)?).ok()
}

fn echo(headers: Table) -> Option<Echo> {
    let letter = text(headers, LETTER_HEADER)?.parse().ok()?;
    Some(Echo { letter, send: text(headers, ID_HEADER).and_then(|id| id.parse().ok()) })
}

/// Returns whether a fresher topology could tell nothing more.
pub fn trace_known(context: &Context, vhost: &str, batch: &mut [Received]) -> bool {
    trace_by(&context.settings.get(), batch, context.broker.known_topology(vhost, TOPOLOGY_AGE).as_deref())
}

fn trace_by(settings: &Settings, batch: &mut [Received], topology: Option<&Topology>) -> bool {
    topology.inspect(|topology| mark_copies(settings, batch, topology));
    batch.iter_mut().map(|received| trace(&mut received.arrival, topology)).filter(|is_done| !is_done).count() == 0
}

/// Marks the letters that their exchange has also passed to another queue that the desk takes from.
fn mark_copies(settings: &Settings, batch: &mut [Received], topology: &Topology) {
    let route = |it: &Received| (it.arrival.message.exchange.clone(), it.arrival.message.routing_key.clone());
    let has_more_keys = |it: &Received| it.arrival.message.header("CC").is_some();
    for alike in
        batch.chunk_by_mut(|one, next| route(one) == route(next) && !has_more_keys(one) && !has_more_keys(next))
    {
        let reached = topology.reach_of(&alike[0].arrival.message).unwrap_or_default().queues;
        let mut watched =
            reached.iter().filter(|&&queue| settings.asks_for(topology.vhost(), &topology[queue].name).is_some());
        let has_copies = watched.nth(1).is_some();
        alike.iter_mut().for_each(|it| it.arrival.has_copies = has_copies);
    }
}

/// Reads the topology afresh for letters that the known one does not explain. If that does not help either, it rests
/// for ten times as long as it took, so that forged letters cannot keep the broker busy.
pub async fn trace_all(Shared { context, tracing, .. }: &Shared, vhost: &str, batch: &mut [Received]) {
    let began = Instant::now();
    if trace_known(context, vhost, batch) || tracing.lock().get(vhost).is_some_and(|&until| began < until) {
        return;
    }
    let fresh = timeout(PATIENCE, context.broker.topology(vhost, Duration::ZERO)).await;
    if !trace_by(&context.settings.get(), batch, fresh.ok().and_then(Result::ok).as_deref()) {
        tracing.lock().insert(vhost.into(), began + began.elapsed() * 11);
    }
}

/// Finds the source of a letter that names only an exchange and a key, and checks that a source feeds the queue.
/// Returns whether a fresher topology could tell nothing more.
fn trace(
    Arrival { message, cause, origin, is_source_verified, .. }: &mut Arrival,
    topology: Option<&Topology>,
) -> bool {
    if cause.queue.is_none() {
        let exchange = origin.exchange.as_deref().and_then(|exchange| str::from_utf8(exchange).ok());
        let Some(exchange) = exchange.filter(|_| cause.reason != Reason::Unroutable) else { return true };
        let reached = topology.map(|topology| topology.route(exchange, &origin.routing_key)).unwrap_or_default();
        // Of several, it may have been moved with its queue's name as the key, as by Spring Cloud Stream.
        let source = reached.iter().find(|queue| reached.len() == 1 || queue.as_bytes() == message.routing_key);
        let Some(source) = source.filter(|queue| !queue.contains('\0')) else { return !reached.is_empty() };
        cause.queue = Some((*source).into());
    }
    let feeds = |(topology, queue): (&Topology, &str)| topology.feeds(queue, &cause.taken_from);
    *is_source_verified = *is_source_verified || topology.zip(cause.queue.as_deref()).is_some_and(feeds);
    *is_source_verified
}
