//! The `x-death` header, which clients have also sent as text, as one table and as nested arrays.

use jiff::Timestamp;
use restante_amqp::{Array, Table, Value};

use super::{bytes_of, integer_of, text};
use crate::Reason;

/// Older entries say nothing of the latest failure.
const MAX_ENTRIES: usize = 64;

#[derive(Clone, Copy)]
pub struct Death<'a> {
    pub queue: &'a str,
    pub reason: Reason,
    pub count: i64,
    pub time: Option<Timestamp>,
    pub exchange: Option<&'a [u8]>,
    pub routing_key: Option<&'a [u8]>,
    entry: Table<'a>,
}

#[derive(Default)]
pub struct Deaths<'a> {
    pub latest: Option<Death<'a>>,
    previous: Option<Death<'a>>,
    /// The latest whose reason is `rejected`.
    pub rejection: Option<Death<'a>>,
}

impl<'a> Deaths<'a> {
    pub fn read(header: Option<Value<'a>>) -> Self {
        let mut deaths = Self::default();
        for death in Death::all(header) {
            if deaths.latest.is_none() {
                deaths.latest = Some(death);
            } else if deaths.previous.is_none() {
                deaths.previous = Some(death);
            }
            if death.reason == Reason::Rejected {
                deaths.rejection = Some(death);
                break;
            }
        }
        deaths
    }

    /// The rejection that sent the message to wait for a retry, if its latest death only ended that wait.
    pub fn before_wait(&self) -> Option<Death<'a>> {
        let (latest, previous) = (self.latest?, self.previous?);
        let goes_round = latest.reason == Reason::Expired && latest.count > 1 && previous.count > 1;
        let follows_rejection = previous.reason == Reason::Rejected && previous.queue != latest.queue;
        (follows_rejection && (goes_round || latest.is_wait())).then_some(previous)
    }
}

/// The values of an array, but no more than are worth reading, or any other value alone.
fn items(value: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    let (array, alone) = if let Value::Array(array) = value { (array, None) } else { (Array::default(), Some(value)) };
    array.iter().take(MAX_ENTRIES).chain(alone)
}

impl<'a> Death<'a> {
    /// The latest first.
    pub fn all(header: Option<Value<'a>>) -> impl Iterator<Item = Self> {
        let entries = header.into_iter().flat_map(items).flat_map(items).take(MAX_ENTRIES);
        entries.filter_map(|entry| if let Value::Table(table) = entry { Self::read(table) } else { None })
    }

    /// The TTL that the message itself had.
    pub fn expiration_ms(&self) -> Option<i64> {
        self.entry.get("original-expiration").and_then(integer_of)
    }

    fn read(entry: Table<'a>) -> Option<Self> {
        let (mut queue, mut reason, mut count, mut time, mut exchange, mut keys) = (None, None, None, None, None, None);
        for (name, value) in entry.iter() {
            let field = match name {
                b"queue" => &mut queue,
                b"reason" => &mut reason,
                b"count" => &mut count,
                b"time" => &mut time,
                b"exchange" => &mut exchange,
                b"routing-keys" => &mut keys,
                _ => continue,
            };
            field.get_or_insert(value);
        }
        let short = |value| bytes_of(value).filter(|bytes| bytes.len() <= 255);
        let seconds =
            |time| if let Value::Timestamp(seconds) = time { seconds.try_into().ok() } else { integer_of(time) };
        Some(Self {
            queue: text::as_name(bytes_of(queue?)?)?,
            reason: match bytes_of(reason?)? {
                b"rejected" => Reason::Rejected,
                b"expired" => Reason::Expired,
                b"maxlen" => Reason::Maxlen,
                b"delivery_limit" => Reason::DeliveryLimit,
                _ => return None,
            },
            count: count.and_then(integer_of).unwrap_or(1),
            time: time.and_then(seconds).and_then(|seconds| Timestamp::from_second(seconds).ok()),
            exchange: exchange.and_then(short),
            // The others are `CC` keys.
            routing_key: keys.and_then(|keys| items(keys).next()).and_then(short),
            entry,
        })
    }

    /// Whether it expired in a queue whose name says that messages are meant to.
    pub fn is_wait(&self) -> bool {
        let has = |word: &str| {
            self.queue.as_bytes().windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
        };
        self.reason == Reason::Expired && ["retry", "delay", "wait", "backoff"].into_iter().any(has)
    }
}
