//! Going through a lane's ready entries without looking each one up again.

use crate::chunk::{Entry, Slot};
use crate::lane::Spot;
use crate::record::Record;
use crate::store::{Place, Store};

/// An entry that has been found. It lasts until its lane changes, other than by taking or removing through a cursor.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub place: Place,
    spot: Spot,
}

impl Store {
    #[inline]
    pub fn cursor(&self, place: Place) -> Cursor {
        Cursor { place, spot: self.spot(place) }
    }

    /// The entry right after this one, if it is ready and in the same chunk, and so in memory if this one is.
    #[inline]
    pub fn ready_after(&self, Cursor { place, spot }: Cursor) -> Option<Cursor> {
        let states = &self.lanes[place.lane].chunks[spot.chunk].states;
        let spot = Spot { index: spot.index + 1, ..spot };
        states.is_ready(spot.index).then(|| Cursor { place: Place { seq: states.seq(spot.index), ..place }, spot })
    }

    /// See [`Self::entry`].
    #[inline(always)]
    pub fn entry_at(&self, Cursor { place, spot }: Cursor) -> Entry<'_> {
        self.lanes[place.lane].chunks[spot.chunk].entry(spot.index).expect("the entry is in memory")
    }

    /// See [`Self::take`].
    #[inline(always)]
    pub fn take_at(&mut self, Cursor { place, spot }: Cursor) {
        self.lanes[place.lane].take(spot);
    }

    /// See [`Self::remove`]. Cursors in other chunks of the lane do not outlast it.
    #[inline(always)]
    pub fn remove_at(&mut self, Cursor { place, spot }: Cursor) -> bool {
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
