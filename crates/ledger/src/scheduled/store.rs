//! Storing what has come in to be delayed.
//!
//! A desk that dies between a commit and its acknowledgement has those messages delivered again, and they are stored
//! again: two equal messages are two. But one that is surely the same gets the send id of its first copy, by which a
//! consumer can discard it.
//!
//! What comes again is the end of the queue's order, from some message on, so applying it again leaves each key as it
//! was. No keyed message is released in between, for that takes a mark which is behind them all.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use bytes::Bytes;
use restante_amqp::Message;
use ring::digest::{Context, SHA256};

use super::{exchange_id, recount, twins};
use crate::database::{Transaction, Value, storable, values};
use crate::error::Result;
use crate::redelivery::lasting_properties;
use crate::{SendId, Stored, checksum};

/// How many of a consumer's batches may lack their acknowledgement, and how many consumers of the past are remembered.
const DOUBTFUL_BATCHES: u64 = 16;
const KEPT_BATCHES: u64 = 16 * DOUBTFUL_BATCHES;

type Fingerprint = [u8; 16];

#[derive(Clone, Debug)]
pub struct Due {
    pub message: Message,
    /// In Unix milliseconds, or with `is_relative` in milliseconds from now by the ledger's clock.
    pub millis: i64,
    pub is_relative: bool,
    pub is_redelivered: bool,
    pub key: Option<Keyed>,
}

/// What a message does to the one that waits under a key. The key holds no NUL.
#[derive(Clone, Debug)]
pub enum Keyed {
    Replace(String),
    /// The message itself is not stored.
    Cancel(String),
}

/// One batch of one consumer, for one exchange. Handing it in a second time stores nothing.
#[derive(Clone, Debug)]
pub struct Held {
    pub vhost: String,
    pub exchange: String,
    /// Any number that no other consumer has.
    pub consumer: i64,
    /// It counts the consumer's batches from 0.
    pub batch: u64,
    /// It is from the twin's queue, and is stored only if its consumer is the one that has taken that.
    pub is_in_order: bool,
    pub messages: Vec<Due>,
}

pub fn store_all(transaction: &dyn Transaction, all: &[Held], stored: &mut Stored) -> Result<()> {
    let mut added = BTreeMap::new();
    for held in all {
        let exchange = exchange_id(transaction, &held.vhost, &held.exchange)?;
        if held.is_in_order && !twins::is_taker(transaction, exchange, held.consumer)? {
            stored.superseded.push(held.consumer);
            continue;
        }
        let receipt = Receipt { exchange, id: held.consumer, batches: held.batch };
        receipt.store(transaction, &held.messages, added.entry(exchange).or_default(), stored)?;
        let waiting = held.messages.iter().filter(|it| !matches!(it.key, Some(Keyed::Cancel(_))));
        let first = waiting.map(|it| it.time(transaction.now()) - transaction.now()).min();
        first.inspect(|&wait| stored.note_due(&held.vhost, Duration::from_millis(wait as u64)));
    }
    recount(transaction, added)
}

/// Deletes what waits under the keys of a batch, even if it is being sent. Returns how many that were, and for each key
/// the place in the batch of the message that now waits under it.
fn clear_keys<'a>(
    transaction: &dyn Transaction,
    exchange: i64,
    arrivals: &'a [Due],
) -> Result<(i64, HashMap<&'a str, usize>)> {
    let (mut last, mut missed) = (HashMap::new(), 0);
    let values = Vec::from_iter(arrivals.iter().filter_map(Due::key).map(Value::Text));
    if values.is_empty() {
        return Ok((0, last));
    }
    let places = Vec::from_iter((1..=values.len()).map(|place| format!("?{place}"))).join(",");
    // The sum keeps the planner off the indexes that start with the exchange.
    let sql = format!(
        "DELETE FROM scheduled WHERE key IN ({places}) AND key IS NOT NULL AND exchange + 0 = ?{} RETURNING key",
        values.len() + 1
    );
    let values = [values, vec![Value::Number(exchange)]].concat();
    let mut found = HashSet::<String>::from_iter(transaction.rows(&sql, &values, |mut row| Ok(row.text().into()))?);
    let deleted = found.len() as i64;
    for (place, arrival) in arrivals.iter().enumerate() {
        match &arrival.key {
            Some(Keyed::Replace(key)) => _ = last.insert(key.as_str(), place),
            Some(Keyed::Cancel(key)) => missed += u64::from(!found.remove(key) & last.remove(key.as_str()).is_none()),
            None => {}
        }
    }
    twins::count_missed_cancels(transaction, exchange, missed).map(|()| (deleted, last))
}

impl Due {
    fn key(&self) -> Option<&str> {
        self.key.as_ref().map(|(Keyed::Replace(key) | Keyed::Cancel(key))| key.as_str())
    }

