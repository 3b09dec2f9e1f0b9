//! Queues that go by themselves: after `x-expires`, with their last consumer, or with their connection.

use super::{QueueId, QueueKind};
use crate::broker::Broker;
use crate::timers::Timer;

/// How long such a queue is spared while dead letters still have to leave it.
const GRACE_MS: u64 = 5;

impl Broker {
    /// Sets the timer for `x-expires`. Use in the meantime only moves `last_used`.
    pub(crate) fn watch_unused(&mut self, id: QueueId) {
        let queue = &self.topology.queues[id];
        if let Some(expires_ms) = queue.settings.expires_ms {
            self.timers.set(Timer::QueueUnused(id), queue.last_used.after_millis(expires_ms));
        }
    }

    /// Removes an auto-delete or exclusive queue, as soon as what its consumers rejected has left.
    pub(crate) fn abandon_queue(&mut self, id: QueueId) {
        if self.agenda.has_pending_move_for(id) {
            self.topology.queues[id].is_abandoned = true;
            self.timers.set(Timer::QueueUnused(id), self.clock.now.after_millis(GRACE_MS));
        } else {
            self.remove_queue(id);
        }
    }

    pub(crate) fn check_unused(&mut self, id: QueueId) {
        let (queue, now) = (&self.topology.queues[id], self.clock.now);
        if !queue.consumers.all.is_empty() {
            return;
        }
        if queue.is_abandoned {
            return self.abandon_queue(id);
        }
        let Some(expires_ms) = queue.settings.expires_ms else { return };
        if queue.last_used.after_millis(expires_ms) > now {
            self.watch_unused(id);
        } else if queue.kind == QueueKind::Quorum && queue.lanes.depth(&self.store).unacknowledged > 0 {
            // Here a client that holds a delivery counts as a consumer, also after a get or a cancel.
            self.timers.set(Timer::QueueUnused(id), now.after_millis(expires_ms.max(GRACE_MS)));
        } else if self.agenda.has_pending_move_for(id)
            || queue.lanes.timed().any(|lane| self.store.may_be_due(lane, now))
        {
            self.timers.set(Timer::QueueUnused(id), now.after_millis(GRACE_MS));
        } else {
            self.remove_queue(id);
        }
    }
}
