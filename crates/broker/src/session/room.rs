//! The memory that connections hold by not finishing what they began, or by not reading.
//!
//! Each has an allowance, within which it is never held up. For more they share one room. While that is full, large
//! messages wait, in both directions, and those who fill it and make no progress are put out. One holder at a time may go
//! on regardless, or all could be waiting with the frames that would free the room unread.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use restante_store::Timestamp;

use super::connection::Phase;
use super::stall::{Interrupt, Stall};
use super::{ChannelId, Connection, ConnectionId, Sessions};
use crate::agenda::Owner;
use crate::broker::Broker;
use crate::config::{Config, limits};
use crate::error::{Error, refusal};
use crate::queue::QueueId;
use crate::timers::Timer;

const CHECK_MS: u64 = 1000;

#[derive(Default)]
pub struct Room {
    /// The sum of the connections' shares.
    used: usize,
    is_watched: bool,
    /// The one that does not wait for room, until it has no share left.
    finishing: Option<ConnectionId>,
    /// Those whose next message is large.
    pub waiting: BTreeSet<QueueId>,
}

/// What one connection takes of the room.
#[derive(Clone, Copy)]
pub struct Share {
    bytes: usize,
    since: Timestamp,
    /// When it was last seen to make progress, and its traffic by then.
    progress: (Timestamp, u64),
    /// Since when we have not read from it, for reasons of our own.
    paused: Option<Timestamp>,
}

impl Share {
    pub const NONE: Self = Self { bytes: 0, since: Timestamp::NEVER, progress: (Timestamp::NEVER, 0), paused: None };

    pub(super) fn pause(&mut self, now: Timestamp) {
        self.paused = Some(now);
    }

    /// The pause does not count toward its time.
    pub(super) fn resume(&mut self, now: Timestamp) {
        let Some(paused) = self.paused.take() else { return };
        for time in [&mut self.since, &mut self.progress.0] {
            *time = now.min(Timestamp(time.0.saturating_add(now.0 - paused.0)));
        }
    }
}

impl Room {
    #[inline]
    pub fn is_full(&self, config: &Config) -> bool {
        self.used >= limits::ROOM_BYTES + config.max_message_bytes
    }

    pub(super) fn vacate(&mut self, id: ConnectionId, share: Share) {
        self.used -= share.bytes;
        self.finishing.take_if(|finishing| *finishing == id);
    }
}

impl Connection {
    pub(super) fn held_bytes(&self) -> usize {
        self.unfinished_bytes + self.output.unsent()
    }
}

impl Sessions {
    /// Brings a connection's share up to date.
    #[inline]
    pub fn recount(&mut self, id: ConnectionId, now: Timestamp) {
        let connection = &mut self.connections[id];
        let bytes = connection.held_bytes().saturating_sub(limits::ALLOWANCE_BYTES);
        let share = &mut connection.share;
        if share.bytes == 0 {
            (share.since, share.progress) = (now, (now, connection.received_bytes + connection.sent_bytes));
        }
        self.room.used = self.room.used - share.bytes + bytes;
        share.bytes = bytes;
        self.room.finishing.take_if(|finishing| bytes == 0 && *finishing == id);
    }

    /// Whether a connection may take more of a full room, to finish what it holds there.
    pub(super) fn may_finish(&self, id: ConnectionId) -> bool {
        let Connection { share, unfinished_bytes, .. } = &self.connections[id];
        self.room.finishing.map_or(share.bytes > 0 && *unfinished_bytes > 0, |finishing| finishing == id)
    }

    /// For a connection that needs more of a full room.
    #[cold]
    pub(super) fn finish_or_wait(&mut self, id: ConnectionId) -> Result<(), Interrupt> {
        if !self.may_finish(id) {
            return Err(Interrupt::Stall(Stall::Room));
        }
        self.room.finishing = Some(id);
        Ok(())
    }

