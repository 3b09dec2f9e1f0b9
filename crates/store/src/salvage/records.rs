//! Replaying records that may name entries which are gone, and guessing at those that are damaged.

use std::ops::Range;

use super::{Certainty, Salvage, UNREADABLE};
use crate::codec::Malformed;
use crate::error::StoreError;
use crate::lane::LaneId;
use crate::record::{BatchReader, Destination, Record};
use crate::recovery::Fault;
use crate::store::Target;

impl Salvage {
    pub(super) fn replay_batch(&mut self, name: &str, offset: u64, batch: &[u8]) -> Result<(), StoreError> {
        let mut reader = BatchReader::new(batch);
        while !reader.unread().is_empty() {
            let Ok(record) = reader.next_record() else {
                self.note_damage(name, Some(offset), "a record cannot be read");
                (self.has_gap, self.report.certainty) = (true, Certainty::Unknown);
                break;
            };
            let is_readable = self.volume.check.passes_record(record, reader.note);
            if !is_readable {
                self.note_damage(name, Some(offset), UNREADABLE);
            }
            match self.apply(record, &reader, is_readable) {
                Err(Fault::Store(error)) => return Err(error),
                Err(Fault::Record(Malformed)) if !self.has_gap => {
                    self.note_damage(name, Some(offset), "a record does not fit those before it");
                    (self.has_gap, self.report.certainty) = (true, Certainty::Unknown);
                }
                Ok(()) | Err(Fault::Record(Malformed)) => {}
            }
            if self.carries_contents {
                self.keep_within_budget()?;
            }
        }
        Ok(())
    }

    /// Does what can be done, also for a record that does not fit.
    fn apply(&mut self, record: Record, reader: &BatchReader, is_readable: bool) -> Result<(), Fault> {
        let (targets, fits) = self.make_room(&reader.destinations);
        match record {
            Record::Define { key, value } => self.recovery.store.define(key, value),
            Record::Undefine { key } => self.recovery.store.undefine(key),
            Record::Put { .. } if !is_readable => self.lose(&reader.destinations, &targets),
            Record::Put { weight, payload } if self.carries_contents => {
                self.recovery.store.insert(payload, weight, reader.note, &targets);
            }
            Record::Put { .. } => self.recovery.store.insert(&[], 0, &[], &targets),
            Record::Move { lane, seq } if !is_readable || self.recovery.find(lane, seq).is_err() => {
                self.lose(&reader.destinations, &targets);
                self.remove(lane, seq)?;
            }
            Record::Move { lane, seq } if self.carries_contents => {
                let place = self.recovery.load(lane, seq)?;
                self.recovery.store.relocate(place, reader.note, &targets);
            }
            Record::Move { lane, seq } => {
                self.erase(lane, seq, 0, 0)?;
                self.recovery.store.insert(&[], 0, &[], &targets);
            }
            // After a gap its sizes may be those of an entry that we have missed.
            Record::Remove { lane, seq, .. }
                if !self.carries_contents || self.has_gap || self.recovery.find(lane, seq).is_err() =>
            {
                self.remove(lane, seq)?;
            }
            Record::Remove { lane, seq, size, weight } => self.erase(lane, seq, size, weight)?,
            Record::Clear { lane, from, to } => self.clear(lane, from..to)?,
            Record::Drop { lane } => {
                self.recovery.drop_lane(lane);
                self.lost.remove(&lane);
                self.report.lanes.remove(&lane);
            }
            Record::Tally { lane, seq, .. } if self.lost.get(&lane).is_some_and(|lost| lost.contains(seq)) => {}
            Record::Tally { lane, seq, count } => {
                let (id, spot) = self.recovery.find(lane, seq)?;
                self.recovery.store.lanes[id].set_tally(spot, count);
            }
        }
        if fits { Ok(()) } else { Err(Malformed.into()) }
    }

    /// Brings each lane to the number that its entry has, and says whether all could be.
    fn make_room(&mut self, destinations: &[Destination]) -> (Vec<Target>, bool) {
        let (mut targets, mut fits) = (Vec::with_capacity(destinations.len()), true);
        for &Destination { lane: key, seq, deadline } in destinations {
            let mut lane = self.recovery.lane(key);
            if seq < self.recovery.store.next_seq(lane) {
                // The lane must have been dropped and begun again.
                self.toll(key).lost += self.recovery.store.counts(lane).ready;
                self.recovery.drop_lane(key);
                (lane, fits) = (self.recovery.lane(key), false);
            }
            if self.unseen > 0 && self.accounted.insert(key) {
                let skipped = self.recovery.store.next_seq(lane).max(seq.saturating_sub(self.unseen))..seq;
                let lost = self.lost.entry(key).or_default();
                skipped.for_each(|seq| lost.insert(seq));
            }
            self.recovery.store.skip_to(lane, seq);
            targets.push(Target { lane, deadline, durable: true });
        }
        (targets, fits)
    }

