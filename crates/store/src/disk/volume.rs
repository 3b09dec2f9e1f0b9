//! The store's own way to a disk, with errors that name the file and the action.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::reserve::Reserve;
use super::unwritten::Unwritten;
use super::{Disk, DiskFile};
use crate::block::Block;
use crate::consistency::EntryCheck;
use crate::error::{SYNC, StoreError};
use crate::format::Kind;

/// A [`Disk`], and what the workers on it share.
#[derive(Clone)]
pub struct Volume {
    pub disk: Arc<dyn Disk>,
    pub reserve: Arc<Reserve>,
    pub unwritten: Arc<Unwritten>,
    pub check: EntryCheck,
}

impl Volume {
    pub fn new(disk: Arc<dyn Disk>, check: EntryCheck) -> Self {
        Self { disk, reserve: Arc::default(), unwritten: Arc::default(), check }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.disk.path(name)
    }

    pub fn damaged(&self, name: &str, offset: u64, fault: &'static str) -> StoreError {
        StoreError::Damaged { path: self.path(name), offset, fault }
    }

    pub fn list(&self) -> Result<Vec<String>, StoreError> {
        self.disk.list().map_err(self.failed("list", ""))
    }

    pub fn create(&self, name: &str) -> Result<OpenFile, StoreError> {
        Ok(self.opened(name, self.disk.create(name).map_err(self.failed("create", name))?))
    }

    pub fn open(&self, name: &str) -> Result<OpenFile, StoreError> {
        match self.disk.open(name) {
            Ok(file) => Ok(self.opened(name, file)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(StoreError::Missing { path: self.path(name) }),
            Err(cause) => Err(self.failed("open", name)(cause)),
        }
    }

    /// The file from which to read `block`.
    pub fn open_block(&self, block: Block) -> Result<OpenFile, StoreError> {
        let (name, kept) = (Kind::Cold.file_name(block.file), self.unwritten.blocks().get(&block).cloned());
        kept.map_or_else(|| self.open(&name), |kept| Ok(self.opened(&name, Box::new(kept))))
    }

    fn opened(&self, name: &str, file: Box<dyn DiskFile>) -> OpenFile {
        OpenFile { file, path: self.path(name), check: self.check }
    }

    /// Syncs `file`, now called `from`, and only then gives it its name, so that the name never shows half a file.
    pub fn publish(&self, file: &mut OpenFile, from: &str, to: &str) -> Result<(), StoreError> {
        file.sync()?;
        self.disk.rename(from, to).map_err(self.failed("rename", from))?;
        file.path = self.path(to);
        self.sync_names()
    }

    pub fn remove(&self, name: &str) -> Result<(), StoreError> {
        self.disk.remove(name).map_err(self.failed("remove", name))
    }

    /// For a file that there may never have been room to make.
    pub fn remove_if_there(&self, name: &str) -> Result<(), StoreError> {
        match self.disk.remove(name) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(self.failed("remove", name)),
        }
    }

    pub fn sync_names(&self) -> Result<(), StoreError> {
        self.disk.sync_names().map_err(self.failed(SYNC, ""))
    }

    pub fn failed(&self, action: &'static str, name: &str) -> impl FnOnce(io::Error) -> StoreError {
        move |cause| StoreError::Io { action, path: self.path(name), cause }
    }
}

pub struct OpenFile {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    pub check: EntryCheck,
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
        self.file.sync().map_err(self.failed(SYNC))
    }

    pub fn damaged(&self, offset: u64, fault: &'static str) -> StoreError {
        StoreError::Damaged { path: self.path.clone(), offset, fault }
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> StoreError {
        move |cause| StoreError::Io { action, path: self.path.clone(), cause }
    }
}
