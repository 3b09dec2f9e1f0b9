//! Making room: writing on a full disk, and giving what deleted rows took back to the disk.

use std::sync::Arc;
use std::time::Duration;

use crate::Ledger;
use crate::database::{Mode, Transaction};
use crate::error::{Error, Result};
use crate::ledger::blocking;
use crate::sqlite::Sqlite;

/// Less than this is not worth cutting SQLite's log for.
const LEAST_SPARE_BYTES: u64 = 1 << 20;
/// In one transaction, so that intake never waits long.
const STEP_PAGES: usize = 256;
/// A reader that is in the way for longer, as a backup is, leaves the rest to the next call.
const CUT_TRIES: u32 = 10;
const CUT_PAUSE: Duration = Duration::from_millis(200);

impl Ledger {
    /// Removes what an import that was cut off has left and the error notes that have expired, and shrinks the file. Call it now and then.
    pub async fn tidy(&self) -> Result<()> {
        self.undo_dead_import().await?;
        self.forget_error_notes().await?;
        self.shrink().await
    }

    /// Only for SQLite. PostgreSQL vacuums itself.
    pub(crate) async fn shrink(&self) -> Result<()> {
        let Some(sqlite) = &self.sqlite else { return Ok(()) };
        let (free_bytes, needed_bytes) = self.read(|it| Ok((free_bytes(it)?, it.used_bytes()?))).await?;
        if free_bytes.max(sqlite.file_bytes().saturating_sub(needed_bytes)) < LEAST_SPARE_BYTES {
            return Ok(());
        }
        let _no_pass = sqlite.erasing.rested_at.lock().await;
        while self.write_even_if_full(STEP_PAGES, drop_free_pages).await? {}
        self.between_readers(sqlite, |sqlite| Ok(sqlite.cut_files())).await.map(drop)
    }

    /// Runs `work` in a turn to write, and again while it answers false for a reader that is in its way.
    pub(crate) async fn between_readers(
        &self,
        sqlite: &Arc<Sqlite>,
        work: impl FnOnce(&Sqlite) -> Result<bool> + Clone + Send + 'static,
    ) -> Result<bool> {
        for _ in 0..CUT_TRIES {
            let (turn, sqlite, work) = (self.turn_to_write().await, sqlite.clone(), work.clone());
            let attempt = blocking(move || {
                let _turn = turn;
                work(&sqlite)
            });
            if attempt.await? {
                return Ok(true);
            }
            tokio::time::sleep(CUT_PAUSE).await;
        }
        Ok(false)
    }

    /// `work` is told how much to do. On a full disk it gets the reserve, and is then told less and less.
    pub(crate) async fn write_even_if_full<T: Send + 'static>(
        &self,
        mut amount: usize,
        work: impl FnOnce(&dyn Transaction, usize) -> Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let mut mode = Mode::Write;
        loop {
            let work = work.clone();
            match self.write_in(mode, move |transaction| work(transaction, amount)).await {
                Err(Error::Full) if mode == Mode::Write => mode = Mode::Reserve,
                Err(Error::Full) if amount > 1 => amount /= 2,
                outcome => return outcome,
            }
        }
    }
}

fn free_bytes(transaction: &dyn Transaction) -> Result<u64> {
    let sql = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
    Ok(transaction.number(sql, &[])?.unwrap_or_default() as u64)
}

/// Moves pages from the end of the file into free ones. Returns whether another call would do more.
fn drop_free_pages(transaction: &dyn Transaction, pages: usize) -> Result<bool> {
    let before = free_bytes(transaction)?;
    transaction.execute(&format!("PRAGMA incremental_vacuum({pages})"), &[])?;
    Ok((1..before).contains(&free_bytes(transaction)?))
}
