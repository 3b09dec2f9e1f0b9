//! Requeueing all that a channel holds, in slices if that is much, and the limit on what all channels hold together.

use std::collections::{BTreeSet, VecDeque};

use super::settle::{Outcome, SETTLEMENTS_PER_FUEL};
use super::stall::{Interrupt, Stall};
use super::unacked::Unacked;
use super::{ChannelId, ConnectionId};
use crate::broker::Broker;
use crate::config::limits;
use crate::queue::Return;

/// Deliveries that nobody has settled yet.
#[derive(Default)]
pub struct Outstanding {
    pub count: usize,
    /// The channels that get no more because of `count`.
    pub(super) crowded: BTreeSet<ChannelId>,
    /// On their way back. Either the channel or its connection may be gone.
    returning: VecDeque<(ConnectionId, ChannelId, Unacked)>,
    /// How many have been requeued since the last turn ended.
    returned: usize,
}

impl Outstanding {
    /// Whether a channel that holds so many must wait for others to settle theirs.
    #[inline]
    pub(super) fn crowds_out(&self, held: usize) -> bool {
        self.count >= limits::UNACKED_IN_ALL && held >= limits::UNACKED_ALLOWANCE
    }

    pub fn is_returning(&self) -> bool {
        !self.returning.is_empty()
    }

    /// With a margin, or each acknowledgement would wake them all.
    fn has_thinned(&self) -> bool {
        !self.crowded.is_empty() && self.count < limits::UNACKED_IN_ALL - limits::SETTLED_AT_ONCE
    }

    pub fn needs_tending(&self) -> bool {
        self.is_returning() || self.has_thinned()
    }
}

impl Broker {
    /// Requeues all that the channel holds, outside any transaction. Its connection's next request waits for that.
    pub(super) fn return_all(&mut self, id: ChannelId) {
        let channel = &mut self.sessions.channels[id];
        let (connection, mut unacked) = (channel.connection, std::mem::take(&mut channel.unacked));
        self.agenda.fuel -= (unacked.len().min(limits::SETTLED_AT_ONCE) / SETTLEMENTS_PER_FUEL) as i64;
        // A whole slice however many others have had one in this turn, or newer messages would overtake these.
        if !self.return_slice(connection, id, &mut unacked, limits::SETTLED_AT_ONCE) {
            self.sessions.connections[connection].returning += 1;
            self.sessions.outstanding.returning.push_back((connection, id, unacked));
        }
    }

    /// If this stalls, the close is handled again, finds nothing more to give up, and is answered then.
    pub(super) fn await_returns(&self, id: ConnectionId) -> Result<(), Interrupt> {
        if self.sessions.connections[id].returning > 0 { Err(Interrupt::Stall(Stall::PendingMoves)) } else { Ok(()) }
    }

    /// Returns whether that was all.
    fn return_slice(&mut self, connection: ConnectionId, id: ChannelId, unacked: &mut Unacked, most: usize) -> bool {
        self.sessions.outstanding.returned += unacked.len().min(most);
        let outcome = Outcome::Requeue(Return::Failed);
        for delivery in std::iter::from_fn(|| unacked.pop_up_to(u64::MAX)).take(most) {
            if self.sessions.channels.contains_key(id) {
                self.apply_outcome(id, delivery, outcome);
            } else {
                self.conclude(connection, delivery, outcome);
            }
        }
        unacked.len() == 0
    }

    /// Once in each turn.
    pub(crate) fn tend_outstanding(&mut self) {
        while let Some((connection, id, mut unacked)) = self.sessions.outstanding.returning.pop_front() {
            let most = limits::SETTLED_AT_ONCE.saturating_sub(self.sessions.outstanding.returned);
            if !self.return_slice(connection, id, &mut unacked, most) {
                self.sessions.outstanding.returning.push_back((connection, id, unacked));
                break;
            }
            if let Some(connection) = self.sessions.connections.get_mut(connection) {
                connection.returning -= 1;
            }
        }
        self.sessions.outstanding.returned = 0;
        if self.sessions.outstanding.has_thinned() {
            for id in std::mem::take(&mut self.sessions.outstanding.crowded) {
                if self.sessions.channels.contains_key(id) {
                    self.wake_limited(id);
                }
            }
        }
    }
}
