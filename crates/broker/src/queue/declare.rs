//! Declaring, purging and deleting queues.

use std::collections::BTreeSet;

use restante_amqp::{Table, Value};

use super::{Consumers, Lanes, Orphans, Queue, QueueId, QueueKind, Settings, UNROUTED_QUEUE, arguments};
use crate::accounts::{Access, Caller};
use crate::agenda::{AgendaState, Owner};
use crate::broker::Broker;
use crate::catalog::{Definition, Role};
use crate::error::{Error, refusal};
use crate::name::{Resource, Shown};
use crate::session::ConnectionId;
use crate::timers::Timer;
use crate::topology::{Destination, RESERVED_PREFIX, Topology, VhostId, same_flag, same_word};
use crate::traffic::Traffic;

#[derive(Clone, Copy)]
pub struct QueueSpec<'a> {
    /// Empty for a name of the broker's making.
    pub name: &'a [u8],
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table<'a>,
}

impl QueueSpec<'_> {
    /// `default` is that of its virtual host.
    pub(crate) fn kind(&self, default: QueueKind, resource: Resource) -> Result<QueueKind, Error> {
        let default = if self.unfit_for_quorum().is_some() { QueueKind::Classic } else { default };
        Ok(arguments::requested_kind(self.arguments, resource)?.unwrap_or(default))
    }

    pub(crate) fn check_new(&self, kind: QueueKind, resource: Resource) -> Result<(), Error> {
        arguments::check_new(self.arguments, kind, resource)?;
        match self.unfit_for_quorum().filter(|_| kind == QueueKind::Quorum) {
            Some(property) => Err(refusal!(PreconditionFailed, "invalid property '{property}' for {resource}")),
            None => Ok(()),
        }
    }

    /// The first property that a quorum queue cannot have.
    fn unfit_for_quorum(&self) -> Option<&'static str> {
        let properties = [
            (self.auto_delete, "auto-delete"),
            (self.exclusive, "exclusive-owner"),
            (!self.durable, "non-durable"),
            (self.name.is_empty(), "server-named"),
        ];
        properties.into_iter().find(|(has, _)| *has).map(|(_, property)| property)
    }
}

fn locked(queue: Resource) -> Error {
    refusal!(
        ResourceLocked,
        "cannot obtain exclusive access to locked {queue}. It could be originally declared on another connection or the \
         exclusive property value does not match that of the original declaration."
    )
}

impl Topology {
    /// The queue if it exists, unless it is exclusive to another connection.
    pub fn queue_for(&self, caller: &Caller, name: &[u8]) -> Result<Option<QueueId>, Error> {
        match self.vhosts[caller.vhost].queues.get(name) {
            Some(&id)
                if self.queues[id].exclusive_to.is_some_and(|connection| Some(connection) != caller.connection) =>
            {
                Err(locked(caller.queue(name)))
            }
            found => Ok(found.copied()),
        }
    }

    pub fn find_queue(&self, caller: &Caller, name: &[u8]) -> Result<QueueId, Error> {
        self.queue_for(caller, name)?.ok_or_else(|| refusal!(NotFound, "no {}", caller.queue(name)))
    }
}

impl Broker {
    /// Returns the queue, and whether it is new.
    pub fn declare_queue(&mut self, caller: &Caller, spec: &QueueSpec) -> Result<(QueueId, bool), Error> {
        if spec.name.starts_with(RESERVED_PREFIX) {
            return Err(refusal!(AccessRefused, "queue name '{}' contains reserved prefix 'amq.*'", Shown(spec.name)));
        }
        let made_up = spec.name.is_empty().then(|| self.tokens.name("amq.gen-"));
        let name = made_up.as_deref().unwrap_or(spec.name);
        let resource = caller.queue(name);
        caller.may(Access::Configure, resource)?;
        let kind = spec.kind(self.topology.vhosts[caller.vhost].default_queue_kind(), resource)?;
        self.meter.churn.queue_declared += 1;

        if let Some(id) = self.topology.queue_for(caller, name)? {
            let queue = &self.topology.queues[id];
            if spec.exclusive != queue.exclusive_to.is_some() {
                return Err(locked(resource));
            }
            same_flag(resource, "durable", spec.durable || spec.exclusive, queue.durable || spec.exclusive)?;
            same_flag(resource, "auto_delete", spec.auto_delete, queue.auto_delete)?;
            same_word(resource, "x-queue-type", kind.name().as_bytes(), queue.kind.name())?;
            arguments::check_repeated(spec.arguments, queue.arguments.as_table(), kind, resource)?;
            return Ok((id, false));
        }

        spec.check_new(kind, resource)?;
        if let Some(exchange) = spec.arguments.get("x-dead-letter-exchange").and_then(Value::as_text) {
            caller.may(Access::Read, resource)?;
            caller.may(Access::Write, caller.exchange(exchange))?;
        }
        let exclusive_to = caller.connection.filter(|_| spec.exclusive);
        Ok((self.create_queue(caller.vhost, &QueueSpec { name, ..*spec }, kind, exclusive_to), true))
    }

    pub(crate) fn create_queue(
        &mut self,
        vhost: VhostId,
        spec: &QueueSpec,
        kind: QueueKind,
        exclusive_to: Option<ConnectionId>,
    ) -> QueueId {
        let key = self.store.new_key();
        let id = self.add_queue(key, vhost, spec, kind, exclusive_to);
        self.meter.churn.queue_created += 1;
        self.apply_queue_policy(id);
        if self.topology.queues[id].is_stored() {
            let QueueSpec { name, auto_delete, arguments, .. } = *spec;
            let (vhost, kind) = (self.topology.vhosts[vhost].key, kind.name().as_bytes());
            self.catalog.define(&mut self.store, key, Definition::Queue { vhost, name, kind, auto_delete, arguments });
        }
        id
    }

