//! Joining error notes with their letters, in either order.
//!
//! Whichever comes first waits in the table `error_notes`. A letter waits there only if its queue has lately had a
//! note, so other queues pay one query a batch, and letters need no index by `message_id`.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::Arc;
use std::time::Duration;

use restante_analysis::cause::note::{self, ErrorNote};
use restante_analysis::masks::Masks;
use restante_analysis::own::LETTER_HEADER;

use crate::changes::Changes;
use crate::database::{Transaction, list, millis, values};
use crate::error::Result;
use crate::intake::Stored;
use crate::record::Record;
use crate::{Arrival, Facts, Fate, Ledger, LetterId, SendId, SendKind, State, Taken, letters};

const WAIT_MS: i64 = 3_600_000;
/// What waits is dropped once this much has come after it.
const ROOM_BYTES: i64 = 64 << 20;
const ROW_BYTES: usize = 64;
/// How many of a queue's letters its first note looks back over.
const EARLIER_LETTERS: i64 = 20_000;

/// The notes of a batch, and what it takes to apply them.
pub struct Noting {
    pub notes: Vec<ErrorNote>,
    /// Whether notes may name Celery's tasks.
    pub by_task_id: bool,
    /// The least wait before the retry of a letter whose note may still come.
    pub least_wait: Duration,
    pub masks: Arc<Masks>,
    /// The rules, for a letter that has got its error from a note.
    #[expect(clippy::type_complexity, reason = "it is named here alone")]
    pub decide: Box<dyn Fn(&Arrival, Facts) -> Fate + Send + Sync>,
}

enum Waiting {
    /// The name is a queue's, and it gets notes.
    Queue,
    Note(String),
    Letter {
        id: LetterId,
        revision: Option<i64>,
        at: i64,
    },
}

/// The rows that one batch needs.
pub struct Join<'a> {
    noting: &'a Noting,
    waiting: BTreeMap<String, Waiting>,
    changed: BTreeSet<String>,
}

fn name(vhost: &str, queue: Option<&str>, id: Option<&str>) -> String {
    serde_json::json!([vhost, queue, id]).to_string()
}

fn hash(name: &str) -> i64 {
    // FNV-1a. It is stored, and the standard library's hash may change with the compiler.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    (name.bytes().fold(0xcbf2_9ce4_8422_2325, step) >> 1) as i64
}

impl Ledger {
    pub(crate) async fn forget_error_notes(&self) -> Result<()> {
        let sql = "SELECT max(position) FROM error_notes WHERE at <= ?1";
        let Some(last) = self.read(|it| it.number(sql, values![it.now() - WAIT_MS])).await? else { return Ok(()) };
        let sql = "DELETE FROM error_notes WHERE position <= ?1 AND at <= ?2";
        self.write_even_if_full(1, move |it, _| it.execute(sql, values![last, it.now() - WAIT_MS])).await?;
        self.erase_soon();
        Ok(())
    }
}

/// Deletes the notes that wait under the ids of letters that are being deleted, such as a second note for one death.
pub fn forget_notes_for(changes: &mut Changes, records: &[Record]) -> Result<()> {
    if changes.transaction.number("SELECT max(position) FROM error_notes", &[])?.is_none() {
        return Ok(());
    }
    let mut hashes = Vec::new();
    for record in records.iter().filter(|record| record.message_id.is_some()) {
        hashes.push(hash(&name(&record.vhost, changes.key(record)?.queue.as_deref(), record.message_id.as_deref())));
    }
    changes.transaction.execute(&format!("DELETE FROM error_notes WHERE hash IN ({})", list(hashes)), &[])
}

/// The row of a letter that waits for a note holds its message's id.
pub fn forget_deleted_letters(transaction: &dyn Transaction) -> Result<()> {
    let sql =
        "DELETE FROM error_notes WHERE letter IS NOT NULL AND NOT EXISTS (SELECT 1 FROM letters WHERE id = letter)";
    transaction.execute(sql, &[])
}

