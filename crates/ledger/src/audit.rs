//! Who changed what.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Ledger;
use crate::database::{Transaction, storable, values};
use crate::error::Result;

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
}

impl std::fmt::Display for Actor<'_> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Self::Owner => out.write_str("owner"),
            Self::Retention => out.write_str("(retention)"),
            Self::Desk => out.write_str("(desk)"),
            Self::User(name) if name == "owner" || name.starts_with('(') => write!(out, "(user) {name}"),
            Self::User(name) => out.write_str(name),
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
    /// What it is done to, for people.
    pub subject: String,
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
}

impl Act {
    pub(crate) fn record(&self, transaction: &dyn Transaction, count: u64) -> Result<i64> {
        let sql = "INSERT INTO audit (at, actor, action, subject, count) VALUES (?1, ?2, ?3, ?4, ?5) RETURNING id";
        let (now, user, subject) = (transaction.now(), storable(&self.user), storable(&self.subject));
        let row = values![now, user, self.action, subject, count];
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
        let sql = "SELECT id FROM (SELECT * FROM audit ORDER BY id DESC LIMIT 1000) AS latest
                   WHERE actor = ?1 AND action = ?2 AND subject = ?3 AND at >= ?4 ORDER BY id DESC LIMIT 1";
        let found =
            transaction.number(sql, values![storable(&self.user), self.action, storable(&self.subject), since])?;
        found.map_or_else(|| self.record(transaction, 0), Ok)
    }

    pub(crate) fn add_to(transaction: &dyn Transaction, entry: i64, count: u64) -> Result<()> {
        transaction.execute("UPDATE audit SET count = count + ?2 WHERE id = ?1", values![entry, count])
    }
}

impl Ledger {
    /// For a change that was made outside the ledger.
    pub async fn audit(&self, act: Act, count: u64) -> Result<()> {
        self.write(move |transaction| act.record(transaction, count).map(drop)).await
    }

    /// Newest first, from the entry that follows `after`, of one user or of all.
    pub async fn audit_trail(&self, user: Option<&str>, after: Option<i64>, limit: u64) -> Result<Vec<AuditEntry>> {
        let user = user.map(storable);
        self.read(move |transaction| {
            let sql = "SELECT id, at, actor, action, subject, count FROM audit
                       WHERE id < ?1 AND actor = coalesce(?2, actor) ORDER BY id DESC LIMIT ?3";
            transaction.rows(sql, values![after.unwrap_or(i64::MAX), user, limit], |mut row| {
                Ok(AuditEntry {
                    id: row.number().to_string(),
                    time: row.time(),
                    user: row.text().into(),
                    action: row.text().into(),
                    subject: row.text().into(),
                    count: row.count(),
                })
            })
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
        let by = |user: &str| Act { user: user.into(), action: "prune", subject: "letters".into() };

        let write = ledger.write(move |transaction| {
            for (user, days_ago) in [("ada", 100), ("(retention)", 91), ("(retention)", 89), ("(retention)", 2)] {
                let entry = by(user).record(transaction, days_ago as u64)?;
                transaction
                    .execute("UPDATE audit SET at = at - ?2 WHERE id = ?1", values![entry, days_ago * DAY_MS])?;
            }
            by("(retention)").entry_of_the_day(transaction)
        });
        write.await.unwrap();

        let trail = ledger.audit_trail(None, None, 9).await.unwrap();
        assert_eq!(trail.iter().map(|entry| entry.count).collect::<Vec<_>>(), [0, 2, 89, 100]);
    }
}
