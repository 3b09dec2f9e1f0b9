//! Small documents and leases, by which desks remember things and take turns.

use std::time::Duration;

use crate::Ledger;
use crate::database::{millis, values};
use crate::error::Result;

impl Ledger {
    pub async fn note(&self, name: &str) -> Result<Option<String>> {
        let (sql, name) = ("SELECT text FROM notes WHERE name = ?1", name.to_owned());
        self.read(move |transaction| transaction.row(sql, values![name], |mut row| Ok(row.text().into()))).await
    }

    /// The text must hold no NUL, as JSON never does. `None` removes the note.
    pub async fn set_note(&self, name: &str, text: Option<String>) -> Result<()> {
        let name = name.to_owned();
        self.write(move |transaction| match text {
            Some(text) => {
                let sql = "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET text = ?2";
                transaction.execute(sql, values![name, text])
            }
            None => transaction.execute("DELETE FROM notes WHERE name = ?1", values![name]),
        })
        .await
    }

    /// Takes or renews a lease, unless another holds it. The only desk of a ledger holds every lease.
    pub async fn lease(&self, name: &str, holder: &str, duration: Duration) -> Result<bool> {
        if !self.is_shared() {
            return Ok(true);
        }
        let (name, holder) = (name.to_owned(), holder.to_owned());
        self.write(move |transaction| {
            let sql = "INSERT INTO leases VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET holder = ?2, until = ?3
                       WHERE leases.holder = ?2 OR leases.until <= ?4 RETURNING until";
            let now = transaction.now();
            Ok(transaction.number(sql, values![name, holder, now + millis(duration), now])?.is_some())
        })
        .await
    }
}
