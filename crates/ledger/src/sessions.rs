//! Who is signed in to the pages. A session that has ended has no row.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;

use crate::Ledger;
use crate::database::{Transaction, millis, storable, values};
use crate::error::Result;

const IDLE_MS: i64 = 12 * 3_600_000;
const SESSIONS: i64 = 10_000;
/// So that one account cannot push the others out.
const SESSIONS_OF_A_HOLDER: i64 = 100;
const REMEMBERED_PLANS: usize = 100;

#[derive(Clone, Default)]
pub struct StoredSession {
    pub person: Option<String>,
    pub key: Bytes,
    pub notice: Option<String>,
    /// Since its use was last recorded.
    pub idle: Duration,
    /// Until it ends, however much it is used.
    pub left: Duration,
}

impl Ledger {
    /// Its `person` replaces that of the holder's other sessions and tokens, and if it has no time left, those sessions
    /// end too. It works on a full disk, where people must sign in to make room.
    pub async fn begin_session(&self, id: &str, holder: &str, session: StoredSession) -> Result<()> {
        let (id, holder, StoredSession { person, key, left, .. }) = (id.to_owned(), storable(holder), session);
        self.write_even_if_full(1, move |transaction, _| {
            let now = transaction.now();
            transaction.execute("DELETE FROM sessions WHERE ends <= ?1 OR used <= ?2", values![now, now - IDLE_MS])?;
            for (holder, most) in [(Some(&holder), SESSIONS_OF_A_HOLDER), (None, SESSIONS)] {
                let sql = "DELETE FROM sessions WHERE holder = coalesce(?1, holder) AND id NOT IN
                           (SELECT id FROM sessions WHERE holder = coalesce(?1, holder) ORDER BY used DESC LIMIT ?2)";
                transaction.execute(sql, values![holder, most - 1])?;
            }
            if person.is_some() && left.is_zero() {
                transaction.execute("DELETE FROM sessions WHERE holder = ?1", values![holder])?;
            }
            for table in ["sessions", "tokens"].into_iter().filter(|_| person.is_some()) {
                transaction
                    .execute(&format!("UPDATE {table} SET person = ?2 WHERE holder = ?1"), values![holder, person])?;
            }
            let sql = "INSERT INTO sessions (id, holder, person, key, used, ends) VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
            transaction.execute(sql, values![id, holder, person, key, now, now + millis(left)])
        })
        .await
    }

    /// `None` if it has ended.
    pub async fn session(&self, id: &str) -> Result<Option<StoredSession>> {
        let id = id.to_owned();
        self.read(move |transaction| {
            let sql = "SELECT person, key, notice, used, ends FROM sessions WHERE id = ?1 AND ends > ?2 AND used > ?3";
            let (now, span) = (transaction.now(), |millis: i64| Duration::from_millis(millis.max(0) as u64));
            transaction.row(sql, values![id, now, now - IDLE_MS], |mut row| {
                Ok(StoredSession {
                    person: row.optional_text().map(Into::into),
                    key: row.owned_bytes(),
                    notice: row.optional_text().map(Into::into),
                    idle: span(now - row.number()),
                    left: span(row.number() - now),
                })
            })
        })
        .await
    }

    pub async fn session_ids(&self) -> Result<HashSet<String>> {
        let ids = self.read(|it| it.rows("SELECT id FROM sessions", &[], |mut row| Ok(row.text().to_owned())));
        Ok(ids.await?.into_iter().collect())
    }

    pub async fn record_session_use(&self, id: String) -> Result<()> {
        let sql = "UPDATE sessions SET used = ?2 WHERE id = ?1 AND used > ?3";
        self.write(move |it| it.execute(sql, values![id, it.now(), it.now() - IDLE_MS])).await
    }

    pub async fn end_session(&self, id: &str) -> Result<()> {
        let id = id.to_owned();
        self.write_even_if_full(1, move |it, _| it.execute("DELETE FROM sessions WHERE id = ?1", values![id])).await
    }

    pub async fn set_session_notice(&self, id: &str, notice: Option<&str>) -> Result<()> {
        let (sql, id, notice) = ("UPDATE sessions SET notice = ?2 WHERE id = ?1", id.to_owned(), notice.map(storable));
        self.write_even_if_full(1, move |transaction, _| transaction.execute(sql, values![id, notice])).await
    }

    /// Records or forgets that a session has carried out a plan, whose name has no space. Returns whether that is a change.
    pub async fn mark_plan(&self, id: &str, plan: String, is_done: bool) -> Result<bool> {
        let id = id.to_owned();
        self.write_even_if_full(1, move |transaction: &dyn Transaction, _| {
            let sql = "SELECT plans FROM sessions WHERE id = ?1";
            let known = transaction.row(sql, values![id], |mut row| Ok(row.text().to_owned()))?.unwrap_or_default();
            let others = known.split_whitespace().filter(|other| *other != plan);
            let plans =
                Vec::from_iter(is_done.then_some(plan.as_str()).into_iter().chain(others).take(REMEMBERED_PLANS));
            transaction.execute("UPDATE sessions SET plans = ?2 WHERE id = ?1", values![id, plans.join(" ")])?;
            Ok(known.split_whitespace().any(|other| other == plan) != is_done)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Location;

    #[tokio::test]
    async fn a_session_ends_when_it_is_idle_or_old_or_its_holder_has_too_many() {
        let directory = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(Location::Sqlite(directory.path().join("ledger"))).await.unwrap();
        let lasting = |hours| StoredSession { left: Duration::from_hours(hours), ..StoredSession::default() };
        for (id, hours) in [("kept", 24), ("idle", 24), ("old", 0)] {
            ledger.begin_session(id, "bob", lasting(hours)).await.unwrap();
        }
        let sql = "UPDATE sessions SET used = used - ?1 WHERE id = 'idle'";
        ledger.write(|it| it.execute(sql, values![IDLE_MS])).await.unwrap();
        ledger.record_session_use("idle".into()).await.unwrap();
        assert!(ledger.session("idle").await.unwrap().is_none() && ledger.session("old").await.unwrap().is_none());

        for number in 0..110 {
            ledger.begin_session(&number.to_string(), "ann", lasting(24)).await.unwrap();
        }
        let ids = ledger.session_ids().await.unwrap();
        assert!(ids.len() == 101 && ids.contains("kept") && ids.contains("109"));
    }
}
