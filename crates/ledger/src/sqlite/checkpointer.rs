//! Copies SQLite's log into its file on a thread of its own. A commit would otherwise stop for all of that work.

use std::fs::File;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rusqlite::Connection;

use super::lock;

/// Between two checkpoints. Pages that change in each of them are then written once.
const COMMITS: u32 = 24;
/// Long enough for a step of a search to end. Nothing is written meanwhile.
const READER_WAIT: Duration = Duration::from_millis(50);

pub struct Checkpointer {
    commits: AtomicU32,
    connection: Arc<Mutex<Connection>>,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Checkpointer {
    pub fn start(file: &'static File, connection: Connection) -> std::io::Result<Self> {
        connection.busy_timeout(READER_WAIT).map_err(std::io::Error::other)?;
        let (connection, (wake, woken)) = (Arc::new(Mutex::new(connection)), mpsc::sync_channel(1));
        let shared = connection.clone();
        let thread = std::thread::Builder::new().name("ledger-checkpointer".into()).spawn(move || {
            // Nothing rests on either step: the writer's own checkpoint makes up for a failure, or reports it.
            for () in woken {
                checkpoint(&lock(&shared), "PASSIVE");
                // SQLite syncs only after a checkpoint that reaches the end of the log, which is then the writer's.
                file.sync_data().ok();
            }
        })?;
        Ok(Self { commits: AtomicU32::new(1), connection, thread: Some((wake, thread)) })
    }

    pub fn note_commit(&self) {
        if self.commits.fetch_add(1, Ordering::Relaxed).is_multiple_of(COMMITS) {
            self.thread.iter().for_each(|(wake, _)| _ = wake.try_send(()));
        }
    }

    /// Like [`checkpoint`], after any that the thread has begun.
    pub fn run(&self, mode: &str) -> bool {
        checkpoint(&lock(&self.connection), mode)
    }
}

/// Returns whether the file now has all of the log, and no reader was in the way.
pub fn checkpoint(connection: &Connection, mode: &str) -> bool {
    let is_whole =
        |row: &rusqlite::Row| row.try_into().map(|(busy, log, copied): (i64, i64, i64)| busy == 0 && log == copied);
    connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], is_whole) == Ok(true)
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.thread.take() {
            drop(wake);
            thread.join().ok();
        }
    }
}
