//! A store whose workers answer at once, and ways to look at its disk.

use std::sync::Arc;

use restante_store::{
    Config, Disk, EntryCheck, LaneId, Next, Place, Request, SimulatedDisk, Store, StoreError, Target, Timestamp,
    Workers,
};

pub struct Rig {
    pub disk: SimulatedDisk,
    pub store: Store,
    pub now: Timestamp,
    workers: Workers,
}

impl Rig {
    pub fn new() -> Self {
        Self::open(&SimulatedDisk::default(), Config::tiny()).unwrap()
    }

    pub fn open(disk: &SimulatedDisk, config: Config) -> Result<Self, StoreError> {
        Self::open_checking(disk, config, EntryCheck::NONE)
    }

    pub fn open_checking(disk: &SimulatedDisk, config: Config, check: EntryCheck) -> Result<Self, StoreError> {
        let (store, workers) = Store::open(Arc::new(disk.clone()), config, check, 0x5eed)?;
        Ok(Self { disk: disk.clone(), store, now: Timestamp(0), workers })
    }

    pub fn open_through(wrapper: Arc<dyn Disk>, disk: &SimulatedDisk, config: Config) -> Result<Self, StoreError> {
        let (store, workers) = Store::open(wrapper, config, EntryCheck::NONE, 0x5eed)?;
        Ok(Self { disk: disk.clone(), store, now: Timestamp(0), workers })
    }

    pub fn restart(self) -> Self {
        self.disk.lose_power(0);
        Self::open(&self.disk, Config::tiny()).unwrap()
    }

    /// The durable lane with this key, which is made if need be.
    pub fn lane(&mut self, key: u64) -> LaneId {
        let found = self.store.lanes().find(|&(_, found)| found == key);
        found.map_or_else(|| self.store.add_lane(key, true), |(id, _)| id)
    }

    pub fn put(&mut self, lane: LaneId, payload: &[u8], deadline: Timestamp) {
        self.store.put(payload, 1, b"", &[Target { lane, deadline, durable: true }]);
    }

    pub fn execute(&mut self, request: Request) -> Result<(), StoreError> {
        self.workers.execute(request).into_iter().try_for_each(|completion| self.store.handle_completion(completion))
    }

    /// Ends the turn, and runs others until the workers have nothing to do.
    pub fn run(&mut self) {
        for _ in 0..20_000 {
            self.store.maintain(self.now);
            let requests: Vec<_> = std::iter::from_fn(|| self.store.poll_request()).collect();
            if requests.is_empty() && self.store.next_deadline() != Timestamp(0) {
                return;
            }
            requests.into_iter().try_for_each(|request| self.execute(request)).unwrap();
        }
        panic!("the store never comes to rest");
    }

    /// Lets enough time pass for a checkpoint to free what was removed.
    pub fn settle(&mut self) {
        self.run();
        self.now = self.now.after_millis(5000);
        self.run();
    }

    pub fn close(mut self) -> SimulatedDisk {
        self.store.close();
        self.run();
        assert!(self.store.is_closed());
        self.disk
    }

    /// The lane's first ready entry, once that is in memory.
    pub fn front(&mut self, lane: LaneId) -> Result<Option<Place>, StoreError> {
        for _ in 0..100 {
            match self.store.front(lane) {
                Next::Nothing => return Ok(None),
                Next::At(place) => return Ok(Some(place)),
                Next::Loading => self.read()?,
            }
        }
        panic!("the entry never arrives");
    }

    /// Carries out the waiting requests with no `maintain` after them, so that what was read is still in memory.
    pub fn read(&mut self) -> Result<(), StoreError> {
        self.store.maintain(self.now);
        while let Some(request) = self.store.poll_request() {
            self.execute(request)?;
        }
        Ok(())
    }

    /// Removes every ready entry, and returns the payloads.
    pub fn drain(&mut self, lane: LaneId) -> Result<Vec<Vec<u8>>, StoreError> {
        let mut payloads = Vec::new();
        while let Some(place) = self.front(lane)? {
            payloads.push(self.store.entry(place).payload.to_vec());
            self.store.remove(place);
        }
        Ok(payloads)
    }
}

/// A payload of `size` bytes that tells its number.
pub fn numbered(number: u64, size: usize) -> Vec<u8> {
    number.to_le_bytes().into_iter().cycle().take(size).collect()
}

pub fn names(disk: &SimulatedDisk, prefix: &str) -> Vec<String> {
    disk.sizes().into_keys().filter(|name| name.starts_with(prefix)).collect()
}

pub fn bytes_in(disk: &SimulatedDisk, prefix: &str) -> usize {
    disk.sizes().iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, size)| size).sum()
}

pub fn contents(disk: &SimulatedDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let mut bytes = vec![0; file.size().unwrap() as usize];
    file.read(0, &mut bytes).unwrap();
    bytes
}

pub fn copy(disk: &SimulatedDisk) -> SimulatedDisk {
    let copy = SimulatedDisk::default();
    for name in names(disk, "") {
        let file = copy.create(&name).unwrap();
        file.write(0, &contents(disk, &name)).and_then(|()| file.sync()).unwrap();
    }
    copy.sync_names().unwrap();
    copy
}
