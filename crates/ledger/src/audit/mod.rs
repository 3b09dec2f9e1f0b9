//! Who changed or read what.

mod upgrade;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use restante_analysis::Glob;
use serde::{Deserialize, Serialize};

pub use self::upgrade::clean_subjects;
use crate::database::{Transaction, millis, storable, values};
use crate::error::Result;
use crate::ledger::Length;
use crate::{CauseKey, Ledger};

const DAY_MS: i64 = 86_400_000;
/// For how long the entries of a routine act are kept. What people do is kept for good.
const ROUTINE_DAYS: i64 = 90;

/// Who makes a change. As text, it is what the audit trail, replays and histories store, and no two are the same:
/// every kind but the owner and the broker's users begins with its name in parentheses.
#[derive(Clone, Copy, Debug)]
pub enum Actor<'a> {
    /// Whoever can read the data directory.
    Owner,
    Retention,
    /// The desk itself, when letters change the status of their cause.
    Desk,
    /// An account on the broker, which may have any name.
    User(&'a str),
    /// Someone from the OpenID Connect provider. Only the subject is unique.
    Member {
        name: &'a str,
        subject: &'a str,
    },
    /// Its name has no parenthesis, and its maker is an actor.
    Token {
        name: &'a str,
        maker: &'a str,
    },
}

impl std::fmt::Display for Actor<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Owner => out.write_str("owner"),
            Self::Retention => out.write_str("(retention)"),
            Self::Desk => out.write_str("(desk)"),
            Self::User(name) if name == "owner" || name.starts_with('(') => write!(out, "(user) {name}"),
            Self::User(name) => out.write_str(name),
            Self::Member { name, subject } if name == subject && !name.contains('(') => write!(out, "(oidc) {name}"),
            Self::Member { name, subject } => {
                write!(out, "(oidc) {} ({subject})", name.replace('(', "[").replace(')', "]"))
            }
            Self::Token { name, maker } => write!(out, "(token) {name} (by {maker})"),
        }
    }
}

/// A change that is about to be made.
#[derive(Clone, Debug)]
pub struct Act {
    /// An [`Actor`], as text.
    pub user: String,
    /// A verb, such as `discard`.
    pub action: &'static str,
    /// What it is done to, for people. It is kept for good, so it holds no search text, no value from a message and no
    /// cause's text.
    pub subject: String,
    pub places: BTreeSet<AuditPlace>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AuditPlace {
    /// Null for a pause, which holds in all of them.
    pub vhost: Option<String>,
    /// For letters, the queue where they died. Null for what concerns only an exchange.
    pub queue: Option<String>,
}

/// An entry must meet every part.
#[derive(Clone, Debug, Default)]
pub struct AuditQuery {
    /// An [`Actor`], as text.
    pub user: Option<String>,
    pub action: Option<String>,
    /// One of its places must meet both of these.
    pub vhost: Option<String>,
    pub queue: Option<Glob>,
    pub since: Option<Timestamp>,
    pub before: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AuditEntry {
    pub id: String,
    #[schema(value_type = String, format = DateTime)]
    pub time: Timestamp,
    pub user: String,
    pub action: String,
    pub subject: String,
    /// How many letters, messages or queues it touched.
    pub count: u64,
    /// Null unless all its places have the same.
    pub vhost: Option<String>,
    /// Likewise.
    pub queue: Option<String>,
    pub places: Vec<AuditPlace>,
}

impl std::fmt::Display for AuditPlace {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match (&self.queue, &self.vhost) {
            (Some(queue), Some(vhost)) => write!(out, "{queue} in {vhost}"),
            (Some(queue), None) => out.write_str(queue),
            (None, vhost) => write!(out, "virtual host {}", vhost.as_deref().unwrap_or_default()),
        }
    }
}

impl AuditQuery {
    fn covers(&self, places: &[AuditPlace]) -> bool {
        let fits = |AuditPlace { vhost, queue }: &AuditPlace| {
            (self.vhost.is_none() || vhost.is_none() || self.vhost == *vhost)
                && self.queue.as_ref().is_none_or(|glob| queue.as_ref().is_some_and(|queue| glob.matches(queue)))
        };
        (self.vhost.is_none() && self.queue.is_none()) || places.iter().any(fits)
    }
}

impl Act {
    pub fn new(user: String, action: &'static str, subject: String) -> Self {
        Self { user, action, subject, places: BTreeSet::new() }
    }

    pub fn at(mut self, vhost: &str, queue: Option<&str>) -> Self {
        self.places.insert(AuditPlace { vhost: Some(vhost.into()), queue: queue.map(Into::into) });
        self
    }

    /// For letters with these causes.
    pub fn at_sources<'a>(self, causes: impl IntoIterator<Item = &'a CauseKey>) -> Self {
        causes.into_iter().fold(self, |act, cause| act.at(&cause.vhost, Some(cause.guard())))
    }

    pub(crate) fn record(&self, transaction: &dyn Transaction, count: u64) -> Result<i64> {
        let sql = "INSERT INTO audit (at, actor, action, subject, count, places)
                   VALUES (?1, ?2, ?3, ?4, ?5, ?6) RETURNING id";
        let (now, user, subject) = (transaction.now(), storable(&self.user), storable(&self.subject));
        let places = serde_json::to_string(&self.places)?;
        let row = values![now, user, self.action, subject, count, places];
        Ok(transaction.number(sql, row)?.unwrap_or_default())
    }

