//! Letters that are no longer as they were stored.
//!
//! Reading a letter never fails for its damage, so one bad row holds up no other. The reader gets what is left, with
//! `Record::damage` set. A claim and [`Ledger::check_letters`] store that mark, and a marked letter is never sent.

use crate::changes::Changes;
use crate::database::{Transaction, values};
use crate::error::Result;
use crate::ledger::Length;
use crate::record::{self, Record, VISIBLE};
use crate::replays::recount_sends;
use crate::{
    CauseKey, Entry, Ledger, LetterId, Reason, SCHEDULED_PREFIX, State, causes, checksum, letters, scheduled, schema,
};

pub const BAD_MESSAGE: &str = "its message fails its checksum";
pub const NO_MESSAGE: &str = "its message is missing";
pub const BAD_ORIGINAL: &str = "the message that it had before its first edit fails its checksum";
pub const BAD_HISTORY: &str = "its history cannot be read";
pub const BAD_ROW: &str = "its state or its planned send cannot be read";
pub const NO_CAUSE: &str = "its cause is missing";
pub const IMPORTED: &str = "it was damaged before it was exported";

/// The desk's own dead-letter queue. Its permissions apply to a letter that names no other.
const OWN_QUEUE: &str = "restante.dead-letters";
/// How many damaged letters and scheduled messages a check names.
const NAMED: usize = 1000;

/// What reading every letter and scheduled message has found.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct Checked {
    pub letters: u64,
    pub scheduled: u64,
    /// A sentence for each of the first 1,000 that are damaged, and one that counts the rest.
    pub damaged: Vec<String>,
}

/// For a damaged letter whose queue is not known.
pub fn cause(vhost: &str, reason: Reason, text: &str) -> CauseKey {
    CauseKey {
        vhost: vhost.into(),
        queue: None,
        reason,
        text: text.into(),
        signature: String::new(),
        taken_from: OWN_QUEUE.into(),
        unrouted: None,
    }
}

pub fn problem(damage: &str) -> String {
    format!("it is damaged, and will never be sent: {damage}")
}

impl Ledger {
    /// Reads every letter and scheduled message, and changes nothing.
    pub async fn check(&self) -> Result<Checked> {
        self.read_for(Length::Whole, check).await
    }

    /// Reads the next few letters whole, and sets aside those that are damaged. Returns the last, or `None` at the end.
    pub async fn check_letters(&self, after: Option<LetterId>) -> Result<Option<LetterId>> {
        let batch = self.read(move |transaction| letters::next_batch(transaction, after)).await?;
        let is_new = |record: &&Record| record.damage.is_some() && !record.is_set_aside && !record.is_claimed;
        let found: Vec<_> = batch.iter().map(|(record, _)| record).filter(is_new).map(|record| record.id).collect();
        if !found.is_empty() {
            self.change(move |changes| {
                let mut records = Record::load_all(changes.transaction, found)?;
                letters::entries(changes.transaction, &mut records)?;
                records.retain(|record| is_new(&record));
                changes.set_aside(records)
            })
            .await?;
        }
        Ok(batch.last().map(|(record, _)| record.id))
    }
}

impl Changes<'_> {
    /// Stores the damage of each. One that was waiting goes to review.
    pub fn set_aside(&mut self, records: Vec<Record>) -> Result<()> {
        let mut are_counts_wrong = false;
        for mut record in records {
            let damage = record.damage.clone().unwrap_or_default();
            if !record.is_set_aside {
                tracing::error!(letter = %record.id, "a letter is damaged, and will never be sent: {damage}");
                let key = self.key(&record)?;
                let cause = self.cause(&key)?;
                are_counts_wrong |= std::mem::replace(&mut record.cause, cause) != cause || damage == BAD_ROW;
            }
            if record.state == State::Waiting {
                self.fail(&mut record, problem(&damage))?;
                self.save(&mut record)?;
            } else {
                record.due = None;
                record.write(self.transaction)?;
            }
        }
        if are_counts_wrong { self.recount() } else { Ok(()) }
    }

    /// A damaged row no longer says which cause and which replay counted it.
    pub fn recount(&mut self) -> Result<()> {
        self.forget_state_tallies();
        causes::recount(self.transaction)?;
        recount_sends(self)
    }
}

/// Every letter that is damaged, whether or not it has been set aside.
fn visit_damaged(transaction: &dyn Transaction, mut each: impl FnMut(Record, Entry) -> Result<()>) -> Result<()> {
    let mut after = None;
    loop {
        let batch = letters::next_batch(transaction, after)?;
        let Some((last, _)) = batch.last() else { return Ok(()) };
        after = Some(last.id);
        batch.into_iter().filter(|(record, _)| record.damage.is_some()).try_for_each(|(it, entry)| each(it, entry))?;
    }
}

/// Changes nothing. A ledger of an earlier format has no checksums, and is only counted.
pub fn check(transaction: &dyn Transaction) -> Result<Checked> {
    let count =
        |table| transaction.number(&format!("SELECT count(*) FROM {table}"), &[]).map(|it| it.unwrap_or(0) as u64);
    let (letters, damaged) = match schema::version(transaction)? == schema::VERSION {
        true => (count(format!("letters WHERE {VISIBLE}"))?, find_all(transaction)?),
        false => (count("letters".into())?, Vec::new()),
    };
    Ok(Checked { letters, scheduled: count("scheduled".into())?, damaged })
}

fn find_all(transaction: &dyn Transaction) -> Result<Vec<String>> {
    let (mut found, mut more) = (Vec::new(), 0);
    let mut add = |sentence| if found.len() < NAMED { found.push(sentence) } else { more += 1 };
    visit_damaged(transaction, |Record { id, damage, .. }, _| {
        add(format!("letter {id} is damaged: {}", damage.unwrap_or_default()));
        Ok(())
    })?;
    for id in scheduled::find_damaged(transaction)? {
        add(format!("scheduled message {SCHEDULED_PREFIX}{id} is damaged: it fails its checksum"));
    }
    found.extend((more > 0).then(|| format!("{more} more letters and scheduled messages are damaged")));
    Ok(found)
}

/// For a repair. A letter whose message is sound is kept, without its damaged parts. Leaves the counts to the caller.
pub fn drop_all(transaction: &dyn Transaction) -> Result<()> {
    visit_damaged(transaction, |mut record, Entry { message, original, history, .. }| {
        if checksum::of_letter(&record.origin, &message) != record.checksum {
            return record::delete(transaction, [record.id]);
        }
        if original.as_ref().map(checksum::of_original) != record.original_checksum {
            record.original_checksum = None;
            transaction.execute("DELETE FROM originals WHERE letter = ?1", values![record.id])?;
        }
        transaction.execute("DELETE FROM events WHERE letter = ?1", values![record.id])?;
        (record.events, record.implies_death) = (0, false);
        let changes = Changes::begin(transaction)?;
        history.iter().try_for_each(|event| changes.add_event(&mut record, event))?;
        record.state = if record.state == State::Waiting { State::Review } else { record.state };
        (record.send, record.due, record.is_claimed) = (None, None, false);
        record.problem = record.damage.take().map(|damage| format!("it was repaired, after this damage: {damage}"));
        record.write(transaction)
    })?;
    let delete = |id: i64| transaction.execute("DELETE FROM scheduled WHERE id = ?1", values![id]);
    scheduled::find_damaged(transaction)?.into_iter().try_for_each(delete)
}
