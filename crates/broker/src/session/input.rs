//! From bytes to frames to methods.

use restante_amqp::frame::{Kind, OVERHEAD};
use restante_amqp::{Frame, Method};

use super::connection::Phase;
use super::stall::{BUSY_BYTES, BUSY_MS, Interrupt, Stall};
use super::{ChannelId, ConnectionId};
use crate::agenda::{FUEL, INPUT_FUEL};
use crate::broker::Broker;
use crate::clock::Time;
use crate::config::limits;
use crate::error::refusal;

/// A buffer for input may be this large however little it holds.
const KEPT_INPUT_BYTES: usize = 4096;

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

    /// For a connection whose stall has ended.
    pub(super) fn handle_kept_input(&mut self, id: ConnectionId) {
        let mut kept = std::mem::take(&mut self.sessions.connections[id].input);
        let used = self.consume_input(id, &kept);
        kept.drain(..used);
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
        // Or a client could send its expensive frames one at a time, and never wait.
        if self.agenda.fuel <= -FUEL && self.wants_input(id) && self.sessions.connections[id].caller().is_some() {
            self.stall(id, Stall::Turn);
        }
        self.work();
        used
    }

    fn handle_while_closing(&mut self, id: ConnectionId, frame: Frame) {
        match (frame.kind, frame.channel, Method::parse(frame.payload)) {
            (Kind::Method, 0, Ok(Method::ConnectionClose { .. })) => {
                Method::ConnectionCloseOk.write(self.sessions.out(id), 0);
                // A client that reads nothing gets no more answers.
                if self.sessions.connections[id].output.unsent() >= limits::OUTPUT_FOR_DELIVERIES {
                    self.wind_up(&[id], || Phase::Flushing);
                }
            }
            (Kind::Method, 0, Ok(Method::ConnectionCloseOk)) => self.wind_up(&[id], || Phase::Flushing),
            _ => {}
        }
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
}

/// How many more bytes the frame or protocol header at the front of `kept` needs, or at least needs to tell.
fn missing_bytes(kept: &[u8]) -> usize {
    match kept.get(3..7).and_then(<[u8]>::first_chunk) {
        Some(size) => (u32::from_be_bytes(*size) as usize + OVERHEAD).saturating_sub(kept.len()).max(1),
        None => 7 - kept.len(),
    }
}
