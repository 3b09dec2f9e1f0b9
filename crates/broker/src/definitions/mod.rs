//! Everything but messages, as one value: what an export gives and an import takes.

mod check;
mod import;
mod skipped;

use restante_amqp::{TableBuf, Value};
pub use skipped::Skipped;

use crate::accounts::{PermissionSpec, UserSpec};
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::inspect::Scope;
use crate::name::{Name, Resource};
use crate::policy::PolicySpec;
use crate::queue::{QueueKind, QueueSpec};
use crate::topology::{BindingSpec, ExchangeSpec, RESERVED_PREFIX, VhostSpec};

/// A user with this tag, or a queue or an exchange with this argument, is Restante's own and is not exported.
pub const OWN_MARK: &str = "x-restante-own";

#[derive(Clone, Default)]
pub struct Definitions {
    pub cluster_name: Option<Name>,
    pub vhosts: Vec<VhostSpec>,
    pub users: Vec<UserSpec>,
    pub permissions: Vec<PermissionSpec>,
    pub policies: Vec<PolicySpec>,
    pub queues: Vec<QueueDefinition>,
    pub exchanges: Vec<ExchangeDefinition>,
    pub bindings: Vec<BindingDefinition>,
}

#[derive(Clone, Debug)]
pub struct QueueDefinition {
    pub vhost: Name,
    pub name: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
}

#[derive(Clone, Debug)]
pub struct ExchangeDefinition {
    pub vhost: Name,
    pub name: Name,
    pub kind: Name,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: TableBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BindingDefinition {
    pub vhost: Name,
    pub source: Name,
    pub destination: Name,
    pub to_queue: bool,
    pub key: Name,
    pub arguments: TableBuf,
}

impl QueueDefinition {
    pub fn spec(&self) -> QueueSpec<'_> {
        let Self { name, durable, auto_delete, arguments, .. } = self;
        QueueSpec {
            name,
            durable: *durable,
            exclusive: false,
            auto_delete: *auto_delete,
            arguments: arguments.as_table(),
        }
    }

    /// With its type among its arguments, so that it does not depend on a virtual host's default.
    pub(crate) fn typed(mut self, kind: QueueKind) -> Self {
        if self.arguments.as_table().get("x-queue-type").is_none() {
            self.arguments.push("x-queue-type", Value::text(kind.name()));
        }
        self
    }
}

impl ExchangeDefinition {
    pub fn spec(&self) -> ExchangeSpec<'_> {
        let Self { durable, auto_delete, internal, .. } = *self;
        let arguments = self.arguments.as_table();
        ExchangeSpec { name: &self.name, kind: &self.kind, durable, auto_delete, internal, arguments }
    }
}

impl BindingDefinition {
    pub fn spec(&self) -> BindingSpec<'_> {
        let Self { source, destination, to_queue, key, arguments, .. } = self;
        BindingSpec { source, destination, to_queue: *to_queue, key, arguments: arguments.as_table() }
    }

    fn label(&self) -> Name {
        Name::from(&format!("{} -> {}", self.source, self.destination))
    }

    fn destination_kind(&self) -> &'static str {
        if self.to_queue { "queue" } else { "exchange" }
    }
}

fn resource<'a>(kind: &'static str, vhost: &'a [u8], name: &'a [u8]) -> Resource<'a> {
    Resource { kind, name, vhost }
}

fn is_built_in(name: &[u8]) -> bool {
    name.is_empty() || name.starts_with(RESERVED_PREFIX)
}

impl Broker {
    /// Without what is built in, exclusive or Restante's own, and without the bindings of those.
    pub fn export_definitions(&self, scope: &Scope) -> Definitions {
        let is_own = |arguments: &TableBuf| arguments.as_table().get(OWN_MARK).is_some();
        let is_left_out = |vhost: &Name, name: &Name, is_queue: bool| {
            let (topology, vhost) = (&self.topology, &self.topology.vhosts[self.topology.vhost_names[vhost]]);
            if !is_queue {
                return name.is_empty() || is_own(&topology.exchanges[vhost.exchanges[name]].arguments);
            }
            let queue = &topology.queues[vhost.queues[name]];
            is_built_in(name) || queue.exclusive_to.is_some() || is_own(&queue.arguments)
        };
        let is_own_user = |name: &Name| self.accounts.users[name].tags.iter().any(|tag| tag == OWN_MARK);

        let (mut queues, mut next) = (Vec::new(), Some(0));
        while let Some(from) = next {
            next = self.queues(scope, from, &mut queues);
        }
        let mut all = Definitions {
            cluster_name: self.cluster_name().cloned(),
            vhosts: self.vhosts(scope).into_iter().map(|vhost| vhost.spec).collect(),
            users: self.users(),
            permissions: self.permissions(scope),
            policies: self.policies(scope),
            queues: queues.into_iter().map(|queue| queue.definition).collect(),
            exchanges: self.exchanges(scope).into_iter().map(|exchange| exchange.definition).collect(),
            bindings: self.bindings(scope),
        };
        all.users.retain(|user| !is_own_user(&user.name));
        all.permissions.retain(|permission| !is_own_user(&permission.user));
        all.queues.retain(|queue| !is_left_out(&queue.vhost, &queue.name, true));
        all.exchanges.retain(|exchange| !is_built_in(&exchange.name) && !is_own(&exchange.arguments));
        all.bindings.retain(|BindingDefinition { vhost, source, destination, to_queue, .. }| {
            !is_left_out(vhost, source, false) && !is_left_out(vhost, destination, *to_queue)
        });
        all
    }

    /// The name that an administrator gave this broker.
    pub fn cluster_name(&self) -> Option<&Name> {
        self.catalog.cluster_name.as_ref().map(|(_, name)| name)
    }

    pub fn set_cluster_name(&mut self, name: Name) {
        let key = self.catalog.cluster_name.as_ref().map_or_else(|| self.store.new_key(), |(key, _)| *key);
        self.catalog.define(&mut self.store, key, Definition::ClusterName { name: &name });
        self.catalog.cluster_name = Some((key, name));
    }
}
