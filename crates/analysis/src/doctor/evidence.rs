//! What messages show about the queues that they have been through.

use std::collections::{BTreeSet, HashMap};

use jiff::{Timestamp, ZonedDateTime};
use restante_amqp::{Message, Table, delay};
use restante_input::spelling;

use crate::Reason;
use crate::cause::deaths::Death;
use crate::topology::Key;

/// The time of a death is in whole seconds, and a publisher's clock is never quite the broker's.
const TOLERANCE_MS: i64 = 2000;
const KEYS_FOR_A_QUEUE: usize = 20;

#[derive(Default)]
pub struct Evidence(HashMap<String, Signs>);

#[derive(Default)]
pub struct Signs {
    /// The shortest and the longest `expiration` of its messages, and of those that expired.
    pub ttls_ms: Option<(i64, i64)>,
    pub waits_ms: Option<(i64, i64)>,
    /// A message expired from it, and later died in another queue.
    pub was_passed_through: bool,
    /// How long before its `x-scheduled-time` a message has left it, at the most.
    pub earliest_ms: Option<i64>,
    /// The longest `x-delay` that was not served, of a message that expired from it.
    pub longest_delay_ms: Option<i64>,
    /// How often one message was rejected from it, at the most.
    pub rejections: u64,
    pub unrouted_keys: BTreeSet<Key>,
}

impl Evidence {
    pub fn about(&self, queue: &str) -> Option<&Signs> {
        self.0.get(queue)
    }

    pub fn add_letter(&mut self, message: &Message, is_unrouted: bool, now: &ZonedDateTime) {
        self.add_deaths(message.headers(), now);
        if let Some(death) = Death::all(message.header("x-death")).next().filter(|_| is_unrouted) {
            let keys = &mut self.0.entry(death.queue.into()).or_default().unrouted_keys;
            if keys.len() < KEYS_FOR_A_QUEUE {
                keys.insert(Key::exact(&String::from_utf8_lossy(&message.routing_key)));
            }
        }
    }

    /// A message that is in a delay queue now, and will have left it by `leaves_by_ms`.
    pub fn add_waiting(&mut self, queue: &str, headers: Table, leaves_by_ms: Option<i64>, now: &ZonedDateTime) {
        self.add_deaths(headers, now);
        self.0.entry(queue.into()).or_default().add_release(headers, leaves_by_ms, now);
    }

    fn add_deaths(&mut self, headers: Table, now: &ZonedDateTime) {
        let mut last_queue = None;
        for death in Death::all(headers.get("x-death")) {
            let signs = self.0.entry(death.queue.into()).or_default();
            let ttl = death.expiration_ms().filter(|&ttl| ttl >= 0);
            widen(&mut signs.ttls_ms, ttl);
            match death.reason {
                Reason::Expired => {
                    widen(&mut signs.waits_ms, ttl);
                    signs.was_passed_through |= last_queue.is_some_and(|last| last != death.queue);
                    signs.add_release(headers, death.time.map(Timestamp::as_millisecond), now);
                }
                Reason::Rejected => signs.rejections = signs.rejections.max(death.count.max(0).unsigned_abs()),
                _ => {}
            }
            last_queue.get_or_insert(death.queue);
        }
    }
}

impl Signs {
    fn add_release(&mut self, headers: Table, time_ms: Option<i64>, now: &ZonedDateTime) {
        let early = scheduled_ms(headers, now).zip(time_ms).map(|(due, time)| due.saturating_sub(time));
        self.earliest_ms = self.earliest_ms.max(early.filter(|&early| early > TOLERANCE_MS));
        if let Ok(Some(delay::Wait::For(micros))) = delay::wait(headers) {
            self.longest_delay_ms = self.longest_delay_ms.max(i64::try_from(micros / 1000).ok());
        }
    }
}

/// No broker reads this header in a delay queue, so publishers also write it with no zone.
fn scheduled_ms(headers: Table, now: &ZonedDateTime) -> Option<i64> {
    let value = headers.get(delay::TIME_HEADER)?;
    match delay::scheduled_micros(value) {
        Ok(micros) => i64::try_from(micros / 1000).ok(),
        Err(_) => Some(spelling::time_at(str::from_utf8(value.as_text()?).ok()?, now).ok()?.at.as_millisecond()),
    }
}

fn widen(range: &mut Option<(i64, i64)>, value: Option<i64>) {
    if let Some(value) = value {
        let (least, most) = range.get_or_insert((value, value));
        (*least, *most) = (value.min(*least), value.max(*most));
    }
}