    /// Whether a connection can be given more than deliveries: answers, and direct replies.
    #[inline]
    pub(super) fn takes_replies(&self, id: ConnectionId, config: &Config) -> bool {
        let unsent = self.connections[id].output.unsent();
        unsent < limits::ALLOWANCE_BYTES
            || (unsent < limits::OUTPUT_FOR_REPLIES + config.max_message_bytes && !self.room.is_full(config))
    }
}

impl Broker {
    /// Counts memory that a client holds by not finishing what it began.
    pub(super) fn charge_unfinished(&mut self, id: ChannelId, bytes: usize) -> Result<(), Error> {
        let connection = self.sessions.channels[id].connection;
        self.sessions.connections[connection].unfinished_bytes += bytes;
        self.sessions.recount(connection, self.clock.now);
        let most = limits::UNFINISHED_BYTES + self.config.max_message_bytes;
        if self.sessions.connections[connection].unfinished_bytes > most {
            return Err(refusal!(
                PreconditionFailed,
                "half-sent messages and uncommitted transactions on this connection exceed {most} bytes"
            ));
        }
        Ok(())
    }

    pub(super) fn release_unfinished(&mut self, id: ConnectionId, bytes: usize) {
        self.sessions.connections[id].unfinished_bytes -= bytes;
        self.sessions.recount(id, self.clock.now);
    }

    /// Whether a message of this size may be put into a connection's output now.
    #[inline]
    pub(crate) fn has_room_to_send(&self, bytes: usize) -> bool {
        bytes <= limits::SMALL_MESSAGE_BYTES || !self.sessions.room.is_full(&self.config)
    }

    pub(crate) fn room_needs_tending(&self) -> bool {
        let room = &self.sessions.room;
        if room.is_full(&self.config) { !room.is_watched } else { !room.waiting.is_empty() }
    }

    pub(crate) fn tend_room(&mut self) {
        if !self.room_needs_tending() {
            return;
        }
        if self.sessions.room.is_full(&self.config) {
            self.sessions.room.is_watched = true;
            return self.timers.set(Timer::Room, self.clock.now.after_millis(CHECK_MS));
        }
        for queue in std::mem::take(&mut self.sessions.room.waiting) {
            self.schedule(Owner::Queue(queue));
        }
    }

    /// Ends the connections that overstay, the largest first, until there is room again.
    pub(crate) fn clear_room(&mut self) {
        self.sessions.room.is_watched = false;
        let (now, mut overstaying) = (self.clock.now, Vec::new());
        for (id, Connection { share, received_bytes, sent_bytes, output, .. }) in &mut self.sessions.connections {
            let traffic = *received_bytes + *sent_bytes;
            if traffic - share.progress.1 >= limits::PROGRESS_BYTES {
                share.progress = (now, traffic);
            }
            let end = share.progress.0.after_millis(limits::PROGRESS_MS).min(share.since.after_millis(limits::STAY_MS));
            // It can read its output even while we do not read its input.
            let is_excused = share.paused.is_some() && output.unsent() < limits::ALLOWANCE_BYTES;
            if share.bytes > 0 && end <= now && !is_excused {
                overstaying.push((Reverse(share.bytes), id));
            }
        }
        overstaying.sort_unstable();
        for (_, id) in overstaying {
            if !self.sessions.room.is_full(&self.config) {
                return;
            }
            let connection = &mut self.sessions.connections[id];
            let (unfinished, unsent) = (connection.unfinished_bytes, connection.output.unsent());
            let error = refusal!(
                ConnectionForced,
                "memory for messages in transit is short, and this connection has held {unfinished} bytes of half-sent \
                 messages and uncommitted transactions, and {unsent} bytes of unread output, for too long"
            );
            tracing::warn!("closing the connection from {}: {error}", connection.peer.remote);
            if unsent < limits::ALLOWANCE_BYTES && connection.caller().is_some() {
                self.fail_connection(id, &error, (0, 0));
            } else {
                self.wind_up(&[id], || Phase::Dropped);
                self.sessions.connections[id].output.discard();
                self.sessions.recount(id, now);
            }
        }
    }
}
