//! All that the store asks of a disk, and the real one.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::StoreError;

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
}

pub trait DiskFile: Send {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A directory of the file system, locked against other processes for as long as this value lives.
pub struct Directory {
    path: PathBuf,
    handle: File,
}

impl Directory {
    /// Creates the directory if need be, for its owner only: it will hold messages and password hashes.
    pub fn lock(path: &Path) -> Result<Self, StoreError> {
        let failed = |action| move |cause| StoreError::Io { action, path: path.into(), cause };
        let absolute = std::path::absolute(path).map_err(failed("create"))?;
        let missing = absolute.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed("create"))?;
        // A synced file is of no use in a directory whose own name is lost with the power.
        for parent in absolute.ancestors().skip(1).take(missing) {
            File::open(parent).and_then(|parent| parent.sync_all()).map_err(failed("create"))?;
        }
        let handle = File::open(path).map_err(failed("open"))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.into(), handle }),
            Err(TryLockError::WouldBlock) => Err(StoreError::Locked { path: path.into() }),
            Err(TryLockError::Error(cause)) => Err(failed("lock")(cause)),
        }
    }
}

impl Disk for Directory {
    fn path(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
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

/// A [`Disk`] whose errors name the file and the action.
#[derive(Clone)]
pub struct Volume(pub Arc<dyn Disk>);

impl Volume {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    pub fn damaged(&self, name: &str, offset: u64, fault: &'static str) -> StoreError {
        StoreError::Damaged { path: self.path(name), offset, fault }
    }

    pub fn list(&self) -> Result<Vec<String>, StoreError> {
        self.0.list().map_err(self.failed("list", ""))
    }

    pub fn create(&self, name: &str) -> Result<OpenFile, StoreError> {
        Ok(OpenFile { file: self.0.create(name).map_err(self.failed("create", name))?, path: self.path(name) })
    }

    pub fn open(&self, name: &str) -> Result<OpenFile, StoreError> {
        match self.0.open(name) {
            Ok(file) => Ok(OpenFile { file, path: self.path(name) }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing { path: self.path(name) }),
            Err(cause) => Err(self.failed("open", name)(cause)),
        }
    }

    /// Syncs `file`, now called `from`, and only then gives it its name, so that the name never shows half a file.
    pub fn publish(&self, file: &mut OpenFile, from: &str, to: &str) -> Result<(), StoreError> {
        file.sync()?;
        self.0.rename(from, to).map_err(self.failed("rename", from))?;
        file.path = self.path(to);
        self.sync_names()
    }

    pub fn remove(&self, name: &str) -> Result<(), StoreError> {
        self.0.remove(name).map_err(self.failed("remove", name))
    }

    pub fn sync_names(&self) -> Result<(), StoreError> {
        self.0.sync_names().map_err(self.failed("sync", ""))
    }

    fn failed(&self, action: &'static str, name: &str) -> impl FnOnce(io::Error) -> StoreError {
        move |cause| StoreError::Io { action, path: self.path(name), cause }
    }
}

pub struct OpenFile {
    file: Box<dyn DiskFile>,
    path: PathBuf,
}

impl OpenFile {
    pub fn size(&self) -> Result<u64, StoreError> {
        self.file.size().map_err(self.failed("read"))
    }

    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, StoreError> {
        let mut bytes = vec![0; length];
        match self.file.read(offset, &mut bytes) {
            Ok(()) => Ok(bytes),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Err(self.damaged(offset, "it ends too soon")),
            Err(cause) => Err(self.failed("read")(cause)),
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        self.file.write(offset, bytes).map_err(self.failed("write to"))
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync().map_err(self.failed("sync"))
    }

    pub fn damaged(&self, offset: u64, fault: &'static str) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), offset, fault }
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError {
        move |cause| StoreError::Io { action, path: self.path.clone(), cause }
    }
}
