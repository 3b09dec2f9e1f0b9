//! Views of queues, exchanges and bindings.

use std::sync::Arc;

use slotmap::Key;

use super::{ConsumerSummary, Scope};
use crate::broker::Broker;
use crate::definitions::{BindingDefinition, ExchangeDefinition, QueueDefinition};
use crate::message::Reason;
use crate::name::Name;
use crate::policy::InForce;
use crate::queue::{Depth, Queue, QueueId, QueueKind};
use crate::rates::Measured;
use crate::topology::{Binding, Destination, Exchange, ExchangeId};
use crate::traffic::{Activity, Routed};

/// How many queues are copied while the clients wait.
const QUEUES_PER_SLICE: usize = 2500;

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub definition: QueueDefinition,
    pub kind: QueueKind,
    pub exclusive: bool,
    pub policy: Option<Arc<InForce>>,
    pub delivery_limit: Option<u64>,
    pub depth: Depth,
    pub consumers: usize,
    pub activity: Measured<Activity>,
    deaths: [u64; 4],
    /// How many of its dead letters had no route, and the latest cause.
    pub unrouted: u64,
    pub last_unrouted: Option<&'static str>,
    /// How many died while it had no dead-letter exchange.
    pub dropped: u64,
}

impl QueueSummary {
    /// How many messages have died for each reason.
    pub fn deaths(&self) -> [(&'static str, u64); 4] {
        Reason::ALL.map(|reason| (reason.name(), self.deaths[reason as usize]))
    }
}

#[derive(Clone, Debug)]
pub struct ExchangeSummary {
    pub definition: ExchangeDefinition,
    pub policy: Option<Arc<InForce>>,
    /// What a delayed exchange holds.
    pub delayed: Option<u64>,
    pub routed: Measured<Routed>,
}

impl Broker {
    /// Appends a slice of the queues, starting with `from` 0, and returns where the next slice starts.
    /// A queue that exists throughout is in exactly one slice.
    pub fn queues(&self, scope: &Scope, from: u32, out: &mut Vec<QueueSummary>) -> Option<u32> {
        let slot = |id: QueueId| id.data().as_ffi() as u32;
        let mut rest = self.topology.queues.iter().filter(|(id, queue)| slot(*id) >= from && scope.covers(queue.vhost));
        out.extend(rest.by_ref().take(QUEUES_PER_SLICE).map(|(_, queue)| self.queue_summary(queue)));
        rest.next().map(|(id, _)| slot(id))
    }

    pub fn queue(&self, scope: &Scope, name: &[u8]) -> Option<(QueueSummary, Vec<ConsumerSummary>)> {
        let queue = &self.topology.queues[self.queue_in(scope, name)?];
        Some((self.queue_summary(queue), queue.consumers.all.iter().map(|&id| self.consumer_summary(id)).collect()))
    }

    pub fn exchanges(&self, scope: &Scope) -> Vec<ExchangeSummary> {
        let covered = self.topology.exchanges.values().filter(|exchange| scope.covers(exchange.vhost));
        covered.map(|exchange| self.exchange_summary(exchange)).collect()
    }

    pub fn exchange(&self, scope: &Scope, name: &[u8]) -> Option<ExchangeSummary> {
        Some(self.exchange_summary(&self.topology.exchanges[self.exchange_in(scope, name)?]))
    }

    /// With the one that each queue has to the default exchange.
    pub fn bindings(&self, scope: &Scope) -> Vec<BindingDefinition> {
        let covered = self.topology.exchanges.iter().filter(|(_, exchange)| scope.covers(exchange.vhost));
        covered.flat_map(|(id, _)| self.bindings_of(id)).collect()
    }

    /// `None` if there is no such exchange.
    pub fn bindings_from(&self, scope: &Scope, exchange: &[u8]) -> Option<Vec<BindingDefinition>> {
        Some(self.bindings_of(self.exchange_in(scope, exchange)?))
    }

