//! A queue's slice of work: deliveries first, then whatever is due, over the limit or waiting.

use restante_store::{Next, Place};

use super::deliver::Flow;
use super::settings::Overflow;
use super::{Orphans, QueueId};
use crate::agenda::{Owner, SLICE, Slice, cost};
use crate::broker::Broker;
use crate::message::{Message, Reason, Unrouted};
use crate::topology::Route;

/// One move that a queue owes. The message is in memory.
enum DueMove {
    Expire(Place),
    /// Its time out of sight is over.
    Reveal(Place),
    DropHead(Place),
    /// There is room for this waiting letter.
    Admit(Place),
    /// It waited for a queue that is gone, or that it can no longer fit.
    GiveUp(Place, Unrouted),
}

impl Broker {
    /// Delivers what it can at once, and leaves the rest of the queue's work to the agenda.
    #[inline(always)]
    pub(crate) fn offer(&mut self, id: QueueId) {
        let flow = self.deliver(id);
        if flow != Flow::Idle || self.may_have_due_moves(id) {
            self.agenda.schedule(Owner::Queue(id), &mut self.topology.queues[id].agenda_state);
        }
    }

    #[inline(always)]
    pub(super) fn may_have_due_moves(&self, id: QueueId) -> bool {
        let queue = &self.topology.queues[id];
        let is_over_limit = queue.settings.capacity.is_some() && queue.settings.overflow == Overflow::DropHead && {
            let (messages, bytes) = queue.lanes.ready_counts(&self.store);
            !queue.settings.allows(messages, bytes)
        };
        is_over_limit
            || queue.lanes.has_waiting(&self.store)
            || queue.lanes.ready.iter().any(|&(_, lane)| self.store.may_be_due(lane, self.clock.now))
    }

    pub(crate) fn serve_queue(&mut self, id: QueueId) -> Slice {
        let mut flow = self.deliver(id);
        let floor = self.agenda.fuel - SLICE;
        while self.agenda.fuel > floor {
            let Some(due_move) = self.next_due_move(id, flow) else {
                return if flow == Flow::Paused { Slice::More } else { Slice::Done };
            };
            let is_death = matches!(due_move, DueMove::Expire(_) | DueMove::DropHead(_));
            if self.store.is_behind() && (!is_death || self.death_must_wait(id)) && !self.slice_may_overtake() {
                return if flow == Flow::Paused { Slice::More } else { Slice::DiskIsBehind };
            }
            self.do_due_move(id, due_move);
            if matches!(flow, Flow::Expired(_)) {
                flow = self.deliver(id);
            }
        }
        Slice::More
    }

    fn next_due_move(&mut self, id: QueueId, flow: Flow) -> Option<DueMove> {
        let (queue, store, now) = (&mut self.topology.queues[id], &mut self.store, self.clock.now);
        if let Flow::Expired(place) = flow {
            return Some(DueMove::Expire(place));
        }
        for lane in queue.lanes.timed() {
            if store.may_be_due(lane, now)
                && let Next::At(place) = store.due(lane, now)
            {
                return Some(if Some(lane) == queue.lanes.held {
                    DueMove::Reveal(place)
                } else {
                    DueMove::Expire(place)
                });
            }
        }
        let (settings, (messages, bytes)) = (&queue.settings, queue.lanes.ready_counts(store));
        // While consumers can still take messages, the head is theirs.
        if settings.overflow == Overflow::DropHead
            && flow == Flow::Idle
            && !settings.allows(messages, bytes)
            && let Next::At(place) = queue.lanes.front(store, queue.kind)
        {
            return Some(DueMove::DropHead(place));
        }
        if let Some(lane) = queue.lanes.waiting
            && (settings.overflow == Overflow::DropHead || settings.allows(messages + 1, bytes))
            && let Next::At(place) = store.front(lane)
        {
            let body_bytes = store.entry(place).weight.into();
            if settings.overflow == Overflow::DropHead || settings.allows(messages + 1, bytes + body_bytes) {
                return Some(DueMove::Admit(place));
            } else if !settings.allows(0, body_bytes) {
                return Some(DueMove::GiveUp(place, Unrouted::TooLarge));
            }
        }
        while let Some(&Orphans { key, lane }) = queue.lanes.orphans.last() {
            match store.front(lane) {
                Next::At(place) => return Some(DueMove::GiveUp(place, Unrouted::TargetDeleted)),
                Next::Loading => break,
                Next::Nothing => {
                    queue.lanes.orphans.pop();
                    store.drop_lane(lane);
                    self.topology.owners.remove(lane);
                    self.catalog.undefine(store, key);
                }
            }
        }
        None
    }

    fn do_due_move(&mut self, id: QueueId, due_move: DueMove) {
        let queue = &mut self.topology.queues[id];
        let vhost = queue.vhost;
        match due_move {
            DueMove::Expire(place) => self.dead_letter(id, place, Reason::Expired),
            DueMove::DropHead(place) => {
                queue.lanes.advance(place, queue.kind);
                self.dead_letter(id, place, Reason::Maxlen);
            }
            DueMove::Reveal(place) => {
                let entry = self.store.entry(place);
                self.meter.counters.releases.record(self.clock.since(entry.deadline));
                match Message::of(entry).note.withheld {
                    Some(withheld) => self.retry(id, place, withheld),
                    None => self.with_scratch(|broker, scratch| {
                        broker.store.entry(place).note.clone_into(&mut scratch.note);
                        scratch.routes.list.clear();
                        scratch.routes.list.push(Route::Queue(id));
                        broker.forward(vhost, place, None, scratch);
                    }),
                }
            }
            DueMove::Admit(place) => self.with_scratch(|broker, scratch| {
                let entry = broker.store.entry(place);
                entry.note.clone_into(&mut scratch.note);
                let terms = broker.terms(&Message::of(entry));
                broker.agenda.fuel -= cost(entry.size());
                scratch.placement.clear();
                broker.plan_admission(id, &terms, &mut scratch.placement);
                broker.store.relocate(place, &scratch.note, &scratch.placement.targets);
                broker.announce(&scratch.placement);
            }),
            DueMove::GiveUp(place, cause) => self.with_scratch(|broker, scratch| {
                broker.store.entry(place).note.clone_into(&mut scratch.note);
                broker.forward(vhost, place, Some(cause), scratch);
            }),
        }
    }
}
