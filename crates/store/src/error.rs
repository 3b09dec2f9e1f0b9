//! What can go wrong with the disk. After any of these the store must not be used again.

use std::io;
use std::path::PathBuf;

use crate::format::VERSION;

/// The action of a [`StoreError::Io`] that is never tried again.
pub const SYNC: &str = "sync";
const ADVICE: &str = "run `restante verify` to see which queues it affects, and how to go on";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{} is in use by another process; stop that one, or choose another data directory", path.display())]
    Locked { path: PathBuf },
    #[error(
        "{} has format version {found}, and this release reads up to version {VERSION}; use a newer Restante",
        path.display()
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("{} is damaged at byte {offset}: {fault}; {ADVICE}", path.display())]
    Damaged { path: PathBuf, offset: u64, fault: &'static str },
    #[error("{} is missing; {ADVICE}", path.display())]
    Missing { path: PathBuf },
}

impl StoreError {
    /// Whether it may be tried again once there is room. A sync may not: the kernel may have dropped the pages.
    pub(crate) fn is_lack_of_space(&self) -> bool {
        let Self::Io { action, cause, .. } = self else { return false };
        *action != SYNC && matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

/// Whether there was room for it. Any other failure stays one.
pub fn fitted(outcome: Result<(), StoreError>) -> Result<bool, StoreError> {
    match outcome {
        Err(error) if error.is_lack_of_space() => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
