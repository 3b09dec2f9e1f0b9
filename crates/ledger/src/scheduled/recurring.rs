//! Recurring messages. The next occurrence of each is a scheduled message that carries its definition, and the
//! transaction that claims or cancels it adds the one after. So each is made once, among any number of desks.

use std::collections::BTreeMap;
use std::sync::Arc;

use restante_amqp::Message;
use restante_analysis::recurring::Recurring;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::{delete, exchange_id, recount};
use crate::database::{Transaction, storable, time, values};
use crate::error::Result;
use crate::{Holds, Ledger, SendId, checksum};

/// An occurrence that is less late than this is never missed.
const ON_TIME_MILLIS: i64 = 1000;
/// While a desk runs, one is missed when it is this late, or when the next is due as well.
const MISSED_MILLIS: i64 = 60_000;

#[derive(Serialize, Deserialize)]
pub struct Occurrence {
    /// By the cron line, in Unix milliseconds. The row may have been moved.
    time: i64,
    of: Recurring,
    /// When a row that is written again was due, so that a move holds.
    #[serde(skip)]
    due: Option<i64>,
}

/// Why the definitions are handed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Planning {
    Start,
    Reload,
    /// Only adds what is missing, so that desks whose definitions differ do not undo each other's for ever.
    Check,
}

enum Step {
    Add(Occurrence),
    /// Removes a row, and may add another, if it has not been claimed meanwhile.
    Replace(i64, Option<Occurrence>),
}

impl Occurrence {
    pub fn read(json: Option<&str>) -> Option<Self> {
        serde_json::from_str(json?).ok()
    }

    fn first_after(of: &Recurring, millis: i64) -> Option<Self> {
        Some(Self { time: of.next_after(time(millis))?.as_millisecond(), of: of.clone(), due: None })
    }

    fn following(&self, now: i64) -> Option<Self> {
        Self::first_after(&self.of, self.time.max(now))
    }

    pub fn is_skipped(&self, due: i64, now: i64) -> bool {
        let is_overtaken = || self.following(due).is_some_and(|next| next.time <= now);
        self.of.skips_missed && now - due > ON_TIME_MILLIS && (now - due > MISSED_MILLIS || is_overtaken())
    }

    /// Its own row must have lost the name by now.
    pub fn add_following(&self, transaction: &dyn Transaction, counts: &mut BTreeMap<i64, i64>) -> Result<()> {
        self.following(transaction.now()).map_or(Ok(()), |next| next.add(transaction, counts))
    }

    fn add(&self, transaction: &dyn Transaction, counts: &mut BTreeMap<i64, i64>) -> Result<()> {
        let (of, due) = (&self.of, self.due.unwrap_or(self.time));
        let (message, id) = (of.message(time(self.time)), of.message_id(time(self.time)));
        let hash = digest(&SHA256, id.as_bytes()).as_ref().first_chunk().copied().unwrap_or_default();
        let (send, exchange) =
            (SendId(i64::from_be_bytes(hash) & i64::MAX), exchange_id(transaction, &of.vhost, &of.exchange)?);
        let sql =
            "INSERT INTO scheduled (exchange, due, send, size, message_id, routing_key, properties, body, checksum,
                   recurring, occurrence) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)";
        let (Message { routing_key, properties, body, .. }, json) = (&message, serde_json::to_string(self)?);
        let (size, sum) = (body.len() as u64, checksum::of_scheduled(&message));
        *counts.entry(exchange).or_default() += 1;
        transaction
            .execute(sql, values![exchange, due, send, size, id, routing_key, properties, body, sum, of.name, json])
    }
}

impl Ledger {
    /// Gives each of `wanted` its next occurrence, and removes those of others in the virtual hosts that this desk
    /// `serves`. A desk that leaves wants none.
    pub async fn plan_recurring(
        &self,
        wanted: Arc<[Recurring]>,
        why: Planning,
        serves: impl Fn(&str) -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        let plan = move |transaction: &dyn Transaction| steps(transaction, &wanted, why, &serves);
        if self.read(plan.clone()).await?.is_empty() {
            return Ok(());
        }
        self.write(move |transaction| {
            let mut counts = BTreeMap::new();
            for step in plan(transaction)? {
                let mut remove = |id| delete(transaction, &format!("id = {id} AND recurring IS NOT NULL"), &mut counts);
                let next = match step {
                    Step::Add(first) => Some(first),
                    Step::Replace(id, _) if remove(id)?.is_empty() => None,
                    Step::Replace(_, next) => next,
                };
                next.map_or(Ok(()), |next| next.add(transaction, &mut counts))?;
            }
            recount(transaction, counts)
        })
        .await
    }

    /// How many of the scheduled messages are the next occurrence of a recurring one, by virtual host.
    pub async fn count_recurring(&self) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT vhost, count(*) FROM scheduled JOIN scheduled_exchanges AS it ON it.id = exchange
                   WHERE recurring IS NOT NULL GROUP BY vhost";
        self.read(|transaction| transaction.rows(sql, &[], |mut row| Ok((row.text().into(), row.count())))).await
    }
}

fn steps(
    transaction: &dyn Transaction,
    wanted: &[Recurring],
    why: Planning,
    serves: impl Fn(&str) -> bool,
) -> Result<Vec<Step>> {
    let (now, is_leaving) = (transaction.now(), Holds::load(transaction)?.leaving.is_some());
    // Desks that serve other virtual hosts may use the same names.
    let wanted = wanted.iter().filter(|_| !is_leaving).map(|it| ((storable(&it.vhost), it.name.clone()), it));
    let (mut missing, mut steps) = (BTreeMap::from_iter(wanted), Vec::new());
    let sql = "SELECT scheduled.id, due, vhost, recurring, occurrence FROM scheduled
               JOIN scheduled_exchanges AS it ON it.id = exchange WHERE recurring IS NOT NULL";
    transaction.visit(sql, &[], &mut |mut row| {
        let (id, due, vhost) = (row.number(), row.number(), row.text());
        let wanted = missing.remove(&(vhost.into(), row.text().into()));
        if why == Planning::Check && !is_leaving {
            return Ok(true);
        }
        let was_missed = why == Planning::Start && now - due > ON_TIME_MILLIS;
        let next = match (Occurrence::read(row.optional_text()), wanted) {
            (_, None) if !serves(vhost) => return Ok(true),
            (_, None) => None,
            (Some(stored), Some(of)) if (&stored.of.cron, &stored.of.zone) == (&of.cron, &of.zone) => {
                match of.skips_missed && was_missed {
                    true => Occurrence::first_after(of, stored.time.max(now)),
                    false if stored.of == *of => return Ok(true),
                    false => Some(Occurrence { of: of.clone(), due: Some(due), ..stored }),
                }
            }
            (_, Some(of)) => Occurrence::first_after(of, now),
        };
        steps.push(Step::Replace(id, next));
        Ok(true)
    })?;
    steps.extend(missing.into_values().filter_map(|of| Occurrence::first_after(of, now)).map(Step::Add));
    Ok(steps)
}