    /// `None` if there is no such queue or exchange.
    pub fn bindings_to(&self, scope: &Scope, name: &[u8], to_queue: bool) -> Option<Vec<BindingDefinition>> {
        let (destination, sources, implicit) = if to_queue {
            let id = self.queue_in(scope, name)?;
            (Destination::Queue(id), &self.topology.queues[id].sources, self.implicit_binding(id))
        } else {
            let id = self.exchange_in(scope, name)?;
            (Destination::Exchange(id), &self.topology.exchanges[id].sources, None)
        };
        let explicit = sources.iter().flat_map(|&source| {
            self.topology.bindings_between(source, destination).map(move |binding| self.describe(source, binding))
        });
        Some(implicit.into_iter().chain(explicit).collect())
    }

    fn queue_in(&self, scope: &Scope, name: &[u8]) -> Option<QueueId> {
        scope.0.keys().find_map(|vhost| self.topology.vhosts[vhost].queues.get(name).copied())
    }

    fn exchange_in(&self, scope: &Scope, name: &[u8]) -> Option<ExchangeId> {
        scope.0.keys().find_map(|vhost| self.topology.vhosts[vhost].exchange(name))
    }

    fn queue_summary(&self, queue: &Queue) -> QueueSummary {
        let depth = queue.lanes.depth(&self.store);
        QueueSummary {
            definition: QueueDefinition {
                vhost: self.topology.vhosts[queue.vhost].name.clone(),
                name: queue.name.clone(),
                durable: queue.durable,
                auto_delete: queue.auto_delete,
                arguments: queue.arguments.clone(),
            }
            .typed(queue.kind),
            kind: queue.kind,
            exclusive: queue.exclusive_to.is_some(),
            policy: queue.policy.clone(),
            delivery_limit: queue.settings.delivery_limit,
            depth,
            consumers: queue.consumers.all.len(),
            activity: self.measure(Activity::new(queue.traffic, &depth), &queue.samples),
            deaths: queue.deaths,
            unrouted: queue.unrouted,
            last_unrouted: queue.last_unrouted.map(|cause| cause.name()),
            dropped: queue.dropped,
        }
    }

    fn exchange_summary(&self, exchange: &Exchange) -> ExchangeSummary {
        ExchangeSummary {
            definition: ExchangeDefinition {
                vhost: self.topology.vhosts[exchange.vhost].name.clone(),
                name: exchange.name.clone(),
                kind: exchange.kind().into(),
                durable: exchange.durable,
                auto_delete: exchange.auto_delete,
                internal: exchange.internal,
                arguments: exchange.arguments.clone(),
            },
            policy: exchange.policy.clone(),
            delayed: exchange.delays.then(|| exchange.delayed.map_or(0, |lane| self.store.counts(lane).ready)),
            routed: self.measure(exchange.routed.get(), &exchange.samples),
        }
    }

    fn bindings_of(&self, id: ExchangeId) -> Vec<BindingDefinition> {
        let exchange = &self.topology.exchanges[id];
        let vhost = &self.topology.vhosts[exchange.vhost];
        if id == vhost.default_exchange {
            return vhost.queues.values().filter_map(|&queue| self.implicit_binding(queue)).collect();
        }
        exchange.bindings.keys().map(|binding| self.describe(id, binding)).collect()
    }

    /// The unrouted queue has none.
    fn implicit_binding(&self, id: QueueId) -> Option<BindingDefinition> {
        let queue = Some(&self.topology.queues[id]).filter(|queue| !queue.is_unrouted)?;
        let binding = Binding::new(Destination::Queue(id), &queue.name, Default::default());
        Some(self.describe(self.topology.vhosts[queue.vhost].default_exchange, &binding))
    }

    fn describe(&self, source: ExchangeId, binding: &Binding) -> BindingDefinition {
        let source = &self.topology.exchanges[source];
        let (destination, to_queue): (&Name, _) = match binding.destination {
            Destination::Queue(id) => (&self.topology.queues[id].name, true),
            Destination::Exchange(id) => (&self.topology.exchanges[id].name, false),
        };
        BindingDefinition {
            vhost: self.topology.vhosts[source.vhost].name.clone(),
            source: source.name.clone(),
            destination: destination.clone(),
            to_queue,
            key: binding.key.clone(),
            arguments: binding.arguments.clone(),
        }
    }
}
