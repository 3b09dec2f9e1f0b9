//! From a delivery to a scheduled message.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use restante_amqp::Message;
use restante_amqp::client::Delivery;
use restante_amqp::delay::{self, CANCEL_HEADER, DELAY_HEADER, SCHEDULE_KEY_HEADER, TIME_HEADER, Wait};
use restante_analysis::own::{DEAD_LETTERS, INTAKE_PREFIX, MARK_HEADER, TWIN_SUFFIX, twin_of};
use restante_ledger::{DELIVERY_COUNTERS, Due, Held, Keyed};

use crate::Settings;
use crate::engine::undeliverable::{Undeliverable, target_of};
use crate::engine::{Context, Received};
use crate::link::republish;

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
    is_in_order: bool,
    batches: u64,
    /// By exchange.
    batch: BTreeMap<String, Held>,
}

impl Reader {
    /// `taker` is the consumer's number in the ledger, if it has taken a twin's queue.
    pub fn new(taker: Option<i64>) -> Self {
        Self {
            consumer: taker.unwrap_or_else(|| fastrand::i64(1..)),
            is_in_order: taker.is_some(),
            batches: 0,
            batch: BTreeMap::new(),
        }
    }

    /// Returns a letter if the message cannot be scheduled.
    pub fn read(&mut self, settings: &Settings, vhost: &str, exchange: String, delivery: Delivery) -> Option<Received> {
        // They tell of the desk's queue, which is nothing to the message's consumer.
        let (message, is_redelivered) =
            (republish::without(delivery.message, &DELIVERY_COUNTERS), delivery.redelivered);
        // The default exchange would let anyone who may write to queues publish to an exchange.
        if message.exchange.is_empty() {
            let text = format!("it was sent to the desk's queue, and not to '{}'", twin_of(&exchange));
            return Some(Undeliverable { unrouted: "not_by_twin", text }.letter(vhost, None, message));
        }
        let read = key(&message).and_then(|key| match key {
            Some(Keyed::Cancel(_)) => Ok((key, (0, false))),
            _ => target_of(settings, &message).and_then(|_| Ok((key, wait(&message, Timestamp::now())?))),
        });
        let (key, (millis, is_relative)) = match read {
            Ok(read) => read,
            Err(why) => {
                return Some(why.letter(vhost, None, Message { exchange: twin_of(&exchange).into(), ..message }));
            }
        };
        let (consumer, batch, is_in_order) = (self.consumer, self.batches, self.is_in_order);
        let new = |name: &String| Held {
            vhost: vhost.into(),
            exchange: name.clone(),
            consumer,
            batch,
            is_in_order,
            messages: vec![],
        };
        self.batch.entry(exchange).or_insert_with_key(new).messages.push(Due {
            message,
            millis,
            is_relative,
            is_redelivered,
            key,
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

/// A cancel goes nowhere, so its other headers do not matter.
fn key(message: &Message) -> Result<Option<Keyed>, Undeliverable> {
    let read = |header| {
        delay::key(message.headers(), header).map_err(|why| Undeliverable { unrouted: "unreadable_key", ..why.into() })
    };
    Ok(match read(CANCEL_HEADER)? {
        Some(key) => Some(Keyed::Cancel(key.into())),
        None => read(SCHEDULE_KEY_HEADER)?.map(|key| Keyed::Replace(key.into())),
    })
}

/// The exchange and the time of a mark. No publisher to a twin can forge one, for its message names the twin.
pub fn mark(message: &Message) -> Option<(String, i64)> {
    let exchange = message.exchange.strip_prefix(INTAKE_PREFIX.as_bytes())?;
    Some((str::from_utf8(exchange).ok()?.into(), message.header(MARK_HEADER)?.as_integer()?))
}
