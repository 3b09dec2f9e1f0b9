//! The file system that holds the broker's files: its size, and what is free.

use std::path::Path;

use restante_broker::Config;
use restante_store::{Directory, Disk};

const MIB: u64 = 1 << 20;
/// What the ledger and the other files of the data directory may need before the broker has started.
const ROOM_TO_START: u64 = MIB / 2;

/// The size of the file system, and what is free for a process without privileges. Some file systems do not say.
fn space(directory: &Path) -> Option<(u64, u64)> {
    let found = rustix::fs::statvfs(directory).ok().filter(|found| found.f_blocks > 0)?;
    Some((found.f_blocks.saturating_mul(found.f_frsize), found.f_bavail.saturating_mul(found.f_frsize)))
}

pub(crate) fn free_bytes(directory: &Path) -> Option<u64> {
    space(directory).map(|(_, free)| free)
}

/// On a full disk, frees a little of the reserve of the broker in `directory`, which takes it back when it starts.
pub fn make_room_to_start(directory: &Path) {
    if free_bytes(directory).is_some_and(|free| free < ROOM_TO_START)
        && let Ok(disk) = Directory::lock(directory)
        && let Some(reserved) = disk.reserved()
    {
        // If this fails, so will whatever needed the room, with a better message.
        disk.reserve(reserved - ROOM_TO_START.min(reserved / 2)).ok();
    }
}

/// Fits the store's files, the largest message and the default limit to the size of the file system.
pub(crate) fn fit_to_disk(config: &mut Config, directory: &Path) {
    let Some((size, _)) = space(directory) else { return };
    config.store = config.store.for_disk_of(size);
    // A message is written twice, and may come just before the limit is reached.
    let largest = usize::try_from(size / 16).unwrap_or(usize::MAX);
    if config.max_message_bytes > largest {
        tracing::info!("the file system has only {} MiB, so a message may have at most {largest} bytes", size / MIB);
        config.max_message_bytes = largest;
    }
    config.disk_free_limit.get_or_insert((96 * MIB + 2 * config.max_message_bytes as u64).min(size / 8));
}
