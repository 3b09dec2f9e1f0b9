//! Messages that are held until their time, by a delayed exchange or by a queue: finding, cancelling and moving one.
//!
//! A message's id is its holder's key and the number under which it entered that holder's lane. A move gives it a new
//! number, and its tally, which these lanes have no other use for, then says how far back the first one lies.

use std::fmt;
use std::str::FromStr;

use restante_store::{LaneId, Place, Target, ViewedEntry};

use crate::accounts::Access;
use crate::agenda::Owner;
use crate::broker::Broker;
use crate::browse::{Cursor, Preview};
use crate::catalog::Role;
use crate::clock::Clock;
use crate::dead_letter::CONDEMNED;
use crate::error::{Error, refusal};
use crate::message::{Flags, Message};
use crate::name::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScheduledId {
    pub(crate) holder: u64,
    pub(crate) seq: u64,
}

impl fmt::Display for ScheduledId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}", self.holder, self.seq)
    }
}

impl FromStr for ScheduledId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (holder, seq) = text.split_once('-').ok_or(())?;
        Ok(Self { holder: holder.parse().map_err(drop)?, seq: seq.parse().map_err(drop)? })
    }
}

/// An exchange or a queue that holds scheduled messages.
#[derive(Clone, Debug)]
pub struct Holder {
    /// What the ids of its messages start with.
    pub key: u64,
    pub vhost: Name,
    pub name: Name,
    pub is_queue: bool,
    pub count: u64,
    /// For how many microseconds its first message has been due.
    pub behind: u64,
    pub(crate) lane: LaneId,
}

#[derive(Clone, Debug)]
pub struct Scheduled {
    pub id: ScheduledId,
    pub cursor: Cursor,
    /// Microseconds since 1970.
    pub due: u64,
    pub holder: Holder,
    /// Whether it waits for a delayed retry, and not for a time that its publisher set.
    pub is_retry: bool,
    pub preview: Preview,
}

