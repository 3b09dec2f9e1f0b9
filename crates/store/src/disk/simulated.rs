//! A disk in memory that can lose power, fail, fill up and rot. Killing a process leaves the page cache intact, so only
//! this tests a sync.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use super::{Disk, DiskFile};

/// The unit that a real disk writes whole or not at all.
const SECTOR: usize = 512;

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Since the last `sync_names`.
    name_changes: Vec<NameChange>,
    failure: Option<Failure>,
    first_failed: Option<DiskChange>,
    ignores_syncs: bool,
    /// The bytes that the files may take together. Without it there is no end to them.
    capacity: Option<u64>,
    reserved: u64,
    refused_writes: u64,
}

/// What a disk can fail to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskChange {
    Create,
    Write,
    Sync,
    Rename,
    Remove,
    SyncNames,
}

/// What a loss of power has done to the changes that were not synced.
#[derive(Clone, Copy, Debug, Default)]
pub struct PowerLoss {
    pub tore_a_write: bool,
    /// Whether it kept something of one write to a file, and lost something of an earlier one.
    pub reordered_writes: bool,
    pub lost_names: bool,
}

enum Failure {
    /// Every change fails after this many more.
    Lasting(u64),
    /// The next change of this kind fails after this many more, and the seed says what it leaves behind.
    Once(DiskChange, u64, u64),
}

/// The name that went, and the name that came with its file.
type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Default)]
struct Contents {
    current: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
    /// Each handle has a clone, for a removed file keeps its space until it is closed.
    opened: Arc<()>,
}

impl SimulatedDisk {
    /// Lets `changes` more writes, syncs and changes of name succeed, and fails all after them.
    pub fn fail_after(&self, changes: u64) {
        self.plan(Some(Failure::Lasting(changes)));
    }

    /// Lets `changes` more of one kind succeed, fails the next, and then works again. A failed write leaves a part of
    /// its bytes. A failed sync forgets a part of what it should have kept, and so the next one succeeds without it.
    pub fn fail_once_after(&self, kind: DiskChange, changes: u64, seed: u64) {
        self.plan(Some(Failure::Once(kind, changes, seed)));
    }

    fn plan(&self, failure: Option<Failure>) {
        let mut state = self.state();
        (state.failure, state.first_failed) = (failure, None);
    }

    /// What has failed first since a failure was asked for.
    pub fn first_failed(&self) -> Option<DiskChange> {
        self.state().first_failed
    }

    /// From now on the files may take `bytes` together. A write that needs more gets what is left, and then fails with
    /// [`io::ErrorKind::StorageFull`]. To overwrite takes no space.
    pub fn set_capacity(&self, bytes: u64) {
        self.state().capacity = Some(bytes);
    }

    /// Another program takes or gives back space, so that `bytes` are free.
    pub fn leave_free(&self, bytes: u64) {
        let mut state = self.state();
        state.capacity = Some(state.used().saturating_add(bytes));
    }

    pub fn used_bytes(&self) -> u64 {
        self.state().used()
    }

    /// `u64::MAX` if it has no capacity.
    pub fn free_bytes(&self) -> u64 {
        self.state().free()
    }

    /// How many writes have found too little space.
    pub fn refused_writes(&self) -> u64 {
        self.state().refused_writes
    }

    /// Changes one bit of a file behind the store's back. The same call changes it back.
    pub fn flip_bit(&self, name: &str, offset: usize, bit: u8) {
        let state = &mut *self.state();
        let file = &mut state.files[state.names[name]];
        file.current[offset] ^= 1 << bit;
        let unsynced = file.unsynced.iter_mut().filter_map(|(start, bytes)| bytes.get_mut(offset.checked_sub(*start)?));
        unsynced.chain(file.synced.get_mut(offset)).for_each(|byte| *byte ^= 1 << bit);
    }

    /// Makes every later sync of a file do nothing, as if the code left it out.
    pub fn ignore_syncs(&self) {
        self.state().ignores_syncs = true;
    }

    /// Ends a failure and loses nothing, as when only the process died.
    pub fn stop_failing(&self) {
        self.plan(None);
        self.state().files.iter_mut().for_each(|file| file.opened = Arc::default());
    }

    /// Keeps all that was synced and a random part of the rest, sector by sector and name by name.
    pub fn lose_power(&self, seed: u64) -> PowerLoss {
        self.stop_failing();
        let mut random = Rng::with_seed(seed);
        let kept_in_100 = [0, 0, 30, 70, 95][random.usize(..5)];
        let (state, mut loss) = (&mut *self.state(), PowerLoss::default());
        for (gone, came) in state.name_changes.drain(..) {
            if random.u8(..100) < kept_in_100 {
                gone.map(|name| state.synced_names.remove(&name));
                state.synced_names.extend(came);
            } else {
                loss.lost_names = true;
            }
        }
        state.names = state.synced_names.clone();
        state.files.iter_mut().for_each(|file| file.tear(kept_in_100, &mut random, &mut loss));
        loss
    }

