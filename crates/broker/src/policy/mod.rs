//! Policies: settings for whichever queues and exchanges match a pattern, now or later.

mod keys;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use keys::effective_arguments;
use restante_amqp::{Table, TableBuf, Value};

use crate::agenda::Owner;
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};
use crate::pattern::Pattern;
use crate::queue::{QueueId, QueueKind, Settings};
use crate::topology::{ExchangeId, Topology, VhostId};

const TARGETS: [&str; 6] = ["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"];

/// One of each kind may apply to a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PolicyKind {
    Regular,
    Operator,
}

#[derive(Clone, Debug)]
pub struct PolicySpec {
    pub vhost: Name,
    pub name: Name,
    pub kind: PolicyKind,
    pub pattern: String,
    pub apply_to: String,
    pub priority: i64,
    pub definition: TableBuf,
}

pub struct Policy {
    pub key: u64,
    pub spec: PolicySpec,
    pattern: Pattern,
}

/// What the policies come to for one queue or exchange.
#[derive(Debug)]
pub struct InForce {
    pub policy: Option<Name>,
    pub operator_policy: Option<Name>,
    pub definition: TableBuf,
}

/// Those of one virtual host.
#[derive(Default)]
pub struct Policies(pub BTreeMap<(PolicyKind, Name), Policy>);

impl PolicySpec {
    /// Checks all of it, and returns its pattern.
    pub(crate) fn compile(&self) -> Result<Pattern, Error> {
        if !TARGETS.contains(&self.apply_to.as_str()) {
            let (found, known) = (Shown(self.apply_to.as_bytes()), TARGETS.join(", "));
            return Err(refusal!(PreconditionFailed, "invalid apply-to '{found}': expected one of {known}"));
        }
        keys::check(self.definition.as_table(), self.kind)?;
        Pattern::new(&self.pattern, &self.pattern)
    }

    /// `queue` is `None` for an exchange.
    fn suits(&self, queue: Option<QueueKind>) -> bool {
        match (self.apply_to.as_str(), queue) {
            ("all" | "exchanges", None) => self.kind == PolicyKind::Regular,
            ("all" | "queues", Some(kind))
            | ("classic_queues", Some(kind @ QueueKind::Classic))
            | ("quorum_queues", Some(kind @ QueueKind::Quorum)) => keys::suit(self.definition.as_table(), kind),
            _ => false,
        }
    }
}

impl Policies {
    pub fn insert(&mut self, key: u64, spec: PolicySpec, pattern: Pattern) {
        self.0.insert((spec.kind, spec.name.clone()), Policy { key, spec, pattern });
    }

    /// Of those with the highest priority, the first by name.
    fn winner(&self, kind: PolicyKind, name: &[u8], queue: Option<QueueKind>) -> Option<&PolicySpec> {
        let suitable = self.0.values().filter(|policy| policy.spec.kind == kind && policy.spec.suits(queue));
        let matching = suitable.filter(|policy| policy.pattern.search(name)).map(|policy| &policy.spec);
        matching.min_by_key(|spec| std::cmp::Reverse(spec.priority))
    }

    fn in_force(&self, name: &[u8], queue: Option<QueueKind>) -> Option<Arc<InForce>> {
        let winners = [PolicyKind::Regular, PolicyKind::Operator].map(|kind| self.winner(kind, name, queue));
        winners[0].or(winners[1])?;
        let [regular, operator] = winners.map(|spec| spec.map_or(Table::default(), |spec| spec.definition.as_table()));
        let [policy, operator_policy] = winners.map(|spec| spec.map(|spec| spec.name.clone()));
        Some(Arc::new(InForce { policy, operator_policy, definition: keys::merge(regular, operator) }))
    }
}

