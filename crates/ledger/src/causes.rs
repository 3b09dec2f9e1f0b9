//! The rows that letters are counted in: one for each key. `groups` joins them into the causes that people see.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::database::{Fields, Transaction, list};
use crate::error::{Error, Result};
use crate::record::{Record, VISIBLE};
use crate::{CauseGroup, CauseKey, Ledger, Marking, Reason, State, damage};

pub const COLUMNS: &str = "id, vhost, queue, reason, text, signature, taken_from, unrouted, first_seen, last_seen, \
                           waiting, sent, review, discarded, deaths, retries, replays, new_letters, status, note, \
                           group_id, group_about";

pub type CauseId = i64;

#[derive(Clone, Debug)]
pub struct Cause {
    pub id: CauseId,
    pub key: CauseKey,
    pub group: CauseGroup,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// Its letters now.
    pub letters: Counts,
    /// These three only rise.
    pub deaths: u64,
    pub retries: u64,
    pub replays: u64,
    /// Those that counted toward a `rate` alert. It falls when an error note moves one to another cause.
    pub new_letters: i64,
    /// Its group's. [`Self::status`] knows whether it still holds.
    pub marking: Option<Marking>,
    pub note: Option<String>,
}

impl Cause {
    /// Its group in one line.
    pub fn label(&self) -> String {
        self.key.label(&self.group.text)
    }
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
pub struct Keys(HashMap<CauseId, Cause>);

impl Keys {
    pub fn load(transaction: &dyn Transaction, ids: impl IntoIterator<Item = CauseId>) -> Result<Self> {
        let ids: BTreeSet<_> = ids.into_iter().collect();
        let causes =
            transaction.rows(&format!("SELECT {COLUMNS} FROM causes WHERE id IN ({})", list(ids)), &[], read)?;
        Ok(Self(causes.into_iter().map(|cause| (cause.id, cause)).collect()))
    }

    pub fn get_or_load(&mut self, transaction: &dyn Transaction, record: &Record) -> Result<CauseKey> {
        if !self.has(record.cause) {
            self.0.extend(Self::load(transaction, [record.cause])?.0);
        }
        Ok(self.get(record))
    }

    pub fn key(&self, id: CauseId) -> Option<&CauseKey> {
        Some(&self.0.get(&id)?.key)
    }

    pub fn all(&self) -> impl Iterator<Item = &CauseKey> {
        self.0.values().map(|cause| &cause.key)
    }

    pub fn has(&self, id: CauseId) -> bool {
        self.0.contains_key(&id)
    }

    /// A substitute, if the letter's cause is missing.
    pub fn get(&self, record: &Record) -> CauseKey {
        let substitute = || damage::cause(&record.vhost, Reason::Failed, "a letter was damaged in the ledger");
        self.0.get(&record.cause).map_or_else(substitute, |cause| cause.key.clone())
    }

    /// The id and the label of the letter's group.
    pub fn group(&self, record: &Record) -> (CauseId, String) {
        let substitute = || (record.cause, self.get(record).label(&self.get(record).text));
        self.0.get(&record.cause).map_or_else(substitute, |cause| (cause.group.id, cause.label()))
    }
}

/// Reads [`COLUMNS`].
pub fn read(mut row: Fields) -> Result<Cause> {
    read_from(&mut row)
}

pub fn read_from(row: &mut Fields) -> Result<Cause> {
    let unless_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let id = row.number();
    let key = CauseKey {
        vhost: row.text().into(),
        queue: unless_empty(row.text()),
        reason: row.text().parse().map_err(|_| Error::Damaged("a cause has an unknown reason".into()))?,
        text: row.text().into(),
        signature: row.text().into(),
        taken_from: row.text().into(),
        unrouted: unless_empty(row.text()),
    };
    Ok(Cause {
        id,
        first_seen: row.time(),
        last_seen: row.time(),
        letters: read_counts(row),
        deaths: row.count(),
        retries: row.count(),
        replays: row.count(),
        new_letters: row.number(),
        marking: Marking::read(row.optional_text()),
        note: row.optional_text().map(Into::into),
        group: CauseGroup::read(row).unwrap_or_else(|| CauseGroup::alone(id, &key.text)),
        key,
    })
}
