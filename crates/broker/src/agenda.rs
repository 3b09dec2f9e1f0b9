//! The work that is waiting, done in bounded slices so that no queue holds up the others or the connections.

use std::collections::VecDeque;

use restante_store::{Place, Timestamp};

use crate::broker::Broker;
use crate::message::Reason;
use crate::queue::QueueId;
use crate::topology::ExchangeId;

/// The work that one turn may do, in small messages, and the most that one read of a socket may cause.
pub const FUEL: i64 = 2048;
/// What a read of a socket starts with. It is little, or each request would pay for a mass expiry elsewhere; the
/// messages that it brings add their own.
pub const INPUT_FUEL: i64 = 32;
/// The work that one queue or exchange may do before the next has its turn.
pub const SLICE: i64 = 256;
/// The work that each queue or exchange may still do once the disk is behind. A flood soon uses it up, and leaves the
/// rest of the store's headroom to those with little to move or publish.
const OVERTAKING_FUEL: i64 = 1024;
/// It is renewed when the disk has caught up, but no more often than this: under a flood that happens after every write.
const OVERTAKING_RENEWAL_MS: u64 = 250;

/// What handling a message of this size counts as.
#[inline]
pub fn cost(bytes: usize) -> i64 {
    1 + (bytes / 1024) as i64
}

/// What looking at so many consumers counts as.
#[inline]
pub fn walk_cost(consumers: usize) -> i64 {
    (consumers / 32) as i64
}

/// Whom a lane belongs to, and so who may have work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Queue(QueueId),
    Exchange(ExchangeId),
}

/// How a slice of work ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Slice {
    /// Nothing is left, or only what a read or a timer will bring back.
    Done,
    More,
    DiskIsBehind,
}

/// A move of a taken message, which must wait if its bytes are on disk. A list and not a call, so that a chain of
/// dead-letter queues cannot overflow the stack.
#[derive(Clone, Copy)]
pub struct Errand {
    pub queue: QueueId,
    pub place: Place,
    pub action: Action,
}

#[derive(Clone, Copy)]
pub enum Action {
    Die(Reason),
    /// Out of sight until then, for a delayed retry.
    Withhold(Timestamp),
    /// To the back of its queue.
    Rejoin,
}

#[derive(Default)]
pub struct Agenda {
    pub fuel: i64,
    owners: VecDeque<Owner>,
    /// Those that have more to move once the disk has caught up.
    parked: Vec<Owner>,
    /// Whether any was parked when not even a removal could be recorded. The others must not be woken for that, or
    /// on a full disk they would read their due messages over and over, each pushing out those of the next.
    awaits_room_to_remove: bool,
    /// Only while an owner is served that has some of its [`OVERTAKING_FUEL`] left.
    is_overtaking_allowed: bool,
    errands: VecDeque<Errand>,
    /// Whether the first errand waits for a read.
    errand_is_loading: bool,
    pub errands_begun: u64,
    /// How many reads have ended, or have lost their queue.
    pub loads: u64,
}

/// Where a queue or an exchange stands on the agenda.
#[derive(Clone, Copy, Default)]
pub struct Listing {
    scheduled: bool,
    parked: bool,
    /// The fuel of the slices that began with the disk behind, and when that may next be forgotten.
    overtaken: i64,
    renewal: Timestamp,
}

impl Agenda {
    #[inline]
    pub fn schedule(&mut self, owner: Owner, listing: &mut Listing) {
        if !listing.scheduled {
            listing.scheduled = true;
            self.owners.push_back(owner);
        }
    }

    pub fn add_errand(&mut self, errand: Errand) {
        self.errands_begun += 1;
        self.errands.push_back(errand);
    }

    pub fn has_errand_for(&self, queue: QueueId) -> bool {
        self.errands.iter().any(|errand| errand.queue == queue)
    }

    pub fn errands_done(&self) -> u64 {
        self.errands_begun - self.errands.len() as u64
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.owners.is_empty() && self.errands.is_empty()
    }
}

impl Broker {
    fn listing(&mut self, owner: Owner) -> Option<(&mut Agenda, &mut Listing)> {
        let listing = match owner {
            Owner::Queue(id) => &mut self.topology.queues.get_mut(id)?.listing,
            Owner::Exchange(id) => &mut self.topology.exchanges.get_mut(id)?.listing,
        };
        Some((&mut self.agenda, listing))
    }

    pub(crate) fn schedule(&mut self, owner: Owner) {
        if let Some((agenda, listing)) = self.listing(owner) {
            agenda.schedule(owner, listing);
        }
    }

