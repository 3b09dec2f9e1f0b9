//! What letters are grouped by, with the counts of each group.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::database::{Fields, Transaction, list, values};
use crate::error::{Error, Result};
use crate::record::{Record, VISIBLE};
use crate::{CauseKey, Ledger, Reason, State, damage};

/// Errors that masking cannot bring together must not make every list of groups slow.
const CAUSES_OF_A_QUEUE: i64 = 1000;
const OTHER_CAUSES: &str = "(other errors)";
const COLUMNS: &str = "id, vhost, queue, reason, text, taken_from, unrouted, first_seen, last_seen, \
                       waiting, sent, review, discarded, deaths, retries, replays";

pub type CauseId = i64;

#[derive(Clone, Debug)]
pub struct Cause {
    pub id: CauseId,
    pub key: CauseKey,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// Its letters now.
    pub letters: Counts,
    /// These three only rise.
    pub deaths: u64,
    pub retries: u64,
    pub replays: u64,
}

/// Letters by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Counts {
    pub waiting: u64,
    pub sent: u64,
    pub review: u64,
    pub discarded: u64,
}

impl Counts {
    pub fn of(mut self, state: State) -> u64 {
        *self.of_mut(state)
    }

    pub(crate) fn of_mut(&mut self, state: State) -> &mut u64 {
        match state {
            State::Waiting => &mut self.waiting,
            State::Sent => &mut self.sent,
            State::Review => &mut self.review,
            State::Discarded => &mut self.discarded,
        }
    }

    pub fn total(self) -> u64 {
        self.waiting + self.sent + self.review + self.discarded
    }

    /// With the other states at zero.
    pub fn only(self, states: &[State]) -> Self {
        let mut kept = Self::default();
        states.iter().for_each(|&state| *kept.of_mut(state) = self.of(state));
        kept
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        State::ALL.iter().for_each(|&state| *self.of_mut(state) += other.of(state));
    }
}

impl Ledger {
    /// In the order in which they were first seen.
    pub async fn causes(&self) -> Result<Vec<Cause>> {
        self.read(|transaction| transaction.rows(&format!("SELECT {COLUMNS} FROM causes ORDER BY id"), &[], read)).await
    }

    /// Forgets the causes that have no letters and were last seen before then. An import may be about to use any.
    pub async fn forget_causes(&self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM causes WHERE last_seen < ?1 AND waiting + sent + review + discarded = 0
                   AND NOT EXISTS (SELECT 1 FROM imports WHERE finished IS NULL)";
        self.write(move |transaction| transaction.execute(sql, values![before.as_millisecond()])).await
    }
}

pub fn counts(transaction: &dyn Transaction) -> Result<BTreeMap<CauseId, Counts>> {
    let sql = "SELECT id, waiting, sent, review, discarded FROM causes WHERE waiting + sent + review + discarded > 0";
    Ok(transaction.rows(sql, &[], |mut row| Ok((row.number(), read_counts(&mut row))))?.into_iter().collect())
}

pub fn recount(transaction: &dyn Transaction) -> Result<()> {
    transaction.script(&format!(
        "UPDATE causes SET (waiting, sent, review, discarded) = (
            SELECT count(*) FILTER (WHERE state = 0), count(*) FILTER (WHERE state = 1),
                   count(*) FILTER (WHERE state = 2), count(*) FILTER (WHERE state = 3)
            FROM letters WHERE cause = causes.id AND {VISIBLE})",
    ))
}

fn read_counts(row: &mut Fields) -> Counts {
    Counts { waiting: row.count(), sent: row.count(), review: row.count(), discarded: row.count() }
}

/// The keys of some causes.
#[derive(Default)]
pub struct Keys(HashMap<CauseId, CauseKey>);

impl Keys {
    pub fn load(transaction: &dyn Transaction, ids: impl IntoIterator<Item = CauseId>) -> Result<Self> {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        let causes =
            transaction.rows(&format!("SELECT {COLUMNS} FROM causes WHERE id IN ({})", list(ids)), &[], read)?;
        Ok(Self(causes.into_iter().map(|cause| (cause.id, cause.key)).collect()))
    }

    pub fn get_or_load(&mut self, transaction: &dyn Transaction, record: &Record) -> Result<CauseKey> {
        if !self.has(record.cause) {
            self.0.extend(Self::load(transaction, [record.cause])?.0);
        }
        Ok(self.get(record))
    }

    pub fn queue(&self, id: CauseId) -> Option<&str> {
        self.0.get(&id)?.queue.as_deref()
    }

    pub fn has(&self, id: CauseId) -> bool {
        self.0.contains_key(&id)
    }

    /// A substitute, if the letter's cause is missing.
    pub fn get(&self, record: &Record) -> CauseKey {
        let substitute = || damage::cause(&record.vhost, Reason::Failed, "a letter was damaged in the ledger");
        self.0.get(&record.cause).cloned().unwrap_or_else(substitute)
    }
}

pub fn find_or_add(transaction: &dyn Transaction, key: &CauseKey) -> Result<CauseId> {
    let (queue, unrouted) = (key.queue.as_deref().unwrap_or_default(), key.unrouted.as_deref().unwrap_or_default());
    let (reason, now) = (key.reason.as_str(), transaction.now());
    let row = values![key.vhost, queue, reason, key.text, key.taken_from, unrouted, now];
    let find = "SELECT id FROM causes
                WHERE vhost = ?1 AND queue = ?2 AND reason = ?3 AND text = ?4 AND taken_from = ?5 AND unrouted = ?6";
    if let Some(id) = transaction.number(find, &row[..6])? {
        return Ok(id);
    }
    let siblings = transaction.number("SELECT count(*) FROM causes WHERE vhost = ?1 AND queue = ?2", &row[..2])?;
    if siblings >= Some(CAUSES_OF_A_QUEUE) && key.text != OTHER_CAUSES {
        return find_or_add(transaction, &CauseKey { text: OTHER_CAUSES.into(), ..key.clone() });
    }
    let add = "INSERT INTO causes (vhost, queue, reason, text, taken_from, unrouted, first_seen, last_seen)
               VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?7) RETURNING id";
    Ok(transaction.number(add, row)?.unwrap_or_default())
}

fn read(mut row: Fields) -> Result<Cause> {
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Ok(Cause {
        id: row.number(),
        key: CauseKey {
            vhost: row.text().into(),
            queue: unless_empty(row.text()),
            reason: row.text().parse().map_err(|_| Error::Damaged("a cause has an unknown reason".into()))?,
            text: row.text().into(),
            taken_from: row.text().into(),
            unrouted: unless_empty(row.text()),
        },
        first_seen: row.time(),
        last_seen: row.time(),
        letters: read_counts(&mut row),
        deaths: row.count(),
        retries: row.count(),
        replays: row.count(),
    })
}
