//! Reading a twin's queue in order: which consumer may, and how far it has come.

use std::time::Duration;

use super::exchange_id;
use crate::Ledger;
use crate::database::{Dialect, Transaction, millis, values};
use crate::error::Result;

/// The queue of an exchange that has, or once had, a twin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TwinQueue {
    pub vhost: String,
    pub exchange: String,
    /// All that the broker had confirmed before this time, in Unix milliseconds, is stored.
    pub caught_up: i64,
    /// Cancels that found nothing under their key.
    pub missed_cancels: u64,
}

impl Ledger {
    pub async fn twin_queues(&self) -> Result<Vec<TwinQueue>> {
        let sql = "SELECT vhost, name, caught_up, missed_cancels FROM scheduled_twins
                   JOIN scheduled_exchanges AS it ON it.id = exchange ORDER BY vhost, name";
        self.read(|transaction| {
            transaction.rows(sql, &[], |mut row| {
                let (vhost, exchange) = (row.text().into(), row.text().into());
                Ok(TwinQueue { vhost, exchange, caught_up: row.number(), missed_cancels: row.count() })
            })
        })
        .await
    }

    /// Makes `consumer` the only one whose batches are stored, unless another is just subscribing. No other can take its
    /// place for `lease`, or until it says that it is done.
    pub async fn take_twin(&self, vhost: &str, exchange: &str, consumer: i64, lease: Duration) -> Result<bool> {
        let lease = if self.is_shared() { millis(lease) } else { 0 };
        self.change_twin(vhost, exchange, move |transaction, id| {
            let sql = "UPDATE scheduled_twins SET taker = ?2, subscribing_until = ?3
                       WHERE exchange = ?1 AND (taker = ?2 OR subscribing_until <= ?4) RETURNING taker";
            let until = if lease > 0 { transaction.now() + lease } else { 0 };
            Ok(transaction.number(sql, values![id, consumer, until, transaction.now()])?.is_some())
        })
        .await
    }

    /// Ends the lease of [`Self::take_twin`]. Returns false if another consumer has taken over.
    pub async fn end_subscribing(&self, vhost: &str, exchange: &str, consumer: i64) -> Result<bool> {
        self.change_twin(vhost, exchange, move |transaction, id| {
            let sql =
                "UPDATE scheduled_twins SET subscribing_until = 0 WHERE exchange = ?1 AND taker = ?2 RETURNING taker";
            Ok(transaction.number(sql, values![id, consumer])?.is_some())
        })
        .await
    }

    /// Lets the keyed messages go that were due before `time`.
    pub async fn note_caught_up(&self, vhost: &str, exchange: &str, time: i64) -> Result<()> {
        self.change_twin(vhost, exchange, move |transaction, id| {
            // A time in the future is from before the clock was set back.
            let sql =
                "UPDATE scheduled_twins SET caught_up = ?2 WHERE exchange = ?1 AND (caught_up < ?2 OR caught_up > ?3)";
            transaction.execute(sql, values![id, time.min(transaction.now()), transaction.now() + 1000])
        })
        .await
    }

    async fn change_twin<T: Send + 'static>(
        &self,
        vhost: &str,
        exchange: &str,
        change: impl FnOnce(&dyn Transaction, i64) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (vhost, exchange) = (vhost.to_owned(), exchange.to_owned());
        self.schedule(move |transaction| {
            let id = exchange_id(transaction, &vhost, &exchange)?;
            transaction
                .execute("INSERT INTO scheduled_twins (exchange) VALUES (?1) ON CONFLICT DO NOTHING", values![id])?;
            change(transaction, id)
        })
        .await
    }
}

/// If so, it stays that until the transaction ends.
pub fn is_taker(transaction: &dyn Transaction, exchange: i64, consumer: i64) -> Result<bool> {
    let lock = if transaction.dialect() == Dialect::Sqlite { "" } else { "FOR UPDATE" };
    let sql = format!("SELECT taker FROM scheduled_twins WHERE exchange = ?1 {lock}");
    Ok(transaction.number(&sql, values![exchange])? == Some(consumer))
}

pub fn count_missed_cancels(transaction: &dyn Transaction, exchange: i64, count: u64) -> Result<()> {
    let sql = "INSERT INTO scheduled_twins (exchange, missed_cancels) VALUES (?1, ?2)
               ON CONFLICT (exchange) DO UPDATE SET missed_cancels = scheduled_twins.missed_cancels + ?2";
    if count == 0 { Ok(()) } else { transaction.execute(sql, values![exchange, count]) }
}
