//! From bytes to frames to methods, and the waiting when one cannot be handled yet.

use restante_amqp::frame::{Kind, OVERHEAD};
use restante_amqp::{Frame, Method};
use restante_store::Position;

use super::connection::Phase;
use super::{ChannelId, ConnectionId};
use crate::agenda::{FUEL, INPUT_FUEL};
use crate::broker::Broker;
use crate::clock::Time;
use crate::error::{Error, refusal};

/// How much of the connections' debts one turn writes off.
const DEBT_PER_TURN: i64 = 4 * FUEL;
const MOST_DEBT: i64 = 64 * DEBT_PER_TURN;
/// A connection is busy for this long after a read of this size, or after it has used up a turn.
const BUSY_MS: u64 = 1000;
const BUSY_BYTES: usize = 64 << 10;
/// A buffer for input may be this large however little it holds.
const KEPT_INPUT_BYTES: usize = 4096;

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
    Errands,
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

/// What one pass over a connection's input has found out.
#[derive(Default)]
struct Pass {
    /// The channel of the previous frame, which is nearly always that of the next.
    channel: Option<(u16, ChannelId)>,
    /// The ids of the method to blame for an error.
    method: (u16, u16),
}

impl Broker {
    /// Whether the driver should read from the socket.
    pub fn wants_input(&self, id: ConnectionId) -> bool {
        self.sessions.connections[id].stall.is_none()
    }

    /// `time` must have been taken after the bytes were read, or a TTL would start before its message came.
    pub fn handle_input(&mut self, id: ConnectionId, mut bytes: &[u8], time: Time) {
        self.set_time(time);
        let connection = &mut self.sessions.connections[id];
        connection.last_heard = self.clock.now;
        connection.received_bytes += bytes.len() as u64;
        if bytes.len() >= BUSY_BYTES {
            connection.busy_until = self.clock.now.after_millis(BUSY_MS);
        }
        let mut kept = std::mem::take(&mut connection.input);
        // Only the frame that the last read cut is copied; the rest is handled where it lies.
        while !kept.is_empty() && !bytes.is_empty() && self.wants_input(id) {
            let (part, rest) = bytes.split_at(missing_bytes(&kept).min(bytes.len()));
            kept.extend_from_slice(part);
            bytes = rest;
            let used = self.consume_input(id, &kept);
            kept.drain(..used);
        }
        if kept.is_empty() && self.wants_input(id) {
            bytes = &bytes[self.consume_input(id, bytes)..];
        }
        kept.extend_from_slice(bytes);
        self.keep_input(id, kept);
    }

    fn keep_input(&mut self, id: ConnectionId, mut kept: Vec<u8>) {
        if kept.is_empty() {
            kept = Vec::new();
        } else if kept.capacity() > KEPT_INPUT_BYTES.max(4 * kept.len()) && self.wants_input(id) {
            kept.shrink_to_fit();
        }
        self.sessions.connections[id].input = kept;
    }

    /// Handles whole frames until one must wait, and returns how many bytes that was.
    fn consume_input(&mut self, id: ConnectionId, bytes: &[u8]) -> usize {
        self.agenda.fuel = INPUT_FUEL;
        let (mut used, mut pass) = (0, Pass::default());
        while used < bytes.len() {
            let connection = &self.sessions.connections[id];
            let frame = match (&connection.phase, bytes[used..].first_chunk()) {
                (Phase::ProtocolHeader, None) => break,
                (Phase::ProtocolHeader, Some(header)) => {
                    self.handle_protocol_header(id, *header);
                    used += header.len();
                    continue;
                }
                (Phase::Refusing(_) | Phase::Flushing | Phase::Dropped, _) => return bytes.len(),
                _ => Frame::parse(&bytes[used..], connection.frame_max),
            };
            let is_closing = matches!(connection.phase, Phase::Closing);
            let frame = match frame {
                Ok(Some(frame)) => frame,
                Ok(None) => break,
                Err(error) => {
                    if !is_closing {
                        self.fail_connection(id, &error.into(), (0, 0));
                    }
                    return bytes.len();
                }
            };
            if is_closing {
                self.handle_while_closing(id, frame);
            } else if let Err(interrupt) = self.handle_frame(id, frame, &mut pass) {
                match (interrupt, pass.channel.take().filter(|&(number, _)| number == frame.channel)) {
                    (Interrupt::Stall(stall), _) => {
                        self.stall(id, stall);
                        break;
                    }
                    (Interrupt::Refusal(error), Some((_, channel))) if !error.code.closes_connection() => {
                        self.fail_channel(channel, &error, pass.method);
                    }
                    (Interrupt::Refusal(error), _) => self.fail_connection(id, &error, pass.method),
                }
            }
            used += frame.size();
            if let (Kind::Body, Some((_, channel))) = (frame.kind, pass.channel.filter(|_| !is_closing)) {
                used += self.publish_burst(channel, &bytes[used..]);
            }
        }
        // Or a client could send its costly frames one at a time, and never wait.
        if self.agenda.fuel <= -FUEL && self.wants_input(id) && self.sessions.connections[id].caller().is_some() {
            self.stall(id, Stall::Turn);
        }
        self.work();
        used
    }