    /// For a routine act: its entry from the last 24 hours, or a new one, which pushes out those that have grown old.
    pub(crate) fn entry_of_the_day(&self, transaction: &dyn Transaction) -> Result<i64> {
        let (now, user, subject) = (transaction.now(), storable(&self.user), storable(&self.subject));
        let sql = "SELECT id FROM audit WHERE actor = ?1 AND subject = ?2 AND at > ?3 ORDER BY id DESC LIMIT 1";
        if let Some(entry) = transaction.number(sql, values![user, subject, now - DAY_MS])? {
            return Ok(entry);
        }
        let sql = "DELETE FROM audit WHERE actor = ?1 AND subject = ?2 AND at < ?3";
        transaction.execute(sql, values![user, subject, now - ROUTINE_DAYS * DAY_MS])?;
        self.record(transaction, 0)
    }

    /// For an act that comes in many requests: its entry from `since` on, or a new one.
    pub(crate) fn entry_since(&self, transaction: &dyn Transaction, since: i64) -> Result<i64> {
        self.find_since(transaction, since)?.map_or_else(|| self.record(transaction, 0), Ok)
    }

    fn find_since(&self, transaction: &dyn Transaction, since: i64) -> Result<Option<i64>> {
        let sql = "SELECT id FROM (SELECT * FROM audit ORDER BY id DESC LIMIT 1000) AS latest
                   WHERE actor = ?1 AND action = ?2 AND subject = ?3 AND at >= ?4 ORDER BY id DESC LIMIT 1";
        transaction.number(sql, values![storable(&self.user), self.action, storable(&self.subject), since])
    }

    /// Also adds its places.
    pub(crate) fn add_to(&self, transaction: &dyn Transaction, entry: i64, count: u64) -> Result<()> {
        let sql = "SELECT places FROM audit WHERE id = ?1";
        let known = transaction.row(sql, values![entry], |mut row| Ok(read_places(row.text())))?.unwrap_or_default();
        let places = serde_json::to_string(&BTreeSet::from_iter(known.iter().chain(&self.places)))?;
        let sql = "UPDATE audit SET count = count + ?2, places = ?3 WHERE id = ?1";
        transaction.execute(sql, values![entry, count, places])
    }
}

/// A damaged list must not hide its entry.
fn read_places(json: &str) -> Vec<AuditPlace> {
    serde_json::from_str(json).unwrap_or_default()
}

impl Ledger {
    /// For a read, or a change that was made outside the ledger.
    pub async fn audit(&self, act: Act, count: u64) -> Result<()> {
        self.audit_part(None, act, count).await.map(drop)
    }

    /// For an act in many parts. Returns the entry that the next part adds to.
    pub async fn audit_part(&self, entry: Option<i64>, act: Act, count: u64) -> Result<i64> {
        self.write(move |transaction| match entry {
            Some(entry) => act.add_to(transaction, entry, count).map(|()| entry),
            None => act.record(transaction, count),
        })
        .await
    }

    /// The entry of the same act, if there is a recent one.
    pub async fn audited_within(&self, act: Act, time: Duration) -> Result<Option<i64>> {
        self.read(move |transaction| act.find_since(transaction, transaction.now() - millis(time))).await
    }

    /// Newest first, from the entry that follows `after`.
    pub async fn audit_trail(&self, query: AuditQuery, after: Option<i64>, limit: u64) -> Result<Vec<AuditEntry>> {
        let length = Length::long_if(query.vhost.is_some() || query.queue.is_some());
        self.read_for(length, move |transaction| {
            let sql = "SELECT places, id, at, actor, action, subject, count FROM audit
                       WHERE id < ?1 AND actor = coalesce(?2, actor) AND action = coalesce(?3, action)
                       AND at >= ?4 AND at < ?5 ORDER BY id DESC";
            let [user, action] = [&query.user, &query.action].map(|text| text.as_deref().map(storable));
            let [since, before] = [query.since.unwrap_or(Timestamp::MIN), query.before.unwrap_or(Timestamp::MAX)];
            let (after, since, before) = (after.unwrap_or(i64::MAX), since.as_millisecond(), before.as_millisecond());
            let mut entries = Vec::new();
            transaction.scan(sql, values![after, user, action, since, before], &mut |mut row| {
                let places = read_places(row.text());
                let common = |part: fn(&AuditPlace) -> &Option<String>| {
                    let first = part(places.first()?);
                    first.clone().filter(|_| places.iter().all(|place| part(place) == first))
                };
                if query.covers(&places) {
                    entries.push(AuditEntry {
                        id: row.number().to_string(),
                        time: row.time(),
                        user: row.text().into(),
                        action: row.text().into(),
                        subject: row.text().into(),
                        count: row.count(),
                        vhost: common(|place| &place.vhost),
                        queue: common(|place| &place.queue),
                        places,
                    });
                }
                Ok((entries.len() as u64) < limit)
            })?;
            Ok(entries)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    #[tokio::test]
    async fn a_routine_act_gets_a_new_entry_each_day_and_only_its_own_old_ones_go() {
        let directory = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(Location::Sqlite(directory.path().join("ledger"))).await.unwrap();
        let by = |user: &str| Act::new(user.into(), "prune", "letters".into());

        let write = ledger.write(move |transaction| {
            for (user, days_ago) in [("ada", 100), ("(retention)", 91), ("(retention)", 89), ("(retention)", 2)] {
                let entry = by(user).record(transaction, days_ago as u64)?;
                transaction
                    .execute("UPDATE audit SET at = at - ?2 WHERE id = ?1", values![entry, days_ago * DAY_MS])?;
            }
            by("(retention)").entry_of_the_day(transaction)
        });
        write.await.unwrap();

        let trail = ledger.audit_trail(AuditQuery::default(), None, 9).await.unwrap();
        assert_eq!(trail.iter().map(|entry| entry.count).collect::<Vec<_>>(), [0, 2, 89, 100]);
    }
}
