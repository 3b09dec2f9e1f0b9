//! Making and removing bindings.

use std::collections::BTreeSet;

use restante_amqp::{Table, TableBuf};

use super::exchange::refuse_default;
use super::headers::HeaderMatch;
use super::index::Index;
use super::{ExchangeId, Topology};
use crate::accounts::{Access, Caller};
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Resource};
use crate::queue::QueueId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(QueueId),
    Exchange(ExchangeId),
}

/// Sorts by destination first, so that those to one destination are neighbours.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub destination: Destination,
    pub key: Name,
    /// Sorted by name: their order is no part of a binding's identity.
    pub arguments: TableBuf,
}

impl Binding {
    pub fn new(destination: Destination, key: &[u8], arguments: Table) -> Self {
        let mut entries: Vec<_> = arguments.iter().collect();
        entries.sort_by_key(|(name, _)| *name);
        Self { destination, key: key.into(), arguments: entries.into_iter().collect() }
    }
}

#[derive(Clone, Copy)]
pub struct BindingSpec<'a> {
    pub source: &'a [u8],
    pub destination: &'a [u8],
    pub to_queue: bool,
    pub key: &'a [u8],
    pub arguments: Table<'a>,
}

impl Topology {
    pub fn add_binding(&mut self, source: ExchangeId, binding: Binding, key: u64) {
        self.sources(binding.destination).insert(source);
        let exchange = &mut self.exchanges[source];
        self.changes += 1;
        self.large_bindings_bytes += exchange.index.large_bytes(&binding);
        exchange.index.add(&binding);
        exchange.bindings.insert(binding, key);
    }

    pub fn bindings_between(&self, source: ExchangeId, destination: Destination) -> impl Iterator<Item = &Binding> {
        let from = self.exchanges[source].bindings.range(Binding::new(destination, b"", Table::default())..);
        from.map(|(binding, _)| binding).take_while(move |binding| binding.destination == destination)
    }

    fn sources(&mut self, destination: Destination) -> &mut BTreeSet<ExchangeId> {
        match destination {
            Destination::Queue(id) => &mut self.queues[id].sources,
            Destination::Exchange(id) => &mut self.exchanges[id].sources,
        }
    }

    /// The catalog keys of both ends, if both outlive a restart, and so the binding does.
    fn stored_ends(&self, source: ExchangeId, destination: Destination) -> Option<(u64, u64)> {
        let exchange_key =
            |id| Some(&self.exchanges[id]).filter(|exchange| exchange.durable).map(|exchange| exchange.key);
        let destination = match destination {
            Destination::Queue(id) => Some(&self.queues[id]).filter(|queue| queue.is_stored()).map(|queue| queue.key),
            Destination::Exchange(id) => exchange_key(id),
        };
        exchange_key(source).zip(destination)
    }

    fn is_spent(&self, id: ExchangeId) -> bool {
        self.exchanges[id].auto_delete && self.exchanges[id].bindings.is_empty()
    }

    /// Checks the caller's rights, and looks up whichever ends exist.
    fn ends(&self, caller: &Caller, spec: &BindingSpec) -> Result<(Option<ExchangeId>, Option<Destination>), Error> {
        caller.may(Access::Write, spec.destination_resource(caller))?;
        refuse_default(spec.source)?;
        let vhost = &self.vhosts[caller.vhost];
        let destination = if spec.to_queue {
            let queue = self.queue_for(caller, spec.destination)?;
            if queue == Some(vhost.unrouted) {
                return Err(refusal!(AccessRefused, "{} takes no bindings", caller.queue(spec.destination)));
            }
            queue.map(Destination::Queue)
        } else {
            refuse_default(spec.destination)?;
            vhost.exchange(spec.destination).map(Destination::Exchange)
        };
        caller.may(Access::Read, caller.exchange(spec.source))?;
        Ok((vhost.exchange(spec.source), destination))
    }
}

impl<'a> BindingSpec<'a> {
    fn destination_resource(&self, caller: &'a Caller) -> Resource<'a> {
        if self.to_queue { caller.queue(self.destination) } else { caller.exchange(self.destination) }
    }
}

/// What adding or removing it counts as.
fn binding_cost(binding: &Binding) -> i64 {
    2 + (binding.key.len() / 4) as i64
}

impl Broker {
    pub fn bind(&mut self, caller: &Caller, spec: &BindingSpec) -> Result<(), Error> {
        let (source, destination) = self.topology.ends(caller, spec)?;
        let source = source.ok_or_else(|| refusal!(NotFound, "no {}", caller.exchange(spec.source)))?;
        let destination = destination.ok_or_else(|| refusal!(NotFound, "no {}", spec.destination_resource(caller)))?;
        let exchange = &self.topology.exchanges[source];
        if matches!(exchange.index, Index::Headers) {
            HeaderMatch::of(spec.arguments)?;
        }
        let binding = Binding::new(destination, spec.key, spec.arguments);
        if exchange.bindings.contains_key(&binding) {
            return Ok(());
        }
        let bytes = exchange.index.large_bytes(&binding);
        if bytes > 0 && self.topology.large_bindings_bytes + bytes > limits::LARGE_BINDINGS_BYTES {
            return Err(refusal!(
                PreconditionFailed,
                "bindings with long patterns or large arguments would take more than {} bytes; shorten this one, or \
                 remove others",
                limits::LARGE_BINDINGS_BYTES
            ));
        }
        self.agenda.fuel -= binding_cost(&binding);
        let key = self.store.new_key();
        if let Some((source, destination)) = self.topology.stored_ends(source, destination) {
            let definition = Definition::Binding { source, destination, key: spec.key, arguments: spec.arguments };
            self.catalog.define(&mut self.store, key, definition);
        }
        self.topology.add_binding(source, binding, key);
        Ok(())
    }

    /// Returns whether there was such a binding.
    pub fn unbind(&mut self, caller: &Caller, spec: &BindingSpec) -> Result<bool, Error> {
        let (Some(source), Some(destination)) = self.topology.ends(caller, spec)? else { return Ok(false) };
        let existed = self.remove_binding(source, &Binding::new(destination, spec.key, spec.arguments));
        if existed && self.topology.is_spent(source) {
            self.remove_exchanges(vec![source]);
        }
        Ok(existed)
    }

    pub(super) fn remove_binding(&mut self, source: ExchangeId, binding: &Binding) -> bool {
        let exchange = &mut self.topology.exchanges[source];
        let Some(key) = exchange.bindings.remove(binding) else { return false };
        exchange.index.remove(binding);
        self.topology.changes += 1;
        self.topology.large_bindings_bytes -= exchange.index.large_bytes(binding);
        self.agenda.fuel -= binding_cost(binding);
        if self.topology.stored_ends(source, binding.destination).is_some() {
            self.catalog.undefine(&mut self.store, key);
        }
        if self.topology.bindings_between(source, binding.destination).next().is_none() {
            self.topology.sources(binding.destination).remove(&source);
        }
        true
    }

    /// Returns the auto-delete exchanges that have no binding left, for the caller to remove.
    pub(crate) fn remove_bindings_to(&mut self, destination: Destination) -> Vec<ExchangeId> {
        let mut sources: Vec<_> = self.topology.sources(destination).iter().copied().collect();
        for &source in &sources {
            for binding in self.topology.bindings_between(source, destination).cloned().collect::<Vec<_>>() {
                self.remove_binding(source, &binding);
            }
        }
        sources.retain(|&source| self.topology.is_spent(source));
        sources
    }
}
