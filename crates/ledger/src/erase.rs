//! Making sure that nothing is left of what has been deleted.
//!
//! First goes what other tables hold of deleted letters. Then a *pass* over SQLite's files empties the log, and zeroes
//! the copies that SQLite has left in its pages.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Notify};
use tokio::time::Instant;

use crate::changes::Changes;
use crate::error::Result;
use crate::ledger::blocking;
use crate::sqlite::Sqlite;
use crate::{Ledger, error_notes, groups};

/// In one turn, so that intake never waits long.
const STEP_PAGES: usize = 1024;
/// Passes that nobody waits for take a twentieth of the time at most, unless that would mean a longer rest than this.
const SHARE: u32 = 20;
const LONGEST_REST: Duration = Duration::from_mins(1);
/// Commits are slower while the log grows back.
const SHORTEST_REST: Duration = Duration::from_secs(3);
/// A pass over a larger file takes too long for a cancel to wait.
const QUICK_BYTES: u64 = 256 << 20;

pub struct Erasing {
    is_wanted: Notify,
    /// When the passes so far have had their rest. It is locked during a pass, and while pages are being moved.
    pub rested_at: Mutex<Instant>,
}

impl Erasing {
    /// In a file that `was_used`, a crash may have left something.
    pub fn new(was_used: bool) -> Self {
        let is_wanted = Notify::new();
        if was_used {
            is_wanted.notify_one();
        }
        Self { is_wanted, rested_at: Mutex::new(Instant::now()) }
    }
}

impl Ledger {
    /// Erases what is kept only for letters that are gone. `has_deleted` says whether any have just gone.
    pub(crate) async fn erase_traces(&self, has_deleted: bool) -> Result<bool> {
        let had_filters = self.erase_replay_filters(has_deleted).await?;
        let erase = self.write_even_if_full(1, move |transaction, _| {
            if has_deleted {
                error_notes::forget_deleted_letters(transaction)?;
            }
            Changes::make(transaction, groups::erase_unused)
        });
        Ok(erase.await? || had_filters || has_deleted)
    }

    /// Makes the passes that are asked for. On PostgreSQL it returns at once.
    pub async fn keep_erasing(&self) {
        let Some(sqlite) = &self.sqlite else { return };
        loop {
            sqlite.erasing.is_wanted.notified().await;
            self.erase_now().await;
            let rested_at = *sqlite.erasing.rested_at.lock().await;
            tokio::time::sleep_until(rested_at.max(Instant::now() + SHORTEST_REST)).await;
        }
    }

    /// Asks [`Self::keep_erasing`] for a pass. Call it after the commit.
    pub(crate) fn erase_soon(&self) {
        self.sqlite.iter().for_each(|sqlite| sqlite.erasing.is_wanted.notify_one());
    }

    /// Makes a pass now, unless that would slow a caller who cancels one message after another.
    pub async fn erase_if_quick(&self) {
        let Some(sqlite) = &self.sqlite else { return };
        let is_quick = sqlite.file_bytes() <= QUICK_BYTES
            && *sqlite.erasing.rested_at.lock().await <= Instant::now() + LONGEST_REST / 4;
        if is_quick { self.erase_now().await } else { self.erase_soon() }
    }

    /// If a reader is in the way for long, as a backup is, the pass is left to [`Self::keep_erasing`].
    pub(crate) async fn erase_now(&self) {
        let Some(sqlite) = &self.sqlite else { return };
        let mut rested_at = sqlite.erasing.rested_at.lock().await;
        let began = Instant::now();
        match self.pass(sqlite).await {
            Ok(true) => {
                *rested_at = (began.max(*rested_at) + began.elapsed() * SHARE).min(Instant::now() + LONGEST_REST)
            }
            Ok(false) => self.erase_soon(),
            Err(error) => tracing::warn!("cannot erase what was deleted from the ledger's files: {error}"),
        }
    }

    async fn pass(&self, sqlite: &Arc<Sqlite>) -> Result<bool> {
        if !self.between_readers(sqlite, |sqlite| sqlite.zero(&[])).await? {
            return Ok(false);
        }
        let reader = sqlite.clone();
        for pages in blocking(move || reader.pages_to_zero()).await?.chunks(STEP_PAGES) {
            let pages = pages.to_vec();
            if !self.between_readers(sqlite, move |sqlite| sqlite.zero(&pages)).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