    /// Schedules those for whom a deadline has come, a read has ended or the disk has caught up.
    pub(crate) fn gather_work(&mut self) {
        while let Some(lane) = self.store.poll_loaded() {
            self.agenda.loads += 1;
            self.agenda.errand_is_loading = false;
            if let Some(&owner) = self.topology.owners.get(lane) {
                self.schedule(owner);
            }
        }
        while let Some(lane) = self.store.poll_due(self.clock.now) {
            self.schedule(self.topology.owners[lane]);
        }
        if !self.store.is_behind() || (self.agenda.awaits_room_to_remove && self.store.has_room_to_remove()) {
            self.unpark();
        }
    }

    fn unpark(&mut self) {
        self.agenda.awaits_room_to_remove = false;
        for owner in std::mem::take(&mut self.agenda.parked) {
            if let Some((agenda, listing)) = self.listing(owner) {
                listing.parked = false;
                agenda.schedule(owner, listing);
            }
        }
    }

    /// Whether a message of this queue must wait for the disk before it dies. One that goes nowhere frees a full disk.
    #[inline]
    pub(crate) fn death_must_wait(&self, id: QueueId) -> bool {
        let goes_nowhere =
            || self.topology.queues.get(id).is_none_or(|queue| queue.settings.dead_letter_exchange.is_none());
        self.store.is_behind() && !(self.store.has_room_to_remove() && goes_nowhere())
    }

    /// Whether the slice that is being served may make a move although the disk is behind.
    #[cold]
    pub(crate) fn slice_may_overtake(&self) -> bool {
        self.agenda.is_overtaking_allowed && self.store.has_headroom()
    }

    fn errand_must_wait(&self, errand: Errand) -> bool {
        let may_go_nowhere =
            matches!(errand.action, Action::Die(_)) || !self.topology.queues.contains_key(errand.queue);
        if may_go_nowhere { self.death_must_wait(errand.queue) } else { self.store.is_behind() }
    }

    pub(crate) fn has_work(&self) -> bool {
        let agenda = &self.agenda;
        let has_errand = agenda
            .errands
            .front()
            .filter(|errand| !agenda.errand_is_loading || !self.topology.queues.contains_key(errand.queue))
            .is_some_and(|&errand| !self.errand_must_wait(errand));
        !agenda.owners.is_empty() || has_errand || (!agenda.parked.is_empty() && !self.store.is_behind())
    }

    /// Works until nothing is left or the fuel is spent.
    #[inline]
    pub(crate) fn work(&mut self) {
        while !self.agenda.is_empty() && self.agenda.fuel > 0 {
            let ran_errands = self.run_errands();
            match self.agenda.owners.pop_front() {
                Some(owner) => self.serve(owner),
                None if ran_errands => {}
                None => return,
            }
            // One costly move must not put the connection in debt that happened to be read just then.
            self.agenda.fuel = self.agenda.fuel.max(-2 * SLICE);
        }
    }

    fn serve(&mut self, owner: Owner) {
        self.agenda.fuel -= 1;
        let (fuel, was_behind, now) = (self.agenda.fuel, self.store.is_behind(), self.clock.now);
        let Some((agenda, listing)) = self.listing(owner) else { return };
        listing.scheduled = false;
        if !was_behind && now >= listing.renewal {
            (listing.overtaken, listing.renewal) = (0, now.after_millis(OVERTAKING_RENEWAL_MS));
        }
        agenda.is_overtaking_allowed = listing.overtaken < OVERTAKING_FUEL;
        let slice = match owner {
            Owner::Queue(id) => self.serve_queue(id),
            Owner::Exchange(id) => self.release_due(id),
        };
        self.agenda.awaits_room_to_remove |= slice == Slice::DiskIsBehind && !self.store.has_room_to_remove();
        self.agenda.is_overtaking_allowed = false;
        let Some((agenda, listing)) = self.listing(owner) else { return };
        if was_behind {
            listing.overtaken += fuel - agenda.fuel;
        }
        match slice {
            Slice::More => agenda.schedule(owner, listing),
            Slice::DiskIsBehind if !listing.parked => {
                listing.parked = true;
                agenda.parked.push(owner);
            }
            Slice::Done | Slice::DiskIsBehind => {}
        }
    }

    /// Returns whether any was done.
    fn run_errands(&mut self) -> bool {
        let (fuel, mut any) = (self.agenda.fuel, false);
        while let Some(&errand @ Errand { queue, place, action }) = self.agenda.errands.front() {
            if fuel - self.agenda.fuel >= SLICE || self.errand_must_wait(errand) {
                break;
            }
            let exists = self.topology.queues.contains_key(queue);
            self.agenda.errand_is_loading = exists && !self.store.fetch(place);
            if self.agenda.errand_is_loading {
                break;
            }
            self.agenda.errands.pop_front();
            any = true;
            match action {
                _ if !exists => self.agenda.fuel -= 1,
                Action::Die(reason) => self.dead_letter(queue, place, reason),
                Action::Withhold(until) => self.withhold(queue, place, until),
                Action::Rejoin => self.rejoin(queue, place),
            }
        }
        any
    }
}
