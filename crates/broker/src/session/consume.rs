//! Starting and ending consumers, their prefetch, and `basic.get`.

use std::collections::BTreeSet;

use restante_amqp::{Method, Table, Value};

use super::reply_to::REPLY_TO;
use super::stall::{Interrupt, Stall};
use super::{ChannelId, Sessions};
use crate::accounts::{Access, Caller};
use crate::agenda::{Owner, walk_cost};
use crate::broker::Broker;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::Name;
use crate::queue::{Consumer, ConsumerId, Fetched, QueueId, QueueKind};

impl Sessions {
    /// Whether a consumer can take a message. If not, it leaves its queue's rotation, and whatever limits it will
    /// wake it.
    #[inline]
    pub fn has_room_or_sleeps(&mut self, id: ConsumerId) -> bool {
        let consumer = &mut self.consumers[id];
        let channel = &mut self.channels[consumer.channel];
        let connection = &mut self.connections[channel.connection];
        let is_channel_full = channel.unacked.len() >= limits::UNACKED_PER_CHANNEL
            || (channel.global_prefetch > 0 && channel.held_by_consumers >= channel.global_prefetch.into());
        if !consumer.has_credit() {
            // Its own next acknowledgement wakes it.
        } else if is_channel_full && !consumer.no_ack {
            channel.is_limiting = true;
        } else if self.outstanding.crowds_out(channel.unacked.len()) && !consumer.no_ack {
            channel.is_limiting = true;
            self.outstanding.crowded.insert(consumer.channel);
        } else if connection.output.unsent() >= limits::OUTPUT_FOR_DELIVERIES {
            if !std::mem::replace(&mut consumer.starved, true) {
                connection.starved.push(id);
            }
        } else {
            return true;
        }
        consumer.in_rotation = false;
        false
    }

    /// For a consumer whose queue is gone.
    pub fn cancel_by_broker(&mut self, id: ConsumerId) {
        if let Some(consumer) = self.forget_consumer(id) {
            self.notify_cancelled(consumer);
        }
    }

    pub(super) fn notify_cancelled(&mut self, Consumer { channel, tag, .. }: Consumer) {
        if self.connections[self.channels[channel].connection].has_capability("consumer_cancel_notify") {
            self.send(channel, Method::BasicCancel { consumer: &tag, no_wait: true });
        }
    }

    pub(super) fn forget_consumer(&mut self, id: ConsumerId) -> Option<Consumer> {
        let consumer = self.consumers.remove(id)?;
        let siblings = &mut self.channels[consumer.channel].consumers;
        siblings.iter().rposition(|&other| other == id).map(|position| siblings.remove(position));
        Some(consumer)
    }

    fn find_consumer(&self, id: ChannelId, tag: &[u8]) -> Option<ConsumerId> {
        self.channels[id].consumers.iter().copied().find(|&consumer| *self.consumers[consumer].tag == *tag)
    }
}

impl Broker {
    /// Returns the consumer's tag. Its deliveries start from the agenda, so the answer can still go first.
    pub(super) fn consume(
        &mut self,
        id: ChannelId,
        queue: &[u8],
        tag: &[u8],
        no_ack: bool,
        exclusive: bool,
        arguments: Table,
    ) -> Result<Name, Error> {
        let tag = if tag.is_empty() { self.tokens.name("amq.ctag-") } else { tag.into() };
        let channel = &self.sessions.channels[id];
        if self.sessions.find_consumer(id, &tag).is_some() || channel.is_reply_consumer(&tag) {
            return Err(refusal!(NotAllowed, "attempt to reuse consumer tag '{tag}'"));
        }
        if queue == REPLY_TO {
            return self.start_reply_consumer(id, &tag, no_ack).map(|()| tag);
        }
        if channel.consumers.len() >= limits::CONSUMERS_PER_CHANNEL {
            return Err(refusal!(
                NotAllowed,
                "reached maximum ({}) of consumers per channel",
                limits::CONSUMERS_PER_CHANNEL
            ));
        }
        if self.sessions.consumers.len() >= limits::CONSUMERS_IN_ALL
            && channel.consumers.len() >= limits::CONSUMER_ALLOWANCE
        {
            let (all, each) = (limits::CONSUMERS_IN_ALL, limits::CONSUMER_ALLOWANCE);
            return Err(refusal!(NotAllowed, "the broker has {all} consumers, so a channel may have only {each}"));
        }
        self.agenda.fuel -= walk_cost(channel.consumers.len());
        let (caller, name) = (&channel.caller, self.queue_name(id, queue)?);
        caller.may(Access::Read, caller.queue(&name))?;
        let queue = self.topology.find_queue(caller, &name)?;
        if channel.global_prefetch > 0 && self.topology.queues[queue].kind == QueueKind::Quorum {
            return Err(refusal!(NotImplemented, "{} does not support global qos", caller.queue(&name)));
        }
        let (priority, exclusive) = self.check_consumer(caller, queue, exclusive, arguments)?;
        let timeout_ms =
            arguments.get("x-consumer-timeout").and_then(Value::as_integer).and_then(|ms| ms.try_into().ok());
        let consumer = self.sessions.consumers.insert(Consumer {
            tag: tag.clone(),
            channel: id,
            queue,
            no_ack,
            exclusive,
            arguments: arguments.to_buf(),
            priority,
            prefetch: if no_ack { 0 } else { channel.prefetch },
            unacked: 0,
            timeout_ms,
            in_rotation: false,
            starved: false,
        });
        self.sessions.channels[id].consumers.push(consumer);
        self.attach_consumer(consumer);
        Ok(tag)
    }

