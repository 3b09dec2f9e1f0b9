//! Keeps a running process and a command that handles the ledger's files apart, wherever the ledger is.
//!
//! The lock is on a file of its own, because a repair replaces the ledger's, and SQLite has its own locks on that.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::create_private;
use super::file::{at, beside_target};
use crate::error::{Error, Result};

/// Enough to outlast another command's [`refuse_if_in_use`].
const TRIES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(20);
const IN_USE: &str = "a running Restante uses it; stop that, or name it with its own --data or with --url";

/// Until the file is closed.
pub(super) fn for_use(path: &Path) -> Result<File> {
    take(path, File::try_lock_shared, "it is being repaired; wait for that to end")
}

/// Until the file is closed.
pub(super) fn for_repair(path: &Path) -> Result<File> {
    take(path, File::try_lock, IN_USE)
}

/// Writes nothing.
pub(super) fn refuse_if_in_use(path: &Path) -> Result<()> {
    if name_of(path).exists() { take(path, File::try_lock, IN_USE).map(drop) } else { Ok(()) }
}

fn name_of(path: &Path) -> PathBuf {
    beside_target(path, "-lock")
}

fn take(path: &Path, lock: fn(&File) -> std::result::Result<(), TryLockError>, why_not: &str) -> Result<File> {
    let name = name_of(path);
    create_private(&name).map_err(at(path))?;
    // NFS locks only what is open for writing, and a backup may be on a disk that cannot be written.
    let file = File::options().read(true).write(true).open(&name).or_else(|_| File::open(&name)).map_err(at(&name))?;
    for _ in 0..TRIES {
        match lock(&file) {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) => std::thread::sleep(PAUSE),
            Err(TryLockError::Error(error)) => return Err(at(&name)(error)),
        }
    }
    Err(Error::Unavailable(format!("{}: {why_not}", path.display())))
}
