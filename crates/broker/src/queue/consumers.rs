//! A queue's consumers, and whose turn it is.

use std::collections::VecDeque;

use restante_amqp::{Table, TableBuf};

use super::{QueueId, QueueKind, arguments};
use crate::accounts::Caller;
use crate::agenda::{Owner, walk_cost};
use crate::broker::Broker;
use crate::error::{Error, refusal};
use crate::name::Name;
use crate::session::ChannelId;

slotmap::new_key_type! {
    pub struct ConsumerId;
}

pub struct Consumer {
    pub tag: Name,
    pub channel: ChannelId,
    pub queue: QueueId,
    pub no_ack: bool,
    pub exclusive: bool,
    pub arguments: TableBuf,
    pub priority: i64,
    /// Zero for no limit.
    pub prefetch: u16,
    pub unacked: u32,
    pub timeout_ms: Option<u64>,
    /// Whether it is in its queue's rotation.
    pub in_rotation: bool,
    /// Whether its connection will wake it when the output has drained.
    pub starved: bool,
}

impl Consumer {
    #[inline]
    pub fn has_credit(&self) -> bool {
        self.prefetch == 0 || self.unacked < self.prefetch.into()
    }
}

#[derive(Default)]
pub struct Consumers {
    /// The oldest first.
    pub all: Vec<ConsumerId>,
    /// Those that may be able to take a message, by priority and then by turn. One that cannot is dropped from here
    /// until it is woken, so that a thousand busy consumers cost nothing.
    rotation: VecDeque<(i64, ConsumerId)>,
    /// With a single active consumer: that one.
    pub active: Option<ConsumerId>,
}

impl Consumers {
    #[inline]
    pub fn next(&self) -> Option<ConsumerId> {
        self.rotation.front().map(|&(_, id)| id)
    }

    /// Puts the next one behind the others of its priority.
    #[inline]
    pub fn rotate(&mut self) {
        if self.rotation.len() > 1
            && let Some((priority, id)) = self.rotation.pop_front()
        {
            self.join(priority, id);
        }
    }

    pub fn drop_next(&mut self) {
        self.rotation.pop_front();
    }

    fn join(&mut self, priority: i64, id: ConsumerId) {
        let position = self.rotation.partition_point(|&(other, _)| other >= priority);
        self.rotation.insert(position, (priority, id));
    }

    fn leave(&mut self, id: ConsumerId) {
        self.rotation.retain(|&(_, other)| other != id);
    }
}

impl Broker {
    /// Whether the queue takes such a consumer. Returns its priority, and whether it will be exclusive.
    pub(crate) fn check_consumer(
        &self,
        caller: &Caller,
        id: QueueId,
        exclusive: bool,
        arguments: Table,
    ) -> Result<(i64, bool), Error> {
        let queue = &self.topology.queues[id];
        let resource = caller.queue(&queue.name);
        let priority = arguments::consumer_priority(arguments, resource)?;
        let exclusive = exclusive && queue.kind == QueueKind::Classic;
        let is_taken = match queue.consumers.all.first() {
            Some(&first) => exclusive || self.sessions.consumers[first].exclusive,
            None => exclusive && queue.settings.single_active_consumer,
        };
        if is_taken {
            return Err(refusal!(AccessRefused, "{resource} in exclusive use"));
        }
        Ok((priority, exclusive))
    }

    pub(crate) fn attach_consumer(&mut self, id: ConsumerId) {
        let queue = self.sessions.consumers[id].queue;
        self.topology.queues[queue].consumers.all.push(id);
        self.topology.changes += 1;
        self.choose_active(queue);
        self.wake_consumer(id);
    }

    /// Takes from a queue the consumers that have ended, which may be the end of it.
    pub(crate) fn detach_ended_consumers(&mut self, queue_id: QueueId) {
        let (queue, living) = (&mut self.topology.queues[queue_id], &self.sessions.consumers);
        self.topology.changes += 1;
        self.agenda.fuel -= walk_cost(queue.consumers.all.len());
        queue.consumers.all.retain(|&id| living.contains_key(id));
        queue.consumers.rotation.retain(|&(_, id)| living.contains_key(id));
        queue.consumers.active.take_if(|active| !living.contains_key(*active));
        if !queue.consumers.all.is_empty() {
            self.choose_active(queue_id);
        } else if queue.auto_delete {
            self.abandon_queue(queue_id);
        } else {
            queue.last_used = self.clock.now;
            self.watch_unused(queue_id);
        }
    }

    /// Gives a consumer its turns again, because it may have room.
    #[inline]
    pub(crate) fn wake_consumer(&mut self, id: ConsumerId) {
        let Some(consumer) = self.sessions.consumers.get_mut(id).filter(|consumer| !consumer.in_rotation) else {
            return;
        };
        let queue_id = consumer.queue;
        let queue = &mut self.topology.queues[queue_id];
        if queue.settings.single_active_consumer {
            if queue.consumers.active != Some(id) {
                return;
            }
            if self.is_outranked(id) {
                return self.choose_active(queue_id);
            }
        }
        let (consumer, queue) = (&mut self.sessions.consumers[id], &mut self.topology.queues[queue_id]);
        consumer.in_rotation = true;
        queue.consumers.join(consumer.priority, id);
        self.agenda.schedule(Owner::Queue(queue_id), &mut queue.agenda_state);
    }

    /// On a quorum queue a higher priority takes over, once the active consumer has settled all that it holds.
    fn is_outranked(&self, id: ConsumerId) -> bool {
        let consumers = &self.sessions.consumers;
        let queue = &self.topology.queues[consumers[id].queue];
        queue.kind == QueueKind::Quorum
            && queue.consumers.all.iter().any(|&other| consumers[other].priority > consumers[id].priority)
    }

    fn choose_active(&mut self, queue_id: QueueId) {
        let queue = &self.topology.queues[queue_id];
        if !queue.settings.single_active_consumer {
            return;
        }
        self.agenda.fuel -= walk_cost(queue.consumers.all.len());
        if let Some(active) = queue.consumers.active.filter(|&active| self.is_outranked(active)) {
            let (consumer, consumers) =
                (&mut self.sessions.consumers[active], &mut self.topology.queues[queue_id].consumers);
            consumer.in_rotation = false;
            consumers.leave(active);
            consumers.active.take_if(|_| consumer.unacked == 0);
        }
        let consumers = &mut self.topology.queues[queue_id].consumers;
        let priority = |id: &ConsumerId| std::cmp::Reverse(self.sessions.consumers[*id].priority);
        consumers.active = consumers.active.or_else(|| consumers.all.iter().copied().min_by_key(priority));
        if let Some(active) = consumers.active.filter(|&active| !self.is_outranked(active)) {
            self.wake_consumer(active);
        }
    }
}
