//! What becomes of a message that its queue gives up on.

use restante_store::{Entry, LaneId, Place, Timestamp};

use crate::agenda::{Owner, cost};
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::message::{Envelope, Flags, Message, Note, Reason, Unrouted};
use crate::name::{Shown, is_same};
use crate::queue::{Orphans, QueueId, Scratch};
use crate::topology::{Delays, Route, VhostId};

/// The tally of a message that a committed transaction has rejected. Its move may have to wait for the disk, and this
/// is stored with the commit, so that after a crash it dies at the front of its queue instead of being delivered.
pub const CONDEMNED: u32 = u32::MAX;

/// The letter whose note and routes are in the [`Scratch`]. Letters die in runs, and the next is likely to have the same.
#[derive(Default)]
pub struct LastLetter {
    /// `None` once the scratch has served anything else.
    pub death: Option<Circumstances>,
    /// What it had before it died.
    note: Vec<u8>,
    key: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Circumstances {
    queue: QueueId,
    reason: Reason,
    now: Timestamp,
    revision: u64,
}

impl LastLetter {
    fn remember(&mut self, entry: Entry) {
        entry.note.clone_into(&mut self.note);
        Envelope::read(entry.payload, entry.weight as usize).key.clone_into(&mut self.key);
    }

    #[inline]
    fn covers(&self, entry: Entry) -> bool {
        let Envelope { flags, key, .. } = Envelope::read(entry.payload, entry.weight as usize);
        !flags.has(Flags::COPIES) && is_same(&self.key, key) && is_same(&self.note, entry.note)
    }
}

impl Broker {
    /// Moves a message that is in memory to wherever its queue's dead letters go, in one record.
    pub(crate) fn dead_letter(&mut self, id: QueueId, place: Place, reason: Reason) {
        let reason = if self.store.tally(place) == CONDEMNED { Reason::Rejected } else { reason };
        if reason == Reason::Expired {
            self.meter.counters.expiries.record(self.clock.since(self.store.entry(place).deadline));
        }
        let queue = &mut self.topology.queues[id];
        self.meter.counters.count_death(queue, reason);
        if queue.settings.dead_letter_exchange.is_none() {
            self.agenda.fuel -= 1;
            self.store.remove(place);
            return;
        }
        let vhost = queue.vhost;
        let death = Some(Circumstances { queue: id, reason, now: self.clock.now, revision: self.revision() });
        let follows_like_death = self.scratch.as_ref().is_some_and(|scratch| scratch.last_letter.death == death);
        self.with_scratch(|broker, scratch| {
            let (entry, mut unrouted) = (broker.store.entry(place), None);
            if !(follows_like_death && scratch.last_letter.covers(entry)) {
                scratch.last_letter.remember(entry);
                unrouted = broker.route_letter(id, entry, reason, scratch).err();
            }
            if let Some(cause) = unrouted {
                broker.report_unrouted(id, cause);
            }
            scratch.last_letter.death = death.filter(|_| unrouted.is_none() && scratch.routes.by_key_from.is_some());
            broker.forward(vhost, place, unrouted, scratch);
        });
    }

    /// Leaves the letter's new note and its routes in `scratch`.
    fn route_letter(&self, id: QueueId, entry: Entry, reason: Reason, scratch: &mut Scratch) -> Result<(), Unrouted> {
        let (topology, queue) = (&self.topology, &self.topology.queues[id]);
        let exchange = queue.settings.dead_letter_exchange.as_deref().unwrap_or_default();
        let route = (exchange, queue.settings.dead_letter_key.as_deref());
        let dying = Message::of(entry);
        let deaths = dying.note.write_death(&mut scratch.note, (&queue.name, reason), self.clock.wall_millis(), route);
        if deaths > self.config.max_deaths {
            return Err(Unrouted::TooManyDeaths);
        }

        let letter = Message { note: Note::read(&scratch.note), ..dying };
        let exchange = topology.vhosts[queue.vhost].exchange(exchange).ok_or(Unrouted::MissingExchange)?;
        let routed = topology.route(exchange, &letter, Delays::Hold(&self.clock), &mut scratch.routes);
        routed
            .map_err(|_| if scratch.routes.gave_up() { Unrouted::RoutingLimit } else { Unrouted::UnreadableDelay })?;
        let routes = &mut scratch.routes.list;
        if routes.is_empty() {
            return Err(Unrouted::NoRoute);
        }
        let history = letter.note.history();
        routes.retain(|route| match (route, history) {
            (Route::Queue(target), Some(history)) => !history.would_cycle(&topology.queues[*target].name),
            _ => true,
        });
        if routes.is_empty() { Err(Unrouted::Cycle) } else { Ok(()) }
    }