impl Topology {
    pub fn apply_exchange_policy(&mut self, id: ExchangeId) {
        const KEY: &str = "alternate-exchange";
        let exchange = &mut self.exchanges[id];
        if !exchange.name.is_empty() {
            exchange.policy = self.vhosts[exchange.vhost].policies.in_force(&exchange.name, None);
        }
        let by_policy = exchange.policy.as_ref().and_then(|policy| policy.definition.as_table().get(KEY));
        exchange.alternate =
            exchange.arguments.as_table().get(KEY).or(by_policy).and_then(Value::as_text).map(Name::from);
    }
}

impl Broker {
    /// Returns whether the policy is new.
    pub fn put_policy(&mut self, spec: PolicySpec) -> Result<bool, Error> {
        let (vhost, pattern) = (self.topology.find_vhost(&spec.vhost)?, spec.compile()?);
        let policies = &self.topology.vhosts[vhost].policies.0;
        let is_new = !policies.contains_key(&(spec.kind, spec.name.clone()));
        check_policy_count(&spec.vhost, policies.len() + usize::from(is_new))?;
        self.store_policy(vhost, spec, pattern);
        self.apply_policies(vhost);
        Ok(is_new)
    }

    /// Returns whether there was such a policy.
    pub fn delete_policy(&mut self, vhost: &[u8], kind: PolicyKind, name: &[u8]) -> bool {
        let Ok(vhost) = self.topology.find_vhost(vhost) else { return false };
        let Some(policy) = self.topology.vhosts[vhost].policies.0.remove(&(kind, name.into())) else { return false };
        self.catalog.undefine(&mut self.store, policy.key);
        self.apply_policies(vhost);
        true
    }

    /// It has no effect before [`Self::apply_policies`].
    pub(crate) fn store_policy(&mut self, vhost: VhostId, spec: PolicySpec, pattern: Pattern) {
        let vhost = &mut self.topology.vhosts[vhost];
        let replaced = vhost.policies.0.get(&(spec.kind, spec.name.clone()));
        let key = replaced.map_or_else(|| self.store.new_key(), |policy| policy.key);
        let definition = Definition::Policy {
            vhost: vhost.key,
            name: &spec.name,
            operator: spec.kind == PolicyKind::Operator,
            pattern: &spec.pattern,
            apply_to: &spec.apply_to,
            priority: spec.priority,
            definition: spec.definition.as_table(),
        };
        self.catalog.define(&mut self.store, key, definition);
        vhost.policies.insert(key, spec, pattern);
    }

    pub(crate) fn apply_policies(&mut self, vhost: VhostId) {
        let (queues, exchanges) = self.topology.contents(vhost);
        queues.into_iter().for_each(|id| self.apply_queue_policy(id));
        exchanges.into_iter().for_each(|id| self.topology.apply_exchange_policy(id));
    }

    /// The unrouted queue and the desk's queues take none: a TTL or a limit there would lose what they exist to keep.
    pub(crate) fn apply_queue_policy(&mut self, id: QueueId) {
        let queue = &mut self.topology.queues[id];
        let policy = self.topology.vhosts[queue.vhost].policies.in_force(&queue.name, Some(queue.kind));
        let is_own = || queue.is_unrouted || queue.arguments.as_table().get(crate::definitions::OWN_MARK).is_some();
        if (policy.is_none() && queue.policy.is_none()) || is_own() {
            return;
        }
        let definition = policy.as_ref().map_or(Table::default(), |policy| policy.definition.as_table());
        let arguments = effective_arguments(queue.kind, queue.arguments.as_table(), definition);
        let settings = Settings::new(queue.kind, arguments.as_table());
        // Or a new `expires` would at once delete a queue that has been idle for that long.
        if settings.expires_ms != queue.settings.expires_ms {
            queue.last_used = self.clock.now;
        }
        (queue.settings, queue.policy) = (settings, policy);
        self.watch_unused(id);
        self.schedule(Owner::Queue(id));
    }
}

pub fn check_policy_count(vhost: &Name, count: usize) -> Result<(), Error> {
    if count > limits::POLICIES_PER_VHOST {
        let most = limits::POLICIES_PER_VHOST;
        return Err(refusal!(PreconditionFailed, "vhost '{vhost}' would have more than {most} policies"));
    }
    Ok(())
}
