//! Emptying a twin's queue into the ledger.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use restante_amqp::client::{Connection, Delivery, Error};
use restante_amqp::delay::{self, DELAY_HEADER, TIME_HEADER, Wait};
use restante_amqp::{Message, Properties};
use restante_ledger::{DELIVERY_COUNTERS, Due, Taker};

use super::trouble::Trouble;
use crate::intake::Source;
use crate::lock::Lock;
use crate::own::{INTAKE_PREFIX, intake_of, twin_of};
use crate::{Concern, Desk};

/// The end of the year 9999.
const LATEST_MILLIS: u64 = 253_402_300_800_000;
/// A listing that is under way may lack a queue that was declared this recently.
const LISTING_LAG: Duration = Duration::from_secs(30);

struct Delays {
    vhost: String,
    exchange: String,
    queue: String,
    /// New with each consumer.
    taker: Lock<Option<Taker>>,
}

impl Desk {
    /// Starts and ends tasks to match the queues that were last seen.
    pub(crate) fn take_delays_in(&self, vhosts: &[String]) {
        for (vhost, queues) in vhosts.iter().filter_map(|vhost| Some((vhost, self.queue_names(vhost)?))) {
            let from_prefix = queues.range(INTAKE_PREFIX.to_owned()..);
            from_prefix.map_while(|queue| queue.strip_prefix(INTAKE_PREFIX)).for_each(|it| self.take_delays(vhost, it));
        }
        self.0.scheduler.intakes.lock().retain(|(vhost, exchange), (task, began)| {
            let queue = intake_of(exchange);
            let is_unlisted = self.queue_names(vhost).is_some_and(|queues| !queues.contains(&queue));
            let is_gone = (is_unlisted || !vhosts.contains(vhost)) && began.elapsed() > LISTING_LAG;
            if is_gone {
                task.abort();
                self.0.health.forget(Concern::Intake.of(vhost, Some(&queue)));
            }
            !is_gone
        });
    }

    pub(super) fn take_delays(&self, vhost: &str, exchange: &str) {
        self.0.scheduler.intakes.lock().entry((vhost.into(), exchange.into())).or_insert_with(|| {
            let source = Delays {
                vhost: vhost.into(),
                exchange: exchange.into(),
                queue: intake_of(exchange),
                taker: Lock::default(),
            };
            (tokio::spawn(self.clone().consume(source, Arc::default())).abort_handle(), Instant::now())
        });
    }
}

impl Source for Delays {
    /// With a batch of releases, a dead desk repeats 300 at most.
    const BATCH: usize = 150;

    type Read = Delivery;

    fn vhost(&self) -> &str {
        &self.vhost
    }

    fn queue(&self) -> &str {
        &self.queue
    }

    async fn prepare(&self, _: &Connection) -> Result<(), Error> {
        *self.taker.lock() = None;
        Ok(())
    }

    fn read(&self, _: &Desk, delivery: Delivery) -> Delivery {
        Delivery { message: without_counts(delivery.message), ..delivery }
    }

    async fn store(&self, desk: &Desk, deliveries: Vec<Delivery>) {
        let (mut arrivals, mut troubled, now) = (Vec::new(), Vec::new(), Timestamp::now());
        for Delivery { message, redelivered, .. } in deliveries {
            // The default exchange would let anyone who may write to queues publish to an exchange.
            if message.exchange.is_empty() {
                let text = format!("it was sent to the desk's queue, and not to '{}'", twin_of(&self.exchange));
                troubled.push((message, Trouble { unrouted: "not_by_twin", text }));
                continue;
            }
            match desk.target_of(&message).and_then(|_| wait(&message, now)) {
                Ok((millis, is_relative)) => {
                    arrivals.push(Due { message, millis, is_relative, is_redelivered: redelivered })
                }
                Err(trouble) => {
                    troubled.push((Message { exchange: twin_of(&self.exchange).into(), ..message }, trouble))
                }
            }
        }
        desk.keep_as_letters(&self.vhost, troubled).await;
        if arrivals.is_empty() {
            return;
        }
        let (known, arrivals) = (self.taker.lock().take(), Arc::<[Due]>::from(arrivals));
        let taker = match known {
            Some(taker) => taker,
            None => desk.insist(|| desk.ledger().taker(&self.vhost, &self.exchange)).await,
        };
        let (taker, repeats) = desk.insist(|| desk.ledger().hold(&taker, arrivals.clone())).await;
        *self.taker.lock() = Some(taker);
        desk.wake_releaser(&self.vhost);
        if repeats > 0 {
            let (vhost, exchange) = (&self.vhost, &self.exchange);
            tracing::warn!(
                vhost,
                exchange,
                repeats,
                "scheduled messages came twice; both copies have one x-restante-id"
            );
        }
    }
}

/// The milliseconds of [`Due`], and whether they are relative.
fn wait(message: &Message, now: Timestamp) -> Result<(i64, bool), Trouble> {
    let absurd =
        |header, when| Trouble { unrouted: "unreadable_delay", text: format!("{header} is absurd: it means {when}") };
    let (header, micros, start) = match delay::wait(message.headers())? {
        None => return Ok((0, false)),
        // What a program writes when it was given no time.
        Some(Wait::Until(0)) => return Err(absurd(TIME_HEADER, "the start of 1970, or earlier")),
        Some(Wait::Until(micros)) => (TIME_HEADER, micros, None),
        Some(Wait::For(micros)) => (DELAY_HEADER, micros, Some(now.as_millisecond().max(0) as u64)),
    };
    let millis = micros.div_ceil(1000);
    if millis + start.unwrap_or(0) > LATEST_MILLIS {
        return Err(absurd(header, "a time after the year 9999"));
    }
    Ok((millis as i64, start.is_some()))
}

/// They tell of the desk's queue, which is nothing to the message's consumer.
fn without_counts(message: Message) -> Message {
    let is_count = |name: &[u8]| DELIVERY_COUNTERS.map(str::as_bytes).contains(&name);
    let has_count = message.headers().iter().any(|(name, _)| is_count(name));
    let Some(properties) = Properties::parse(&message.properties).ok().filter(|_| has_count) else { return message };
    let mut encoded = Vec::new();
    properties.write_with_headers(&mut encoded, |out| message.headers().copy_entries(out, |name| !is_count(name)));
    Message { properties: encoded.into(), ..message }
}
