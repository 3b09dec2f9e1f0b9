//! Handing messages to consumers, and to `basic.get`.

use restante_amqp::{Method, frame};
use restante_store::{Entry, EntryRef, Next, Place, Timestamp};

use super::{ConsumerId, QueueId};
use crate::agenda::{Owner, SLICE, Slice, cost};
use crate::broker::Broker;
use crate::config::limits;
use crate::dead_letter::CONDEMNED;
use crate::message::{Message, Reason};
use crate::session::{ChannelId, Delivery};
use crate::timers::Timer;

/// Why deliveries stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// There is no message in memory, or no consumer with room.
    Idle,
    /// The slice is used up.
    Paused,
    /// This message is next, and past its time or condemned.
    Expired(Place),
}

pub enum Fetched {
    Empty,
    At(Place),
    /// Ask again after a read.
    Loading,
    /// Ask again in a later turn: messages that are due or over the limit must leave first.
    Busy,
}

/// Whether a message at the front of its queue is past its time or condemned, and so is not to be delivered.
#[inline]
fn must_die(entry: Entry, failures: u32, now: Timestamp) -> bool {
    entry.deadline < now || failures == CONDEMNED
}

impl Broker {
    /// Never moves a message to another queue, so it is safe to call in the middle of a move.
    #[inline]
    pub(super) fn deliver(&mut self, id: QueueId) -> Flow {
        if self.topology.queues[id].consumers.next().is_none() { Flow::Idle } else { self.deliver_slice(id) }
    }

    fn deliver_slice(&mut self, id: QueueId) -> Flow {
        let (floor, mut following) = (self.agenda.fuel - SLICE, None);
        loop {
            let queue = &mut self.topology.queues[id];
            if following.is_none() && queue.lanes.ready_counts(&self.store).0 == 0 {
                return Flow::Idle;
            }
            let consumer = loop {
                match queue.consumers.next() {
                    None => return Flow::Idle,
                    Some(consumer) if self.sessions.has_room_or_sleeps(consumer) => break consumer,
                    Some(_) => queue.consumers.drop_next(),
                }
            };
            if self.agenda.fuel <= floor {
                return Flow::Paused;
            }
            let front = match following {
                Some(next) => next,
                None => match queue.lanes.front(&mut self.store, queue.kind) {
                    Next::At(place) => self.store.entry_ref(place),
                    Next::Nothing | Next::Loading => return Flow::Idle,
                },
            };
            following = if queue.lanes.serves_whole_lanes(queue.kind) { self.store.ready_after(front) } else { None };
            if self.sessions.room.is_full(&self.config) && !self.has_room_to_send(self.store.entry_at(front).size()) {
                self.sessions.room.waiting.insert(id);
                return Flow::Idle;
            }
            let (channel, no_ack) =
                (self.sessions.consumers[consumer].channel, self.sessions.consumers[consumer].no_ack);
            if !self.hand_over(id, front, channel, Some(consumer), no_ack) {
                return Flow::Expired(front.place);
            }
            self.topology.queues[id].consumers.rotate();
        }
    }

    /// Before a client looks at a queue, which counts as using it: what has expired by now leaves the counts.
    pub(crate) fn catch_up(&mut self, id: QueueId) {
        self.topology.queues[id].last_used = self.clock.now;
        if self.may_have_due_moves(id) && self.serve_queue(id) != Slice::Done {
            self.schedule(Owner::Queue(id));
        }
    }

    /// The message that `basic.get` would get.
    pub(crate) fn fetch_front(&mut self, id: QueueId) -> Fetched {
        self.catch_up(id);
        for _ in 0..SLICE {
            let queue = &mut self.topology.queues[id];
            match queue.lanes.front(&mut self.store, queue.kind) {
                Next::Nothing => return Fetched::Empty,
                Next::Loading => return Fetched::Loading,
                Next::At(place) if !must_die(self.store.entry(place), self.store.tally(place), self.clock.now) => {
                    return Fetched::At(place);
                }
                Next::At(_) if self.death_must_wait(id) => break,
                Next::At(place) => self.dead_letter(id, place, Reason::Expired),
            }
        }
        Fetched::Busy
    }

    /// Sends the queue's front message to a consumer or, without one, as the answer to `basic.get`.
    /// Returns false, having done nothing, if it has expired or is condemned.
    #[inline(always)]
    pub(crate) fn hand_over(
        &mut self,
        id: QueueId,
        front: EntryRef,
        channel_id: ChannelId,
        consumer: Option<ConsumerId>,
        no_ack: bool,
    ) -> bool {
        let (queue, now) = (&mut self.topology.queues[id], self.clock.now);
        let (entry, place) = (self.store.entry_at(front), front.place);
        let failures = self.store.tally(place);
        if must_die(entry, failures, now) {
            return false;
        }
        let size = entry.size();
        self.agenda.fuel -= cost(size);
        let redelivered = queue.lanes.is_redelivery(&self.store, place, failures);

        let message = Message::of(entry);
        let (exchange, key) = message.route();
        let sessions = &mut self.sessions;
        let channel = &mut sessions.channels[channel_id];
        let tag = channel.next_delivery_tag();
        let connection = &mut sessions.connections[channel.connection];
        let (frame_max, out) = (connection.frame_max, sessions.outbox.open(channel.connection, &mut connection.output));
        let mut timeout_ms = queue.settings.consumer_timeout_ms;
        if let Some(consumer) = consumer.map(|id| &mut sessions.consumers[id]) {
            Method::BasicDeliver { consumer: &consumer.tag, tag, redelivered, exchange, key }
                .write(out, channel.number);
            consumer.unacked += u32::from(!no_ack);
            timeout_ms = consumer.timeout_ms.or(timeout_ms);
        } else {
            let messages = u32::try_from(queue.lanes.ready_counts(&self.store).0 - 1).unwrap_or(u32::MAX);
            Method::BasicGetOk { tag, redelivered, exchange, key, messages }.write(out, channel.number);
        }
        let properties = |out: &mut Vec<u8>| message.write_properties(out, failures, &mut sessions.death_headers);
        frame::write_content(out, channel.number, frame_max, properties, message.envelope.body);

        queue.traffic.count_delivery(consumer.is_none(), no_ack, redelivered);
        channel.traffic.count_delivery(consumer.is_none(), no_ack, redelivered);
        queue.lanes.advance(place, queue.kind);
        self.store.mark_seen(place);
        if no_ack {
            if self.store.remove_at(front) {
                connection.unsynced = self.store.position();
            }
        } else {
            self.store.take_at(front);
            sessions.outstanding.count += 1;
            let timeout = now.after_millis(timeout_ms.unwrap_or(self.config.consumer_timeout_ms));
            if channel.hold(Delivery { tag, queue: id, place, consumer, timeout }) {
                self.timers.set(Timer::ConsumerTimeout(channel_id), timeout);
            }
        }
        if size > limits::SMALL_MESSAGE_BYTES {
            let connection = channel.connection;
            sessions.recount(connection, now);
        }
        true
    }
}
