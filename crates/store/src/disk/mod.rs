//! All that the store asks of a disk.

mod directory;
pub mod reserve;
mod simulated;
pub mod unwritten;
mod volume;

use std::io;
use std::path::PathBuf;

pub use directory::{Directory, ReadOnlyDirectory};
pub use simulated::{DiskChange, PowerLoss, SimulatedDisk};
pub use volume::{OpenFile, Volume};

/// One flat directory. A write is safe from power loss only after [`DiskFile::sync`], and a new, renamed or removed
/// name only after [`Disk::sync_names`].
pub trait Disk: Send + Sync {
    /// For error messages.
    fn path(&self, name: &str) -> PathBuf;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, in place of any with that name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync_names(&self) -> io::Result<()>;
    /// How much space is set aside, or `None` if this disk cannot do that.
    fn reserved(&self) -> Option<u64>;
    /// Sets so much aside in all, by taking free space or giving some back. It lasts beyond the process.
    fn reserve(&self, bytes: u64) -> io::Result<()>;
}

pub trait DiskFile: Send {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}
