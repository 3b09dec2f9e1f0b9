//! Declaring and deleting exchanges.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use restante_amqp::{Table, TableBuf, Value};
use restante_store::LaneId;

use super::binding::{Binding, Destination};
use super::index::Index;
use super::{RESERVED_PREFIX, Topology, VhostId, same_argument, same_flag, same_word};
use crate::accounts::{Access, Caller};
use crate::agenda::AgendaState;
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::error::{Error, refusal};
use crate::name::{Name, Resource, Shown};
use crate::policy::InForce;
use crate::rates::Samples;
use crate::traffic::Routed;

const DELAYED_KIND: &str = "x-delayed-message";
const DELAYED_TYPE: &str = "x-delayed-type";
const ALTERNATE: &str = "alternate-exchange";

slotmap::new_key_type! {
    pub struct ExchangeId;
}

#[derive(Clone, Copy)]
pub struct ExchangeSpec<'a> {
    pub name: &'a [u8],
    pub kind: &'a [u8],
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table<'a>,
}

pub struct Exchange {
    pub key: u64,
    pub vhost: VhostId,
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
    pub policy: Option<Arc<InForce>>,
    /// By argument, or else by policy.
    pub alternate: Option<Name>,
    /// Whether its type is `x-delayed-message`; the index then has the type that it routes by.
    pub delays: bool,
    /// The messages that it is delaying.
    pub delayed: Option<LaneId>,
    /// Those that start here, each with its catalog key.
    pub bindings: BTreeMap<Binding, u64>,
    pub index: Index,
    /// The exchanges that have a binding to this one.
    pub sources: BTreeSet<ExchangeId>,
    pub agenda_state: AgendaState,
    /// The latest routing that passed here, so that a ring of exchanges ends.
    pub visited: Cell<u64>,
    pub routed: Cell<Routed>,
    pub samples: Samples<Routed>,
}

impl Exchange {
    pub fn kind(&self) -> &'static str {
        if self.delays { DELAYED_KIND } else { self.index.kind() }
    }

    fn check_equivalent(&self, spec: &ExchangeSpec, resource: Resource) -> Result<(), Error> {
        same_word(resource, "type", spec.kind, self.kind())?;
        same_flag(resource, "durable", spec.durable, self.durable)?;
        same_flag(resource, "auto_delete", spec.auto_delete, self.auto_delete)?;
        same_flag(resource, "internal", spec.internal, self.internal)?;
        same_argument(resource, ALTERNATE, spec.arguments, self.arguments.as_table())
    }
}

impl ExchangeSpec<'_> {
    fn delays(&self) -> bool {
        self.kind == DELAYED_KIND.as_bytes()
    }

    fn check_kind(&self) -> Result<(), Error> {
        if self.delays() { Ok(()) } else { self.index().map(drop) }
    }

    /// The type that it would route by, if Restante has no such type.
    pub(crate) fn unsupported_kind(&self) -> Option<&[u8]> {
        let kind = if self.delays() { self.arguments.get(DELAYED_TYPE)?.as_text()? } else { self.kind };
        Index::of_kind(kind).is_none().then_some(kind)
    }

    pub(crate) fn index(&self) -> Result<Index, Error> {
        if !self.delays() {
            return Index::of_kind(self.kind)
                .ok_or_else(|| refusal!(PreconditionFailed, "unknown exchange type '{}'", Shown(self.kind)));
        }
        self.arguments.get(DELAYED_TYPE).and_then(Value::as_text).and_then(Index::of_kind).ok_or_else(|| {
            refusal!(
                PreconditionFailed,
                "Invalid argument, '{DELAYED_TYPE}' must be an existing exchange type: direct, fanout, topic or headers"
            )
        })
    }

    pub(crate) fn alternate(&self, resource: Resource) -> Result<Option<&[u8]>, Error> {
        match self.arguments.get(ALTERNATE) {
            None => Ok(None),
            Some(Value::Text(name)) => Ok(Some(name)),
            Some(other) => Err(refusal!(
                PreconditionFailed,
                "invalid type '{}' for arg '{ALTERNATE}' in {resource}",
                other.type_name()
            )),
        }
    }
}

impl Topology {
    pub fn add_exchange(&mut self, key: u64, vhost: VhostId, spec: &ExchangeSpec) -> Result<ExchangeId, Error> {
        let id = self.exchanges.insert(Exchange {
            key,
            vhost,
            name: spec.name.into(),
            durable: spec.durable,
            auto_delete: spec.auto_delete,
            internal: spec.internal,
            arguments: spec.arguments.to_buf(),
            policy: None,
            alternate: None,
            delays: spec.delays(),
            delayed: None,
            bindings: BTreeMap::new(),
            index: spec.index()?,
            sources: BTreeSet::new(),
            agenda_state: AgendaState::default(),
            visited: Cell::new(0),
            routed: Cell::default(),
            samples: Samples::default(),
        });
        self.changes += 1;
        self.apply_exchange_policy(id);
        let vhost = &mut self.vhosts[vhost];
        vhost.exchanges.insert(spec.name.into(), id);
        if spec.name.is_empty() {
            vhost.default_exchange = id;
        }
        Ok(id)
    }

