//! Each operation, done to the store and to the model.

use std::rc::Rc;

use fastrand::Rng;
use restante_store::{Config, Next, Place, Target, Timestamp};

use super::{Lane, Life};
use crate::model::Message;

const LANES: u64 = 5;

type Operation = fn(&mut Life, u64);

/// Each operation on a lane, with its greatest weight in a mix.
const OPERATIONS: [(Operation, u32); 10] = [
    (|life, key| life.put(key), 400),
    (|life, key| life.consume(key), 150),
    (|life, key| life.settle(key), 150),
    (|life, key| life.expire(key), 80),
    (|life, key| life.pick(key), 80),
    (|life, key| life.count(key), 20),
    (|life, key| life.skip(key), 10),
    (|life, _| life.define(), 10),
    (|life, key| life.purge(key), 3),
    (|life, key| life.drop_lane(key), 2),
];

/// Operations, each as often as its weight. A mix that lasts a while builds backlogs and drains them.
pub struct Mix(Vec<Operation>);

impl Mix {
    pub fn new(random: &mut Rng) -> Self {
        let repeat =
            |&(operation, most): &(Operation, u32)| std::iter::repeat_n(operation, random.u32(..=most) as usize);
        Self(OPERATIONS.iter().flat_map(repeat).collect())
    }
}

