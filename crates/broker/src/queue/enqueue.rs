//! Putting a routed message into its queues: which lane of each, until when, and whether there is room.

use restante_amqp::Properties;
use restante_amqp::delay::{DELIVERY_TIME_HEADER, delivery_time_micros};
use restante_store::{LaneId, Place, Target, Timestamp};

use super::settings::Overflow;
use super::{QueueId, QueueKind};
use crate::agenda::{Action, Owner, PendingMove};
use crate::broker::Broker;
use crate::catalog::Role;
use crate::dead_letter::LastLetter;
use crate::message::{Flags, Message, Reason, expiration_ms};
use crate::topology::{Route, Routes};

#[derive(Default)]
pub struct Scratch {
    pub routes: Routes,
    pub placement: Placement,
    pub note: Vec<u8>,
    pub spare_note: Vec<u8>,
    pub last_letter: LastLetter,
}

/// What a queue needs to know of a message.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    pub persistent: bool,
    pub priority: u8,
    pub ttl_ms: Option<u64>,
    /// `x-opt-delivery-time`, while that is to come.
    pub not_before: Option<Timestamp>,
    pub body_bytes: u64,
}

#[derive(Default)]
pub struct Placement {
    pub targets: Vec<Target>,
    /// Whether a full queue turned the message away.
    pub refused: bool,
    /// The queues in which it will be ready.
    reached: Vec<QueueId>,
    /// Where it will stand in queues that are full and pass it on as a dead letter.
    overflowed: Vec<(QueueId, Place)>,
}

impl Placement {
    pub(super) fn clear(&mut self) {
        self.targets.clear();
        self.reached.clear();
        self.overflowed.clear();
        self.refused = false;
    }
}