    pub(crate) fn add_queue(
        &mut self,
        key: u64,
        vhost: VhostId,
        spec: &QueueSpec,
        kind: QueueKind,
        exclusive_to: Option<ConnectionId>,
    ) -> QueueId {
        let is_unrouted = spec.name == UNROUTED_QUEUE.as_bytes();
        let id = self.topology.queues.insert(Queue {
            key,
            vhost,
            name: spec.name.into(),
            kind,
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            exclusive_to,
            arguments: spec.arguments.to_buf(),
            policy: None,
            settings: Settings::new(kind, spec.arguments),
            is_unrouted,
            lanes: Lanes::default(),
            consumers: Consumers::default(),
            sources: BTreeSet::new(),
            last_used: self.clock.now,
            is_abandoned: false,
            agenda_state: AgendaState::default(),
            traffic: Traffic::default(),
            samples: Box::default(),
            deaths: [0; 4],
            dropped: 0,
            unrouted: 0,
            last_unrouted: None,
        });
        let vhost = &mut self.topology.vhosts[vhost];
        vhost.queues.insert(spec.name.into(), id);
        if is_unrouted {
            vhost.unrouted = id;
        }
        if let Some(connection) = exclusive_to {
            self.sessions.connections[connection].exclusive_queues.insert(id);
        }
        self.watch_unused(id);
        id
    }

    /// Removes what is ready or delayed, and returns how many that was. Waiting letters then move up.
    pub fn purge_queue(&mut self, caller: &Caller, name: &[u8]) -> Result<u64, Error> {
        caller.may(Access::Read, caller.queue(name))?;
        let id = self.topology.find_queue(caller, name)?;
        let stuck = self.purge_pending_moves(id);
        let queue = &mut self.topology.queues[id];
        queue.lanes.returned.clear();
        let purged = stuck + queue.lanes.timed().map(|lane| self.store.purge(lane)).sum::<u64>();
        if queue.is_stored() {
            self.catalog.position = self.store.position();
        }
        self.schedule(Owner::Queue(id));
        Ok(purged)
    }

    /// Returns how many messages were ready or delayed, if there was such a queue.
    pub fn delete_queue(
        &mut self,
        caller: &Caller,
        name: &[u8],
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Option<u64>, Error> {
        let Some((id, messages)) = self.check_deletion(caller, name, if_unused, if_empty)? else { return Ok(None) };
        self.remove_queue(id);
        Ok(Some(messages))
    }

    /// The queue and the number of its messages, if it exists and may be deleted.
    pub(crate) fn check_deletion(
        &self,
        caller: &Caller,
        name: &[u8],
        if_unused: bool,
        if_empty: bool,
    ) -> Result<Option<(QueueId, u64)>, Error> {
        let resource = caller.queue(name);
        caller.may(Access::Configure, resource)?;
        let Some(id) = self.topology.queue_for(caller, name)? else { return Ok(None) };
        let queue = &self.topology.queues[id];
        let depth = queue.lanes.depth(&self.store);
        if queue.is_unrouted {
            return Err(refusal!(AccessRefused, "deletion of system {resource} not allowed; purge it instead"));
        }
        if queue.kind == QueueKind::Quorum && (if_unused || if_empty) {
            let flag = if if_unused { "if-unused" } else { "if-empty" };
            return Err(refusal!(
                NotImplemented,
                "cannot delete {resource}. queue.delete operations with {flag} flag set are not supported by quorum queues"
            ));
        }
        if if_unused && !queue.consumers.all.is_empty() {
            return Err(refusal!(PreconditionFailed, "{resource} in use"));
        }
        if if_empty && depth.total() > depth.unacknowledged {
            return Err(refusal!(PreconditionFailed, "{resource} not empty"));
        }
        Ok(Some((id, depth.ready + depth.delayed)))
    }

    pub(crate) fn remove_queue(&mut self, id: QueueId) {
        if !self.topology.queues.contains_key(id) {
            return;
        }
        let spent = self.remove_bindings_to(Destination::Queue(id));
        let Some(queue) = self.topology.queues.remove(id) else { return };
        self.topology.vhosts[queue.vhost].queues.remove(&queue.name);
        self.meter.churn.queue_deleted += 1;
        self.meter.counters.queue_traffic[queue.kind as usize].add(&queue.traffic);
        self.timers.cancel(Timer::QueueUnused(id));
        for &consumer in &queue.consumers.all {
            self.sessions.cancel_by_broker(consumer);
        }
        if let Some(connection) =
            queue.exclusive_to.and_then(|connection| self.sessions.connections.get_mut(connection))
        {
            connection.exclusive_queues.remove(&id);
        }

        let orphans = queue.lanes.waiting.filter(|_| queue.lanes.has_waiting(&self.store));
        for lane in queue.lanes.timed().chain(queue.lanes.waiting.filter(|_| orphans.is_none())) {
            self.store.drop_lane(lane);
            self.topology.owners.remove(lane);
        }
        // A `basic.get` may be waiting for a read of these lanes, whose end will never be reported.
        self.agenda.loads += 1;
        for Orphans { key, lane } in queue.lanes.orphans.iter().copied() {
            self.store.drop_lane(lane);
            self.topology.owners.remove(lane);
            self.catalog.undefine(&mut self.store, key);
        }
        if let Some(lane) = orphans {
            self.orphan_letters(queue.vhost, lane, Role::Waiting.lane_key(queue.key), queue.is_stored());
        }
        if queue.is_stored() {
            self.catalog.undefine(&mut self.store, queue.key);
        }
        self.remove_exchanges(spent);
    }
}