    /// Counts every one, and logs the first of each cause.
    fn report_unrouted(&mut self, id: QueueId, cause: Unrouted) {
        let queue = &mut self.topology.queues[id];
        queue.unrouted += 1;
        if queue.last_unrouted.replace(cause) != Some(cause) && queue.unrouted <= 8 {
            let exchange = Shown(queue.settings.dead_letter_exchange.as_deref().unwrap_or_default());
            let fate = if self.config.keep_unrouted { "kept as unrouted" } else { "dropped" };
            let (name, vhost) = (&queue.name, &self.topology.vhosts[queue.vhost].name);
            tracing::warn!(
                "dead letters of queue '{name}' in vhost '{vhost}' get nowhere by exchange '{exchange}' ({}), and are {fate}",
                cause.name()
            );
        }
    }

    /// Moves a message that is in memory along the routes in `scratch`, under the note there. With a cause, or if no
    /// route can take it, it goes to the unrouted queue instead.
    pub(crate) fn forward(
        &mut self,
        vhost: VhostId,
        from: Place,
        mut unrouted: Option<Unrouted>,
        scratch: &mut Scratch,
    ) {
        let entry = self.store.entry(from);
        self.agenda.fuel -= cost(entry.size());
        let message = Message::of(Entry { note: &scratch.note, ..entry });
        let terms = self.terms(&message);
        if unrouted.is_none() {
            let replied = self.sessions.send_replies(&scratch.routes.list, &message, &self.config, self.clock.now);
            self.plan(&scratch.routes.list, &terms, true, &mut scratch.placement);
            unrouted = (scratch.placement.targets.is_empty() && !replied).then_some(Unrouted::TooLarge);
        }
        if let Some(cause) = unrouted {
            self.meter.counters.unrouted += 1;
            scratch.last_letter.death = None;
            Note::read(&scratch.note).unrouted(cause).write(&mut scratch.spare_note);
            std::mem::swap(&mut scratch.note, &mut scratch.spare_note);
            let vhost = &mut self.topology.vhosts[vhost];
            let keep = [Route::Queue(vhost.unrouted)];
            vhost.unrouted_dropped += u64::from(!self.config.keep_unrouted);
            self.plan(if self.config.keep_unrouted { &keep } else { &[] }, &terms, true, &mut scratch.placement);
        }
        self.store.relocate(from, &scratch.note, &scratch.placement.targets);
        self.announce(&scratch.placement);
    }

    /// Hands the letters that were waiting for a deleted queue to the unrouted queue, which takes them in slices.
    pub(crate) fn orphan_letters(&mut self, vhost: VhostId, lane: LaneId, lane_key: u64, is_stored: bool) {
        let key = self.store.new_key();
        if is_stored {
            let definition = Definition::Orphans { vhost: self.topology.vhosts[vhost].key, lane: lane_key };
            self.catalog.define(&mut self.store, key, definition);
        }
        self.add_orphans(vhost, Orphans { key, lane });
    }

    pub(crate) fn add_orphans(&mut self, vhost: VhostId, orphans: Orphans) {
        let id = self.topology.vhosts[vhost].unrouted;
        self.topology.owners.insert(orphans.lane, Owner::Queue(id));
        self.topology.queues[id].lanes.orphans.push(orphans);
        self.schedule(Owner::Queue(id));
    }
}
