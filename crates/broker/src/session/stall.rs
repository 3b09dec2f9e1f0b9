//! When a connection's next frame must wait, and taking it up again.

use restante_amqp::Method;

use super::ConnectionId;
use crate::agenda::FUEL;
use crate::broker::Broker;
use crate::error::Error;

/// How much of the connections' debts one turn writes off.
const DEBT_PER_TURN: i64 = 4 * FUEL;
const MOST_DEBT: i64 = 64 * DEBT_PER_TURN;
/// A connection is busy for this long after a read of this size, or after it has used up a turn.
pub const BUSY_MS: u64 = 1000;
pub const BUSY_BYTES: usize = 64 << 10;

/// Why a connection's next frame must wait. It stays in the input, and is handled again from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// A publish, while the disk is behind.
    Congestion,
    /// A commit or a get, while the disk is behind. Unlike a publish, it never overtakes.
    Disk,
    /// A publish, under an alarm.
    Alarm,
    /// The client does not read what it asked for.
    Output,
    /// What it rejected is still being moved.
    PendingMoves,
    /// It needs a message from the disk; this many reads had ended by then.
    Load(u64),
    /// It has had its share of this turn.
    Turn,
    /// A large message, while connections hold too much memory.
    Room,
}

pub enum Interrupt {
    Stall(Stall),
    Refusal(Error),
}

impl<E: Into<Error>> From<E> for Interrupt {
    fn from(error: E) -> Self {
        Self::Refusal(error.into())
    }
}

impl Broker {
    pub(super) fn stall(&mut self, id: ConnectionId, stall: Stall) {
        let connection = &mut self.sessions.connections[id];
        (connection.stall, connection.debt) = (Some(stall), (-self.agenda.fuel).clamp(0, MOST_DEBT));
        match stall {
            Stall::Turn => connection.busy_until = self.clock.now.after_millis(BUSY_MS),
            Stall::Congestion | Stall::Disk | Stall::Alarm | Stall::Room => connection.share.pause(self.clock.now),
            Stall::Output | Stall::PendingMoves | Stall::Load(_) => {}
        }
        self.sessions.stalled.push_back(id);
    }

    /// Whether a method may be handled now. One that is answered must first see all that came before it take effect.
    #[inline]
    pub(super) fn check_turn(&mut self, id: ConnectionId, method: &Method) -> Result<(), Interrupt> {
        match method {
            Method::BasicPublish { .. } => {
                return match self.publish_stall(id) {
                    None => Ok(()),
                    Some(Stall::Alarm) => Err(self.sessions.block(id, self.watch.raised)),
                    Some(stall) => Err(Interrupt::Stall(stall)),
                };
            }
            _ if self.agenda.fuel <= -FUEL => return Err(Interrupt::Stall(Stall::Turn)),
            Method::BasicAck { .. } | Method::BasicNack { .. } | Method::BasicReject { .. } => {
                // For the move that it may cause, and the delivery that takes its place.
                self.agenda.fuel += 3;
                return Ok(());
            }
            _ if !self.is_clear(id, Stall::Output) => return Err(Interrupt::Stall(Stall::Output)),
            _ => {}
        }
        self.await_pending_moves(id)?;
        self.agenda.fuel -= 4;
        Ok(())
    }

    /// What a publish must wait for, if anything.
    #[inline(always)]
    pub(super) fn publish_stall(&self, id: ConnectionId) -> Option<Stall> {
        match () {
            () if self.agenda.fuel <= -FUEL => Some(Stall::Turn),
            () if !self.sessions.takes_replies(id, &self.config) => Some(Stall::Output),
            () if self.watch.raised.any() => Some(Stall::Alarm),
            () if self.store.is_congested() && !self.may_overtake(id) => Some(Stall::Congestion),
            () => None,
        }
    }

    /// A client that publishes little does not wait for the disk to catch up with those that publish much.
    #[cold]
    fn may_overtake(&self, id: ConnectionId) -> bool {
        let connection = &self.sessions.connections[id];
        connection.busy_until <= self.clock.now && connection.input.len() < BUSY_BYTES && self.store.has_headroom()
    }

    pub(super) fn await_pending_moves(&mut self, id: ConnectionId) -> Result<(), Interrupt> {
        self.work();
        if !self.is_clear(id, Stall::PendingMoves) {
            return Err(Interrupt::Stall(Stall::PendingMoves));
        }
        let connection = &mut self.sessions.connections[id];
        if std::mem::take(&mut connection.last_move) > 0 {
            connection.unsynced = self.store.position();
        }
        Ok(())
    }

    #[inline]
    fn is_clear(&self, id: ConnectionId, stall: Stall) -> bool {
        let connection = &self.sessions.connections[id];
        match stall {
            Stall::Congestion => !self.store.is_congested() || self.may_overtake(id),
            Stall::Disk => !self.store.is_congested(),
            Stall::Alarm => !self.watch.raised.any(),
            Stall::Output => self.sessions.takes_replies(id, &self.config),
            Stall::PendingMoves => self.agenda.moves_done() >= connection.last_move && connection.returning == 0,
            Stall::Load(loads) => self.agenda.loads > loads,
            Stall::Turn => true,
            Stall::Room => !self.sessions.room.is_full(&self.config) || self.sessions.may_finish(id),
        }
    }

    /// `None` once the connection has gone or no longer waits.
    fn may_resume(&self, id: ConnectionId) -> Option<bool> {
        Some(self.is_clear(id, self.sessions.connections.get(id)?.stall?))
    }

    pub(crate) fn can_resume_stalled(&self) -> bool {
        self.sessions.stalled.iter().any(|&id| self.may_resume(id) == Some(true))
    }

    pub(crate) fn resume_stalled(&mut self) {
        if self.sessions.stalled.is_empty() {
            return;
        }
        let (mut still_waiting, mut credit) = (Vec::new(), DEBT_PER_TURN);
        for id in std::mem::take(&mut self.sessions.stalled) {
            match self.may_resume(id) {
                None => {}
                Some(false) => still_waiting.push(id),
                Some(true) => {
                    let connection = &mut self.sessions.connections[id];
                    if connection.stall == Some(Stall::Turn) {
                        let paid = connection.debt.min(credit);
                        (connection.debt, credit) = (connection.debt - paid, credit - paid);
                        if connection.debt > 0 {
                            still_waiting.push(id);
                            continue;
                        }
                    }
                    // Waiting does not make it less busy if it sat out a debt, or still has much to be handled.
                    let was_expensive =
                        connection.stall == Some(Stall::Turn) && connection.busy_until > connection.last_heard;
                    if was_expensive || connection.input.len() >= BUSY_BYTES {
                        connection.busy_until = self.clock.now.after_millis(BUSY_MS);
                    }
                    connection.share.resume(self.clock.now);
                    (connection.stall, connection.last_heard) = (None, self.clock.now);
                    self.sessions.outbox.list(id, &mut connection.output);
                    self.handle_kept_input(id);
                }
            }
        }
        // Those that got nothing go before those that have just had a turn.
        still_waiting.into_iter().rev().for_each(|id| self.sessions.stalled.push_front(id));
    }
}