    fn stall(&mut self, id: ConnectionId, stall: Stall) {
        let connection = &mut self.sessions.connections[id];
        (connection.stall, connection.debt) = (Some(stall), (-self.agenda.fuel).clamp(0, MOST_DEBT));
        match stall {
            Stall::Turn => connection.busy_until = self.clock.now.after_millis(BUSY_MS),
            Stall::Congestion | Stall::Disk | Stall::Alarm | Stall::Room => connection.share.pause(self.clock.now),
            Stall::Output | Stall::Errands | Stall::Load(_) => {}
        }
        self.sessions.stalled.push_back(id);
    }

    fn handle_while_closing(&mut self, id: ConnectionId, frame: Frame) {
        match (frame.kind, frame.channel, Method::parse(frame.payload)) {
            (Kind::Method, 0, Ok(Method::ConnectionClose { .. })) => {
                Method::ConnectionCloseOk.write(self.sessions.out(id), 0);
            }
            (Kind::Method, 0, Ok(Method::ConnectionCloseOk)) => {}
            _ => return,
        }
        self.wind_up(&[id], || Phase::Flushing);
    }

    #[inline]
    fn handle_frame(&mut self, id: ConnectionId, frame: Frame, pass: &mut Pass) -> Result<(), Interrupt> {
        let channel = match pass.channel {
            Some((number, channel)) if number == frame.channel => Some(channel),
            _ => self.sessions.connections[id].channels.get(&frame.channel).copied(),
        };
        pass.channel = channel.map(|channel| (frame.channel, channel));
        pass.method = if frame.kind == Kind::Method { (0, 0) } else { (60, 40) };
        match (frame.kind, channel) {
            (Kind::Header, Some(channel)) => self.handle_content_header(channel, frame.payload),
            (Kind::Body, Some(channel)) => self.handle_content_body(channel, frame.payload),
            (Kind::Method, _) => {
                let method = Method::parse(frame.payload)?;
                pass.method = method.id();
                self.check_turn(id, &method)?;
                // Reading its tables takes time too.
                self.agenda.fuel -= (frame.payload.len() / 128) as i64;
                match (frame.channel, channel, method) {
                    (_, Some(channel), Method::ChannelClose { .. } | Method::ChannelCloseOk) => {
                        pass.channel = None;
                        self.handle_channel_close(channel, method)
                    }
                    (_, Some(channel), _) => self.handle_method(channel, method),
                    (0, ..) => self.handle_connection_method(id, method),
                    (number, ..) => Ok(self.open_channel(id, number, method)?),
                }
            }
            (Kind::Heartbeat, _) if frame.channel == 0 => Ok(()),
            (kind, _) => {
                pass.method = (0, 0);
                Err(match (kind, frame.channel) {
                    (Kind::Heartbeat, number) => refusal!(UnexpectedFrame, "a heartbeat on channel {number}"),
                    (_, 0) => refusal!(UnexpectedFrame, "content on channel 0"),
                    (_, number) => refusal!(ChannelError, "content on channel {number}, which is not open"),
                }
                .into())
            }
        }
    }

    /// Whether a method may be handled now. One that is answered must first see all that came before it take effect.
    #[inline]
    fn check_turn(&mut self, id: ConnectionId, method: &Method) -> Result<(), Interrupt> {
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
        self.await_errands(id)?;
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

    pub(super) fn await_errands(&mut self, id: ConnectionId) -> Result<(), Interrupt> {
        self.work();
        if !self.is_clear(id, Stall::Errands) {
            return Err(Interrupt::Stall(Stall::Errands));
        }
        let connection = &mut self.sessions.connections[id];
        if std::mem::take(&mut connection.last_errand) > 0 {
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
            Stall::Errands => self.agenda.errands_done() >= connection.last_errand && connection.returning == 0,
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
                    let was_costly =
                        connection.stall == Some(Stall::Turn) && connection.busy_until > connection.last_heard;
                    if was_costly || connection.input.len() >= BUSY_BYTES {
                        connection.busy_until = self.clock.now.after_millis(BUSY_MS);
                    }
                    connection.share.resume(self.clock.now);
                    let mut kept = std::mem::take(&mut connection.input);
                    (connection.stall, connection.last_heard) = (None, self.clock.now);
                    self.sessions.outbox.list(id, &mut connection.output);
                    let used = self.consume_input(id, &kept);
                    kept.drain(..used);
                    self.keep_input(id, kept);
                }
            }
        }
        // Those that got nothing go before those that have just had a turn.
        still_waiting.into_iter().rev().for_each(|id| self.sessions.stalled.push_front(id));
    }

    /// Notes that the connection's next answer must wait for `position`.
    pub(super) fn owe_sync(&mut self, id: ConnectionId, position: Position) {
        let unsynced = &mut self.sessions.connections[id].unsynced;
        *unsynced = position.max(*unsynced);
    }
}

/// How many more bytes the frame or protocol header at the front of `kept` needs, or at least needs to tell.
fn missing_bytes(kept: &[u8]) -> usize {
    match kept.get(3..7).and_then(<[u8]>::first_chunk) {
        Some(size) => (u32::from_be_bytes(*size) as usize + OVERHEAD).saturating_sub(kept.len()).max(1),
        None => 7 - kept.len(),
    }
}
