//! Moving a ledger's letters, audit trail and notes into another ledger.
//!
//! Each batch is committed there before it is deleted here, so a move that is cut off can simply be run again.

use std::collections::HashMap;

use crate::database::{Transaction, values};
use crate::error::{Error, Result};
use crate::record::Record;
use crate::{Entry, Ledger, SendId, letters};

const BATCH: i64 = 500;
/// The note that tells one ledger from another, however they are reached.
const IDENTITY: &str = "ledger.identity";

impl Ledger {
    /// Tells `progress` how many letters each batch moved, and goes on if that returns true. One that is being sent, or
    /// changes meanwhile, stays for the next call.
    pub async fn move_into(&self, target: &Self, mut progress: impl FnMut(u64) -> bool) -> Result<()> {
        let identity = self.write(identity).await?;
        if identity == target.write(self::identity).await? {
            return Err(Error::Refused("the target ledger is this ledger, or a copy of it".into()));
        }
        self.copy_notes(target).await?;
        self.copy_statuses(target).await?;
        let mut after = None;
        loop {
            let batch = self.read(move |transaction| letters::next_batch(transaction, after)).await?;
            let Some((last, _)) = batch.last() else { break };
            after = Some(last.id);
            let batch: Vec<_> = batch.into_iter().filter(|(record, _)| !record.is_claimed).collect();
            let copied: HashMap<_, _> =
                batch.iter().map(|(record, _)| (record.id, (record.revision, record.events))).collect();
            target.store_moved(batch).await?;
            let deletion = self.change(move |changes| {
                let mut records = Record::load_all(changes.transaction, copied.keys().copied())?;
                records.retain(|record| !record.is_claimed && copied[&record.id] == (record.revision, record.events));
                changes.delete(&records).map(|()| records.len() as u64)
            });
            if !progress(deletion.await?) {
                return Ok(());
            }
        }
        self.copy_audit_trail(target, format!("audit.copied-from.{identity}")).await
    }

    async fn store_moved(&self, batch: Vec<(Record, Entry)>) -> Result<()> {
        self.change(move |changes| {
            let earlier = Record::load_all(changes.transaction, batch.iter().map(|(record, _)| record.id))?;
            let earlier: HashMap<_, _> = earlier.into_iter().map(|record| (record.id, record)).collect();
            for (mut record, Entry { cause, message, original, history, .. }) in batch {
                match earlier.get(&record.id) {
                    // A desk here has worked on it since.
                    Some(copy) if copy.version() >= record.version() => continue,
                    Some(copy) => changes.delete(std::slice::from_ref(copy))?,
                    None => changes.adopt_id(record.id),
                }
                (record.stored, record.cause, record.events) = (None, changes.cause(&cause)?, 0);
                (record.implies_death, record.edit_revision) = (false, 0);
                // Its replay stays behind.
                record.send.iter_mut().for_each(|send| send.job = None);
                if record.damage.is_some() {
                    changes.withdraw(&mut record)?;
                }
                let checksums = (record.checksum, record.original_checksum);
                changes.restore(&mut record, &message, original.as_ref(), &history)?;
                (record.checksum, record.original_checksum) = checksums;
                changes.save(&mut record)?;
            }
            Ok(())
        })
        .await
    }

    async fn copy_notes(&self, target: &Self) -> Result<()> {
        let all = |transaction: &dyn Transaction| {
            transaction.rows("SELECT name, text FROM notes ORDER BY name", &[], |mut row| {
                Ok((row.text().to_owned(), row.text().to_owned()))
            })
        };
        let (notes, sql) = (self.read(all).await?, "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT (name) DO NOTHING");
        target
            .write(move |transaction| {
                notes.iter().try_for_each(|(name, text)| transaction.execute(sql, values![name, text]))
            })
            .await
    }

    /// `bookmark` is the target's note of how far it has the trail.
    async fn copy_audit_trail(&self, target: &Self, bookmark: String) -> Result<()> {
        loop {
            let after: i64 = target.note(&bookmark).await?.and_then(|text| text.parse().ok()).unwrap_or(0);
            let entries = self.read(move |transaction| {
                let sql = "SELECT id, at, actor, action, subject, places, count FROM audit WHERE id > ?1 ORDER BY id LIMIT ?2";
                transaction.rows(sql, values![after, BATCH], |mut row| {
                    Ok((row.number(), row.number(), [(); 4].map(|()| row.text().to_owned()), row.number()))
                })
            });
            let (entries, bookmark) = (entries.await?, bookmark.clone());
            let Some(last) = entries.last().map(|(id, ..)| id.to_string()) else { return Ok(()) };
            let copy = target.write(move |transaction| {
                for (_, at, [actor, action, subject, places], count) in &entries {
                    let sql = "INSERT INTO audit (at, actor, action, subject, places, count)
                               VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
                    transaction.execute(sql, values![at, actor, action, subject, places, count])?;
                }
                let sql = "INSERT INTO notes VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET text = ?2";
                transaction.execute(sql, values![bookmark, last])
            });
            copy.await?;
        }
    }
}

fn identity(transaction: &dyn Transaction) -> Result<String> {
    let new = SendId::random().to_string();
    transaction.execute("INSERT INTO notes VALUES (?1, ?2) ON CONFLICT (name) DO NOTHING", values![IDENTITY, new])?;
    Ok(transaction
        .row("SELECT text FROM notes WHERE name = ?1", values![IDENTITY], |mut row| Ok(row.text().into()))?
        .unwrap_or(new))
}
