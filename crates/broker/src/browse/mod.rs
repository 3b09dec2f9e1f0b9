//! Looking at messages where they lie, without disturbing them or anyone else.
//!
//! A [`LaneScan`] goes back and forth: between two turns [`Broker::supply`] cuts a few chunk views for it, and on another
//! thread [`LaneScan::read`] reads them. A message that stays in its place throughout is seen exactly once.

mod census;
mod peek;
mod scheduled_list;
mod shortlist;

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

pub use peek::{Peeked, QueuedId};
use restante_store::{ChunkView, LaneId, StoreError, Timestamp, Viewed, Wanted};
pub use scheduled_list::{Cursor, Page, ScheduledQuery};

use crate::broker::Broker;
use crate::message::Message;
use crate::name::Name;

/// What one supply may cut while the clients wait.
const SUPPLY_VIEWS: usize = 32;
const SUPPLY_BYTES: usize = 1 << 20;
/// A compaction takes a file away once; one that stays away is lost.
const ATTEMPTS: u8 = 4;

/// Some of a lane's numbers.
#[derive(Clone)]
pub struct Stretch {
    lane: LaneId,
    /// The visitor's own number for the lane.
    source: usize,
    seqs: Range<u64>,
    /// Nothing in it falls due before this.
    earliest: Timestamp,
}

/// What a scan is for.
pub trait Visitor {
    type Outcome;
    const READS_CONTENTS: bool;

    /// The deadlines that can still matter in a stretch, if any.
    fn deadlines(&self, stretch: &Stretch) -> Option<RangeInclusive<Timestamp>>;
    fn visit(&mut self, stretch: &Stretch, view: &ChunkView) -> Result<(), StoreError>;
    fn finish(self) -> Self::Outcome;
}

pub struct LaneScan<V> {
    visitor: V,
    left: VecDeque<Stretch>,
    supplied: Vec<(Stretch, Box<ChunkView>)>,
    failed_reads: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Done,
    More,
    /// What is wanted next is on its way to the disk.
    Waiting,
}

impl Broker {
    pub fn supply<V: Visitor>(&self, scan: &mut LaneScan<V>) {
        let mut copied = 0;
        while scan.supplied.len() < SUPPLY_VIEWS && copied < SUPPLY_BYTES {
            let Some(stretch) = scan.left.front_mut() else { return };
            let viewed = scan.visitor.deadlines(stretch).map_or(Viewed::Nothing, |deadlines| {
                let wanted = Wanted { seqs: stretch.seqs.clone(), deadlines, contents: V::READS_CONTENTS };
                self.store.view_chunk(stretch.lane, wanted)
            });
            match viewed {
                Viewed::Nothing => _ = scan.left.pop_front(),
                Viewed::Unwritten => return,
                Viewed::Cut(view) => {
                    copied += view.copied_bytes();
                    let covered = Stretch { seqs: view.seqs(), ..*stretch };
                    stretch.seqs.start = covered.seqs.end;
                    scan.left.pop_front_if(|rest| rest.seqs.is_empty());
                    scan.supplied.push((covered, view));
                }
            }
        }
    }
}

impl<V: Visitor> LaneScan<V> {
    fn new(visitor: V, stretches: Vec<Stretch>) -> Self {
        Self { visitor, left: stretches.into(), supplied: Vec::new(), failed_reads: 0 }
    }

    /// Waits for the disk, and so is not for the broker's thread.
    pub fn read(&mut self) -> Result<Progress, StoreError> {
        let (was_supplied, mut has_failed) = (!self.supplied.is_empty(), false);
        for (stretch, view) in self.supplied.drain(..) {
            if self.visitor.deadlines(&stretch).is_none() {
                continue;
            }
            match self.visitor.visit(&stretch, &view) {
                Err(StoreError::Missing { .. }) if self.failed_reads + 1 < ATTEMPTS => {
                    has_failed = true;
                    self.left.push_front(stretch);
                }
                outcome => outcome?,
            }
        }
        self.failed_reads = if has_failed { self.failed_reads + 1 } else { 0 };
        Ok(match (self.left.is_empty(), was_supplied) {
            (true, _) => Progress::Done,
            (false, true) => Progress::More,
            (false, false) => Progress::Waiting,
        })
    }

    pub fn finish(self) -> V::Outcome {
        self.visitor.finish()
    }
}

/// A message's properties as they are encoded for a consumer, and the start of its body.
#[derive(Clone, Debug)]
pub struct Content {
    pub properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl Content {
    pub(crate) fn of(message: &Message, failures: u32, truncate: usize) -> Self {
        let (body, mut properties) = (message.envelope.body, Vec::new());
        message.write_properties(&mut properties, failures, &mut Default::default());
        Self { properties, body: body[..body.len().min(truncate)].into() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.properties.len() + self.body.len()
    }
}

/// A copy of a message, or of what describes it.
#[derive(Clone, Debug)]
pub struct Preview {
    pub exchange: Name,
    pub routing_key: Name,
    pub message_id: Option<Name>,
    pub body_bytes: usize,
    pub content: Option<Content>,
}

impl Preview {
    /// With `truncate`, it has the content, and at most that much of the body.
    pub(crate) fn of(message: &Message, failures: u32, truncate: Option<usize>) -> Self {
        let ((exchange, key), body) = (message.route(), message.envelope.body);
        let content = truncate.map(|truncate| Content::of(message, failures, truncate));
        let message_id = message.message_id().map(Name::from);
        Self { exchange: exchange.into(), routing_key: key.into(), message_id, body_bytes: body.len(), content }
    }

    fn content_bytes(&self) -> usize {
        self.content.as_ref().map_or(0, Content::bytes)
    }
}
