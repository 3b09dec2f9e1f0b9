//! Claiming the scheduled messages that are due, and letting go of those that the broker has taken.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use restante_amqp::Message;

use super::delete;
use super::recurring::Occurrence;
use crate::database::{Dialect, Transaction, list, millis, values};
use crate::error::Result;
use crate::outbox::Due;
use crate::{Claim, Claimed, Outcome, Row, SendId, checksum};

/// The claims of a desk are among so many of the first of each exchange.
const CLAIMED_AMONG: u32 = 1000;
/// A message with no key passes so many keyed ones that are held back.
const PASSED: u32 = 1000;

/// What a claim says of a scheduled message.
#[derive(Clone, Debug)]
pub struct Release {
    pub id: i64,
    /// How long it had been due when it was claimed.
    pub late: Duration,
    /// A desk has claimed it before, and may have sent it.
    pub is_repeat: bool,
    /// If any are named, the other queues behind its exchange have had it.
    pub only: Vec<String>,
}

/// An id, and whether it was claimed before.
pub type Chosen = (i64, bool);

/// The caller passes the result to `recount`.
pub fn record_outcomes(transaction: &dyn Transaction, outcomes: &[(Row, Outcome)]) -> Result<BTreeMap<i64, i64>> {
    let (mut done, mut gone) = (Vec::new(), BTreeMap::new());
    for (row, outcome) in outcomes {
        let Row::Scheduled(id) = *row else { continue };
        match outcome {
            Outcome::Done => done.push(id),
            Outcome::PutOff { wait, is_refusal, only, .. } => {
                let sql = "UPDATE scheduled SET claimed_until = 0, refusals = refusals + ?2, due = ?3, lacking = ?4 WHERE id = ?1";
                let lacking = (!only.is_empty()).then(|| serde_json::to_string(only)).transpose()?;
                transaction.execute(sql, values![id, is_refusal, transaction.now() + millis(*wait), lacking])?;
            }
            Outcome::Unknown | Outcome::Failed(_) => {
                transaction.execute("UPDATE scheduled SET claimed_until = 1 WHERE id = ?1", values![id])?;
            }
        }
    }
    if !done.is_empty() {
        delete(transaction, &format!("id IN ({})", list(done)), &mut gone)?;
    }
    Ok(gone)
}

pub fn due(transaction: &dyn Transaction, exchange: i64, caught_up: i64, limit: u32) -> Result<Vec<Due>> {
    let lock = if transaction.dialect() == Dialect::Sqlite { "" } else { "FOR UPDATE SKIP LOCKED" };
    let sql = format!(
        "SELECT id, size, claimed_until FROM scheduled WHERE exchange = ?1 AND due <= ?2 AND claimed_until <= ?2
         AND (key IS NULL OR due < ?4) ORDER BY due, id LIMIT ?3 {lock}"
    );
    transaction.rows(&sql, values![exchange, transaction.now(), limit, caught_up], Due::read)
}

/// When the first message with no key is due, for an exchange whose first is held back.
pub fn first_without_key(transaction: &dyn Transaction, exchange: i64) -> Result<Option<i64>> {
    let sql = "SELECT due FROM (SELECT due, key FROM scheduled WHERE exchange = ?1 AND claimed_until <= ?2
               ORDER BY due, id LIMIT ?3) AS first WHERE key IS NULL LIMIT 1";
    transaction.number(sql, values![exchange, transaction.now(), PASSED])
}

/// The earliest first. Also returns the ids of the damaged. The caller passes `counts` to `recount`.
pub fn claim(
    transaction: &dyn Transaction,
    chosen: &[Chosen],
    until: i64,
    counts: &mut BTreeMap<i64, i64>,
) -> Result<(Vec<Claim>, Vec<i64>)> {
    if chosen.is_empty() {
        return Ok(Default::default());
    }
    let sql = format!(
        "UPDATE scheduled SET claimed_until = ?1 WHERE id IN ({}) RETURNING id, send, due, refusals, lacking, occurrence,
         (SELECT name FROM scheduled_exchanges AS it WHERE it.id = exchange), routing_key, properties, body, checksum",
        list(chosen.iter().map(|&(id, _)| id))
    );
    let (repeats, mut claims, mut damaged) =
        (HashMap::<_, _>::from_iter(chosen.iter().copied()), BTreeMap::new(), Vec::new());
    let mut occurrences = Vec::new();
    transaction.visit(&sql, values![until], &mut |mut row| {
        let (id, send, due, refusals) = (row.number(), SendId(row.number()), row.number(), row.count() as u32);
        let only = row.optional_text().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        occurrences.extend(row.optional_text().map(|json| (due, id, Occurrence::read(Some(json)))));
        let (exchange, routing_key) = (row.text().to_owned().into(), row.owned_bytes());
        let message = Message { exchange, routing_key, properties: row.owned_bytes(), body: row.owned_bytes() };
        let late = Duration::from_millis((transaction.now() - due).max(0) as u64);
        let of = Claimed::Scheduled(Release { id, late, is_repeat: repeats[&id], only });
        match checksum::of_scheduled(&message) == row.number() {
            true => _ = claims.insert((due, id), Claim { send, message, refusals, of }),
            false => damaged.push(id),
        }
        Ok(true)
    })?;
    for (due, id, occurrence) in occurrences {
        transaction.execute("UPDATE scheduled SET recurring = NULL, occurrence = NULL WHERE id = ?1", values![id])?;
        let Some(occurrence) = occurrence else { continue };
        occurrence.add_following(transaction, counts)?;
        if occurrence.is_skipped(due, transaction.now()) && claims.remove(&(due, id)).is_some() {
            delete(transaction, &format!("id IN ({id})"), counts)?;
        }
    }
    Ok((claims.into_values().collect(), damaged))
}

pub fn abandon(transaction: &dyn Transaction) -> Result<()> {
    let sql = "UPDATE scheduled SET claimed_until = 1 WHERE claimed_until > 1
               AND id IN (SELECT id FROM scheduled WHERE exchange = ?1 ORDER BY due, id LIMIT ?2)";
    let exchanges =
        transaction.rows("SELECT id FROM scheduled_exchanges WHERE count > 0", &[], |mut row| Ok(row.number()))?;
    exchanges.into_iter().try_for_each(|exchange| transaction.execute(sql, values![exchange, CLAIMED_AMONG]))
}
