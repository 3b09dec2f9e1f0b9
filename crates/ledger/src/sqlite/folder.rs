//! Folds SQLite's log into its file on a thread of its own. A commit would otherwise stop for all of that work.

use std::fs::File;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use rusqlite::Connection;

/// Between two folds. Pages that change in each of them are then written once.
const COMMITS: u32 = 24;

pub struct Folder {
    commits: AtomicU32,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Folder {
    pub fn start(path: &Path, connection: Connection) -> std::io::Result<Self> {
        // Closing it would release the locks of every connection that this process has to the file.
        let file = ManuallyDrop::new(File::open(path)?);
        let (wake, woken) = mpsc::sync_channel(1);
        let thread = std::thread::Builder::new().name("ledger-folder".into()).spawn(move || {
            // Nothing rests on either step: the writer's own fold makes up for a failure, or reports it.
            for () in woken {
                connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)").ok();
                // SQLite syncs only after a fold that reaches the end of the log, which is then the writer's.
                file.sync_data().ok();
            }
        })?;
        Ok(Self { commits: AtomicU32::new(1), thread: Some((wake, thread)) })
    }

    pub fn note_commit(&self) {
        if self.commits.fetch_add(1, Ordering::Relaxed).is_multiple_of(COMMITS) {
            self.thread.iter().for_each(|(wake, _)| _ = wake.try_send(()));
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.thread.take() {
            drop(wake);
            thread.join().ok();
        }
    }
}