    /// Each file's name and size.
    pub fn sizes(&self) -> BTreeMap<String, usize> {
        let state = self.state();
        state.names.iter().map(|(name, &file)| (name.clone(), state.files[file].current.len())).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, kind: DiskChange) -> io::Result<MutexGuard<'_, State>> {
        self.change_or(kind, |_, _| {})
    }

    /// `botch` does what a change that fails just once leaves behind.
    fn change_or(
        &self,
        kind: DiskChange,
        botch: impl FnOnce(&mut State, &mut Rng),
    ) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        match state.failure {
            Some(Failure::Lasting(0)) => {}
            Some(Failure::Once(wanted, 0, seed)) if wanted == kind => {
                state.failure = None;
                botch(&mut state, &mut Rng::with_seed(seed));
            }
            Some(Failure::Once(wanted, ..)) if wanted != kind => return Ok(state),
            Some(Failure::Lasting(ref mut left) | Failure::Once(_, ref mut left, _)) => {
                *left -= 1;
                return Ok(state);
            }
            None => return Ok(state),
        }
        state.first_failed.get_or_insert(kind);
        Err(io::Error::other("the simulated disk has failed"))
    }

    fn handle(&self, state: &State, file: usize) -> Box<dyn DiskFile> {
        Box::new(Handle { disk: self.clone(), file, _opened: state.files[file].opened.clone() })
    }
}

impl State {
    fn used(&self) -> u64 {
        let mut is_there: Vec<bool> = self.files.iter().map(|file| Arc::strong_count(&file.opened) > 1).collect();
        self.names.values().for_each(|&file| is_there[file] = true);
        self.files
            .iter()
            .zip(is_there)
            .filter(|(_, is_there)| *is_there)
            .map(|(file, _)| file.current.len() as u64)
            .sum::<u64>()
            + self.reserved
    }

    fn free(&self) -> u64 {
        self.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used()))
    }
}

impl Contents {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        if !bytes.is_empty() {
            overwrite(&mut self.current, offset, bytes);
            self.unsynced.push((offset, bytes.to_vec()));
        }
    }

    /// Keeps some sectors of what is not synced, and forgets the others.
    fn tear(&mut self, kept_in_100: u8, random: &mut Rng, loss: &mut PowerLoss) {
        if self.unsynced.is_empty() {
            return;
        }
        let mut has_lost_any = false;
        for (mut offset, bytes) in self.unsynced.drain(..) {
            let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
            let (mut is_kept, mut is_lost) = (false, false);
            for sector in std::iter::once(first).chain(rest.chunks(SECTOR)) {
                if random.u8(..100) < kept_in_100 {
                    overwrite(&mut self.synced, offset, sector);
                    is_kept = true;
                } else {
                    is_lost = true;
                }
                offset += sector.len();
            }
            loss.tore_a_write |= is_kept && is_lost;
            loss.reordered_writes |= is_kept && has_lost_any;
            has_lost_any |= is_lost;
        }
        self.current.clone_from(&self.synced);
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    file.resize(file.len().max(offset + bytes.len()), 0);
    file[offset..offset + bytes.len()].copy_from_slice(bytes);
}

impl Disk for SimulatedDisk {
    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.state().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.change(DiskChange::Create)?;
        let file = state.files.len();
        state.files.push(Contents::default());
        state.names.insert(name.into(), file);
        state.name_changes.push((None, Some((name.into(), file))));
        Ok(self.handle(&state, file))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let state = self.state();
        Ok(self.handle(&state, *state.names.get(name).ok_or(io::ErrorKind::NotFound)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change(DiskChange::Rename)?;
        let file = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to.into(), file);
        state.name_changes.push((Some(from.into()), Some((to.into(), file))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.change(DiskChange::Remove)?;
        state.names.remove(name).ok_or(io::ErrorKind::NotFound)?;
        state.name_changes.push((Some(name.into()), None));
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.change(DiskChange::SyncNames)?;
        state.synced_names = state.names.clone();
        state.name_changes.clear();
        Ok(())
    }

    fn reserved(&self) -> Option<u64> {
        Some(self.state().reserved)
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut state = self.state();
        if bytes.saturating_sub(state.reserved) > state.free() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.reserved = bytes;
        Ok(())
    }
}

struct Handle {
    disk: SimulatedDisk,
    file: usize,
    _opened: Arc<()>,
}

impl DiskFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().files[self.file].current.len() as u64)
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state();
        let range = offset as usize..offset as usize + into.len();
        into.copy_from_slice(state.files[self.file].current.get(range).ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let offset = offset as usize;
        let fitting = |state: &State| {
            let size = state.files[self.file].current.len();
            let free = if offset + bytes.len() > size { state.free() as usize } else { 0 };
            &bytes[..bytes.len().min(size.saturating_add(free).saturating_sub(offset))]
        };
        let mut state = self.disk.change_or(DiskChange::Write, |state, random| {
            let part = fitting(state);
            state.files[self.file].write(offset, &part[..random.usize(..=part.len())]);
        })?;
        let part = fitting(&state);
        state.files[self.file].write(offset, part);
        if part.len() < bytes.len() {
            state.refused_writes += 1;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.change_or(DiskChange::Sync, |state, random| {
            state.files[self.file].tear([0, 50, 100][random.usize(..3)], random, &mut PowerLoss::default());
        })?;
        if !state.ignores_syncs {
            let file = &mut state.files[self.file];
            for (offset, bytes) in file.unsynced.drain(..) {
                overwrite(&mut file.synced, offset, &bytes);
            }
        }
        Ok(())
    }
}