impl<'a> Join<'a> {
    /// Gives the notes to the letters that wait for them, and reads the notes that wait for `arrivals`.
    pub fn begin<'b>(
        changes: &mut Changes,
        noting: &'a Noting,
        arrivals: impl Iterator<Item = &'b Arrival> + Clone,
        stored: &mut Stored,
    ) -> Result<Self> {
        let mut join = Self { noting, waiting: BTreeMap::new(), changed: BTreeSet::new() };
        let (transaction, arrivals) = (changes.transaction, arrivals.filter(|arrival| arrival.error.is_none()));
        let noted = BTreeSet::from_iter(noting.notes.iter().filter_map(|it| Some((&it.vhost, it.queue.as_ref()?))));
        let sources =
            BTreeSet::from_iter(arrivals.clone().filter_map(|it| Some((&it.cause.vhost, it.cause.queue.as_ref()?))));
        join.load(transaction, noted.union(&sources).map(|(vhost, queue)| name(vhost, Some(queue), None)).collect())?;
        for (vhost, queue) in noted {
            let of_queue = name(vhost, Some(queue), None);
            if !join.waiting.contains_key(&of_queue) {
                join.look_back(transaction, vhost, queue)?;
            }
            join.put(of_queue, Waiting::Queue);
        }

        let of_note = |note: &ErrorNote| name(&note.vhost, note.queue.as_deref(), Some(&note.id));
        let names = noting.notes.iter().map(of_note).chain(arrivals.flat_map(|arrival| join.names(arrival))).collect();
        join.load(transaction, names)?;
        for note in &noting.notes {
            match join.remove(of_note(note)) {
                Some(Waiting::Letter { id, revision, at }) => {
                    join.add_late(changes, note, (id, revision, at), stored)?
                }
                _ => join.put(of_note(note), Waiting::Note(note.text.clone())),
            }
        }
        Ok(join)
    }

    /// The arrival with its note, if it has one, and whether it waits for one. Until that comes, a letter that died
    /// `before` keeps the error of its last note, so that the same rule goes on counting its attempts.
    pub fn complete(
        &mut self,
        changes: &mut Changes,
        arrival: &Arrival,
        before: Option<&Record>,
    ) -> Result<(Option<Arrival>, bool)> {
        if arrival.error.is_some() {
            return Ok((None, false));
        }
        let names = self.names(arrival);
        let noted = || Arrival { is_noted: true, ..arrival.clone() };
        for name in &names {
            if let Some(Waiting::Note(text)) = self.waiting.get(name) {
                let mut noted = noted();
                noted.error =
                    note::apply(text, &arrival.message, &arrival.origin, &mut noted.cause, &self.noting.masks);
                self.remove(name.clone());
                return Ok((Some(noted), false));
            }
        }
        let mut again = None;
        if let Some(record) = before.filter(|record| record.is_noted)
            && record.message_id.as_deref().map(str::as_bytes) == arrival.message.properties().message_id
            && let cause = changes.key(record)?
            && (&cause.vhost, &cause.queue, cause.reason)
                == (&arrival.cause.vhost, &arrival.cause.queue, arrival.cause.reason)
        {
            let noted = again.insert(noted());
            (noted.cause.text, noted.cause.signature, noted.error) =
                (cause.text, cause.signature, record.error.clone());
        }
        Ok((again, !names.is_empty()))
    }

    /// `usual` is what the rules say without a note.
    pub fn decide(&self, noted: Option<&Arrival>, waits: bool, facts: Facts, usual: impl Fn(Facts) -> Fate) -> Fate {
        match noted.map_or_else(|| usual(facts), |arrival| (self.noting.decide)(arrival, facts)) {
            Fate::Retry { after } if waits && noted.is_none() => {
                Fate::Retry { after: after.max(self.noting.least_wait) }
            }
            fate => fate,
        }
    }

    pub fn wait_for_note(&mut self, changes: &Changes, arrival: &Arrival, taken: &Taken) {
        for name in self.names(arrival).into_iter().filter(|_| !taken.is_merged) {
            self.put(name, Waiting::Letter { id: taken.id, revision: Some(changes.revision), at: changes.now });
        }
    }

    pub fn finish(self, transaction: &dyn Transaction) -> Result<()> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let mut position = transaction.number("SELECT max(position) FROM error_notes", &[])?.unwrap_or_default();
        let changed = BTreeMap::from_iter(self.changed.iter().map(|name| (hash(name), name)));
        transaction
            .execute(&format!("DELETE FROM error_notes WHERE hash IN ({})", list(changed.keys().copied())), &[])?;
        for (hash, name) in changed {
            let (text, letter, revision, at) = match self.waiting.get(name) {
                None => continue,
                Some(Waiting::Queue) => (None, None, None, transaction.now()),
                Some(Waiting::Note(text)) => (Some(text), None, None, transaction.now()),
                Some(&Waiting::Letter { id, revision, at }) => (None, Some(id), revision, at),
            };
            position += (ROW_BYTES + name.len() + text.map_or(0, String::len)) as i64;
            let sql = "INSERT INTO error_notes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
            transaction.execute(sql, values![hash, name, at, position, text, letter, revision])?;
        }
        transaction.execute("DELETE FROM error_notes WHERE position < ?1", values![position - ROOM_BYTES])
    }

    /// Those under which a note for it could come.
    fn names(&self, Arrival { message, cause, .. }: &Arrival) -> Vec<String> {
        let of = |id| name(&cause.vhost, cause.queue.as_deref(), id);
        let has_notes = !self.waiting.is_empty() && self.waiting.contains_key(&of(None));
        let id = has_notes.then(|| str::from_utf8(message.properties().message_id?).ok()).flatten();
        let task = self.noting.by_task_id.then(|| note::task_id(message)).flatten();
        id.map(|id| of(Some(id))).into_iter().chain(task.map(|id| name(&cause.vhost, None, Some(id)))).collect()
    }

    fn put(&mut self, name: String, waiting: Waiting) {
        self.changed.insert(name.clone());
        self.waiting.insert(name, waiting);
    }

    fn remove(&mut self, name: String) -> Option<Waiting> {
        let waiting = self.waiting.remove(&name)?;
        self.changed.insert(name);
        Some(waiting)
    }

    fn load(&mut self, transaction: &dyn Transaction, names: Vec<String>) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let (hashes, oldest) = (list(names.iter().map(|name| hash(name))), transaction.now() - WAIT_MS);
        let sql = format!(
            "SELECT name, text, letter, revision, at FROM error_notes WHERE hash IN ({hashes}) AND at > {oldest}"
        );
        transaction.visit(&sql, &[], &mut |mut row| {
            let name = row.text().to_owned();
            let waiting = match (row.optional_text(), row.optional_number()) {
                (Some(text), _) => Waiting::Note(text.into()),
                (_, Some(id)) => {
                    Waiting::Letter { id: LetterId(id), revision: row.optional_number(), at: row.number() }
                }
                _ => Waiting::Queue,
            };
            self.waiting.entry(name).or_insert(waiting);
            Ok(true)
        })
    }

    /// Lets the letters wait that came before their queue's first note.
    fn look_back(&mut self, transaction: &dyn Transaction, vhost: &str, queue: &str) -> Result<()> {
        let sql = "SELECT id FROM causes WHERE vhost = ?1 AND queue = ?2 AND signature = ''";
        let causes = transaction.rows(sql, values![vhost, queue], |mut row| Ok(row.number()))?;
        if causes.is_empty() {
            return Ok(());
        }
        let sql = format!(
            "SELECT id, message_id, CASE WHEN events = 0 OR state = 0 THEN revision END, died_at FROM letters
             WHERE id IN (SELECT id FROM letters WHERE cause IN ({}) AND died_at > {} AND revision > 0
                          ORDER BY id DESC LIMIT {EARLIER_LETTERS})
             AND error IS NULL AND message_id IS NOT NULL ORDER BY id",
            list(causes),
            transaction.now() - WAIT_MS
        );
        transaction.visit(&sql, &[], &mut |mut row| {
            let (id, name) = (LetterId(row.number()), name(vhost, Some(queue), Some(row.text())));
            self.put(name, Waiting::Letter { id, revision: row.optional_number(), at: row.number() });
            Ok(true)
        })
    }

    /// For a letter that was stored `at` some time. The rules decide again, unless something has happened to it since.
    fn add_late(
        &self,
        changes: &mut Changes,
        note: &ErrorNote,
        (id, revision, at): (LetterId, Option<i64>, i64),
        stored: &mut Stored,
    ) -> Result<()> {
        let transaction = changes.transaction;
        let mut records = Vec::from_iter(Record::load(transaction, id)?);
        let contents = letters::contents(transaction, &mut records)?;
        let Some((mut record, (mut cause, message, _))) = records.into_iter().zip(contents).next() else {
            return Ok(());
        };
        if record.damage.is_some() || (record.error.is_some() && !record.is_noted) {
            return Ok(());
        }
        (record.error, record.is_noted) =
            (note::apply(&note.text, &message, &record.origin, &mut cause, &self.noting.masks), true);
        if !record.implies_death {
            let sql = r#"UPDATE events SET event = ?2 WHERE letter = ?1 AND number =
                         (SELECT max(number) FROM events WHERE letter = ?1 AND event LIKE '%"event":"died"%')"#;
            transaction.execute(sql, values![id, serde_json::to_string(&record.death(&cause))?])?;
        }
        let earlier = std::mem::replace(&mut record.cause, changes.cause(&cause)?);
        if earlier != record.cause {
            // Its counts move with it, or the letters of a muted cause would raise alerts.
            let is_first = i64::from(record.deaths == 1);
            let is_kept = record.state != State::Discarded
                && record.send.as_ref().is_none_or(|send| send.kind != SendKind::Forward);
            let is_new = is_first * i64::from(is_kept && at - record.died_at < 60_000);
            let sql =
                "UPDATE causes SET deaths = deaths - 1, new_letters = new_letters - ?2 WHERE id = ?1 AND deaths > 0";
            transaction.execute(sql, values![earlier, is_new])?;
            let sql = "UPDATE activity SET deaths = deaths - 1, letters = letters - ?3
                       WHERE minute = ?1 AND cause = ?2 AND deaths > 0 AND letters >= ?3";
            transaction.execute(sql, values![at / 60_000, earlier, is_first])?;
            let tally = changes.tally(record.cause);
            tally.deaths += 1;
            tally.letters += is_first;
            tally.new_letters += is_new;
            tally.note_death(Some(record.died_at));
        }

        let by_rule = record.send.as_ref().is_none_or(|send| matches!(send.kind, SendKind::Retry | SendKind::Forward));
        let is_untouched = revision == Some(record.revision) && record.state != State::Sent && !record.is_claimed;
        if is_untouched && by_rule && record.problem.is_none() {
            let is_forgotten = record.deaths == 1 && message.header(LETTER_HEADER).is_some();
            let age = Duration::from_millis((at - record.died_at).max(0) as u64);
            let facts = Facts { attempts: (!is_forgotten).then_some(record.attempts), age, was_waiting: false };
            let new = Arrival::new(message, cause, record.origin.clone());
            let arrival = Arrival { error: record.error.clone(), is_from_queue: true, ..new };
            let fate = match (self.noting.decide)(&arrival, facts) {
                Fate::Discard if record.state == State::Discarded => return changes.save(&mut record),
                Fate::Retry { after } => {
                    Fate::Retry { after: Duration::from_millis((at + millis(after) - changes.now).max(0) as u64) }
                }
                fate => fate,
            };
            let next = SendId::following(record.answered.map_or(id.0, |answered| answered.0));
            let send = record.send.as_ref().map_or(next, |send| send.id);
            changes.withdraw(&mut record)?;
            changes.follow(&mut record, fate, send, arrival.cause.guard())?;
            record.due.inspect(|due| stored.note_due(&record.vhost, Duration::from_millis((due - changes.now) as u64)));
        }
        changes.save(&mut record)
    }
}
