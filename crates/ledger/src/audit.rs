//! Who changed what.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Ledger;
use crate::database::{Transaction, storable, values};
use crate::error::Result;

/// A change that is about to be made.
#[derive(Clone, Debug)]
pub struct Act {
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

    pub(crate) fn recount(transaction: &dyn Transaction, entry: i64, count: u64) -> Result<()> {
        transaction.execute("UPDATE audit SET count = ?2 WHERE id = ?1", values![entry, count])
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
