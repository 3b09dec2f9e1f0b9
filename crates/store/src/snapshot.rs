//! The files of a store as they were at one moment, to be copied while it goes on.
//!
//! A checkpoint is replaced and never changed, a block never changes, and a segment only grows until it is retired.
//! So it is enough to know where the journal ended, and to keep those files from being removed or reused.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::config::Config;
use crate::consistency::EntryCheck;
use crate::disk::{Disk, DiskFile, OpenFile, Volume};
use crate::error::StoreError;
use crate::format::{CHECKPOINT, Kind, NEW_SEGMENT};
use crate::manifest::Copies;
use crate::segment::{BATCH_HEADER_BYTES, PAGE, SegmentId, SegmentReader};
use crate::store::Store;

/// A disk of which snapshots can be taken, if the store uses it through this.
#[derive(Clone)]
pub struct SnapshotDisk {
    disk: Arc<dyn Disk>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Where the newest segment's last batch ends. Unknown for a store that has not been opened.
    journal_end: Option<u64>,
    /// How many snapshots still want each file.
    pins: BTreeMap<String, usize>,
    /// Cold files that the store has removed, and that go with their last pin.
    doomed: BTreeSet<String>,
}

/// The files as they stood, before it is known which of them are needed. Taking it reads none.
pub struct Cut {
    checkpoint: OpenFile,
    segments: Vec<(u64, OpenFile)>,
    journal_end: Option<u64>,
    pins: Pins,
}

/// Gives the files of a store that is as if it had been killed at the cut. The checkpoint is the last, so that a part of
/// them does not open.
pub struct Snapshot {
    /// With their lengths. A cold file is opened when its turn comes, for there may be thousands.
    files: VecDeque<(String, Option<OpenFile>, u64)>,
    pins: Pins,
}

struct Pins {
    disk: SnapshotDisk,
    names: BTreeSet<String>,
}

fn number(kind: Kind, name: &str) -> Option<u64> {
    kind.numbers(&[name.into()]).pop()
}

impl SnapshotDisk {
    pub fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, state: Arc::default() }
    }

    /// Holds every batch whose write has ended, and so all that was reported as safe.
    pub fn cut(&self) -> Result<Cut, StoreError> {
        let (volume, mut state) = (self.volume(), self.state());
        let (checkpoint, names) = (volume.open(CHECKPOINT)?, volume.list()?);
        let open = |number| Ok((number, volume.open(&Kind::Journal.file_name(number))?));
        let segments = Kind::Journal.numbers(&names).into_iter().map(open).collect::<Result<_, StoreError>>()?;
        names.iter().for_each(|name| *state.pins.entry(name.clone()).or_default() += 1);
        let pins = Pins { disk: self.clone(), names: names.into_iter().collect() };
        Ok(Cut { checkpoint, segments, journal_end: state.journal_end, pins })
    }

    fn volume(&self) -> Volume {
        Volume::new(self.disk.clone(), EntryCheck::NONE)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn watch(&self, file: Box<dyn DiskFile>) -> Box<dyn DiskFile> {
        Box::new(Segment { file, disk: self.clone() })
    }
}

impl Cut {
    /// Damage is copied as it is, but for a checkpoint that cannot be read.
    pub fn into_snapshot(self) -> Result<Snapshot, StoreError> {
        let Self { checkpoint, segments, journal_end, mut pins } = self;
        let volume = pins.disk.volume();
        let bytes = checkpoint.read(0, checkpoint.size()? as usize)?;
        let Some(manifest) = Copies::of(&bytes).manifest else {
            Kind::Checkpoint.check_preamble(&volume, CHECKPOINT, &bytes)?;
            return Err(checkpoint.damaged(0, "both of its copies fail their checksums"));
        };
        let (store, _) = Store::from_manifest(Config::default(), volume.clone(), manifest)?;
        let (mut files, mut end) = (VecDeque::new(), journal_end);
        for (number, file) in segments.into_iter().rev().filter(|(number, _)| *number >= store.checkpoints.segment) {
            let length = end.unwrap_or(u64::MAX).min(file.size()?);
            // Without this the segment before is copied whole, which is only longer.
            let header = SegmentReader::open(&volume, SegmentId { store: store.checkpoints.store_id, number });
            end = header.ok().map(|segment| segment.previous_end);
            files.push_front((Kind::Journal.file_name(number), Some(file), length));
        }
        let mut cold_ends = BTreeMap::new();
        for block in store.chunks().filter_map(|(_, chunk)| chunk.block) {
            let end = cold_ends.entry(Kind::Cold.file_name(block.file)).or_insert(0);
            *end = block.end().max(*end);
        }
        for (name, end) in cold_ends.into_iter().filter(|(name, _)| pins.names.contains(name)) {
            let length = end.min(volume.open(&name)?.size()?);
            files.push_back((name, None, length));
        }
        files.push_back((CHECKPOINT.into(), Some(checkpoint), bytes.len() as u64));
        let needed: BTreeSet<_> = files.iter().map(|(name, ..)| name.clone()).collect();
        (&pins.names - &needed).iter().for_each(|name| pins.release(name));
        Ok(Snapshot { files, pins })
    }
}

