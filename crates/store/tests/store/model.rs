//! What a store should hold, kept in the plainest way.

use std::collections::BTreeMap;
use std::rc::Rc;

use restante_store::{Config, Counts, Entry, SimulatedDisk, Timestamp};

use crate::rig::{self, Rig};

#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub payload: Rc<[u8]>,
    pub note: Rc<[u8]>,
    pub weight: u32,
    pub deadline: Timestamp,
    pub tally: u32,
    pub durable: bool,
    pub taken: bool,
}

impl Message {
    pub fn is(&self, entry: Entry) -> bool {
        (&*self.payload, &*self.note, self.weight, self.deadline)
            == (entry.payload, entry.note, entry.weight, entry.deadline)
    }
}

/// Entries are named by their lane's key and their number.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Model {
    pub catalog: BTreeMap<u64, Vec<u8>>,
    pub entries: BTreeMap<(u64, u64), Message>,
}

impl Model {
    pub fn lane(&self, key: u64) -> impl Iterator<Item = (u64, &Message)> {
        self.entries.range((key, 0)..(key + 1, 0)).map(|(&(_, seq), message)| (seq, message))
    }

    pub fn ready(&self, key: u64) -> impl Iterator<Item = (u64, &Message)> {
        self.lane(key).filter(|(_, message)| !message.taken)
    }

    /// The deadline and number of the ready entry that falls due first.
    pub fn earliest(&self, key: u64) -> Option<(Timestamp, u64)> {
        self.ready(key).map(|(seq, message)| (message.deadline, seq)).min()
    }

    pub fn counts(&self, key: u64) -> Counts {
        let mut counts = Counts::default();
        for (_, message) in self.lane(key) {
            let (count, weight) = match message.taken {
                true => (&mut counts.taken, &mut counts.taken_weight),
                false => (&mut counts.ready, &mut counts.ready_weight),
            };
            *count += 1;
            *weight += u64::from(message.weight);
        }
        counts
    }

    pub fn after_restart(&self) -> Self {
        let durable = self.entries.iter().filter(|(_, message)| message.durable);
        let entries = durable.map(|(&name, message)| (name, Message { taken: false, ..message.clone() })).collect();
        Self { catalog: self.catalog.clone(), entries }
    }

    /// What a store finds on `disk`, and whether it reports each entry as seen. Reads a copy, so that the store under
    /// test starts with its chunks cold.
    pub fn read(disk: &SimulatedDisk) -> (Self, BTreeMap<(u64, u64), bool>) {
        let mut rig = Rig::open(&rig::copy(disk), Config::tiny()).unwrap();
        let catalog = rig.store.catalog().map(|(key, value)| (key, value.to_vec())).collect();
        let (mut entries, mut seen) = (BTreeMap::new(), BTreeMap::new());
        for (lane, key) in rig.store.lanes().collect::<Vec<_>>() {
            while let Some(place) = rig.front(lane).unwrap() {
                let (Entry { deadline, weight, note, payload }, tally) =
                    (rig.store.entry(place), rig.store.tally(place));
                let (payload, note) = (payload.into(), note.into());
                let message = Message { payload, note, weight, deadline, tally, durable: true, taken: false };
                entries.insert((key, place.seq), message);
                seen.insert((key, place.seq), rig.store.was_seen(place));
                rig.store.mark_seen(place);
                rig.store.take(place);
            }
        }
        (Self { catalog, entries }, seen)
    }
}
