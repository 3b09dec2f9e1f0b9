//! Acknowledging, rejecting and requeueing deliveries, and the timeout for doing none of these.

use restante_store::{Place, Timestamp};

use super::channel::Mode;
use super::stall::{Interrupt, Stall};
use super::unacked::Delivery;
use super::{ChannelId, ConnectionId};
use crate::agenda::{Action, FUEL, PendingMove};
use crate::broker::Broker;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::message::Reason;
use crate::queue::{QueueId, QueueKind, Return};
use crate::timers::Timer;

/// Checking a channel for the consumer timeout reads all that it holds, so it is done no more often than this.
const TIMEOUT_CHECK_MS: u64 = 250;
pub const SETTLEMENTS_PER_FUEL: usize = limits::SETTLED_AT_ONCE / FUEL as usize;

#[derive(Clone, Copy)]
pub enum Outcome {
    Ack,
    Reject,
    Requeue(Return),
}

impl Broker {
    #[inline]
    pub(super) fn settle(
        &mut self,
        id: ChannelId,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Result<(), Interrupt> {
        let unknown = || refusal!(PreconditionFailed, "unknown delivery tag {tag}");
        let channel = &mut self.sessions.channels[id];
        if !multiple {
            let delivery = channel.unacked.remove(tag).ok_or_else(unknown)?;
            return Ok(self.settle_or_defer(id, delivery, outcome)?);
        }
        if tag != 0 && !channel.unacked.contains(tag) {
            Err(unknown())?;
        }
        // Zero means all that had been delivered when the frame was first handled.
        let last = channel.settling.take().unwrap_or(if tag == 0 { channel.last_delivery_tag } else { tag });
        let mut count = 0;
        while count < limits::SETTLED_AT_ONCE
            && let Some(delivery) = self.sessions.channels[id].unacked.pop_up_to(last)
        {
            self.settle_or_defer(id, delivery, outcome)?;
            count += 1;
        }
        self.agenda.fuel -= (count / SETTLEMENTS_PER_FUEL) as i64;
        let channel = &mut self.sessions.channels[id];
        if channel.unacked.has_up_to(last) {
            channel.settling = Some(last);
            return Err(Interrupt::Stall(Stall::Turn));
        }
        Ok(())
    }

    #[inline]
    fn settle_or_defer(&mut self, id: ChannelId, delivery: Delivery, outcome: Outcome) -> Result<(), Error> {
        if let Mode::Transaction(transaction) = &mut self.sessions.channels[id].mode {
            let bytes = transaction.add_settlement(delivery, outcome)?;
            return self.charge_unfinished(id, bytes);
        }
        self.apply_outcome(id, delivery, outcome);
        Ok(())
    }

    /// Delivers nothing itself, so a loop over a channel's deliveries ends.
    #[inline]
    pub(super) fn apply_outcome(&mut self, id: ChannelId, delivery: Delivery, outcome: Outcome) {
        let channel = &mut self.sessions.channels[id];
        let connection = channel.connection;
        channel.traffic.ack += u64::from(matches!(outcome, Outcome::Ack));
        if let Some(consumer) = delivery.consumer {
            channel.held_by_consumers -= 1;
            if let Some(held_by) = self.sessions.consumers.get_mut(consumer) {
                held_by.unacked -= 1;
                self.wake_consumer(consumer);
            }
        }
        self.wake_limited(id);
        self.conclude(connection, delivery, outcome);
    }

    /// The part of a settlement that needs no channel. The connection may be gone too.
    #[inline]
    pub(super) fn conclude(&mut self, connection: ConnectionId, delivery: Delivery, outcome: Outcome) {
        self.sessions.outstanding.count -= 1;
        let begun = self.agenda.moves_begun;
        let is_recorded = self.settle_message(delivery.queue, delivery.place, outcome);
        let Some(connection) = self.sessions.connections.get_mut(connection) else { return };
        if is_recorded {
            connection.unsynced = self.store.position();
        }
        if self.agenda.moves_begun > begun {
            connection.last_move = self.agenda.moves_begun;
        }
    }

    /// The queue's part of a settlement. Returns whether the journal has recorded it.
    #[inline]
    pub(super) fn settle_message(&mut self, queue_id: QueueId, place: Place, outcome: Outcome) -> bool {
        // The deletion of its queue is then the record, and until that is synced the message can come back.
        let Some(queue) = self.topology.queues.get_mut(queue_id) else { return true };
        if queue.kind == QueueKind::Quorum {
            queue.last_used = self.clock.now;
        }
        match outcome {
            Outcome::Ack => {
                queue.traffic.ack += 1;
                self.store.remove(place)
            }
            Outcome::Reject if queue.settings.dead_letter_exchange.is_none() => {
                self.meter.counters.count_death(queue, Reason::Rejected);
                self.store.remove(place)
            }
            Outcome::Reject => {
                self.agenda.add_pending_move(PendingMove {
                    queue: queue_id,
                    place,
                    action: Action::Die(Reason::Rejected),
                });
                false
            }
            Outcome::Requeue(how) => {
                self.requeue(queue_id, place, how);
                self.store.tally(place) > 0
            }
        }
    }

    pub(crate) fn check_consumer_timeout(&mut self, id: ChannelId) {
        let (channel, now) = (&mut self.sessions.channels[id], self.clock.now);
        let uncommitted = if let Mode::Transaction(open) = &channel.mode { Some(open.deliveries()) } else { None };
        let held = channel.unacked.iter().chain(uncommitted.into_iter().flatten());
        match held.min_by_key(|delivery| delivery.timeout).copied() {
            None => channel.timeout_check = Timestamp::NEVER,
            Some(Delivery { timeout, .. }) if timeout > now => {
                channel.timeout_check = timeout.max(now.after_millis(TIMEOUT_CHECK_MS));
                self.timers.set(Timer::ConsumerTimeout(id), channel.timeout_check);
            }
            Some(Delivery { queue, consumer, .. }) => {
                let of_consumer = consumer.and_then(|consumer| self.sessions.consumers.get(consumer)?.timeout_ms);
                let of_queue = self.topology.queues.get(queue).and_then(|queue| queue.settings.consumer_timeout_ms);
                let error = refusal!(
                    PreconditionFailed,
                    "delivery acknowledgement on channel {} timed out. Timeout value used: {} ms",
                    channel.number,
                    of_consumer.or(of_queue).unwrap_or(self.config.consumer_timeout_ms)
                );
                self.fail_channel(id, &error, (0, 0));
            }
        }
    }
}