impl Life<'_> {
    pub(super) fn operate(&mut self, mix: &Mix) {
        let key = self.random.u64(..LANES);
        self.lanes.entry(key).or_insert_with(|| {
            let durable = key > 0;
            Lane { id: self.store.add_lane(key, durable), durable, seen_below: 0 }
        });
        mix.0[self.random.usize(..mix.0.len())](self, key);
    }

    fn place(&self, key: u64, seq: u64) -> Place {
        Place { lane: self.lanes[&key].id, seq }
    }

    fn bytes(&mut self, size: usize) -> Rc<[u8]> {
        let mut bytes = vec![0; size];
        self.random.fill(&mut bytes);
        bytes.into()
    }

    fn note(&mut self) -> Rc<[u8]> {
        match self.random.usize(..40) {
            0..15 => Rc::from([]),
            15..30 => Rc::from(*b"a common note"),
            size => self.bytes(size),
        }
    }

    /// Puts `message` into the model at `first` and some other lanes, and returns those as targets.
    fn arrive(&mut self, first: u64, message: &Message) -> Vec<Target> {
        let mut targets = Vec::new();
        for (&key, lane) in &self.lanes {
            if key != first && self.random.u8(..10) > 0 {
                continue;
            }
            let deadline = match key {
                1 => Timestamp::NEVER,
                2 => self.now.after_millis(3000),
                _ if self.random.u8(..8) == 0 => Timestamp::NEVER,
                // Coarse, so that there are ties.
                _ => Timestamp((self.now.0 / 100_000 + self.random.u64(..100)) * 100_000),
            };
            let target = Target { lane: lane.id, deadline, durable: self.random.u8(..5) > 0 };
            let durable = target.durable && lane.durable;
            let seq = self.store.next_seq(lane.id);
            assert!(self.model.lane(key).all(|(older, _)| older < seq));
            self.model
                .entries
                .insert((key, seq), Message { deadline, durable, tally: 0, taken: false, ..message.clone() });
            targets.push(target);
        }
        targets
    }

    fn put(&mut self, key: u64) {
        if self.store.is_congested() {
            return;
        }
        let Config { shared_payload_bytes, chunk_bytes, .. } = Config::tiny();
        let size = match self.random.u8(..30) {
            0 => self.random.usize(shared_payload_bytes..2 * chunk_bytes),
            1 => 0,
            _ => self.random.usize(..200),
        };
        let (payload, note, weight) = (self.bytes(size), self.note(), self.random.u32(..1000));
        let message =
            Message { payload, note, weight, deadline: Timestamp::NEVER, tally: 0, durable: true, taken: false };
        let targets = self.arrive(key, &message);
        let is_durable = |target: &Target| target.durable && self.lanes[&self.key(target.lane)].durable;
        let durable = targets.iter().any(is_durable);
        assert_eq!(self.store.put(&message.payload, weight, &message.note, &targets), durable);
    }

    /// Checks the store's answer against the entry that the model expects, and returns that if it is in memory.
    fn expect(&mut self, key: u64, next: Next, expected: Option<u64>) -> Option<u64> {
        match next {
            Next::Nothing => assert_eq!(expected, None),
            Next::Loading => {
                self.loading.insert(key);
                self.reach("eviction", true);
            }
            Next::At(place) => {
                assert_eq!(Some(place), expected.map(|seq| self.place(key, seq)));
                let message = &self.model.entries[&(key, place.seq)];
                assert!(message.is(self.store.entry(place)), "the entry has changed");
                assert_eq!(self.store.tally(place), message.tally);
                return expected;
            }
        }
        None
    }

    fn consume(&mut self, key: u64) {
        for _ in 0..self.random.usize(1..4) {
            let (id, expected) = (self.lanes[&key].id, self.model.ready(key).next().map(|(seq, _)| seq));
            assert_eq!(self.store.front_seq(id), expected);
            let next = self.store.front(id);
            let Some(seq) = self.expect(key, next, expected) else { return };
            let (place, lane) = (self.place(key, seq), self.lanes.get_mut(&key).unwrap());
            assert_eq!(self.store.was_seen(place), seq < lane.seen_below);
            self.store.mark_seen(place);
            lane.seen_below = lane.seen_below.max(seq + 1);
            if self.random.u8(..4) == 0 {
                self.remove_or_move(key, seq);
            } else {
                self.store.take(place);
                self.model.entries.get_mut(&(key, seq)).unwrap().taken = true;
            }
        }
    }

    fn choose(&mut self, key: u64, taken: bool) -> Option<u64> {
        let all: Vec<u64> =
            self.model.lane(key).filter(|(_, found)| found.taken == taken).map(|(seq, _)| seq).collect();
        self.random.choice(all)
    }

    fn fetch(&mut self, key: u64, seq: u64) -> bool {
        let place = self.place(key, seq);
        let next = if self.store.fetch(place) { Next::At(place) } else { Next::Loading };
        self.expect(key, next, Some(seq)).is_some()
    }

    fn settle(&mut self, key: u64) {
        let Some(seq) = self.choose(key, true) else { return };
        match self.random.u8(..4) {
            0 => {
                self.store.give_back(self.place(key, seq));
                self.model.entries.get_mut(&(key, seq)).unwrap().taken = false;
            }
            1 if self.fetch(key, seq) => self.remove_or_move(key, seq),
            _ => self.remove(key, seq),
        }
    }

    fn expire(&mut self, key: u64) {
        for _ in 0..self.random.usize(1..8) {
            let expected = self.model.earliest(key).filter(|(deadline, _)| *deadline <= self.now).map(|(_, seq)| seq);
            let next = self.store.due(self.lanes[&key].id, self.now);
            if next == Next::Nothing {
                self.owed.remove(&key);
            }
            let Some(seq) = self.expect(key, next, expected) else { return };
            if self.random.u8(..20) == 0 {
                // An entry that is due, and in memory without its chunk, is in a window.
                let in_window = !self.store.fetch(self.place(key, seq));
                self.reach("window", in_window);
            }
            self.remove_or_move(key, seq);
        }
    }

    /// Takes an entry out of the middle of the lane.
    fn pick(&mut self, key: u64) {
        if let Some(seq) = self.choose(key, false).filter(|&seq| self.fetch(key, seq)) {
            self.remove_or_move(key, seq);
        }
    }

    fn remove(&mut self, key: u64, seq: u64) {
        let message = self.model.entries.remove(&(key, seq)).unwrap();
        assert_eq!(self.store.remove(self.place(key, seq)), message.durable);
    }

    fn remove_or_move(&mut self, key: u64, seq: u64) {
        if self.store.is_behind() || self.random.bool() {
            return self.remove(key, seq);
        }
        let message = Message { note: self.note(), ..self.model.entries.remove(&(key, seq)).unwrap() };
        let first = self.random.u64(..=LANES);
        let targets = self.arrive(first, &message);
        self.store.relocate(self.place(key, seq), &message.note, &targets);
    }

    fn count(&mut self, key: u64) {
        let taken = self.random.bool();
        let Some(seq) = self.choose(key, taken) else { return };
        let tally = self.random.u32(..300);
        self.store.set_tally(self.place(key, seq), tally);
        self.model.entries.get_mut(&(key, seq)).unwrap().tally = tally;
    }

    fn skip(&mut self, key: u64) {
        let (id, gap) = (self.lanes[&key].id, [1, 70, 5000, 1 << 33][self.random.usize(..4)]);
        let seq = self.store.next_seq(id) + gap;
        self.store.skip_to(id, seq);
        assert_eq!(self.store.next_seq(id), seq);
    }

    fn define(&mut self) {
        let known = self.random.choice(self.model.catalog.keys().copied());
        let key = known.filter(|_| self.random.bool()).unwrap_or_else(|| {
            let key = self.store.new_key();
            assert!(self.model.catalog.keys().all(|&older| older < key));
            key
        });
        if self.random.u8(..3) == 0 {
            self.store.undefine(key);
            self.model.catalog.remove(&key);
        } else {
            let value = self.note();
            self.store.define(key, &value);
            self.model.catalog.insert(key, value.to_vec());
        }
    }

    fn purge(&mut self, key: u64) {
        assert_eq!(self.store.purge(self.lanes[&key].id), self.model.counts(key).ready);
        self.model.entries.retain(|&(lane, _), message| lane != key || message.taken);
    }

    fn drop_lane(&mut self, key: u64) {
        self.store.drop_lane(self.lanes.remove(&key).unwrap().id);
        self.model.entries.retain(|&(lane, _), _| lane != key);
        self.owed.remove(&key);
        self.loading.remove(&key);
    }
}
