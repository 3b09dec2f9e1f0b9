//! The first messages of a queue, as a consumer would get them, and removing some of those.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{ControlFlow, RangeInclusive};
use std::str::FromStr;

use restante_store::{ChunkView, LaneId, Place, StoreError, Timestamp};

use super::shortlist::Shortlist;
use super::{LaneScan, Preview, Stretch, Visitor};
use crate::accounts::{Access, Caller};
use crate::agenda::Owner;
use crate::broker::Broker;
use crate::dead_letter::CONDEMNED;
use crate::error::Error;
use crate::message::Message;

/// Messages whose numbers are closer than this are likely in one chunk, and are read together.
const NEAR: u64 = 4096;

/// Names a ready message for as long as it stays in its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuedId {
    lane_key: u64,
    seq: u64,
}

impl fmt::Display for QueuedId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}.{}", self.lane_key, self.seq)
    }
}

impl FromStr for QueuedId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (lane_key, seq) = text.split_once('.').ok_or(())?;
        Ok(Self { lane_key: lane_key.parse().map_err(drop)?, seq: seq.parse().map_err(drop)? })
    }
}

pub struct Peeked {
    pub id: QueuedId,
    /// What is left of its TTL, in microseconds.
    pub expires_in: Option<u64>,
    pub preview: Preview,
    pub redelivered: bool,
}

pub struct Peek {
    /// Each wanted message's rank, and whether it would be marked as redelivered.
    wanted: BTreeMap<Place, (usize, bool)>,
    lane_keys: BTreeMap<LaneId, u64>,
    now: Timestamp,
    truncate: usize,
    found: Shortlist<usize, Peeked>,
}

impl Broker {
    /// Up to `count` ready messages with `truncate` bytes of each body. Those that leave meanwhile are left out.
    pub fn peek(&self, caller: &Caller, name: &[u8], count: usize, truncate: usize) -> Result<LaneScan<Peek>, Error> {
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
        let lane_keys = queue.lanes.ready.iter().map(|&(role, lane)| (lane, role.lane_key(queue.key))).collect();
        Ok(LaneScan::new(
            Peek { wanted, lane_keys, now: self.clock.now, truncate, found: Shortlist::new(count) },
            stretches,
        ))
    }

    /// Removes those of the messages that are still ready, as an acknowledgement would. Returns how many it removed,
    /// and those that must be asked for again because they are being read.
    pub fn remove_peeked(
        &mut self,
        caller: &Caller,
        name: &[u8],
        ids: Vec<QueuedId>,
    ) -> Result<(u64, Vec<QueuedId>), Error> {
        caller.may(Access::Read, caller.queue(name))?;
        let id = self.topology.find_queue(caller, name)?;
        let (queue, mut removed, mut loading) = (&self.topology.queues[id], 0, Vec::new());
        for wanted in ids {
            let lane = queue.lanes.ready.iter().find(|(role, _)| role.lane_key(queue.key) == wanted.lane_key);
            let place = lane.map(|&(_, lane)| Place { lane, seq: wanted.seq });
            let Some(place) = place.filter(|&place| self.store.is_ready(place) && self.store.tally(place) != CONDEMNED)
            else {
                continue;
            };
            if self.store.fetch(place) {
                self.store.remove(place);
                removed += 1;
            } else {
                loading.push(wanted);
            }
        }
        // Letters may be waiting for the room.
        self.schedule(Owner::Queue(id));
        Ok((removed, loading))
    }
}

impl Visitor for Peek {
    type Outcome = Vec<Peeked>;
    const READS_CONTENTS: bool = true;

    fn deadlines(&self, &Stretch { lane, ref seqs, .. }: &Stretch) -> Option<RangeInclusive<Timestamp>> {
        let mut wanted = self.wanted.range(Place { lane, seq: seqs.start }..Place { lane, seq: seqs.end });
        wanted.any(|(_, &(rank, _))| self.found.admits(rank)).then_some(self.now..=Timestamp::NEVER)
    }

    fn visit(&mut self, stretch: &Stretch, view: &ChunkView) -> Result<(), StoreError> {
        view.entries(|viewed| {
            if let Some(&(rank, redelivered)) = self.wanted.get(&Place { lane: stretch.lane, seq: viewed.seq })
                && self.found.admits(rank)
                && viewed.tally != CONDEMNED
            {
                let preview = Preview::of(&Message::of(viewed.entry), viewed.tally, Some(self.truncate));
                let bytes = preview.content_bytes();
                let id = QueuedId { lane_key: self.lane_keys[&stretch.lane], seq: viewed.seq };
                let deadline = viewed.entry.deadline;
                let expires_in = (deadline != Timestamp::NEVER).then(|| deadline.0.saturating_sub(self.now.0));
                self.found.insert(rank, Peeked { id, expires_in, preview, redelivered }, bytes);
            }
            ControlFlow::Continue(())
        })
    }

    fn finish(self) -> Vec<Peeked> {
        self.found.into_sorted()
    }
}
