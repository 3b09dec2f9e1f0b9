//! The one way in which letters change, so that every count changes with them.

use std::collections::{BTreeMap, btree_map};

use crate::causes::Keys;
use crate::database::{Transaction, time, values};
use crate::error::Result;
use crate::groups::{self, Placing};
use crate::record::{self, Record};
use crate::replays::Job;
use crate::{CauseId, CauseKey, Event, Happening, LetterId};

pub struct Changes<'a> {
    pub transaction: &'a dyn Transaction,
    pub now: i64,
    /// What this transaction stamps on letters.
    pub revision: i64,
    last_letter: LetterId,
    gap: i64,
    pub placing: Placing,
    keys: Keys,
    tallies: BTreeMap<CauseId, Tally>,
    jobs: BTreeMap<i64, Option<Job>>,
}

/// What is to be added to a cause's counts.
#[derive(Default)]
pub struct Tally {
    pub by_state: [i64; 4],
    pub deaths: i64,
    pub retries: i64,
    pub replays: i64,
    /// Of the deaths, those that were a letter's first, and of those the ones that count toward a `rate` alert.
    pub letters: i64,
    pub new_letters: i64,
    /// The latest death that would show that a fix has failed.
    pub died_at: Option<i64>,
}

impl Tally {
    pub fn note_death(&mut self, at: Option<i64>) {
        self.died_at = self.died_at.max(at);
    }
}

impl<'a> Changes<'a> {
    pub fn begin(transaction: &'a dyn Transaction) -> Result<Self> {
        let sql = "SELECT revision, last_letter FROM counters";
        let (revision, last) =
            transaction.row(sql, &[], |mut row| Ok((row.number(), row.number())))?.unwrap_or_default();
        Ok(Self {
            transaction,
            now: transaction.now(),
            revision: revision + 1,
            last_letter: LetterId(last),
            gap: fastrand::i64(0..1 << 14),
            placing: Placing::default(),
            keys: Keys::default(),
            tallies: BTreeMap::new(),
            jobs: BTreeMap::new(),
        })
    }

    pub fn make<T>(transaction: &'a dyn Transaction, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut changes = Self::begin(transaction)?;
        let outcome = work(&mut changes)?;
        changes.finish().map(|()| outcome)
    }

    pub fn last_letter(&self) -> LetterId {
        self.last_letter
    }

    /// The first of a transaction is random, so that no other gets the same if this one is undone.
    pub fn new_id(&mut self) -> LetterId {
        self.last_letter.0 += std::mem::take(&mut self.gap);
        self.last_letter = LetterId::after(self.last_letter, self.now);
        self.last_letter
    }

    /// For an id that was made elsewhere, and is not in use.
    pub fn adopt_id(&mut self, id: LetterId) {
        self.last_letter = self.last_letter.max(id);
    }

    pub fn cause(&mut self, key: &CauseKey) -> Result<CauseId> {
        self.placing.row(self.transaction, key)
    }

    pub fn key(&mut self, record: &Record) -> Result<CauseKey> {
        self.keys.get_or_load(self.transaction, record)
    }

    /// For when the letters are counted anew.
    pub fn forget_state_tallies(&mut self) {
        self.tallies.values_mut().for_each(|tally| tally.by_state = [0; 4]);
    }

    /// The revision, for a change that leaves a letter in its selections.
    pub fn stamp(&mut self, record: &Record) -> i64 {
        self.tally(record.cause);
        self.revision
    }

    pub fn tally(&mut self, cause: CauseId) -> &mut Tally {
        self.tallies.entry(cause).or_default()
    }

    /// What is changed in it is stored with the rest.
    pub fn job(&mut self, id: Option<i64>) -> Result<Option<&mut Job>> {
        let Some(id) = id else { return Ok(None) };
        Ok(match self.jobs.entry(id) {
            btree_map::Entry::Occupied(known) => known.into_mut().as_mut(),
            btree_map::Entry::Vacant(place) => place.insert(Job::load(self.transaction, id)?).as_mut(),
        })
    }

    /// Adds to a letter's history. The row is still to be saved.
    pub fn note(&self, record: &mut Record, what: Happening) -> Result<()> {
        self.add_event(record, &Event { time: time(self.now), what })
    }

    pub fn add_event(&self, record: &mut Record, event: &Event) -> Result<()> {
        self.insert_event(record, record.events + 1, event)
    }

    /// Before the row comes to tell of another death.
    pub fn write_out_death(&mut self, record: &mut Record) -> Result<()> {
        if !std::mem::take(&mut record.implies_death) {
            return Ok(());
        }
        let death = record.death(&self.key(record)?);
        self.insert_event(record, 0, &death)
    }

    fn insert_event(&self, record: &mut Record, number: u32, event: &Event) -> Result<()> {
        record.events += 1;
        let event = serde_json::to_string(event)?;
        self.transaction.execute("INSERT INTO events VALUES (?1, ?2, ?3)", values![record.id, number, event])
    }

    /// The letter thereby leaves every selection that was made before.
    pub fn save(&mut self, record: &mut Record) -> Result<()> {
        (record.revision, record.changed_at) = (self.revision, self.now);
        record.write(self.transaction)?;
        if record.stored.is_none_or(|(cause, _)| cause != record.cause) {
            self.placing.count(record.cause);
        }
        self.uncount(record);
        self.tally(record.cause).by_state[record.state as usize] += 1;
        record.stored = Some((record.cause, record.state));
        Ok(())
    }

    pub fn delete(&mut self, records: &[Record]) -> Result<()> {
        record::delete(self.transaction, records.iter().map(|record| record.id))?;
        records.iter().for_each(|record| self.uncount(record));
        Ok(())
    }

    fn uncount(&mut self, record: &Record) {
        if let Some((cause, state)) = record.stored {
            self.tally(cause).by_state[state as usize] -= 1;
        }
    }

    pub fn finish(self) -> Result<()> {
        let Self { transaction, now, .. } = self;
        for (cause, tally) in &self.tallies {
            let Tally { by_state: [waiting, sent, review, discarded], deaths, retries, replays, letters, .. } = tally;
            let sql = "UPDATE causes SET waiting = waiting + ?2, sent = sent + ?3, review = review + ?4,
                       discarded = discarded + ?5, deaths = deaths + ?6, retries = retries + ?7, replays = replays + ?8,
                       last_seen = coalesce(?9, last_seen), new_letters = new_letters + ?10 WHERE id = ?1";
            let seen = (*deaths > 0).then_some(now);
            transaction.execute(
                sql,
                values![cause, waiting, sent, review, discarded, deaths, retries, replays, seen, tally.new_letters],
            )?;
            if deaths + retries + replays > 0 {
                let sql = "INSERT INTO activity VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (minute, cause) DO UPDATE SET
                           deaths = activity.deaths + ?3, retries = activity.retries + ?4, replays = activity.replays + ?5,
                           letters = activity.letters + ?6";
                transaction.execute(sql, values![now / 60_000, cause, deaths, retries, replays, letters])?;
            }
        }
        for mut job in self.jobs.into_values().flatten() {
            job.advance(now);
            job.store(transaction)?;
        }
        if !self.placing.finish(transaction, self.revision)? && self.tallies.is_empty() {
            return Ok(());
        }
        groups::follow_deaths(transaction, &self.tallies)?;
        transaction
            .execute("UPDATE counters SET revision = ?1, last_letter = ?2", values![self.revision, self.last_letter])
    }
}
