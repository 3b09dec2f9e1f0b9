//! Reading letters.

use std::collections::HashMap;

use bytes::Bytes;
use jiff::Timestamp;
use restante_amqp::Message;
use serde::{Deserialize, Serialize};

use crate::causes::Keys;
use crate::database::{Transaction, list, time};
use crate::error::Result;
use crate::record::{self, Record};
use crate::{CauseKey, Event, Ledger, LetterId, Order, Reason, Selection, State};

const SCAN_LETTERS: u64 = 500;

/// A dead letter, without its message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Letter {
    pub id: LetterId,
    pub state: State,
    pub reason: Reason,
    pub vhost: String,
    /// Where it died. Null if the message does not say.
    pub queue: Option<String>,
    /// Whether that queue was seen to feed the one that the letter was taken from. If not, it is looked at again
    /// before the letter goes back.
    pub source_verified: bool,
    /// The dead-letter queue that the desk took it from.
    pub taken_from: String,
    /// Retries so far.
    pub attempts: u32,
    pub replays: u32,
    pub deaths: u32,
    pub message_id: Option<String>,
    /// By which its queue first received it.
    pub exchange: Option<String>,
    pub routing_key: String,
    /// Null if the message has none.
    pub error: Option<String>,
    pub cause: String,
    pub cause_id: String,
    /// Why it could not be sent.
    pub problem: Option<String>,
    /// Why the built-in broker had no route for it.
    pub unrouted: Option<String>,
    pub framework: Option<String>,
    /// Of the body, in bytes.
    pub size: u64,
    /// The latest death.
    #[schema(value_type = String, format = DateTime)]
    pub died_at: Timestamp,
    /// When it entered its state.
    #[schema(value_type = String, format = DateTime)]
    pub changed_at: Timestamp,
    /// When it will be sent. Null while it is being sent.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub due: Option<Timestamp>,
    pub edited: bool,
    /// Another letter that may be the same message, taken twice because of a crash.
    pub repeat_of: Option<LetterId>,
}

impl Letter {
    /// The queue whose permissions apply to it.
    pub fn guard(&self) -> &str {
        self.queue.as_deref().unwrap_or(&self.taken_from)
    }
}

/// How the source queue first received a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub exchange: Option<Bytes>,
    pub routing_key: Bytes,
}

/// All that the ledger has of one letter.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub letter: Letter,
    pub cause: CauseKey,
    pub origin: Origin,
    /// As the desk last took it, or as it was edited since.
    pub message: Message,
    /// As it was before its first edit.
    pub original: Option<Message>,
    pub history: Vec<Event>,
    /// Differs after any change.
    pub version: u32,
}

impl Ledger {
    /// Up to `limit` letters, from the one that follows `after`.
    pub async fn list(
        &self,
        selection: Selection,
        order: Order,
        after: Option<LetterId>,
        limit: u64,
    ) -> Result<Vec<Letter>> {
        self.read(move |transaction| {
            let mut records = Record::load_all(transaction, selection.find(transaction, order, after, limit)?)?;
            if order == Order::NewestFirst {
                records.reverse();
            }
            let causes = Keys::load(transaction, records.iter().map(|record| record.cause))?;
            records.iter().map(|record| Ok(letter(record, causes.get(record.cause)?))).collect()
        })
        .await
    }

    pub async fn entry(&self, id: LetterId) -> Result<Option<Entry>> {
        self.read(move |transaction| Ok(entries(transaction, Record::load_all(transaction, [id])?)?.pop())).await
    }

    /// The next few whole letters, oldest first, as many as fit in a few megabytes. None means the end.
    pub async fn scan(&self, selection: Selection, after: Option<LetterId>) -> Result<Vec<Entry>> {
        self.read(move |transaction| {
            let ids = selection.find(transaction, Order::OldestFirst, after, SCAN_LETTERS)?;
            let mut records = Record::load_all(transaction, ids)?;
            record::keep_a_load(&mut records);
            entries(transaction, records)
        })
        .await
    }

    /// When the letter that has been here longest, of those in a state, first arrived.
    pub async fn oldest(&self, state: State) -> Result<Option<Timestamp>> {
        let selection = Selection { states: vec![state], ..Selection::default() };
        Ok(self.ids(selection, Order::OldestFirst, None, 1).await?.pop().map(LetterId::time))
    }
}

pub fn entries(transaction: &dyn Transaction, records: Vec<Record>) -> Result<Vec<Entry>> {
    let ids = || records.iter().map(|record| record.id);
    let causes = Keys::load(transaction, records.iter().map(|record| record.cause))?;
    let mut messages: HashMap<_, _> = record::messages(transaction, "messages", ids())?.into_iter().collect();
    let edited = records.iter().filter(|record| record.is_edited).map(|record| record.id);
    let mut originals: HashMap<_, _> = record::messages(transaction, "originals", edited)?.into_iter().collect();
    let mut histories = HashMap::<_, Vec<Event>>::new();
    let sql = format!(
        "SELECT letter, event FROM events WHERE letter IN ({}) ORDER BY letter, number",
        list(ids().map(|id| id.0))
    );
    transaction.visit(&sql, &[], &mut |mut row| {
        histories.entry(LetterId(row.number())).or_default().push(serde_json::from_str(row.text())?);
        Ok(true)
    })?;
    let entry = |record: Record| {
        let cause = causes.get(record.cause)?;
        let first = record.implies_death.then(|| record.death(cause));
        Ok(Entry {
            letter: letter(&record, cause),
            cause: cause.clone(),
            message: messages.remove(&record.id).ok_or_else(|| record.lacks_message())?,
            original: originals.remove(&record.id),
            history: first.into_iter().chain(histories.remove(&record.id).unwrap_or_default()).collect(),
            version: record.version(),
            origin: record.origin,
        })
    };
    records.into_iter().map(entry).collect()
}

fn letter(record: &Record, cause: &CauseKey) -> Letter {
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    Letter {
        id: record.id,
        state: record.state,
        reason: cause.reason,
        vhost: cause.vhost.clone(),
        queue: cause.queue.clone(),
        source_verified: record.is_source_verified,
        taken_from: cause.taken_from.clone(),
        attempts: record.attempts,
        replays: record.replays,
        deaths: record.deaths,
        message_id: record.message_id.clone(),
        exchange: record.origin.exchange.as_ref().map(text),
        routing_key: text(&record.origin.routing_key),
        error: record.error.clone(),
        cause: cause.label(),
        cause_id: record.cause.to_string(),
        problem: record.problem.clone(),
        unrouted: cause.unrouted.clone(),
        framework: record.framework.clone(),
        size: record.size,
        died_at: time(record.died_at),
        changed_at: time(record.changed_at),
        due: record.due.filter(|_| !record.is_claimed).map(time),
        edited: record.is_edited,
        repeat_of: record.repeat_of,
    }
}
