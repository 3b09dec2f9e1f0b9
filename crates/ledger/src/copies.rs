//! One death that an exchange has passed to several watched queues is one letter.
//!
//! Copies cannot be told from equal messages, so they are counted by queue. There have been as many deaths as the
//! largest count, and an arrival that does not raise it is a copy.

use jiff::Timestamp;
use ring::digest::{Context, SHA256};

use crate::database::{Transaction, values};
use crate::error::Result;
use crate::redelivery::lasting_properties;
use crate::{Arrival, Fate, Ledger};

/// Counts the arrival. Those that the rules treat differently are no copies of each other.
pub fn is_copy(transaction: &dyn Transaction, Arrival { message, cause, .. }: &Arrival, fate: &Fate) -> Result<bool> {
    let fate = match fate {
        Fate::Retry { .. } => "retry".into(),
        Fate::Forward(target) => serde_json::to_string(target)?,
        Fate::Review(_) => "review".into(),
        Fate::Discard => "discard".into(),
    };
    let (mut hash, properties) = (Context::new(&SHA256), lasting_properties(message));
    for part in
        [fate.as_bytes(), cause.vhost.as_bytes(), &message.exchange, &message.routing_key, &properties, &message.body]
    {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part);
    }
    let hash = bytes::Bytes::copy_from_slice(hash.finish().as_ref());
    let now = transaction.now();
    let row = values![hash, cause.taken_from, now];
    let deaths = transaction.number("SELECT max(count) FROM copies WHERE hash = ?1", &row[..1])?;
    let sql = "INSERT INTO copies VALUES (?1, ?2, 1, ?3)
               ON CONFLICT (hash, queue) DO UPDATE SET count = copies.count + 1, at = ?3 RETURNING count";
    Ok(transaction.number(sql, row)? <= deaths)
}

impl Ledger {
    /// A copy that comes later is a letter of its own. An older count of one queue is forgotten only with the others.
    pub async fn forget_copies(&self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM copies WHERE hash IN (SELECT hash FROM copies GROUP BY hash HAVING max(at) < ?1)";
        self.write(move |transaction| transaction.execute(sql, values![before.as_millisecond()])).await
    }
}