    fn time(&self, now: i64) -> i64 {
        // The clock's reading is rounded down, and nothing may be early.
        if self.is_relative { now.saturating_add(self.millis).saturating_add(1) } else { self.millis.max(now) }
    }
}

/// What shows that a batch was stored.
struct Receipt {
    exchange: i64,
    id: i64,
    batches: u64,
}

impl Receipt {
    /// Adds to the exchange's `count`.
    fn store(
        &self,
        transaction: &dyn Transaction,
        arrivals: &[Due],
        count: &mut i64,
        stored: &mut Stored,
    ) -> Result<()> {
        let sql = "INSERT INTO scheduled_receipts VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING RETURNING batch";
        let now = transaction.now();
        if transaction.number(sql, values![self.exchange, self.id, self.batches, now, Bytes::new()])?.is_none() {
            return Ok(());
        }
        let fingerprints: Vec<_> = arrivals.iter().map(|arrival| fingerprint(&arrival.message)).collect();
        let any_redelivered = arrivals.iter().any(|arrival| arrival.is_redelivered);
        let mut earlier = if any_redelivered { self.sure_sends(transaction)? } else { HashMap::new() };
        let mut receipts = Vec::new();
        let (deleted, last) = clear_keys(transaction, self.exchange, arrivals)?;
        *count -= deleted;
        stored.has_deleted |= deleted > 0;
        for (place, (arrival, fingerprint)) in arrivals.iter().zip(&fingerprints).enumerate() {
            let (Due { message, is_redelivered, .. }, key) = (arrival, arrival.key());
            if key.is_some_and(|key| last.get(key) != Some(&place)) {
                continue;
            }
            *count += 1;
            let is_alone = || fingerprints.iter().filter(|other| *other == fingerprint).count() == 1;
            let first =
                fingerprint.filter(|_| *is_redelivered).and_then(|it| earlier.remove(&it)?).filter(|_| is_alone());
            let send = first.unwrap_or_else(SendId::random);
            stored.repeats += u64::from(first.is_some());
            receipts.extend(fingerprint.iter().flat_map(|it| it.iter().copied().chain(send.0.to_be_bytes())));

            let due = arrival.time(now);
            let id = message.properties().message_id.map(|id| storable(&String::from_utf8_lossy(id)));
            let sql = "INSERT INTO scheduled (exchange, due, send, size, message_id, routing_key, properties, body,
                       checksum, key) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";
            let Message { routing_key, properties, body, .. } = message;
            let (size, sum) = (body.len() as u64, checksum::of_scheduled(message));
            transaction
                .execute(sql, values![self.exchange, due, send, size, id, routing_key, properties, body, sum, key])?;
        }
        self.keep_receipts(transaction, receipts.into())
    }

    /// The send of each message that was stored lately, unless several were equal.
    fn sure_sends(&self, transaction: &dyn Transaction) -> Result<HashMap<Fingerprint, Option<SendId>>> {
        let mut sends = HashMap::new();
        let sql = "SELECT receipts FROM scheduled_receipts WHERE exchange = ?1 AND taker <> ?2";
        transaction.visit(sql, values![self.exchange, self.id], &mut |mut row| {
            let mut rest = row.bytes();
            while let Some((fingerprint, after)) = rest.split_first_chunk::<16>()
                && let Some((send, after)) = after.split_first_chunk()
            {
                let send = Some(SendId(i64::from_be_bytes(*send)));
                let known = sends.entry(*fingerprint).or_insert(send);
                (*known, rest) = (known.filter(|_| *known == send), after);
            }
            Ok(true)
        })?;
        Ok(sends)
    }

    fn keep_receipts(&self, transaction: &dyn Transaction, receipts: Bytes) -> Result<()> {
        if self.batches == 0 {
            let sql = "DELETE FROM scheduled_receipts WHERE exchange = ?1 AND at <
                       (SELECT at FROM scheduled_receipts WHERE exchange = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2)";
            transaction.execute(sql, values![self.exchange, KEPT_BATCHES])?;
        }
        let sql = "DELETE FROM scheduled_receipts WHERE exchange = ?1 AND taker = ?2 AND batch = ?3";
        transaction.execute(sql, values![self.exchange, self.id, self.batches as i64 - DOUBTFUL_BATCHES as i64])?;
        let sql = "UPDATE scheduled_receipts SET receipts = ?4 WHERE exchange = ?1 AND taker = ?2 AND batch = ?3";
        transaction.execute(sql, values![self.exchange, self.id, self.batches, receipts])
    }
}

/// Without a `message_id`, equal bytes do not make it the same message.
fn fingerprint(message: &Message) -> Option<Fingerprint> {
    message.properties().message_id?;
    let mut digest = Context::new(&SHA256);
    for part in [&message.routing_key[..], &lasting_properties(message), &message.body] {
        digest.update(&(part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    digest.finish().as_ref().first_chunk().copied()
}
