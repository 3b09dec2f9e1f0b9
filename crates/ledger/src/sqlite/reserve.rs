//! Room on the disk that is set aside, so that letters can be removed when another program has filled it.
//!
//! Removing them writes to the log, which can be used again only after a checkpoint. So the file's room is allocated
//! before each commit that makes it grow, and a checkpoint then needs none.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use super::file::beside_target;
use crate::error::{Error, Result};

/// It is a thirty-second of the file system, within these bounds.
const RESERVE_BYTES: (u64, u64) = (2 << 20, 32 << 20);
/// It is given up and taken back in such pieces. One is enough for the files that SQLite makes at a start.
const PIECE_BYTES: u64 = 128 << 10;
/// The ledger gets this much ahead, where the disk has plenty.
const STEP_BYTES: u64 = 8 << 20;
/// Room for a removal of the largest letter.
pub const LOG_BYTES: u64 = 1 << 20;

#[cfg(target_os = "linux")]
const KEEP_SIZE: FallocateFlags = FallocateFlags::KEEP_SIZE;
#[cfg(not(target_os = "linux"))]
const KEEP_SIZE: FallocateFlags = FallocateFlags::empty();

pub struct Reserve {
    file: File,
    log: PathBuf,
    whole_bytes: u64,
}

impl Reserve {
    pub fn open(ledger: &Path) -> std::io::Result<Self> {
        let path = beside_target(ledger, "-reserve");
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        let disk_bytes = fstatvfs(&file).map_or(0, |disk| disk.f_blocks * disk.f_frsize);
        let whole_bytes = (disk_bytes / 32).clamp(RESERVE_BYTES.0, RESERVE_BYTES.1);
        let reserve = Self { file, log: beside_target(ledger, "-wal"), whole_bytes };
        if free_bytes(&reserve.file) < PIECE_BYTES {
            reserve.release_piece();
        }
        Ok(reserve)
    }

    /// Takes back as much as it can. Returns whether that is all.
    pub fn fill(&self) -> bool {
        let mut pieces = (length(&self.file)..self.whole_bytes).step_by(PIECE_BYTES as usize);
        pieces.all(|at| allocate(&self.file, FallocateFlags::empty(), at, at + PIECE_BYTES))
    }

    /// Makes sure that `ledger` can grow to `bytes`. Without `may_use` the reserve gets its room first.
    pub fn provide(&self, ledger: &File, bytes: u64, may_use: bool) -> Result<()> {
        let mut has_room = may_use || self.fill();
        // To allocate in each commit would make its sync slower. A file's blocks include a few that describe it.
        let allocated = ledger.metadata().map_or(0, |it| it.blocks() * 512).saturating_sub(PIECE_BYTES);
        let is_roomy = || free_bytes(ledger) > 64 * STEP_BYTES;
        if has_room
            && (allocated >= bytes || (is_roomy() && allocate(ledger, KEEP_SIZE, length(ledger), bytes + STEP_BYTES)))
        {
            return Ok(());
        }
        while has_room && !allocate(ledger, KEEP_SIZE, length(ledger), bytes) {
            has_room = may_use && self.release_piece();
        }
        if has_room { Ok(()) } else { Err(Error::Full) }
    }

    /// The log keeps this room, so that no other program can take it.
    pub fn provide_for_log(&self) {
        // SQLite holds no lock on the log, so closing it releases none.
        File::options().write(true).open(&self.log).map(|log| self.provide(&log, LOG_BYTES, true)).ok();
    }

    fn release_piece(&self) -> bool {
        let bytes = length(&self.file);
        bytes > 0 && self.file.set_len(bytes.saturating_sub(PIECE_BYTES)).is_ok()
    }
}

impl Drop for Reserve {
    /// A clean stop has deleted the log, and the next start needs that room.
    fn drop(&mut self) {
        self.fill();
    }
}

pub fn length(file: &File) -> u64 {
    file.metadata().map_or(0, |file| file.len())
}

pub fn free_bytes(file: &File) -> u64 {
    fstatvfs(file).map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize)
}

/// False only for lack of room. Where the file system cannot allocate, the ledger works without a reserve.
fn allocate(file: &File, flags: FallocateFlags, from: u64, to: u64) -> bool {
    from >= to
        || !matches!(
            rustix::io::retry_on_intr(|| fallocate(file, flags, from, to - from)),
            Err(Errno::NOSPC | Errno::DQUOT)
        )
}
