//! Messages that come back: the delivery limit, delayed retry, and where each takes its place again.

use restante_store::{Place, Target, Timestamp};

use super::{QueueId, QueueKind};
use crate::agenda::{Action, Owner, PendingMove, cost};
use crate::broker::Broker;
use crate::catalog::Role;
use crate::dead_letter::CONDEMNED;
use crate::message::{Message, Reason, Withheld};

/// How a delivery came back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Return {
    /// By `basic.reject`, `basic.recover` or the end of its channel.
    Failed,
    /// By `basic.nack`, which on a queue with delayed retry is no failure.
    Nacked,
}

impl Broker {
    pub(crate) fn requeue(&mut self, id: QueueId, place: Place, how: Return) {
        let queue = &mut self.topology.queues[id];
        let (settings, is_quorum) = (&queue.settings, queue.kind == QueueKind::Quorum);
        let mut failures = self.store.tally(place);
        if settings.retry.map_or(is_quorum, |_| how == Return::Failed) {
            failures = (failures + 1).min(CONDEMNED - 1);
            self.store.set_tally(place, failures);
        }
        let retry =
            settings.retry.filter(|retry| if how == Return::Failed { retry.after_failure } else { retry.after_nack });
        let action = match (settings.delivery_limit, retry) {
            (Some(limit), _) if u64::from(failures) > limit => Action::Die(Reason::DeliveryLimit),
            (_, Some(retry)) => Action::Withhold(self.clock.now.after_millis(retry.wait_ms(failures))),
            // With nothing to end it, a poison message at the front would block the queue for good.
            (None, None) if is_quorum && failures > 0 => Action::Rejoin,
            _ => {
                self.store.give_back(place);
                if is_quorum {
                    queue.lanes.returned.push_back(place);
                }
                return self.agenda.schedule(Owner::Queue(id), &mut queue.agenda_state);
            }
        };
        self.agenda.add_pending_move(PendingMove { queue: id, place, action });
    }

    /// Its TTL runs on meanwhile.
    pub(crate) fn withhold(&mut self, id: QueueId, place: Place, until: Timestamp) {
        let withheld = Withheld { failures: self.store.tally(place), expires: self.store.entry(place).deadline };
        self.move_within(id, place, Some(Role::Held), until.min(withheld.expires), Some(withheld));
    }

    pub(super) fn retry(&mut self, id: QueueId, place: Place, Withheld { failures, expires }: Withheld) {
        if expires <= self.clock.now {
            return self.dead_letter(id, place, Reason::Expired);
        }
        let place = self.move_within(id, place, Some(Role::Retry), expires, None);
        self.resume_count(id, place, failures);
    }

    pub(crate) fn rejoin(&mut self, id: QueueId, place: Place) {
        let (failures, expires) = (self.store.tally(place), self.store.entry(place).deadline);
        let place = self.move_within(id, place, None, expires, None);
        self.resume_count(id, place, failures);
    }

    fn resume_count(&mut self, id: QueueId, place: Place, failures: u32) {
        if failures > 0 {
            self.store.set_tally(place, failures);
        }
        self.offer(id);
    }

    /// Moves a message to the back of a lane of its own queue: that of `role`, or else that of its priority.
    fn move_within(
        &mut self,
        id: QueueId,
        from: Place,
        role: Option<Role>,
        deadline: Timestamp,
        withheld: Option<Withheld>,
    ) -> Place {
        self.with_scratch(|broker, scratch| {
            let entry = broker.store.entry(from);
            let message = Message::of(entry);
            message.note.withheld(withheld).write(&mut scratch.note);
            let terms = broker.terms(&message);
            broker.agenda.fuel -= cost(entry.size());
            let lane = match role {
                Some(role) => broker.lane(id, role),
                None => broker.level_lane(id, terms.priority),
            };
            let (seq, durable) = (broker.store.next_seq(lane), broker.topology.queues[id].stores(terms.persistent));
            broker.store.relocate(from, &scratch.note, &[Target { lane, deadline, durable }]);
            Place { lane, seq }
        })
    }
}
