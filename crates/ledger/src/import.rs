//! Taking in letters that another ledger exported, or that another tool dumped.
//!
//! An import stores them a few at a time, so that other work goes on. They bear its mark, are in no count, and every
//! query leaves them out. Its last transaction shows them all at once. One import runs at a time, under a lease, and
//! whoever finds that the lease has ended deletes its letters.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use restante_amqp::Message;
use ring::digest;

use crate::changes::Changes;
use crate::database::{Transaction, list, storable, time, values};
use crate::error::{Error, Result};
use crate::ledger::{Length, blocking};
use crate::record::{self, IMPORTED, LOAD_BYTES, Record};
use crate::redelivery::lasting_properties;
use crate::{Act, Arrival, CauseId, CauseKey, Entry, Event, Happening, Ledger, LetterId, State, damage};

/// In one transaction, so that intake never waits long.
const BATCH_LETTERS: usize = 500;
const LEASE_MS: i64 = 20_000;
/// How often an import that waits for another looks whether that has ended.
const WAIT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Imported {
    pub imported: u64,
    /// Letters that are in the ledger already. They are left as they are.
    pub already_there: u64,
}

pub enum Incoming {
    /// It is known by its id.
    Exported(Box<Entry>),
    /// It is known by its bytes, and by how many equal messages came before it in the import.
    Dumped(Box<Arrival>),
}

impl From<Entry> for Incoming {
    fn from(entry: Entry) -> Self {
        Self::Exported(entry.into())
    }
}

impl From<Arrival> for Incoming {
    fn from(arrival: Arrival) -> Self {
        Self::Dumped(arrival.into())
    }
}

impl Incoming {
    fn bytes(&self) -> usize {
        let (message, original) = match self {
            Self::Exported(entry) => (&entry.message, entry.original.as_ref()),
            Self::Dumped(arrival) => (&arrival.message, None),
        };
        original.into_iter().chain([message]).map(|it| it.properties.len() + it.body.len()).sum()
    }
}

trait Entries: Iterator<Item = std::result::Result<Incoming, String>> + Send + 'static {}
impl<T: Iterator<Item = std::result::Result<Incoming, String>> + Send + 'static> Entries for T {}

/// An import that is under way.
#[derive(Default)]
struct Import {
    mark: i64,
    counts: Imported,
    by_cause: BTreeMap<CauseId, [i64; 4]>,
    /// The fingerprints of the letters from earlier dumps. They are read when the first dumped message comes.
    dumped_before: Option<HashSet<i64>>,
    /// How many dumped messages have had each digest.
    equals: HashMap<i64, i64>,
}

impl Ledger {
    /// Takes all, or none if one of them is an error. `entries` may block. A waiting letter goes to review.
    /// Once begun, it runs to its end even if the caller goes away.
    pub async fn import(
        &self,
        entries: impl Iterator<Item = std::result::Result<impl Into<Incoming>, String>> + Send + 'static,
        act: Act,
    ) -> Result<Imported> {
        let (ledger, mark) = (self.clone(), -fastrand::i64(1..1 << 47));
        let work = tokio::spawn(async move {
            let outcome = ledger.run_import(mark, entries.map(|entry| entry.map(Into::into)), act).await;
            if outcome.is_err() {
                // If this fails too, the lease ends.
                let sql = "UPDATE imports SET until = 0 WHERE mark = ?1";
                ledger.write_even_if_full(1, move |it, _| it.execute(sql, values![mark])).await.ok();
                ledger.tidy().await.ok();
            }
            outcome
        });
        work.await.map_err(|error| Error::Unavailable(error.to_string()))?
    }

    async fn run_import(&self, mark: i64, mut entries: impl Entries, act: Act) -> Result<Imported> {
        while !self.write(move |transaction| begin(transaction, mark)).await? {
            self.undo_dead_import().await?;
            tokio::time::sleep(WAIT).await;
        }
        let mut import = Import { mark, ..Import::default() };
        loop {
            let (batch, rest) = blocking(move || Ok((next_batch(&mut entries)?, entries))).await?;
            let user = act.user.clone();
            entries = rest;
            if batch.is_empty() {
                return self.change(move |changes| import.finish(changes, &act)).await;
            }
            if import.dumped_before.is_none() && batch.iter().any(|it| matches!(it, Incoming::Dumped(_))) {
                import.dumped_before = Some(self.read_for(Length::Whole, imported_fingerprints).await?);
            }
            import = self.change(move |changes| import.store(changes, batch, &user).map(|()| import)).await?;
        }
    }

