//! Workers that take their time, over a disk that counts what it sees.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use restante_store::{
    ColdRequest, Completion, Disk, DiskFile, JournalRequest, ReadRequest, Request, SimulatedDisk, Store, StoreError,
    Workers,
};

pub struct SlowWorkers {
    workers: Workers,
    journal: VecDeque<JournalRequest>,
    cold: VecDeque<ColdRequest>,
    reader: VecDeque<ReadRequest>,
    /// For each worker in that order: its chance in 100 of another step, and its completions that are on their way.
    speeds: [u8; 3],
    done: [VecDeque<Completion>; 3],
    pub reads: u64,
    pub coalesced: u64,
}

impl SlowWorkers {
    pub fn new(workers: Workers, random: &mut Rng) -> Self {
        let speeds = [(); 3].map(|()| [15, 60, 90, 90][random.usize(..4)]);
        let (journal, cold, reader, done) = Default::default();
        Self { workers, journal, cold, reader, speeds, done, reads: 0, coalesced: 0 }
    }

    pub fn accept(&mut self, store: &mut Store) {
        while let Some(request) = store.poll_request() {
            match request {
                Request::Journal(request) => self.journal.push_back(request),
                Request::Cold(request) => self.cold.push_back(request),
                Request::Read(request) => {
                    self.reader.push_back(request);
                    self.reads += 1;
                }
            }
        }
    }

    pub fn is_idle(&self) -> bool {
        self.journal.len() + self.cold.len() + self.reader.len() == 0 && self.done.iter().all(VecDeque::is_empty)
    }

    /// Carries out some requests and delivers some completions. Returns whether any was delivered.
    pub fn work(&mut self, store: &mut Store, random: &mut Rng) -> Result<bool, StoreError> {
        let mut order = [0, 1, 2];
        random.shuffle(&mut order);
        for worker in order {
            while random.u8(..100) < self.speeds[worker] {
                self.step(worker, random);
            }
        }
        let mut delivered = false;
        for worker in order {
            while let Some(completion) = self.done[worker].pop_front_if(|_| random.u8(..100) < 85) {
                store.handle_completion(completion)?;
                delivered = true;
            }
        }
        Ok(delivered)
    }

    fn step(&mut self, worker: usize, random: &mut Rng) {
        let done = &mut self.done[worker];
        match worker {
            0 => {
                let count = random.usize(..=self.journal.len());
                let completions = self.workers.journal.execute(self.journal.drain(..count));
                // Of fewer requests, those without a completion could all be retirements.
                self.coalesced += u64::from(count > 2 && completions.len() == 1);
                done.extend(completions);
            }
            1 => done.extend(self.cold.pop_front().map(|request| self.workers.cold.execute(request))),
            _ => done.extend(self.reader.pop_front().map(|request| self.workers.reader.execute(request))),
        }
    }
}

pub struct WatchedDisk {
    disk: SimulatedDisk,
    pub checkpoints: AtomicU64,
    pub reused_segments: AtomicU64,
}

impl WatchedDisk {
    pub fn new(disk: SimulatedDisk) -> Self {
        Self { disk, checkpoints: 0.into(), reused_segments: 0.into() }
    }
}

impl Disk for WatchedDisk {
    fn path(&self, name: &str) -> PathBuf {
        self.disk.path(name)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        self.disk.list()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.disk.create(name)
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        self.disk.open(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.disk.rename(from, to)?;
        self.checkpoints.fetch_add((to == "checkpoint").into(), Ordering::Relaxed);
        self.reused_segments.fetch_add(from.starts_with("journal-").into(), Ordering::Relaxed);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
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