    #[inline]
    pub fn find_exchange(&self, caller: &Caller, name: &[u8]) -> Result<ExchangeId, Error> {
        self.vhosts[caller.vhost].exchange(name).ok_or_else(|| refusal!(NotFound, "no {}", caller.exchange(name)))
    }
}

pub(super) fn refuse_default(name: &[u8]) -> Result<(), Error> {
    if name.is_empty() {
        return Err(refusal!(AccessRefused, "operation not permitted on the default exchange"));
    }
    Ok(())
}

impl Broker {
    /// Returns whether the exchange is new.
    pub fn declare_exchange(&mut self, caller: &Caller, spec: &ExchangeSpec) -> Result<bool, Error> {
        let resource = caller.exchange(spec.name);
        spec.check_kind()?;
        refuse_default(spec.name)?;
        caller.may(Access::Configure, resource)?;
        if let Some(id) = self.topology.vhosts[caller.vhost].exchange(spec.name) {
            return self.topology.exchanges[id].check_equivalent(spec, resource).map(|()| false);
        }
        if spec.name.starts_with(RESERVED_PREFIX) {
            return Err(refusal!(
                AccessRefused,
                "exchange name '{}' contains reserved prefix 'amq.*'",
                Shown(spec.name)
            ));
        }
        if let Some(alternate) = spec.alternate(resource)? {
            caller.may(Access::Read, resource)?;
            caller.may(Access::Write, caller.exchange(alternate))?;
        }
        self.create_exchange(caller.vhost, spec).map(|_| true)
    }

    pub(crate) fn check_exchange_exists(&self, caller: &Caller, name: &[u8]) -> Result<(), Error> {
        refuse_default(name)?;
        self.topology.find_exchange(caller, name).map(drop)
    }

    pub(super) fn create_exchange(&mut self, vhost: VhostId, spec: &ExchangeSpec) -> Result<ExchangeId, Error> {
        let key = self.store.new_key();
        let id = self.topology.add_exchange(key, vhost, spec)?;
        if let ExchangeSpec { name, kind, durable: true, auto_delete, internal, arguments } = *spec {
            let vhost = self.topology.vhosts[vhost].key;
            let definition = Definition::Exchange { vhost, name, kind, auto_delete, internal, arguments };
            self.catalog.define(&mut self.store, key, definition);
        }
        Ok(id)
    }

    /// Returns whether there was such an exchange.
    pub fn delete_exchange(&mut self, caller: &Caller, name: &[u8], if_unused: bool) -> Result<bool, Error> {
        let resource = caller.exchange(name);
        refuse_default(name)?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(refusal!(AccessRefused, "deletion of system {resource} not allowed"));
        }
        caller.may(Access::Configure, resource)?;
        let Some(id) = self.topology.vhosts[caller.vhost].exchange(name) else { return Ok(false) };
        if if_unused && !self.topology.exchanges[id].bindings.is_empty() {
            return Err(refusal!(PreconditionFailed, "{resource} in use"));
        }
        self.remove_exchanges(vec![id]);
        Ok(true)
    }

    /// Also removes each auto-delete exchange that loses its last binding by it.
    pub(crate) fn remove_exchanges(&mut self, mut doomed: Vec<ExchangeId>) {
        while let Some(id) = doomed.pop() {
            let Some(exchange) = self.topology.exchanges.get(id) else { continue };
            for binding in exchange.bindings.keys().cloned().collect::<Vec<_>>() {
                self.remove_binding(id, &binding);
            }
            doomed.extend(self.remove_bindings_to(Destination::Exchange(id)));

            let Some(exchange) = self.topology.exchanges.remove(id) else { continue };
            self.topology.changes += 1;
            let vhost = &mut self.topology.vhosts[exchange.vhost];
            vhost.exchanges.remove(&exchange.name);
            if let Some(lane) = exchange.delayed {
                let count = self.store.counts(lane).ready;
                if count > 0 {
                    let resource = Resource { kind: "exchange", name: &exchange.name, vhost: &vhost.name };
                    tracing::warn!("deleting {resource} discarded {count} scheduled messages");
                }
                self.store.drop_lane(lane);
                self.topology.owners.remove(lane);
            }
            if exchange.durable {
                self.catalog.undefine(&mut self.store, exchange.key);
            }
        }
    }
}