    /// For an arrival whose entry is gone, or cannot be read.
    fn lose(&mut self, destinations: &[Destination], targets: &[Target]) {
        for (&Destination { lane: key, seq, .. }, target) in destinations.iter().zip(targets) {
            self.lost.entry(key).or_default().insert(seq);
            self.recovery.store.skip_to(target.lane, seq + 1);
        }
    }

    /// Removes an entry, lost or not, without being told its sizes.
    fn remove(&mut self, lane: u64, seq: u64) -> Result<(), Fault> {
        if self.recovery.find(lane, seq).is_err() {
            self.write_off(lane, seq)?;
        } else if self.carries_contents {
            let place = self.recovery.load(lane, seq)?;
            self.recovery.store.remove(place);
        } else {
            self.erase(lane, seq, 0, 0)?;
        }
        Ok(())
    }

    /// A lost entry that has left its lane since is no loss there.
    fn write_off(&mut self, lane: u64, seq: u64) -> Result<(), Malformed> {
        self.lost.get_mut(&lane).is_some_and(|lost| lost.remove(seq)).then_some(()).ok_or(Malformed)
    }

    fn erase(&mut self, lane: u64, seq: u64, size: u32, weight: u32) -> Result<(), Malformed> {
        let (id, spot) = self.recovery.find(lane, seq)?;
        self.recovery.store.erase(id, spot, size, weight);
        Ok(())
    }

    fn clear(&mut self, key: u64, seqs: Range<u64>) -> Result<(), Fault> {
        self.lost.entry(key).or_default().remove_all(seqs.clone());
        if self.carries_contents {
            return self.recovery.clear(key, seqs.start, seqs.end);
        }
        let id = *self.recovery.lanes.get(&key).ok_or(Malformed)?;
        for position in self.positions(id, &seqs).rev() {
            for seq in self.live_seqs(id, position, &seqs) {
                self.erase(key, seq, 0, 0)?;
            }
        }
        Ok(())
    }

    fn positions(&self, id: LaneId, seqs: &Range<u64>) -> Range<usize> {
        let lane = &self.recovery.store.lanes[id];
        lane.position(seqs.start)..lane.chunks.len().min(lane.position(seqs.end) + 1)
    }

    fn live_seqs(&self, id: LaneId, position: usize, seqs: &Range<u64>) -> Vec<u64> {
        let states = &self.recovery.store.lanes[id].chunks[position].states;
        states.live_indexes().map(|index| states.seq(index)).filter(|seq| seqs.contains(seq)).collect()
    }

    /// Counts what damaged records seem to have done, and does none of it. Returns what makes no sense as records.
    pub(super) fn glimpse<'a>(&mut self, records: &'a [u8]) -> &'a [u8] {
        let mut reader = BatchReader::new(records);
        loop {
            let rest = reader.unread();
            let Ok(record) = reader.next_record() else { return rest };
            match record {
                Record::Define { key, value } => _ = self.report.glimpsed.insert(key, value.into()),
                Record::Move { lane, seq } | Record::Remove { lane, seq, .. } => {
                    if self.recovery.find(lane, seq).is_ok() {
                        self.toll(lane).repeated += 1;
                        continue;
                    }
                    self.write_off(lane, seq).ok();
                }
                Record::Clear { lane, from, to } => self.glimpse_clear(lane, from..to),
                Record::Drop { lane } => self.glimpse_clear(lane, 0..u64::MAX),
                Record::Put { .. } | Record::Undefine { .. } | Record::Tally { .. } => {}
            }
            for &Destination { lane, seq, .. } in &reader.destinations {
                self.lost.entry(lane).or_default().insert(seq);
            }
        }
    }

    fn glimpse_clear(&mut self, key: u64, seqs: Range<u64>) {
        self.lost.entry(key).or_default().remove_all(seqs.clone());
        if let Some(&id) = self.recovery.lanes.get(&key) {
            let counts = self.positions(id, &seqs).map(|position| self.live_seqs(id, position, &seqs).len() as u64);
            self.toll(key).repeated += counts.sum::<u64>();
        }
    }
}
