//! What each frame from the broker does.

use std::sync::Arc;

use bytes::Bytes;

use super::state::{ChannelState, Output, Reply, State, wake};
use super::{Budget, Charge, Delivery, Error, Outcome, QueueCounts, text};
use crate::frame::{ContentHeader, Kind};
use crate::{Frame, Message, Method};

/// The most that is set aside for a body before it has come.
const RESERVED_BYTES: u64 = 16 << 20;

/// A message whose frames are still coming.
pub struct Incoming {
    purpose: Purpose,
    delivery: Delivery,
    /// Known from the header frame.
    body_size: Option<u64>,
    /// Used only for a body in several frames.
    parts: Vec<u8>,
    charge: Option<Charge>,
}

enum Purpose {
    Deliver { consumer: Bytes },
    Get,
    Return,
}

impl State {
    /// `frames` holds whole frames. Messages are slices of it.
    pub fn handle_frames(&mut self, frames: &Bytes) -> Result<(), Error> {
        let mut rest = &frames[..];
        while let Some(frame) = Frame::parse(rest, u32::MAX)? {
            rest = &rest[frame.size()..];
            match (frame.kind, frame.channel) {
                (Kind::Heartbeat, _) => {}
                (Kind::Method, 0) => self.handle_connection_method(Method::parse(frame.payload)?)?,
                _ => self.handle_channel_frame(frame, frames)?,
            }
        }
        Ok(())
    }

    pub fn is_receiving_charged(&self) -> bool {
        self.channels.values().filter_map(|channel| channel.incoming.as_ref()).any(|it| it.charge.is_some())
    }

    pub fn charge_incoming(&mut self, budget: &Arc<Budget>) {
        for incoming in self.channels.values_mut().filter_map(|channel| channel.incoming.as_mut()) {
            incoming.charge = incoming.body_size.map(|size| budget.charge(incoming.delivery.bytes() + size as usize));
        }
    }

    fn handle_connection_method(&mut self, method: Method) -> Result<(), Error> {
        match method {
            Method::ConnectionBlocked { reason } => self.blocked = Some(text(reason)),
            Method::ConnectionUnblocked => self.blocked = None,
            Method::ConnectionClose { code, text: why, .. } => {
                self.end(Error::Connection { code, text: text(why) });
                self.output.send(0, Method::ConnectionCloseOk);
                self.output.hang_up();
            }
            Method::ConnectionCloseOk if self.ended.borrow().is_some() => self.output.hang_up(),
            other => return Err(Error::unexpected(other.name())),
        }
        Ok(())
    }

    fn handle_channel_frame(&mut self, frame: Frame, frames: &Bytes) -> Result<(), Error> {
        let id = frame.channel;
        let Some(channel) = self.channels.get_mut(&id) else { return Ok(()) };
        let method = if frame.kind == Kind::Method { Some(Method::parse(frame.payload)?) } else { None };
        match method {
            Some(Method::ChannelClose { code, text: why, .. }) => {
                channel.end(&Error::Channel { code, text: text(why) });
                if self.ended.borrow().is_none() {
                    self.output.send(id, Method::ChannelCloseOk);
                }
            }
            Some(Method::ChannelCloseOk) if channel.ended.is_some() => {
                channel.closing = None;
                self.release_channel(id);
            }
            // It was on its way when the channel was closed.
            _ if channel.ended.is_some() => {}
            Some(Method::ChannelFlow { active }) => self.output.send(id, Method::ChannelFlowOk { active }),
            Some(method) => channel.handle_method(method, frames)?,
            None => channel.handle_content(frame, frames, &mut self.output, self.budget.as_ref())?,
        }
        Ok(())
    }
}