impl Scheduled {
    pub(crate) fn of(holder: &Holder, viewed: ViewedEntry, clock: &Clock, truncate: Option<usize>) -> Self {
        let (ViewedEntry { seq, tally, entry }, message) = (viewed, Message::of(viewed.entry));
        let withheld = message.note.withheld;
        Self {
            id: ScheduledId { holder: holder.key, seq: seq - u64::from(tally) },
            cursor: Cursor { deadline: entry.deadline, holder: holder.key, seq },
            due: clock.to_wall(entry.deadline),
            holder: holder.clone(),
            is_retry: withheld.is_some(),
            preview: Preview::of(&message, withheld.map_or(0, |withheld| withheld.failures), truncate),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Cancel,
    /// To this many microseconds since 1970. A time that has passed means now.
    Move(u64),
}

#[derive(Clone, Debug)]
pub enum Changed {
    /// The message as it was cancelled, or as it now waits.
    Done(Box<Scheduled>),
    /// It has been released or cancelled.
    Gone,
    /// It is being read, or the disk is behind, and nothing was done. Try again later.
    Busy,
}

impl Broker {
    /// Those that hold any message, and that the user may read.
    pub fn holders(&self, user: &[u8]) -> Vec<Holder> {
        let of_exchanges = self.topology.exchanges.values().filter_map(|exchange| exchange.delayed);
        let lanes = of_exchanges.chain(self.topology.queues.values().filter_map(|queue| queue.lanes.held));
        let holders = lanes.filter(|&lane| self.store.counts(lane).ready > 0).filter_map(|lane| self.holder(lane));
        holders.filter(|holder| self.check_rights(user, holder, false).is_ok()).collect()
    }

    /// What an exclusive queue holds is its connection's own business.
    fn holder(&self, lane: LaneId) -> Option<Holder> {
        let (key, vhost, name, is_queue) = match *self.topology.owners.get(lane)? {
            Owner::Exchange(id) => self.topology.exchanges.get(id).map(|it| (it.key, it.vhost, &it.name, false))?,
            Owner::Queue(id) => {
                let queue = self.topology.queues.get(id).filter(|queue| queue.exclusive_to.is_none())?;
                (queue.key, queue.vhost, &queue.name, true)
            }
        };
        Some(Holder {
            key,
            vhost: self.topology.vhosts[vhost].name.clone(),
            name: name.clone(),
            is_queue,
            count: self.store.counts(lane).ready,
            behind: self.clock.since(self.store.earliest(lane)),
            lane,
        })
    }

    fn check_rights(&self, user: &[u8], holder: &Holder, to_change: bool) -> Result<(), Error> {
        let caller = self.caller(user, &holder.vhost)?;
        let resource = if holder.is_queue { caller.queue(&holder.name) } else { caller.exchange(&holder.name) };
        caller.may(Access::Read, resource)?;
        if to_change { caller.may(Access::Write, resource) } else { Ok(()) }
    }

    /// `None` if there was such a message, and it has gone.
    pub(crate) fn find_scheduled(
        &self,
        user: &[u8],
        id: ScheduledId,
        to_change: bool,
    ) -> Result<Option<(Holder, Place)>, Error> {
        let is_it = |key| matches!(Role::of_lane(key), Ok((owner, Role::Held | Role::Delayed)) if owner == id.holder);
        let lane = self.store.lanes().find(|&(lane, key)| is_it(key) && id.seq < self.store.next_seq(lane));
        let holder = lane.and_then(|(lane, _)| self.holder(lane));
        let holder = holder.ok_or_else(|| refusal!(NotFound, "no scheduled message has the id {id}"))?;
        self.check_rights(user, &holder, to_change)?;
        let first = Place { lane: holder.lane, seq: id.seq };
        if self.store.is_ready(first) && self.store.tally(first) == 0 {
            return Ok(Some((holder, first)));
        }
        let moved = self.store.tallies_from(first.lane, id.seq).find(|&(seq, back)| seq - u64::from(back) == id.seq);
        Ok(moved.map(|(seq, _)| (holder, Place { seq, ..first })))
    }

    pub fn change_scheduled(&mut self, user: &[u8], id: ScheduledId, change: Change) -> Result<Changed, Error> {
        let Some((holder, mut place)) = self.find_scheduled(user, id, true)? else { return Ok(Changed::Gone) };
        if !self.store.fetch(place) || self.store.is_behind() {
            return Ok(Changed::Busy);
        }
        if let Change::Move(micros) = change {
            place = self.reschedule(place, id, micros);
        }
        let viewed = ViewedEntry { seq: place.seq, tally: self.store.tally(place), entry: self.store.entry(place) };
        let message = Scheduled::of(&holder, viewed, &self.clock, None);
        if let Change::Cancel = change {
            self.store.remove(place);
        }
        Ok(Changed::Done(Box::new(message)))
    }

    fn reschedule(&mut self, from: Place, id: ScheduledId, micros: u64) -> Place {
        let (lane, message) = (from.lane, Message::of(self.store.entry(from)));
        let (mut deadline, mut note) = (self.clock.at_wall(micros).max(self.clock.now), message.note);
        let mut durable = true;
        if let Owner::Queue(queue) = self.topology.owners[lane] {
            durable = self.topology.queues[queue].stores(message.envelope.flags.has(Flags::PERSISTENT));
            // The TTL of a message that waits for a retry runs on.
            deadline = note.withheld.map_or(deadline, |withheld| deadline.min(withheld.expires));
            note.rescheduled = true;
        }
        let (to, mut encoded) = (Place { lane, seq: self.store.next_seq(lane) }, Vec::new());
        note.write(&mut encoded);
        self.store.relocate(from, &encoded, &[Target { lane, deadline, durable }]);
        // With four billion messages between its first number and this one, it takes a new id.
        if let Some(back) = u32::try_from(to.seq - id.seq).ok().filter(|&back| back != CONDEMNED) {
            self.store.set_tally(to, back);
        }
        to
    }
}
