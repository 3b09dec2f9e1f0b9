//! From a delivery to a letter.

use std::sync::Arc;
use std::time::Duration;

use restante_amqp::client::{Connection, Delivery, Error, ID_HEADER};
use restante_amqp::{Message, Value};
use restante_ledger::{Arrival, Arrivals, CauseKey, Echo, Origin, State};

use super::Source;
use crate::cause::{self, Evidence, Framework};
use crate::dispatch::{LETTER_HEADER, QUEUE_HEADER};
use crate::own::{DEAD_LETTERS, RETURN_EXCHANGE, UNROUTED_QUEUE};
use crate::settings::Action;
use crate::topology::Topology;
use crate::{Desk, Reason, own, rules};

/// A route that was there this recently may have carried the letter.
const TOPOLOGY_AGE: Duration = Duration::from_secs(60);

pub struct DeadLetters {
    pub vhost: String,
    pub queue: String,
}

/// A message that has died, before the rules have seen it.
pub struct Received {
    pub arrival: Arrival,
    /// By a framework or the application, which the default rule does not repeat.
    pub retried_already: bool,
}

/// The rules are matched before the ledger's turn to write, which then only adds what it knows: the attempts so far.
struct Judged {
    arrival: Arrival,
    action: Action,
}

impl AsRef<Arrival> for Judged {
    fn as_ref(&self) -> &Arrival {
        &self.arrival
    }
}

impl Source for DeadLetters {
    type Read = Received;

    fn vhost(&self) -> &str {
        &self.vhost
    }

    fn queue(&self) -> &str {
        &self.queue
    }

    async fn prepare(&self, connection: &Connection) -> Result<(), Error> {
        if self.queue == DEAD_LETTERS { own::declare_dead_letters(connection).await } else { Ok(()) }
    }

    fn read(&self, desk: &Desk, Delivery { message, redelivered, .. }: Delivery) -> Received {
        let found = cause::diagnose(&message, &self.queue, desk.settings());
        let unwrapped = (found.framework == Some(Framework::EasyNetQ)).then(|| cause::unwrapped(&message)).flatten();
        let sent = unwrapped.as_ref().unwrap_or(&message);
        let came_back = found.exchange.as_deref() == Some(RETURN_EXCHANGE.as_bytes());
        let queue = found
            .queue
            .or_else(|| text(sent, QUEUE_HEADER).filter(|queue| came_back && !queue.contains('\0')).map(Into::into));
        // No client can publish to the built-in broker's queue of unrouted letters.
        let is_source_verified = found.evidence == Evidence::Naming
            || self.queue == UNROUTED_QUEUE
            || queue.as_ref().is_some_and(|queue| desk.settings().allows_source(&self.vhost, &self.queue, queue));
        let arrival = Arrival {
            echo: echo(sent),
            cause: CauseKey {
                vhost: self.vhost.clone(),
                queue,
                reason: found.reason,
                text: found.cause,
                taken_from: self.queue.clone(),
                unrouted: found.unrouted,
            },
            origin: Origin { exchange: found.exchange, routing_key: found.routing_key },
            died_at: found.died_at,
            error: found.error,
            framework: found.framework.map(Framework::as_str),
            is_source_verified,
            is_redelivered: redelivered,
            message,
        };
        Received { arrival, retried_already: found.retried_already }
    }

    async fn store(&self, desk: &Desk, mut batch: Vec<Received>) {
        if !trace_all(&mut batch, desk.known_topology(&self.vhost, TOPOLOGY_AGE)) {
            desk.trace_afresh(&self.vhost, |topology| trace_all(&mut batch, topology)).await;
        }
        desk.note_ages(&self.vhost, &self.queue, &batch);
        desk.take(batch).await;
    }
}

fn text<'a>(message: &'a Message, header: &str) -> Option<&'a str> {
    str::from_utf8(message.header(header).and_then(Value::as_text)?).ok()
}

fn echo(message: &Message) -> Option<Echo> {
    let read = |letter: &str, send: Option<&str>| {
        Some(Echo { letter: letter.parse().ok()?, send: send.and_then(|id| id.parse().ok()) })
    };
    if let Some(letter) = text(message, LETTER_HEADER) {
        return read(letter, text(message, ID_HEADER));
    }
    let headers = cause::headers_kept_by_kicks(message)?;
    read(headers[LETTER_HEADER].as_str()?, headers[ID_HEADER].as_str())
}

/// Returns whether a fresher topology could tell nothing more.
fn trace_all(batch: &mut [Received], topology: Option<Arc<Topology>>) -> bool {
    let mut are_traced = true;
    for received in batch {
        are_traced &= trace(&mut received.arrival, topology.as_deref());
    }
    are_traced
}

/// Finds the source of a letter that names only an exchange and a key, and checks that a source feeds the queue.
fn trace(Arrival { cause, origin, is_source_verified, .. }: &mut Arrival, topology: Option<&Topology>) -> bool {
    if cause.queue.is_none() {
        let exchange = origin.exchange.as_deref().and_then(|exchange| str::from_utf8(exchange).ok());
        let Some(exchange) = exchange.filter(|_| cause.reason != Reason::Unroutable) else { return true };
        match topology.map(|topology| topology.route(exchange, &origin.routing_key)).as_deref() {
            Some([only]) if !only.contains('\0') => cause.queue = Some((*only).into()),
            reached => return reached.is_some_and(|queues| !queues.is_empty()),
        }
    }
    let feeds = |(topology, queue): (&Topology, &str)| topology.feeds(queue, &cause.taken_from);
    *is_source_verified = *is_source_verified || topology.zip(cause.queue.as_deref()).is_some_and(feeds);
    *is_source_verified
}

impl Desk {
    /// Applies the rules, and returns once the letters are on disk.
    pub(crate) async fn take(&self, batch: Vec<Received>) {
        let judge = |Received { arrival, retried_already }| Judged {
            action: rules::action(&self.settings().rules, &arrival, retried_already),
            arrival,
        };
        let batch = Arrivals::new(batch.into_iter().map(judge));
        let decide = |judged: &Judged, attempts| rules::fate(&judged.action, &judged.arrival, attempts);
        let taken = self.insist(|| self.ledger().take(batch.clone(), decide)).await;
        if taken.iter().any(|taken| taken.state == State::Waiting) {
            self.0.sends_changed.notify_one();
        }
        if batch.iter().any(|judged| judged.arrival.echo.is_some()) {
            self.0.replays_changed.notify_one();
        }
        self.0.death_log.write(batch.iter().map(|judged| &judged.arrival).zip(taken));
    }
}