impl ChannelState {
    fn handle_method(&mut self, method: Method, frames: &Bytes) -> Result<(), Error> {
        let mut expect = |purpose, tag, redelivered, exchange, key| {
            let (exchange, routing_key) = (frames.slice_ref(exchange), frames.slice_ref(key));
            let message = Message { exchange, routing_key, properties: Bytes::new(), body: Bytes::new() };
            let delivery = Delivery { tag, redelivered, message };
            self.incoming = Some(Incoming { purpose, delivery, body_size: None, parts: Vec::new(), charge: None });
        };
        match method {
            Method::BasicDeliver { consumer, tag, redelivered, exchange, key } => {
                expect(Purpose::Deliver { consumer: frames.slice_ref(consumer) }, tag, redelivered, exchange, key);
            }
            Method::BasicGetOk { tag, redelivered, exchange, key, .. } => {
                expect(Purpose::Get, tag, redelivered, exchange, key);
            }
            Method::BasicReturn { exchange, key, .. } => expect(Purpose::Return, 0, false, exchange, key),
            Method::BasicAck { tag, multiple } => self.unconfirmed.settle(tag, multiple, Outcome::Confirmed),
            Method::BasicNack { tag, multiple, .. } => self.unconfirmed.settle(tag, multiple, Outcome::Nacked),
            Method::BasicCancel { consumer, .. } => {
                if let Some(inbox) = self.inbox(consumer) {
                    inbox.is_cancelled = true;
                    wake(&mut inbox.waker);
                }
            }
            Method::QueueDeclareOk { messages, consumers, .. } => {
                self.answer(Reply::Counts(QueueCounts { messages, consumers }))?;
            }
            _ => self.answer(Reply::Done)?,
        }
        Ok(())
    }

    fn handle_content(
        &mut self,
        frame: Frame,
        frames: &Bytes,
        output: &mut Output,
        budget: Option<&Arc<Budget>>,
    ) -> Result<(), Error> {
        let out_of_place = || Error::unexpected("part of a message");
        let Incoming { delivery, body_size, parts, .. } = self.incoming.as_mut().ok_or_else(out_of_place)?;
        let (message, length) = (&mut delivery.message, frame.payload.len() as u64);
        match (frame.kind, *body_size) {
            (Kind::Header, None) => {
                let header = ContentHeader::parse(frame.payload)?;
                (message.properties, *body_size) = (frames.slice_ref(header.properties), Some(header.body_size));
            }
            (Kind::Body, Some(size)) if parts.is_empty() && length == size => {
                message.body = frames.slice_ref(frame.payload);
            }
            (Kind::Body, Some(size)) if parts.len() as u64 + length <= size => {
                if parts.is_empty() {
                    parts.reserve_exact(size.min(RESERVED_BYTES) as usize);
                }
                parts.extend_from_slice(frame.payload);
                if parts.len() as u64 == size {
                    message.body = std::mem::take(parts).into();
                }
            }
            _ => return Err(out_of_place()),
        }
        let is_whole = *body_size == Some(message.body.len() as u64);
        let Some(Incoming { purpose, mut delivery, charge, .. }) = self.incoming.take_if(|_| is_whole) else {
            return Ok(());
        };
        if let Some(charge) = charge.or_else(|| budget.map(|budget| budget.charge(delivery.bytes()))) {
            delivery.message.body = charge.attach(std::mem::take(&mut delivery.message.body));
        }
        self.last_tag = self.last_tag.max(delivery.tag);
        match purpose {
            Purpose::Deliver { consumer } => match self.inbox(&consumer) {
                Some(inbox) => inbox.push(delivery),
                None => output.give_back(frame.channel, &delivery),
            },
            Purpose::Get => self.answer(Reply::Got(delivery))?,
            Purpose::Return => self.unconfirmed.mark_returned(&delivery.message),
        }
        Ok(())
    }

    fn answer(&mut self, reply: Reply) -> Result<(), Error> {
        self.calls.pop_front().ok_or_else(|| Error::unexpected("reply"))?.send(Ok(reply)).ok();
        Ok(())
    }
}