    pub(super) fn cancel(&mut self, id: ChannelId, tag: &[u8]) {
        self.agenda.fuel -= walk_cost(self.sessions.channels[id].consumers.len());
        if let Some(consumer) = self.sessions.find_consumer(id, tag).and_then(|id| self.sessions.forget_consumer(id)) {
            self.detach_ended_consumers(consumer.queue);
        } else if self.sessions.channels[id].is_reply_consumer(tag) {
            self.end_reply_consumer(id);
        }
    }

    /// All together, so that each queue's consumers are walked once.
    pub(super) fn end_consumers_of(&mut self, channels: &[ChannelId]) {
        let mut queues = BTreeSet::new();
        for &channel in channels {
            let ended = std::mem::take(&mut self.sessions.channels[channel].consumers);
            queues.extend(ended.into_iter().filter_map(|id| Some(self.sessions.consumers.remove(id)?.queue)));
        }
        queues.into_iter().for_each(|queue| self.detach_ended_consumers(queue));
    }

    pub(super) fn set_prefetch(&mut self, id: ChannelId, size: u32, count: u16, global: bool) -> Result<(), Error> {
        if size != 0 {
            return Err(refusal!(NotImplemented, "prefetch_size!=0 ({size})"));
        }
        let channel = &mut self.sessions.channels[id];
        // As on RabbitMQ, a limit for each consumer lifts the channel's, and not the other way round.
        (channel.prefetch, channel.global_prefetch) = if global { (channel.prefetch, count) } else { (count, 0) };
        self.sessions.send(id, Method::BasicQosOk);
        self.wake_limited(id);
        Ok(())
    }

    /// Wakes the consumers that a limit of the channel's put to sleep, a different one first each time.
    #[inline]
    pub(super) fn wake_limited(&mut self, id: ChannelId) {
        let channel = &mut self.sessions.channels[id];
        if std::mem::take(&mut channel.is_limiting) && !channel.consumers.is_empty() {
            channel.consumers.rotate_left(1);
            self.agenda.fuel -= walk_cost(channel.consumers.len());
            for index in 0..channel.consumers.len() {
                self.wake_consumer(self.sessions.channels[id].consumers[index]);
            }
        }
    }

    pub(super) fn queue_to_get_from(&self, caller: &Caller, name: &[u8]) -> Result<QueueId, Error> {
        caller.may(Access::Read, caller.queue(name))?;
        let id = self.topology.find_queue(caller, name)?;
        let queue = &self.topology.queues[id];
        if queue.kind == QueueKind::Quorum && queue.settings.single_active_consumer {
            return Err(refusal!(
                ResourceLocked,
                "cannot obtain access to locked {}. basic.get operations are not supported by quorum queues with single \
                 active consumer",
                caller.queue(name)
            ));
        }
        Ok(id)
    }

    pub(super) fn get(&mut self, id: ChannelId, queue: &[u8], no_ack: bool) -> Result<(), Interrupt> {
        let (channel, name) = (&self.sessions.channels[id], self.queue_name(id, queue)?);
        let queue_id = self.queue_to_get_from(&channel.caller, &name)?;
        let held = channel.unacked.len();
        if !no_ack && (held >= limits::UNACKED_PER_CHANNEL || self.sessions.outstanding.crowds_out(held)) {
            Err(refusal!(
                PreconditionFailed,
                "{held} deliveries on this channel are unacknowledged, and {} on all channels",
                self.sessions.outstanding.count
            ))?;
        }
        match self.fetch_front(queue_id) {
            Fetched::At(place) => {
                if !self.has_room_to_send(self.store.entry(place).size()) {
                    self.sessions.finish_or_wait(self.sessions.channels[id].connection)?;
                }
                self.hand_over(queue_id, self.store.entry_ref(place), id, None, no_ack);
                // There may be room for a waiting letter now.
                self.schedule(Owner::Queue(queue_id));
            }
            Fetched::Empty => {
                self.topology.queues[queue_id].traffic.get_empty += 1;
                self.sessions.channels[id].traffic.get_empty += 1;
                self.sessions.send(id, Method::BasicGetEmpty);
            }
            Fetched::Loading => return Err(Interrupt::Stall(Stall::Load(self.agenda.loads))),
            Fetched::Busy if self.store.is_behind() => return Err(Interrupt::Stall(Stall::Disk)),
            Fetched::Busy => return Err(Interrupt::Stall(Stall::Turn)),
        }
        Ok(())
    }
}
