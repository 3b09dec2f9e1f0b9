//! Listing, counting, cancelling and moving scheduled messages.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use restante_amqp::search::Matcher;
use restante_analysis::body::Decoding;
use restante_analysis::field::{Document, Source};

use super::recount;
use super::recurring::Occurrence;
use crate::database::{Dialect, Fields, Transaction, list, storable, values};
use crate::error::Result;
use crate::ledger::Length;
use crate::walk::{self, STEP_BYTES, STEP_ROWS};
use crate::{Ledger, checksum};

const COLUMNS: &str = "it.id, due, vhost, name, message_id, routing_key, size, claimed_until, key, recurring";
const JOINED: &str = "scheduled AS it JOIN scheduled_exchanges AS exchanges ON exchanges.id = it.exchange";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheduled {
    pub id: i64,
    /// In Unix milliseconds.
    pub due: i64,
    pub vhost: String,
    pub exchange: String,
    pub message_id: Option<String>,
    pub routing_key: Bytes,
    pub size: u64,
    /// A desk is sending it, so it cannot be changed.
    pub is_claimed: bool,
    pub key: Option<String>,
    /// The name of the recurring message whose next occurrence it is.
    pub recurring: Option<String>,
}

/// Times are Unix milliseconds.
#[derive(Clone, Debug, Default)]
pub struct ScheduledQuery {
    /// By [`super::Delaying::id`].
    pub exchanges: Vec<i64>,
    /// The due time and id of the message before the first.
    pub after: Option<(i64, i64)>,
    pub due_from: Option<i64>,
    pub due_before: Option<i64>,
    pub message_id: Option<String>,
    pub key: Option<String>,
    pub search: Option<String>,
    pub limit: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Standing {
    /// With its properties and body, if they were asked for.
    Waiting(Scheduled, Option<(Bytes, Bytes)>),
    /// It has been released or cancelled.
    Gone,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub enum ScheduledChange {
    Cancel,
    /// A time that has passed means now.
    Move(Timestamp),
}

impl Ledger {
    /// In order of due time, and then of arrival.
    pub async fn scheduled(&self, query: ScheduledQuery) -> Result<Vec<Scheduled>> {
        let matcher = walk::matcher(query.search.as_deref())?;
        let length = Length::long_if(matcher.is_some() || query.limit > STEP_ROWS);
        let mut lister = Lister { query, matcher, decoding: (self.decoding)(), after: None, found: 0 };
        self.read_in_steps(length, move |transaction, page| lister.step(transaction, page)).await
    }

    /// `edges` are rising Unix milliseconds. Counts what is due before the first, and from each on.
    pub async fn count_scheduled(&self, exchanges: Vec<i64>, edges: Vec<i64>) -> Result<Vec<u64>> {
        let exchanges = list(exchanges);
        self.read_for(Length::Long, move |transaction| {
            let sql =
                format!("SELECT count(*) FROM scheduled WHERE exchange IN ({exchanges}) AND due >= ?1 AND due < ?2");
            let spans = [i64::MIN].into_iter().chain(edges.iter().copied()).zip(&edges);
            let counts =
                spans.map(|(from, to)| Ok(transaction.number(&sql, values![from, to])?.unwrap_or_default() as u64));
            let mut counts = counts.collect::<Result<Vec<_>>>()?;
            let sql = format!("SELECT count FROM scheduled_exchanges WHERE id IN ({exchanges})");
            let all: u64 = transaction.rows(&sql, &[], |mut row| Ok(row.count()))?.into_iter().sum();
            counts.push(all.saturating_sub(counts.iter().sum()));
            Ok(counts)
        })
        .await
    }

    /// Damaged content is never handed out: that message becomes a letter, and is then gone.
    pub async fn scheduled_message(&self, id: i64, with_content: bool) -> Result<Standing> {
        let content = if with_content { ", properties, body, checksum" } else { "" };
        let sql = format!("SELECT {COLUMNS}{content} FROM {JOINED} WHERE it.id = ?1");
        let found = self.read(move |transaction| {
            let found = transaction.row(&sql, values![id], |mut row| {
                let message = read(&mut row, transaction);
                let content = with_content.then(|| (row.owned_bytes(), row.owned_bytes()));
                let sum = content.as_ref().map(|(head, body)| checksum::of(&[&message.routing_key, head, body]));
                Ok(sum.is_none_or(|sum| sum == row.number()).then_some(Standing::Waiting(message, content)))
            })?;
            let last_id = match transaction.dialect() == Dialect::Sqlite {
                true => "SELECT seq FROM sqlite_sequence WHERE name = 'scheduled'",
                false => "SELECT last_value FROM scheduled_id_seq WHERE is_called",
            };
            match found {
                Some(waiting) => Ok(waiting),
                None if (1..=transaction.number(last_id, &[])?.unwrap_or_default()).contains(&id) => {
                    Ok(Some(Standing::Gone))
                }
                None => Ok(Some(Standing::Unknown)),
            }
        });
        match found.await? {
            Some(standing) => Ok(standing),
            None => self.set_scheduled_aside(vec![id]).await.map(|()| Standing::Gone),
        }
    }

    /// Returns the ids of those that it changed, and after a move their due time. The others are gone, or being sent.
    pub async fn change_scheduled(&self, ids: Vec<i64>, change: ScheduledChange) -> Result<(Vec<i64>, Option<i64>)> {
        self.schedule(move |transaction| {
            let condition = format!("id IN ({}) AND claimed_until <= {}", list(ids), transaction.now());
            let ScheduledChange::Move(time) = change else {
                let (mut counts, mut occurrences) = (BTreeMap::new(), Vec::new());
                let sql = format!("DELETE FROM scheduled WHERE {condition} RETURNING exchange, occurrence, id");
                let cancelled = transaction.rows(&sql, &[], |mut row| {
                    *counts.entry(row.number()).or_default() -= 1;
                    occurrences.extend(Occurrence::read(row.optional_text()));
                    Ok(row.number())
                })?;
                occurrences.iter().try_for_each(|it| it.add_following(transaction, &mut counts))?;
                return recount(transaction, counts).map(|()| (cancelled, None));
            };
            let due = (time.as_microsecond() + 999).div_euclid(1000).max(transaction.now());
            let sql = format!("UPDATE scheduled SET due = ?1, refusals = 0 WHERE {condition} RETURNING id");
            Ok((transaction.rows(&sql, values![due], |mut row| Ok(row.number()))?, Some(due)))
        })
        .await
    }
}

/// Goes through the query's exchanges from the last, and takes each out when it is done.
struct Lister {
    query: ScheduledQuery,
    matcher: Option<Matcher>,
    decoding: Arc<Decoding>,
    /// In that exchange: the last message that it has looked at, and how many it has found.
    after: Option<(i64, i64)>,
    found: u64,
}

impl Lister {
    /// Returns whether there is more to read.
    fn step(&mut self, transaction: &dyn Transaction, page: &mut Vec<Scheduled>) -> Result<bool> {
        let Self { query, matcher, decoding, after, found } = self;
        let [message_id, key] = [&query.message_id, &query.key].map(|text| text.as_deref().map(storable));
        let (content, most) = if matcher.is_some() { (", properties, body", u64::MAX) } else { ("", query.limit) };
        // With a key, the sum keeps the planner off the indexes that start with the exchange.
        let (sum, named, parameters) = match (&message_id, &key) {
            (_, Some(_)) => ("+ 0", "AND key = ?7 AND (?6 = '' OR coalesce(message_id, '') = ?6)", 7),
            (Some(_), None) => ("", "AND message_id = ?6", 6),
            (None, None) => ("", "", 5),
        };
        let sql = format!(
            "SELECT {COLUMNS}{content} FROM {JOINED} WHERE it.exchange {sum} = ?1 AND (due, it.id) > (?2, ?3) AND due < ?4
             {named} ORDER BY due, it.id LIMIT ?5"
        );
        let (mut rows, mut bytes) = (0, 0);
        while let Some(exchange) = query.exchanges.last() {
            let (due, id) = query.after.max(query.due_from.map(|from| (from, 0))).max(*after).unwrap_or((i64::MIN, 0));
            let (before, mut has_time) = (query.due_before.unwrap_or(i64::MAX), true);
            let message_id = message_id.as_deref().unwrap_or_default();
            let values = values![exchange, due, id, before, most, message_id, key];
            let each = &mut |mut row: Fields| {
                let (message, properties, body) = (read(&mut row, transaction), row.bytes(), row.bytes());
                *after = Some((message.due, message.id));
                let beside = [message.exchange.as_bytes(), &message.routing_key];
                let document = Document::new(properties, body, Source::default(), decoding);
                if matcher.as_ref().is_none_or(|matcher| walk::is_in(matcher, &beside, &document)) {
                    // It may have been moved since an earlier step found it.
                    if matcher.is_some() {
                        page.retain(|earlier| earlier.id != message.id);
                    }
                    page.push(message);
                    *found += 1;
                }
                (rows, bytes) = (rows + 1, bytes + document.cost());
                has_time = matcher.is_none() || (rows < STEP_ROWS && bytes < STEP_BYTES);
                Ok(*found < query.limit && has_time)
            };
            let values = &values[..parameters];
            if matcher.is_some() {
                transaction.scan(&sql, values, each)?
            } else {
                transaction.visit(&sql, values, each)?
            }
            if *found < query.limit && !has_time {
                return Ok(true);
            }
            page.sort_unstable_by_key(|message| (message.due, message.id));
            page.truncate(query.limit as usize);
            if let Some(last) = page.last().filter(|_| page.len() as u64 == query.limit) {
                query.due_before = Some(last.due + 1);
            }
            query.exchanges.pop();
            (*after, *found) = (None, 0);
        }
        Ok(false)
    }
}

fn read(row: &mut Fields, transaction: &dyn Transaction) -> Scheduled {
    Scheduled {
        id: row.number(),
        due: row.number(),
        vhost: row.text().into(),
        exchange: row.text().into(),
        message_id: row.optional_text().map(Into::into),
        routing_key: row.owned_bytes(),
        size: row.count(),
        is_claimed: row.number() > transaction.now(),
        key: row.optional_text().map(Into::into),
        recurring: row.optional_text().map(Into::into),
    }
}
