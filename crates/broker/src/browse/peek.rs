//! The first messages of a queue, as a consumer would get them.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, RangeInclusive};

use restante_store::{Excerpt, Place, StoreError, Timestamp};

use super::shortlist::Shortlist;
use super::{Glimpse, Stretch, Survey, Visitor};
use crate::accounts::{Access, Caller};
use crate::broker::Broker;
use crate::dead_letter::CONDEMNED;
use crate::error::Error;
use crate::message::Message;

/// Messages whose numbers are closer than this are likely in one chunk, and are read together.
const NEAR: u64 = 4096;

pub struct Peeked {
    pub glimpse: Glimpse,
    pub redelivered: bool,
}

pub struct Peek {
    /// Each wanted message's rank, and whether it would be marked as redelivered.
    wanted: BTreeMap<Place, (usize, bool)>,
    now: Timestamp,
    truncate: usize,
    found: Shortlist<usize, Peeked>,
}

impl Broker {
    /// Up to `count` ready messages with `truncate` bytes of each body. Those that leave meanwhile are left out.
    pub fn peek(&self, caller: &Caller, name: &[u8], count: usize, truncate: usize) -> Result<Survey<Peek>, Error> {
        caller.may(Access::Read, caller.queue(name))?;
        let queue = &self.topology.queues[self.topology.find_queue(caller, name)?];
        let places = queue.lanes.upcoming(&self.store, queue.kind, count).into_iter().enumerate();
        let is_redelivery = |place| queue.lanes.is_redelivery(&self.store, place, self.store.tally(place));
        let wanted: BTreeMap<_, _> = places.map(|(rank, place)| (place, (rank, is_redelivery(place)))).collect();
        let mut stretches: Vec<Stretch> = Vec::new();
        for &Place { lane, seq } in wanted.keys() {
            match stretches.last_mut() {
                Some(last) if last.lane == lane && seq - last.seqs.end < NEAR => last.seqs.end = seq + 1,
                _ => stretches.push(Stretch { lane, source: 0, seqs: seq..seq + 1, earliest: Timestamp(0) }),
            }
        }
        Ok(Survey::new(Peek { wanted, now: self.clock.now, truncate, found: Shortlist::new(count) }, stretches))
    }
}

impl Visitor for Peek {
    type Outcome = Vec<Peeked>;
    const READS_CONTENTS: bool = true;

    fn deadlines(&self, &Stretch { lane, ref seqs, .. }: &Stretch) -> Option<RangeInclusive<Timestamp>> {
        let mut wanted = self.wanted.range(Place { lane, seq: seqs.start }..Place { lane, seq: seqs.end });
        wanted.any(|(_, &(rank, _))| self.found.admits(rank)).then_some(self.now..=Timestamp::NEVER)
    }

    fn visit(&mut self, stretch: &Stretch, excerpt: &Excerpt) -> Result<(), StoreError> {
        excerpt.entries(|sighting| {
            if let Some(&(rank, redelivered)) = self.wanted.get(&Place { lane: stretch.lane, seq: sighting.seq })
                && self.found.admits(rank)
                && sighting.tally != CONDEMNED
            {
                let glimpse = Glimpse::of(&Message::of(sighting.entry), sighting.tally, Some(self.truncate));
                let bytes = glimpse.content_bytes();
                self.found.insert(rank, Peeked { glimpse, redelivered }, bytes);
            }
            ControlFlow::Continue(())
        })
    }

    fn finish(self) -> Vec<Peeked> {
        self.found.into_sorted()
    }
}