impl Snapshot {
    /// Each file's name and length, in the order of [`Self::next_file`].
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        self.files.iter().map(|(name, _, length)| (name.as_str(), *length))
    }

    /// A file that the store has given up takes space until what this returns for it is dropped.
    pub fn next_file(&mut self) -> Result<Option<SnapshotFile>, StoreError> {
        let Some((name, file, length)) = self.files.pop_front() else { return Ok(None) };
        let file = file.map_or_else(|| self.pins.disk.volume().open(&name), Ok)?;
        let names = BTreeSet::from_iter(self.pins.names.take(&name));
        let _pins = Pins { disk: self.pins.disk.clone(), names };
        Ok(Some(SnapshotFile { name, length, file, offset: 0, _pins }))
    }
}

pub struct SnapshotFile {
    pub name: String,
    pub length: u64,
    file: OpenFile,
    offset: u64,
    _pins: Pins,
}

impl io::Read for SnapshotFile {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = (self.length - self.offset).min(into.len() as u64) as usize;
        into[..length].copy_from_slice(&self.file.read(self.offset, length).map_err(io::Error::other)?);
        self.offset += length as u64;
        Ok(length)
    }
}

impl Pins {
    fn release(&mut self, name: &str) {
        self.names.remove(name);
        let mut state = self.disk.state();
        state.pins.entry(name.into()).and_modify(|count| *count -= 1);
        if state.pins.get(name) == Some(&0) {
            state.pins.remove(name);
            if state.doomed.remove(name) {
                drop(state);
                // If this fails, the next start removes it.
                self.disk.disk.remove(name).ok();
            }
        }
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        std::mem::take(&mut self.names).iter().for_each(|name| self.release(name));
    }
}

impl Disk for SnapshotDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.disk.path(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.disk.create(name).map(|file| if name == NEW_SEGMENT { self.watch(file) } else { file })
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        if number(Kind::Journal, name).is_none() {
            return self.disk.open(name);
        }
        // A running store opens a segment only to write over it, and a snapshot has the old file open.
        let state = self.state();
        if state.pins.contains_key(name) {
            let fresh = self.disk.create(NEW_SEGMENT)?;
            return self.disk.rename(NEW_SEGMENT, name).map(|()| self.watch(fresh));
        }
        Ok(self.watch(self.disk.open(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        self.disk.rename(from, to)?;
        if number(Kind::Journal, to).is_some() {
            state.journal_end = Some(PAGE as u64);
        }
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        if number(Kind::Cold, name).is_none() {
            return self.disk.remove(name);
        }
        if state.pins.contains_key(name) {
            state.doomed.insert(name.into());
            return Ok(());
        }
        // No checkpoint that a cut could still find names it, and the journal must not wait for a slow removal.
        drop(state);
        self.disk.remove(name)
    }

    fn sync_names(&self) -> io::Result<()> {
        self.disk.sync_names()
    }

    fn reserved(&self) -> Option<u64> {
        self.disk.reserved()
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        self.disk.reserve(bytes)
    }
}

/// Notes where each batch ends.
struct Segment {
    file: Box<dyn DiskFile>,
    disk: SnapshotDisk,
}

impl DiskFile for Segment {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.file.read(offset, into)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write(offset, bytes)?;
        let length = bytes.first_chunk().map_or(0, |length| u32::from_le_bytes(*length));
        if offset > 0 && length > 0 {
            let end = offset + BATCH_HEADER_BYTES as u64 + u64::from(length);
            self.disk.state().journal_end = Some(end.next_multiple_of(PAGE as u64));
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
