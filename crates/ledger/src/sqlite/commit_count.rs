//! Finds out that a ledger has lost commits. SQLite ends its log at the first bad frame, and reports no error.
//!
//! Each commit raises `counters.commits`, and the new count is then written to a file beside the ledger. That write is
//! not synced, so the file may be behind the ledger, but never ahead of it. A ledger whose count is 0 is a backup or a
//! repair, which may take the place of a later one.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rusqlite::ErrorCode::DatabaseCorrupt;

use super::checkpointer::checkpoint;
use super::file::{beside, beside_target, has_bytes};
use super::salvage::sync_directory_of;

/// The magic and the format's version. The count and a CRC-32 of all before it follow, little-endian.
const HEADER: &[u8; 12] = b"RSTNCMTS\x01\0\0\0";

pub struct CommitCount {
    path: PathBuf,
    log: PathBuf,
    /// What the file said at first. `None` if it is missing or cannot be read.
    noted: Option<i64>,
    /// Without its log the ledger would pass for a backup, so the log is checkpointed before the first note.
    must_checkpoint: bool,
    file: Option<File>,
}

impl CommitCount {
    /// Call it before the ledger is read, since another process may be raising both counts.
    pub fn read(ledger: &Path) -> Self {
        let (path, log) = (beside_target(ledger, "-commits"), beside_target(ledger, "-wal"));
        let noted = fs::read(&path).ok().and_then(|bytes| {
            let count = i64::from_le_bytes(*bytes.get(HEADER.len()..)?.first_chunk()?);
            (bytes == encode(count)).then_some(count)
        });
        Self { path, log, noted, must_checkpoint: false, file: None }
    }

    /// Call it before the ledger is opened: SQLite would delete the log of an empty file.
    pub fn find_emptied(&self, ledger: &Path) -> Option<String> {
        let was_used = self.noted.is_some() || has_bytes(&beside(ledger, "-wal"));
        let state = if ledger.exists() { "empty" } else { "missing" };
        (was_used && !has_bytes(ledger)).then(|| format!("it is {state}, though a ledger was in use here"))
    }

    pub fn find_lost(&self, ledger: &Connection) -> Option<String> {
        let lost = match (self.noted?, try_stored(ledger)) {
            (_, Err(error)) if error.sqlite_error_code() == Some(DatabaseCorrupt) => return Some(error.to_string()),
            (noted, _) if is_blank(ledger) => noted.max(1),
            (noted, stored) => noted - stored.ok()?,
        };
        (lost > 0).then(|| {
            let (log, path) = (self.log.display(), self.path.display());
            let commits = if lost == 1 { "commit".into() } else { format!("{lost} commits") };
            format!(
                "it has lost its last {commits}, so its log {log} is damaged or missing (if you have put an earlier \
                 copy here on purpose, delete {path})"
            )
        })
    }

    /// Before the first commit. Removes the count of a ledger that this one has replaced.
    pub fn begin(&mut self, ledger: &Connection) -> std::io::Result<()> {
        if stored(ledger).is_none() && self.noted.take().is_some() {
            fs::remove_file(&self.path).and_then(|()| sync_directory_of(&self.path))?;
        }
        self.must_checkpoint = self.noted.is_none() && !is_blank(ledger);
        Ok(())
    }

    /// After a commit. A failure only leaves the file behind the ledger, so it is not reported.
    pub fn note(&mut self, ledger: &Connection, count: i64) {
        if self.file.is_none() && (!self.must_checkpoint || checkpoint(ledger, "PASSIVE")) {
            self.file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&self.path).ok();
        }
        self.write(count);
    }

    fn write(&self, count: i64) {
        self.file.iter().for_each(|file| _ = file.write_all_at(&encode(count), 0));
    }
}

impl Drop for CommitCount {
    /// After a clean stop there is no log to lose, and any copy of the ledger may be put in its place.
    fn drop(&mut self) {
        if !self.log.exists() {
            self.write(0);
        }
    }
}

fn encode(count: i64) -> Vec<u8> {
    let mut bytes = [&HEADER[..], &count.to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// `None` if it has not begun to count.
pub fn stored(ledger: &Connection) -> Option<i64> {
    try_stored(ledger).ok()
}

fn try_stored(ledger: &Connection) -> rusqlite::Result<i64> {
    ledger.query_row("SELECT commits FROM counters WHERE commits > 0", [], |row| row.get(0))
}

fn is_blank(ledger: &Connection) -> bool {
    ledger.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0)) == Ok(0)
}
