//! From a delivery to a scheduled message.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use restante_amqp::client::Delivery;
use restante_amqp::delay::{self, DELAY_HEADER, TIME_HEADER, Wait};
use restante_amqp::{Message, Properties};
use restante_analysis::own::{DEAD_LETTERS, INTAKE_PREFIX, TWIN_SUFFIX, twin_of};
use restante_ledger::{DELIVERY_COUNTERS, Due, Held};

use crate::Settings;
use crate::engine::undeliverable::{Undeliverable, target_of};
use crate::engine::{Context, Received};

/// The end of the year 9999.
const LATEST_MILLIS: u64 = 253_402_300_800_000;

/// The exchange that a message waits for, unless it is a letter.
pub fn exchange_of(context: &Context, vhost: &str, queue: &str, message: &Message) -> Option<String> {
    if queue != DEAD_LETTERS {
        return queue.strip_prefix(INTAKE_PREFIX).map(Into::into);
    }
    // A twin whose queue is gone passes its messages here. One that has died would name this exchange instead.
    let twin = str::from_utf8(&message.exchange).ok().filter(|name| name.ends_with(TWIN_SUFFIX))?;
    match context.broker.known_topology(vhost, Duration::MAX).as_ref().and_then(|topology| topology.exchange(twin)) {
        Some(known) => known.twinned(),
        None => twin.strip_suffix(TWIN_SUFFIX),
    }
    .map(Into::into)
}

/// Gathers the scheduled messages of one consumer, batch by batch.
pub struct Reader {
    consumer: i64,
    batches: u64,
    /// By exchange.
    batch: BTreeMap<String, Held>,
}

impl Reader {
    pub fn new() -> Self {
        Self { consumer: fastrand::i64(0..), batches: 0, batch: BTreeMap::new() }
    }

    /// Returns a letter if the message cannot be scheduled.
    pub fn read(&mut self, settings: &Settings, vhost: &str, exchange: String, delivery: Delivery) -> Option<Received> {
        let (message, is_redelivered) = (without_counts(delivery.message), delivery.redelivered);
        // The default exchange would let anyone who may write to queues publish to an exchange.
        if message.exchange.is_empty() {
            let text = format!("it was sent to the desk's queue, and not to '{}'", twin_of(&exchange));
            return Some(Undeliverable { unrouted: "not_by_twin", text }.letter(vhost, None, message));
        }
        let (millis, is_relative) = match target_of(settings, &message).and_then(|_| wait(&message, Timestamp::now())) {
            Ok(wait) => wait,
            Err(why) => {
                return Some(why.letter(vhost, None, Message { exchange: twin_of(&exchange).into(), ..message }));
            }
        };
        let (consumer, batch) = (self.consumer, self.batches);
        let new =
            |name: &String| Held { vhost: vhost.into(), exchange: name.clone(), consumer, batch, messages: vec![] };
        self.batch.entry(exchange).or_insert_with_key(new).messages.push(Due {
            message,
            millis,
            is_relative,
            is_redelivered,
        });
        None
    }

    pub fn take(&mut self) -> Vec<Held> {
        self.batches += u64::from(!self.batch.is_empty());
        std::mem::take(&mut self.batch).into_values().collect()
    }
}

/// The milliseconds of [`Due`], and whether they are relative.
fn wait(message: &Message, now: Timestamp) -> Result<(i64, bool), Undeliverable> {
    let absurd = |header, when| Undeliverable {
        unrouted: "unreadable_delay",
        text: format!("{header} is absurd: it means {when}"),
    };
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
