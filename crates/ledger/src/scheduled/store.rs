//! Storing what has come in to be delayed.
//!
//! A desk that dies between a commit and its acknowledgement has those messages delivered again, and they are stored
//! again: two equal messages are two. But one that is surely the same gets the send id of its first copy, by which a
//! consumer can discard it.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use restante_amqp::Message;
use ring::digest::{Context, SHA256};

use super::recount;
use crate::database::{Transaction, storable, values};
use crate::error::Result;
use crate::likeness::lasting_properties;
use crate::{Ledger, SendId, checksum};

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
}

/// One consumer of the messages for one exchange.
#[derive(Clone, Copy, Debug)]
pub struct Taker {
    exchange: i64,
    id: i64,
    batches: u64,
}

impl Ledger {
    pub async fn taker(&self, vhost: &str, exchange: &str) -> Result<Taker> {
        let (vhost, name) = (storable(vhost), storable(exchange));
        self.schedule(move |transaction| {
            let sql = "INSERT INTO scheduled_exchanges (vhost, name) VALUES (?1, ?2)
                       ON CONFLICT (vhost, name) DO UPDATE SET name = ?2 RETURNING id";
            let exchange = transaction.number(sql, values![vhost, name])?.unwrap_or_default();
            Ok(Taker { exchange, id: fastrand::i64(0..), batches: 0 })
        })
        .await
    }

    /// Stores all or none. Returns the taker of the next batch, and how many are repeats of what was stored before.
    /// After an error, which may have come too late to stop the commit, the same call stores nothing twice.
    pub async fn hold(&self, &taker: &Taker, arrivals: Arc<[Due]>) -> Result<(Taker, u64)> {
        let repeats = self.schedule(move |transaction| taker.hold(transaction, &arrivals)).await?;
        Ok((Taker { batches: taker.batches + 1, ..taker }, repeats))
    }
}

impl Taker {
    fn hold(&self, transaction: &dyn Transaction, arrivals: &[Due]) -> Result<u64> {
        let sql = "INSERT INTO scheduled_receipts VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING RETURNING batch";
        let now = transaction.now();
        if transaction.number(sql, values![self.exchange, self.id, self.batches, now, Bytes::new()])?.is_none() {
            return Ok(0);
        }
        let fingerprints: Vec<_> = arrivals.iter().map(|arrival| fingerprint(&arrival.message)).collect();
        let any_redelivered = arrivals.iter().any(|arrival| arrival.is_redelivered);
        let mut earlier = if any_redelivered { self.sure_sends(transaction)? } else { HashMap::new() };
        let (mut receipts, mut repeats) = (Vec::new(), 0);
        for (Due { message, millis, is_relative, is_redelivered }, fingerprint) in arrivals.iter().zip(&fingerprints) {
            let is_alone = || fingerprints.iter().filter(|other| *other == fingerprint).count() == 1;
            let first =
                fingerprint.filter(|_| *is_redelivered).and_then(|it| earlier.remove(&it)?).filter(|_| is_alone());
            let send = first.unwrap_or_else(SendId::random);
            repeats += u64::from(first.is_some());
            receipts.extend(fingerprint.iter().flat_map(|it| it.iter().copied().chain(send.0.to_be_bytes())));

            // The clock's reading is rounded down, and nothing may be early.
            let due = if *is_relative { now.saturating_add(*millis).saturating_add(1) } else { (*millis).max(now) };
            let id = message.properties().message_id.map(|id| storable(&String::from_utf8_lossy(id)));
            let sql = "INSERT INTO scheduled (exchange, due, send, size, message_id, routing_key, properties, body,
                       checksum) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)";
            let Message { routing_key, properties, body, .. } = message;
            let (size, sum) = (body.len() as u64, checksum::of_scheduled(message));
            transaction
                .execute(sql, values![self.exchange, due, send, size, id, routing_key, properties, body, sum])?;
        }
        self.keep_receipts(transaction, receipts.into())?;
        recount(transaction, [(self.exchange, arrivals.len() as i64)].into())?;
        Ok(repeats)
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