    /// Deletes all that an import has stored which failed, or whose desk has died.
    pub(crate) async fn undo_dead_import(&self) -> Result<()> {
        let dead = "SELECT mark FROM imports WHERE finished IS NULL AND until < ?1";
        let Some(mark) = self.read(|it| it.number(dead, values![it.now()])).await? else { return Ok(()) };
        let stop = "UPDATE imports SET until = 0 WHERE mark = ?1 AND finished IS NULL AND until < ?2 RETURNING began";
        let stopped = self.write_even_if_full(1, move |it, _| it.number(stop, values![mark, it.now()]));
        let (Some(began), mut after) = (stopped.await?, -1_i64) else { return Ok(()) };
        loop {
            let sql = "SELECT id FROM letters WHERE id > ?1 AND revision = ?2 ORDER BY id LIMIT ?3";
            let find = move |it: &dyn Transaction| {
                it.rows(sql, values![after, mark, BATCH_LETTERS as u64], |mut row| Ok(row.number()))
            };
            let ids = self.read_for(Length::Whole, find).await?;
            if ids.is_empty() {
                return self.write_even_if_full(1, move |transaction, _| forget(transaction, mark, began)).await;
            }
            after = self.write_even_if_full(ids.len(), move |it, amount| delete(it, mark, &ids[..amount])).await?;
        }
    }
}

fn next_batch(entries: &mut impl Entries) -> Result<Vec<Incoming>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_LETTERS
        && bytes < LOAD_BYTES as usize
        && let Some(entry) = entries.next().transpose().map_err(Error::Refused)?
    {
        bytes += entry.bytes();
        batch.push(entry);
    }
    Ok(batch)
}

/// A letter from an export has none.
fn imported_fingerprints(transaction: &dyn Transaction) -> Result<HashSet<i64>> {
    let sql = format!("SELECT fingerprint FROM letters WHERE (flags & {IMPORTED}) <> 0 AND fingerprint <> 0");
    Ok(HashSet::from_iter(transaction.rows(&sql, &[], |mut row| Ok(row.number()))?))
}

/// The same for a message however often it was delivered. A CRC would take some different messages for equal.
fn digest(Arrival { message, cause, .. }: &Arrival) -> i64 {
    let (mut digest, properties) = (digest::Context::new(&digest::SHA256), lasting_properties(message));
    for part in [cause.vhost.as_bytes(), &message.exchange, &message.routing_key, &properties, &message.body] {
        digest.update(&(part.len() as u64).to_be_bytes());
        digest.update(part);
    }
    digest.finish().as_ref()[..8].iter().fold(0, |number, &byte| number << 8 | i64::from(byte))
}

/// False while there is another.
fn begin(transaction: &dyn Transaction, mark: i64) -> Result<bool> {
    if transaction.number("SELECT mark FROM imports WHERE finished IS NULL", &[])?.is_some() {
        return Ok(false);
    }
    let (sql, now) = ("INSERT INTO imports (mark, began, until) VALUES (?1, ?2, ?3)", transaction.now());
    transaction.execute(sql, values![mark, now, now + LEASE_MS]).map(|()| true)
}

/// Returns the last of `ids`.
fn delete(transaction: &dyn Transaction, mark: i64, ids: &[i64]) -> Result<i64> {
    // Another desk may have been first, and the next import may have the same letters.
    let sql = format!("SELECT id FROM letters WHERE id IN ({}) AND revision = ?1", list(ids.iter().copied()));
    record::delete(transaction, transaction.rows(&sql, values![mark], |mut row| Ok(LetterId(row.number())))?)?;
    Ok(ids.last().copied().unwrap_or(i64::MAX))
}

/// With the causes that only it had.
fn forget(transaction: &dyn Transaction, mark: i64, began: i64) -> Result<()> {
    if transaction.number("DELETE FROM imports WHERE mark = ?1 RETURNING mark", values![mark])?.is_none() {
        return Ok(());
    }
    let sql = "DELETE FROM causes WHERE first_seen >= ?1 AND deaths + waiting + sent + review + discarded = 0";
    transaction.execute(sql, values![began])
}

impl Import {
    fn renew_lease(&self, changes: &Changes) -> Result<()> {
        let sql = "UPDATE imports SET until = ?2 WHERE mark = ?1 AND until > 0 RETURNING mark";
        let renewed = changes.transaction.number(sql, values![self.mark, changes.now + LEASE_MS])?;
        let undone = || Error::Unavailable("the import stood still for too long, and nothing was imported".into());
        renewed.map(drop).ok_or_else(undone)
    }