impl Broker {
    #[inline]
    pub(crate) fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Self, &mut Scratch) -> T) -> T {
        let mut scratch =
            self.scratch.take().expect("a publish or a move never starts another; it adds a pending move");
        scratch.last_letter.death = None;
        let outcome = work(self, &mut scratch);
        self.agenda.fuel -= scratch.routes.take_cost();
        self.scratch = Some(scratch);
        outcome
    }

    #[inline(always)]
    pub(crate) fn terms(&self, Message { envelope, note }: &Message) -> Terms {
        let (persistent, body_bytes) = (envelope.flags.has(Flags::PERSISTENT), envelope.body.len() as u64);
        let mut terms = Terms { persistent, body_bytes, ..Terms::default() };
        if envelope.flags.has(Flags::TERMS) {
            let properties = Properties::trusted(envelope.properties);
            terms.priority = properties.priority.unwrap_or(0);
            // A dead letter has had its time.
            if !note.has_died() {
                terms.ttl_ms = properties.expiration.and_then(expiration_ms);
                let time = properties.headers.and_then(|headers| headers.get(DELIVERY_TIME_HEADER));
                let time =
                    time.and_then(|time| delivery_time_micros(time).ok()).map(|micros| self.clock.at_wall(micros));
                terms.not_before = time.filter(|time| *time > self.clock.now && !note.rescheduled);
            }
        }
        terms
    }

    /// Chooses the lanes. A message that `must_arrive` has no publisher to turn it back to, so it waits for room.
    /// The caller puts or moves it to the targets, and then calls [`Self::announce`].
    #[inline(always)]
    pub(crate) fn plan(&mut self, routes: &[Route], terms: &Terms, must_arrive: bool, placement: &mut Placement) {
        placement.clear();
        for &route in routes {
            match route {
                Route::Queue(id) => self.plan_queue(id, terms, must_arrive, placement),
                Route::Delay(id, due) => {
                    placement.targets.extend(self.delay_lane(id).map(|lane| Target {
                        lane,
                        deadline: due,
                        durable: true,
                    }));
                }
                Route::Reply(_) => {}
            }
        }
    }

    #[inline(always)]
    fn plan_queue(&mut self, id: QueueId, terms: &Terms, must_arrive: bool, placement: &mut Placement) {
        // A transaction's routes may have outlived their queue.
        let Some(queue) = self.topology.queues.get(id) else { return };
        let (settings, durable) = (&queue.settings, queue.stores(terms.persistent));
        let has_room = settings.overflow == Overflow::DropHead || {
            let (messages, bytes) = queue.lanes.ready_counts(&self.store);
            settings.allows(messages + 1, bytes + terms.body_bytes) && !queue.lanes.has_waiting(&self.store)
        };
        if has_room {
            return self.plan_admission(id, terms, placement);
        }
        placement.refused = true;
        if settings.overflow == Overflow::RejectPublishDlx && settings.dead_letter_exchange.is_some() {
            let lane = self.lane(id, Role::Level(0));
            placement.targets.push(Target { lane, deadline: Timestamp::NEVER, durable });
            placement.overflowed.push((id, Place { lane, seq: self.store.next_seq(lane) }));
        } else if must_arrive && settings.allows(0, terms.body_bytes) {
            placement.targets.push(Target {
                lane: self.lane(id, Role::Waiting),
                deadline: Timestamp::NEVER,
                durable: true,
            });
        }
    }

    /// Plans for the back of the queue, whatever its limits. The message's TTL starts when it can be seen.
    #[inline(always)]
    pub(super) fn plan_admission(&mut self, id: QueueId, terms: &Terms, placement: &mut Placement) {
        let queue = &mut self.topology.queues[id];
        let durable = queue.stores(terms.persistent);
        if let Some(deadline) = terms.not_before.filter(|_| !queue.is_unrouted) {
            return placement.targets.push(Target { lane: self.lane(id, Role::Held), deadline, durable });
        }
        queue.traffic.publish += 1;
        let ttl_ms = match (queue.settings.message_ttl_ms, terms.ttl_ms.filter(|_| !queue.is_unrouted)) {
            (Some(of_queue), Some(of_message)) => Some(of_queue.min(of_message)),
            (of_queue, of_message) => of_queue.or(of_message),
        };
        let deadline = ttl_ms.map_or(Timestamp::NEVER, |ttl_ms| self.clock.now.after_millis(ttl_ms));
        placement.targets.push(Target { lane: self.level_lane(id, terms.priority), deadline, durable });
        placement.reached.push(id);
    }

    #[inline(always)]
    pub(super) fn level_lane(&mut self, id: QueueId, priority: u8) -> LaneId {
        let queue = &self.topology.queues[id];
        let (kind, level) = (queue.kind, queue.settings.level(queue.kind, priority));
        let other = queue.lanes.get(Role::Level(1 - level.min(1))).filter(|_| kind == QueueKind::Quorum);
        let lane = self.lane(id, Role::Level(level));
        if let Some(other) = other {
            // One count for both priorities says which message is older.
            self.store.skip_to(lane, self.store.next_seq(other));
        }
        lane
    }

    #[inline(always)]
    pub(super) fn lane(&mut self, id: QueueId, role: Role) -> LaneId {
        self.topology.queues[id].lanes.get(role).unwrap_or_else(|| self.add_lane(id, role))
    }

    #[cold]
    fn add_lane(&mut self, id: QueueId, role: Role) -> LaneId {
        let queue = &mut self.topology.queues[id];
        let lane = self.store.add_lane(role.lane_key(queue.key), queue.is_stored());
        queue.lanes.set(role, lane);
        self.topology.owners.insert(lane, Owner::Queue(id));
        lane
    }

    /// Offers a message that has just been placed to the consumers, before a TTL or a limit of zero can take it.
    #[inline(always)]
    pub(crate) fn announce(&mut self, placement: &Placement) {
        for &(queue, place) in &placement.overflowed {
            self.store.take(place);
            self.agenda.add_pending_move(PendingMove { queue, place, action: Action::Die(Reason::Maxlen) });
        }
        for &id in &placement.reached {
            self.offer(id);
        }
    }
}
