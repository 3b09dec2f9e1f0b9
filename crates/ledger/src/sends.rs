//! Retries, replays and forwards, from when they are planned until the broker has answered.
//!
//! A desk claims what is due by putting its `due` off. If the desk dies, that time comes, and any desk sends the letter
//! again under the same id.

use std::collections::HashMap;
use std::time::Duration;

use restante_amqp::Message;
use serde::{Deserialize, Serialize};

use crate::changes::Changes;
use crate::database::{Fields, list, millis, storable, values};
use crate::error::Result;
use crate::record::{self, CLAIMED, Record};
use crate::{CauseKey, Happening, Ledger, LetterId, Origin, Reason, SendId, SendKind, State, letters};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Where it died or, for a scheduled message with no route, the exchange that had none.
    Source,
    Queue(String),
    /// Without a routing key, the message keeps its own.
    Exchange {
        exchange: String,
        routing_key: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Send {
    pub id: SendId,
    pub kind: SendKind,
    pub target: Target,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<i64>,
    /// How often it was put off.
    #[serde(default)]
    pub refusals: u32,
}

impl Send {
    pub fn new(kind: SendKind, target: Target) -> Self {
        Self { id: SendId::random(), kind, target, job: None, refusals: 0 }
    }
}

/// A letter that this desk is to send now.
#[derive(Clone, Debug)]
pub struct Claim {
    pub letter: LetterId,
    pub send: SendId,
    pub kind: SendKind,
    pub target: Target,
    pub cause: CauseKey,
    pub origin: Origin,
    pub message: Message,
    pub is_source_verified: bool,
    /// It was edited or imported, so it is no longer what its publisher wrote.
    pub is_altered: bool,
    pub refusals: u32,
}

#[derive(Clone, Debug)]
pub enum SendOutcome {
    Confirmed,
    /// It goes to review, with this as its problem.
    Failed(String),
    /// The broker refused it, and may take it after this long.
    Refused(Duration),
    /// It may or may not have arrived, and is due again at once.
    Unknown,
}

impl Ledger {
    /// For each virtual host with sends: how long until the next is due, in milliseconds. Negative if it is overdue.
    pub async fn next_sends(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT vhost, (SELECT min(due) FROM letters WHERE vhost = hosts.vhost AND due IS NOT NULL)
                   FROM (SELECT DISTINCT vhost FROM causes WHERE waiting > 0) AS hosts";
        self.read(|transaction| {
            let read = |mut row: Fields| Ok(Some(row.text().into()).zip(row.optional_number()));
            let hosts = transaction.rows(sql, &[], read)?.into_iter().flatten();
            Ok(hosts.map(|(vhost, due)| (vhost, due - transaction.now())).collect())
        })
        .await
    }

    /// How long the most overdue send has been due.
    pub async fn most_overdue(&self) -> Result<Duration> {
        let earliest = self.next_sends().await?.into_iter().map(|(_, wait)| wait).min().unwrap_or_default();
        Ok(Duration::from_millis(earliest.min(0).unsigned_abs()))
    }

    /// Up to `limit` sends that are due, the earliest first. No other desk takes them for `lease`.
    /// Those that are damaged go to review instead, so there may be more to claim even if it returns none.
    pub async fn claim(&self, vhost: &str, limit: u32, lease: Duration) -> Result<Vec<Claim>> {
        let vhost = vhost.to_owned();
        self.change(move |changes| {
            let transaction = changes.transaction;
            let sql = "SELECT id FROM letters WHERE vhost = ?1 AND due <= ?2 ORDER BY due, id LIMIT ?3";
            let due = transaction
                .rows(sql, values![vhost, transaction.now(), limit], |mut row| Ok(LetterId(row.number())))?;
            let mut records = Record::load_all(transaction, due)?;
            records.sort_by_key(|record| record.due);
            record::keep_a_load(&mut records);
            let contents = letters::contents(transaction, &mut records)?;
            let (mut claims, mut damaged) = (Vec::new(), Vec::new());
            for (record, (cause, message, _)) in records.into_iter().zip(contents) {
                let Some(send) = record.send.clone().filter(|_| record.damage.is_none()) else {
                    damaged.push(record);
                    continue;
                };
                claims.push(Claim {
                    letter: record.id,
                    send: send.id,
                    kind: send.kind,
                    target: send.target,
                    cause,
                    origin: record.origin,
                    message,
                    is_source_verified: record.is_source_verified,
                    is_altered: record.is_edited || record.is_imported,
                    refusals: send.refusals,
                });
            }
            changes.set_aside(damaged)?;
            let ids = list(claims.iter().map(|claim| claim.letter.0));
            let sql = format!("UPDATE letters SET due = ?1, flags = flags | {CLAIMED} WHERE id IN ({ids})");
            transaction.execute(&sql, values![transaction.now() + millis(lease)]).map(|()| claims)
        })
        .await
    }

    /// For a broker that is slow to confirm.
    pub async fn extend_claims(&self, letters: Vec<LetterId>, lease: Duration) -> Result<()> {
        let ids = list(letters.into_iter().map(|id| id.0));
        let sql = format!("UPDATE letters SET due = ?1 WHERE id IN ({ids}) AND flags & {CLAIMED} <> 0");
        self.write(move |transaction| transaction.execute(&sql, values![transaction.now() + millis(lease)])).await
    }

    /// For the only desk of a ledger, at its start: what it had claimed need not wait for the lease to end.
    pub async fn abandon_claims(&self, lease: Duration) -> Result<()> {
        let sql = format!(
            "UPDATE letters SET due = ?1 WHERE vhost IN (SELECT vhost FROM causes WHERE waiting > 0)
             AND due BETWEEN ?1 AND ?2 AND flags & {CLAIMED} <> 0"
        );
        self.write(move |transaction| {
            transaction.execute(&sql, values![transaction.now(), transaction.now() + millis(lease)])
        })
        .await
    }

    /// An outcome is ignored if its letter has moved on, as when it has died again already.
    pub async fn conclude(&self, outcomes: Vec<(LetterId, SendId, SendOutcome)>) -> Result<()> {
        self.change(move |changes| {
            let records = Record::load_all(changes.transaction, outcomes.iter().map(|(letter, ..)| *letter))?;
            let mut records: HashMap<_, _> = records.into_iter().map(|record| (record.id, record)).collect();
            for (letter, id, outcome) in outcomes {
                if let Some(record) = records.get_mut(&letter)
                    && record.state == State::Waiting
                    && record.send.as_ref().is_some_and(|send| send.id == id)
                {
                    changes.conclude(record, outcome)?;
                }
            }
            Ok(())
        })
        .await
    }
}

impl Record {
    pub fn plan(&mut self, send: Send, due: i64) {
        (self.state, self.send, self.due, self.problem) = (State::Waiting, Some(send), Some(due), None);
        self.is_claimed = false;
    }

    fn end_wait(&mut self, state: State) {
        (self.state, self.due, self.is_claimed) = (state, None, false);
    }
}

impl Changes<'_> {
    fn conclude(&mut self, record: &mut Record, outcome: SendOutcome) -> Result<()> {
        match outcome {
            SendOutcome::Confirmed => self.confirm(record)?,
            SendOutcome::Failed(problem) => self.fail(record, storable(&problem))?,
            SendOutcome::Refused(wait) => {
                record.send.iter_mut().for_each(|send| send.refusals += 1);
                (record.due, record.is_claimed) = (Some(self.now + millis(wait)), false);
                return record.write(self.transaction);
            }
            SendOutcome::Unknown => {
                (record.due, record.is_claimed) = (Some(self.now), false);
                return record.write(self.transaction);
            }
        }
        self.save(record)
    }

    fn confirm(&mut self, record: &mut Record) -> Result<()> {
        let Some(Send { id: send_id, kind, target, job, .. }) = record.send.clone() else { return Ok(()) };
        record.end_wait(State::Sent);
        match kind {
            SendKind::Retry => {
                record.attempts += 1;
                self.tally(record.cause).retries += 1;
            }
            SendKind::Replay => {
                record.replays += 1;
                self.tally(record.cause).replays += 1;
            }
            SendKind::Forward => {}
        }
        let user = self.job(job)?.map(|job| job.count_sent());
        let to = target.describe(&self.key(record)?, &record.origin);
        self.note(record, Happening::Sent { kind, send_id, to, user })
    }

    /// The letter is then in review, and still to be saved.
    pub fn fail(&mut self, record: &mut Record, problem: String) -> Result<()> {
        record.end_wait(State::Review);
        let Some(Send { kind, job, .. }) = record.send.take() else { return Ok(()) };
        if let Some(job) = self.job(job)? {
            job.count_failed(&problem);
        }
        record.problem = Some(problem.clone());
        self.note(record, Happening::NotSent { kind, problem })
    }

    /// Ends the send of a letter that has died again, which may be known before the broker's confirm is.
    pub fn came_back(&mut self, record: &mut Record) -> Result<()> {
        if record.state == State::Waiting {
            self.confirm(record)?;
        }
        let Some(send) = record.send.take() else { return Ok(()) };
        record.answered = Some(send.id);
        if let Some(job) = self.job(send.job)? {
            job.count_died_again();
        }
        Ok(())
    }

    /// Gives up a send that has not been made. The letter is then in review, and still to be saved.
    pub fn withdraw(&mut self, record: &mut Record) -> Result<()> {
        if record.state != State::Waiting {
            return Ok(());
        }
        record.end_wait(State::Review);
        if let Some(job) = self.job(record.send.take().and_then(|send| send.job))? {
            job.count_withdrawn();
        }
        Ok(())
    }
}

impl Target {
    /// Where a letter with this cause goes, for people.
    pub fn describe(&self, cause: &CauseKey, origin: &Origin) -> String {
        let text = |bytes: &[u8]| storable(&String::from_utf8_lossy(bytes));
        let routed = |exchange: &str, key: String| match exchange {
            "" => key,
            _ => format!("exchange {exchange} with key {key}"),
        };
        match (self, &cause.queue, &origin.exchange) {
            (Self::Source, Some(queue), _) | (Self::Queue(queue), ..) => queue.clone(),
            (Self::Source, None, Some(exchange)) if cause.reason == Reason::Unroutable => {
                routed(&text(exchange), text(&origin.routing_key))
            }
            (Self::Source, None, _) => "an unknown queue".into(),
            (Self::Exchange { exchange, routing_key }, ..) => {
                routed(exchange, routing_key.clone().unwrap_or_else(|| text(&origin.routing_key)))
            }
        }
    }
}