    fn store(&mut self, changes: &mut Changes, batch: Vec<Incoming>, user: &str) -> Result<()> {
        self.renew_lease(changes)?;
        let ids =
            batch.iter().filter_map(|it| if let Incoming::Exported(it) = it { Some(it.letter.id.0) } else { None });
        let sql = format!("SELECT id FROM letters WHERE id IN ({})", list(ids));
        let mut known = HashSet::<_>::from_iter(changes.transaction.rows(&sql, &[], |mut row| Ok(row.number()))?);
        for incoming in batch {
            let added = match incoming {
                Incoming::Exported(entry) => {
                    let id = entry.letter.id;
                    if id.is_from_the_future(time(changes.now)) {
                        return Err(Error::Refused(format!("the id of letter {id} is from the future")));
                    }
                    known.insert(id.0).then(|| add(changes, *entry, user))
                }
                Incoming::Dumped(arrival) => self
                    .fingerprint_if_new(&arrival)
                    .map(|fingerprint| add_dumped(changes, *arrival, fingerprint, user)),
            };
            let Some(record) = added.transpose()? else {
                self.counts.already_there += 1;
                continue;
            };
            let record = Record { revision: self.mark, changed_at: changes.now, ..record };
            record.write(changes.transaction)?;
            // This has the counters stored, so that no new letter gets its id.
            changes.stamp(&record);
            changes.placing.count(record.cause);
            self.by_cause.entry(record.cause).or_default()[record.state as usize] += 1;
            self.counts.imported += 1;
        }
        Ok(())
    }

    fn fingerprint_if_new(&mut self, arrival: &Arrival) -> Option<i64> {
        let digest = digest(arrival);
        let earlier = self.equals.entry(digest).or_default();
        let fingerprint = digest.wrapping_add(std::mem::replace(earlier, *earlier + 1));
        self.dumped_before.as_ref().is_none_or(|known| !known.contains(&fingerprint)).then_some(fingerprint)
    }

    fn finish(self, changes: &mut Changes, act: &Act) -> Result<Imported> {
        self.renew_lease(changes)?;
        let act = act
            .clone()
            .at_sources(crate::causes::Keys::load(changes.transaction, self.by_cause.keys().copied())?.all());
        self.by_cause.into_iter().for_each(|(cause, counts)| changes.tally(cause).by_state = counts);
        let sql = "UPDATE imports SET finished = ?2 WHERE mark = ?1";
        changes.transaction.execute(sql, values![self.mark, changes.revision])?;
        act.record(changes.transaction, self.counts.imported).map(|_| self.counts)
    }
}

/// Stores all of a letter but for its row.
fn add(
    changes: &mut Changes,
    Entry { letter, cause, origin, message, original, history, .. }: Entry,
    user: &str,
) -> Result<Record> {
    let optional = |text: Option<String>| text.as_deref().map(storable);
    let cause = CauseKey {
        vhost: storable(&cause.vhost),
        queue: optional(cause.queue),
        reason: cause.reason,
        text: storable(&cause.text),
        signature: storable(&cause.signature),
        taken_from: storable(&cause.taken_from),
        unrouted: optional(cause.unrouted),
    };
    changes.adopt_id(letter.id);
    // The counts have room to rise.
    let count = |count: u32| count.min(u32::MAX / 2);
    let mut record = Record {
        state: if letter.state == State::Waiting { State::Review } else { letter.state },
        died_at: letter.died_at.as_millisecond(),
        error: optional(letter.error),
        problem: optional(letter.problem),
        framework: optional(letter.framework),
        attempts: count(letter.attempts),
        replays: count(letter.replays),
        deaths: count(letter.deaths),
        is_edited: original.is_some(),
        is_imported: true,
        damage: letter.damaged.then(|| damage::IMPORTED.into()),
        // Whoever imports it may write to its queue.
        is_source_verified: letter.source_verified && cause.queue.is_some(),
        repeat_of: letter.repeat_of,
        ..Record::new(letter.id, changes.cause(&cause)?, cause.vhost, origin)
    };
    changes.restore(&mut record, &message, original.as_ref(), &history)?;
    changes.note(&mut record, Happening::Imported { user: user.into() })?;
    Ok(record)
}

/// Like [`add`], for a message that has never been a letter.
fn add_dumped(changes: &mut Changes, arrival: Arrival, fingerprint: i64, user: &str) -> Result<Record> {
    let Arrival { message, cause, origin, died_at, error, framework, is_source_verified, .. } = arrival;
    let mut record = Record {
        died_at: died_at.map_or(changes.now, |at| at.as_millisecond().min(changes.now)),
        error,
        framework: framework.map(Into::into),
        deaths: 1,
        implies_death: true,
        is_imported: true,
        is_source_verified,
        fingerprint,
        ..Record::new(changes.new_id(), changes.cause(&cause)?, cause.vhost, origin)
    };
    record.put_message(changes.transaction, &message)?;
    changes.note(&mut record, Happening::Imported { user: user.into() })?;
    Ok(record)
}

impl Changes<'_> {
    /// Stores all that belongs to a letter from another ledger, but for its row.
    pub fn restore(
        &self,
        record: &mut Record,
        message: &Message,
        original: Option<&Message>,
        history: &[Event],
    ) -> Result<()> {
        record.put_message(self.transaction, message)?;
        original.into_iter().try_for_each(|first| record.put_original(self.transaction, first))?;
        history.iter().try_for_each(|event| self.add_event(record, event))
    }
}
