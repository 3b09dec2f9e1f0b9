//! From a delivery to a letter.

use std::sync::Arc;
use std::time::Duration;

use restante_amqp::client::{Connection, Delivery, Error, ID_HEADER};
use restante_amqp::{Message, Value};
use restante_ledger::{Arrival, Arrivals, CauseKey, Echo, Origin, State};

use super::Source;
use crate::cause::{self, Evidence, Framework};
use crate::dispatch::{LETTER_HEADER, QUEUE_HEADER};
use crate::settings::Action;
use crate::topology::{DEAD_LETTERS, RETURN_EXCHANGE, Topology, UNROUTED_QUEUE};
use crate::{Desk, Reason, own, rules};

/// A route that was there this recently may have carried the letter.
const TOPOLOGY_AGE: Duration = Duration::from_secs(60);

pub struct DeadLetters {
    pub vhost: String,
    pub queue: String,
}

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
    /// With whether it has had retries elsewhere.
    type Read = (Arrival, bool);

    fn vhost(&self) -> &str {
        &self.vhost
    }

    fn queue(&self) -> &str {
        &self.queue
    }

    async fn prepare(&self, connection: &Connection) -> Result<(), Error> {
        if self.queue == DEAD_LETTERS { own::declare_dead_letters(connection).await } else { Ok(()) }
    }

    async fn store(&self, desk: &Desk, batch: Vec<Self::Read>) {
        let (mut arrivals, were_retried): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        if !trace_all(&mut arrivals, desk.known_topology(&self.vhost, TOPOLOGY_AGE)) {
            desk.trace_afresh(&self.vhost, |topology| trace_all(&mut arrivals, topology)).await;
        }
        desk.note_ages(&self.vhost, &self.queue, &arrivals);
        desk.take(arrivals.into_iter().zip(were_retried)).await;
    }

    fn read(&self, desk: &Desk, Delivery { message, redelivered, .. }: Delivery) -> (Arrival, bool) {
        let found = cause::diagnose(&message, &self.queue, desk.settings());
        let unwrapped = (found.framework == Some(Framework::EasyNetQ)).then(|| cause::unwrapped(&message)).flatten();
        let sent = unwrapped.as_ref().unwrap_or(&message);
        let came_back = found.exchange.as_deref() == Some(RETURN_EXCHANGE.as_bytes());
        let queue = found
            .queue
            .or_else(|| text(sent, QUEUE_HEADER).filter(|queue| came_back && !queue.contains('\0')).map(Into::into));
        // No client can publish to the built-in broker's queue of unrouted letters.
        let is_vouched = found.evidence == Evidence::Naming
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
            is_vouched,
            is_redelivered: redelivered,
            message,
        };
        (arrival, found.retried_already)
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
fn trace_all(arrivals: &mut [Arrival], topology: Option<Arc<Topology>>) -> bool {
    arrivals.iter_mut().map(|arrival| trace(arrival, topology.as_deref())).filter(|is_traced| !is_traced).count() == 0
}

/// Finds the source of a letter that names only an exchange and a key, and checks that a source feeds the queue.
fn trace(Arrival { cause, origin, is_vouched, .. }: &mut Arrival, topology: Option<&Topology>) -> bool {
    if cause.queue.is_none() {
        let exchange = origin.exchange.as_deref().and_then(|exchange| str::from_utf8(exchange).ok());
        let Some(exchange) = exchange.filter(|_| cause.reason != Reason::Unroutable) else { return true };
        match topology.map(|topology| topology.route(exchange, &origin.routing_key)).as_deref() {
            Some([only]) if !only.contains('\0') => cause.queue = Some((*only).into()),
            reached => return reached.is_some_and(|queues| !queues.is_empty()),
        }
    }
    let feeds = |(topology, queue): (&Topology, &str)| topology.feeds(queue, &cause.taken_from);
    *is_vouched = *is_vouched || topology.zip(cause.queue.as_deref()).is_some_and(feeds);
    *is_vouched
}

impl Desk {
    /// Applies the rules, and returns once the letters are on disk. Each comes with whether it was retried elsewhere.
    pub(crate) async fn take(&self, arrivals: impl Iterator<Item = (Arrival, bool)>) {
        let judge = |(arrival, was_retried)| Judged {
            action: rules::action(&self.settings().rules, &arrival, was_retried),
            arrival,
        };
        let batch = Arrivals::new(arrivals.map(judge));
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
