//! Going through a lane's ready entries without looking each one up again.

use crate::chunk::{Entry, Slot};
use crate::lane::Spot;
use crate::record::Record;
use crate::store::{Place, Store};

/// An entry that has been found. It lasts until its lane changes, other than by taking or removing through such a reference.
#[derive(Clone, Copy)]
pub struct EntryRef {
    pub place: Place,
    spot: Spot,
}

impl Store {
    #[inline]
    pub fn entry_ref(&self, place: Place) -> EntryRef {
        EntryRef { place, spot: self.spot(place) }
    }

    /// The entry right after this one, if it is ready and in the same chunk, and so in memory if this one is.
    #[inline]
    pub fn ready_after(&self, EntryRef { place, spot }: EntryRef) -> Option<EntryRef> {
        let states = &self.lanes[place.lane].chunks[spot.chunk].states;
        let spot = Spot { index: spot.index + 1, ..spot };
        states.is_ready(spot.index).then(|| EntryRef { place: Place { seq: states.seq(spot.index), ..place }, spot })
    }

    /// See [`Self::entry`].
    #[inline(always)]
    pub fn entry_at(&self, EntryRef { place, spot }: EntryRef) -> Entry<'_> {
        self.lanes[place.lane].chunks[spot.chunk].entry(spot.index).expect("the entry is in memory")
    }

    /// See [`Self::take`].
    #[inline(always)]
    pub fn take_at(&mut self, EntryRef { place, spot }: EntryRef) {
        self.lanes[place.lane].take(spot);
    }

    /// See [`Self::remove`]. References in other chunks of the lane do not outlast it.
    #[inline(always)]
    pub fn remove_at(&mut self, EntryRef { place, spot }: EntryRef) -> bool {
        let lane = &self.lanes[place.lane];
        let chunk = &lane.chunks[spot.chunk];
        let (Slot { size, weight, .. }, durable) = (chunk.slot(spot.index), chunk.states.is_durable(spot.index));
        if durable {
            self.journal.append(Record::Remove { lane: lane.key, seq: place.seq, size, weight });
        }
        self.erase(place.lane, spot, size, weight);
        durable
    }
}
