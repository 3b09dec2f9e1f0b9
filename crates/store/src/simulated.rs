//! A disk in memory that can lose power. Killing a process leaves the page cache intact, so only this tests a sync.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::disk::{Disk, DiskFile};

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
    /// How many more changes succeed; `Some(0)` while the power is off.
    changes_left: Option<u64>,
    ignores_syncs: bool,
}

/// The name that went, and the name that came with its file.
type NameChange = (Option<String>, Option<(String, usize)>);

#[derive(Default)]
struct Contents {
    current: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

impl SimulatedDisk {
    /// Lets `changes` more writes, syncs and changes of name succeed, and fails all after them.
    pub fn fail_after(&self, changes: u64) {
        self.state().changes_left = Some(changes);
    }

    /// Makes every later sync of a file do nothing, as if the code left it out.
    pub fn ignore_syncs(&self) {
        self.state().ignores_syncs = true;
    }

    /// Ends a failure and loses nothing, as when only the process died.
    pub fn stop_failing(&self) {
        self.state().changes_left = None;
    }

    /// Keeps all that was synced and a random part of the rest, sector by sector and name by name.
    pub fn lose_power(&self, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let kept_in_100 = [0, 0, 30, 70, 95][random.usize(..5)];
        let state = &mut *self.state();
        for (gone, came) in state.name_changes.drain(..).filter(|_| random.u8(..100) < kept_in_100) {
            gone.map(|name| state.synced_names.remove(&name));
            state.synced_names.extend(came);
        }
        state.names = state.synced_names.clone();
        for file in &mut state.files {
            for (mut offset, bytes) in file.unsynced.drain(..) {
                let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
                for sector in std::iter::once(first).chain(rest.chunks(SECTOR)) {
                    if random.u8(..100) < kept_in_100 {
                        overwrite(&mut file.synced, offset, sector);
                    }
                    offset += sector.len();
                }
            }
            file.current.clone_from(&file.synced);
        }
        state.changes_left = None;
    }

    /// Each file's name and size.
    pub fn sizes(&self) -> BTreeMap<String, usize> {
        let state = self.state();
        state.names.iter().map(|(name, &file)| (name.clone(), state.files[file].current.len())).collect()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        match &mut state.changes_left {
            Some(0) => return Err(io::Error::other("the simulated disk has failed")),
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(state)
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
        let mut state = self.change()?;
        let file = state.files.len();
        state.files.push(Contents::default());
        state.names.insert(name.into(), file);
        state.name_changes.push((None, Some((name.into(), file))));
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let file = *self.state().names.get(name).ok_or(io::ErrorKind::NotFound)?;
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.change()?;
        let file = state.names.remove(from).ok_or(io::ErrorKind::NotFound)?;
        state.names.insert(to.into(), file);
        state.name_changes.push((Some(from.into()), Some((to.into(), file))));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.change()?;
        state.names.remove(name).ok_or(io::ErrorKind::NotFound)?;
        state.name_changes.push((Some(name.into()), None));
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.change()?;
        state.synced_names = state.names.clone();
        state.name_changes.clear();
        Ok(())
    }
}

struct Handle {
    disk: SimulatedDisk,
    file: usize,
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
        let file = &mut self.disk.change()?.files[self.file];
        overwrite(&mut file.current, offset as usize, bytes);
        file.unsynced.push((offset as usize, bytes.to_vec()));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.change()?;
        if !state.ignores_syncs {
            let file = &mut state.files[self.file];
            for (offset, bytes) in file.unsynced.drain(..) {
                overwrite(&mut file.synced, offset, &bytes);
            }
        }
        Ok(())
    }
}
