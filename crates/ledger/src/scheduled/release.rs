//! Claiming the scheduled messages that are due, and letting go of those that the broker has taken.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use bytes::Bytes;
use restante_amqp::Message;

use super::{delete, recount};
use crate::database::{Dialect, Transaction, list, millis, values};
use crate::error::Result;
use crate::record::LOAD_BYTES;
use crate::{Ledger, SendId, checksum};

/// A message that this desk is to send now. Its exchange is the one that it has waited for.
#[derive(Clone, Debug)]
pub struct Release {
    pub id: i64,
    pub send: SendId,
    pub message: Message,
    /// How long it had been due when it was claimed.
    pub late: Duration,
    pub refusals: u32,
    /// A desk has claimed it before, and may have sent it.
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReleaseOutcome {
    /// The broker has it, or it has become a letter.
    Done,
    /// The broker refused it, and may take it after this long.
    Refused(Duration),
    /// It may or may not have arrived, and is due again at once.
    Unknown,
}

pub struct Releases {
    pub claimed: Vec<Release>,
    /// Until the next of the others is due.
    pub wait: Option<Duration>,
}

/// Its id and its name.
type Exchange = (i64, Bytes);

impl Ledger {
    /// Records what became of the last claim and makes the next, in one commit. It takes up to `limit` messages, the
    /// earliest of each exchange first, and no other desk takes them for `lease`. Damaged ones become letters instead.
    pub async fn release(
        &self,
        vhost: &str,
        outcomes: Vec<(i64, ReleaseOutcome)>,
        limit: u32,
        lease: Duration,
    ) -> Result<Releases> {
        let vhost = vhost.to_owned();
        let step = self.schedule(move |transaction| {
            let gone = conclude(transaction, &outcomes)?;
            let (due, _) = survey(transaction, &vhost)?;
            let (claimed, damaged) = claim(transaction, due, limit, lease)?;
            let (_, wait) = survey(transaction, &vhost)?;
            recount(transaction, gone)?;
            Ok((Releases { claimed, wait }, damaged))
        });
        let (releases, damaged) = step.await?;
        if !damaged.is_empty() {
            // A failure must not hold up the sound ones. These are claimed again when the lease ends.
            self.set_scheduled_aside(damaged).await.ok();
        }
        Ok(releases)
    }

    /// For a broker that is slow to confirm.
    pub async fn extend_releases(&self, ids: Vec<i64>, lease: Duration) -> Result<()> {
        let sql = format!("UPDATE scheduled SET claimed_until = ?1 WHERE id IN ({})", list(ids));
        self.schedule(move |transaction| transaction.execute(&sql, values![transaction.now() + millis(lease)])).await
    }

