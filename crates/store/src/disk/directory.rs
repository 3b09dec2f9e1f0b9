//! The real disk: a directory of the file system.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::{Disk, DiskFile};
use crate::error::StoreError;
use crate::format::RESERVE;

/// It is locked against other processes for as long as this value lives.
pub struct Directory {
    path: PathBuf,
    handle: File,
    /// Until the file system has shown otherwise.
    can_reserve: AtomicBool,
}

impl Directory {
    /// Creates the directory if need be, for its owner only: it will hold messages and password hashes.
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let failed = |cause| StoreError::Io { action: "create", path: path.into(), cause };
        let absolute = std::path::absolute(path).map_err(failed)?;
        let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        // A synced file is of no use in a directory whose own name is lost with the power.
        for parent in absolute.ancestors().skip(1).take(missing) {
            File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed)?;
        }
        Ok(Self { path: path.into(), handle: open_locked(path, File::try_lock)?, can_reserve: true.into() })
    }
}

impl Disk for Directory {
    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        names_in(&self.path)
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut options = OpenOptions::new();
        Ok(Box::new(options.read(true).write(true).create(true).truncate(true).mode(0o600).open(self.path(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(OpenOptions::new().read(true).write(true).open(self.path(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path(from), self.path(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    fn sync_names(&self) -> io::Result<()> {
        self.handle.sync_all()
    }

    fn reserved(&self) -> Option<u64> {
        self.can_reserve.load(Ordering::Relaxed).then(|| fs::metadata(self.path(RESERVE)).map_or(0, |file| file.len()))
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(self.path(RESERVE))?;
        if bytes <= file.metadata()?.len() {
            return file.set_len(bytes);
        }
        // From the start, because a copy of the directory may have left holes.
        match rustix::io::retry_on_intr(|| fallocate(&file, FallocateFlags::empty(), 0, bytes)) {
            Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::FBIG) => {
                let path = self.path(RESERVE);
                tracing::warn!(
                    "cannot set space aside in {}, so a full disk may need room made by hand",
                    path.display()
                );
                self.can_reserve.store(false, Ordering::Relaxed);
                file.set_len(0)
            }
            outcome => Ok(outcome?),
        }
    }
}

/// One that is only read, as a backup on a read-only mount must be. It keeps out writers, but not other readers.
pub struct ReadOnlyDirectory {
    path: PathBuf,
    _lock: File,
}

impl ReadOnlyDirectory {
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        Ok(Self { path: path.into(), _lock: open_locked(path, File::try_lock_shared)? })
    }
}

fn refuse<T>() -> io::Result<T> {
    Err(io::ErrorKind::ReadOnlyFilesystem.into())
}

impl Disk for ReadOnlyDirectory {
    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        names_in(&self.path)
    }

    fn create(&self, _: &str) -> io::Result<Box<dyn DiskFile>> {
        refuse()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::open(self.path(name))?))
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        refuse()
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        refuse()
    }

    fn sync_names(&self) -> io::Result<()> {
        refuse()
    }

    fn reserved(&self) -> Option<u64> {
        None
    }

    fn reserve(&self, _: u64) -> io::Result<()> {
        refuse()
    }
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(into, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

fn open_locked(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<File, StoreError> {
    let failed = |action, cause| StoreError::Io { action, path: path.into(), cause };
    let handle = File::open(path).map_err(|cause| failed("open", cause))?;
    match try_lock(&handle) {
        Ok(()) => Ok(handle),
        Err(TryLockError::WouldBlock) => Err(StoreError::Locked { path: path.into() }),
        Err(TryLockError::Error(cause)) => Err(failed("lock", cause)),
    }
}

fn names_in(path: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}
