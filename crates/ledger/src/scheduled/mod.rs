//! Messages that a desk holds until their time, for a broker that cannot.
//!
//! They share nothing with letters, so desks store and release them side by side, outside the lock that letters take.
//! A transaction changes the counts last and in one order, so that none waits long for another, or for ever.

mod browse;
mod damage;
mod recurring;
pub mod release;
mod store;
mod twins;

use std::collections::BTreeMap;

pub use browse::{Scheduled, ScheduledChange, ScheduledQuery, Standing};
pub use damage::find_damaged;
pub use recurring::Planning;
pub use release::Release;
pub use store::{Due, Held, Keyed, store_all};
pub use twins::TwinQueue;

use crate::Ledger;
use crate::database::{Transaction, storable, values};
use crate::error::Result;

/// An exchange that messages wait for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delaying {
    pub id: i64,
    pub vhost: String,
    pub exchange: String,
    pub count: u64,
    /// Milliseconds until the first is due. Negative if it is overdue.
    pub wait: i64,
}

impl Ledger {
    /// Those that any message waits for.
    pub async fn delaying(&self) -> Result<Vec<Delaying>> {
        let sql = "SELECT id, vhost, name, count, (SELECT min(due) FROM scheduled WHERE exchange = it.id)
                   FROM scheduled_exchanges AS it WHERE count > 0 ORDER BY vhost, name";
        self.read(|transaction| {
            transaction.rows(sql, &[], |mut row| {
                let (id, vhost, exchange, count) = (row.number(), row.text().into(), row.text().into(), row.count());
                Ok(Delaying { id, vhost, exchange, count, wait: row.number() - transaction.now() })
            })
        })
        .await
    }
}

/// Adds the exchange if it is new.
fn exchange_id(transaction: &dyn Transaction, vhost: &str, name: &str) -> Result<i64> {
    let (vhost, name) = (storable(vhost), storable(name));
    let find = "SELECT id FROM scheduled_exchanges WHERE vhost = ?1 AND name = ?2";
    let add = "INSERT INTO scheduled_exchanges (vhost, name) VALUES (?1, ?2)
               ON CONFLICT (vhost, name) DO UPDATE SET name = ?2 RETURNING id";
    match transaction.number(find, values![vhost, name])? {
        Some(id) => Ok(id),
        None => Ok(transaction.number(add, values![vhost, name])?.unwrap_or_default()),
    }
}

/// Deletes the messages that meet `condition`, and returns their ids. The caller passes `gone` to [`recount`].
fn delete(transaction: &dyn Transaction, condition: &str, gone: &mut BTreeMap<i64, i64>) -> Result<Vec<i64>> {
    transaction.rows(&format!("DELETE FROM scheduled WHERE {condition} RETURNING exchange, id"), &[], |mut row| {
        *gone.entry(row.number()).or_default() -= 1;
        Ok(row.number())
    })
}

pub fn recount(transaction: &dyn Transaction, changes: BTreeMap<i64, i64>) -> Result<()> {
    let sql = "UPDATE scheduled_exchanges SET count = count + ?2 WHERE id = ?1";
    changes.into_iter().try_for_each(|(exchange, change)| transaction.execute(sql, values![exchange, change]))
}