    /// For the only desk of a ledger, at its start: what it had claimed need not wait for the lease to end.
    pub async fn abandon_releases(&self, vhost: &str, most: u32) -> Result<()> {
        let sql = "UPDATE scheduled SET claimed_until = 1 WHERE claimed_until > 1 AND id IN
                   (SELECT id FROM scheduled WHERE exchange = ?1 ORDER BY due, id LIMIT ?2)";
        let vhost = vhost.to_owned();
        self.schedule(move |transaction| {
            let exchanges = "SELECT id FROM scheduled_exchanges WHERE vhost = ?1 AND count > 0";
            let exchanges = transaction.rows(exchanges, values![vhost], |mut row| Ok(row.number()))?;
            exchanges.into_iter().try_for_each(|exchange| transaction.execute(sql, values![exchange, most]))
        })
        .await
    }
}

fn conclude(transaction: &dyn Transaction, outcomes: &[(i64, ReleaseOutcome)]) -> Result<BTreeMap<i64, i64>> {
    let (mut done, mut gone) = (Vec::new(), BTreeMap::new());
    for &(id, outcome) in outcomes {
        match outcome {
            ReleaseOutcome::Done => done.push(id),
            ReleaseOutcome::Refused(wait) => {
                let sql = "UPDATE scheduled SET claimed_until = 0, refusals = refusals + 1, due = ?2 WHERE id = ?1";
                transaction.execute(sql, values![id, transaction.now() + millis(wait)])?;
            }
            ReleaseOutcome::Unknown => {
                transaction.execute("UPDATE scheduled SET claimed_until = 1 WHERE id = ?1", values![id])?;
            }
        }
    }
    if !done.is_empty() {
        delete(transaction, &format!("id IN ({})", list(done)), &mut gone)?;
    }
    Ok(gone)
}

/// The exchanges for which an unclaimed message is due, the longest overdue first, and the wait for the first of all.
fn survey(transaction: &dyn Transaction, vhost: &str) -> Result<(Vec<Exchange>, Option<Duration>)> {
    let sql =
        "SELECT (SELECT due FROM scheduled WHERE exchange = it.id AND claimed_until <= ?2 ORDER BY due, id LIMIT 1),
                      id, name
               FROM scheduled_exchanges AS it WHERE vhost = ?1 AND count > 0";
    let now = transaction.now();
    let rows = transaction.rows(sql, values![vhost, now], |mut row| {
        Ok(row.optional_number().map(|due| (due, row.number(), Bytes::from(row.text().to_owned()))))
    })?;
    let mut rows: Vec<_> = rows.into_iter().flatten().collect();
    rows.sort_unstable();
    let wait = rows.first().map(|(due, ..)| Duration::from_millis((due - now).max(0) as u64));
    Ok((rows.into_iter().take_while(|(due, ..)| *due <= now).map(|(_, id, name)| (id, name)).collect(), wait))
}

/// The exchanges share the limit, so that one's backlog makes no other late. Also returns the ids of the damaged.
fn claim(
    transaction: &dyn Transaction,
    due: Vec<Exchange>,
    limit: u32,
    lease: Duration,
) -> Result<(Vec<Release>, Vec<i64>)> {
    let lock = if transaction.dialect() == Dialect::Sqlite { "" } else { "FOR UPDATE SKIP LOCKED" };
    let sql = format!(
        "SELECT id, size, claimed_until FROM scheduled WHERE exchange = ?1 AND due <= ?2 AND claimed_until <= ?2
         ORDER BY due, id LIMIT ?3 {lock}"
    );
    let (now, mut chosen, mut bytes) = (transaction.now(), HashMap::new(), 0);
    for (position, (exchange, name)) in due.iter().enumerate() {
        let share = u64::from(limit).saturating_sub(chosen.len() as u64).div_ceil((due.len() - position) as u64);
        if share == 0 || bytes >= LOAD_BYTES {
            break;
        }
        transaction.visit(&sql, values![exchange, now, share], &mut |mut row| {
            let (id, size, is_repeat) = (row.number(), row.count(), row.number() > 0);
            chosen.insert(id, (name, is_repeat));
            bytes += size;
            Ok(bytes < LOAD_BYTES)
        })?;
    }
    if chosen.is_empty() {
        return Ok(Default::default());
    }
    let sql = format!(
        "UPDATE scheduled SET claimed_until = ?1 WHERE id IN ({})
         RETURNING id, send, due, refusals, routing_key, properties, body, checksum",
        list(chosen.keys().copied())
    );
    let (mut claimed, mut damaged) = (Vec::new(), Vec::new());
    transaction.visit(&sql, values![now + millis(lease)], &mut |mut row| {
        let (id, send, due, refusals) = (row.number(), SendId(row.number()), row.number(), row.count() as u32);
        let (exchange, is_repeat) = chosen.get(&id).map(|&(name, is)| (name.clone(), is)).unwrap_or_default();
        let (routing_key, properties, body) = (row.owned_bytes(), row.owned_bytes(), row.owned_bytes());
        let (message, late) = (Message { exchange, routing_key, properties, body }, (now - due).max(0) as u64);
        match checksum::of_scheduled(&message) == row.number() {
            true => claimed.push(Release { id, send, message, late: Duration::from_millis(late), refusals, is_repeat }),
            false => damaged.push(id),
        }
        Ok(true)
    })?;
    claimed.sort_unstable_by_key(|release| (std::cmp::Reverse(release.late), release.id));
    Ok((claimed, damaged))
}
