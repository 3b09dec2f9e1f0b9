//! Whether definitions can be imported. An error names the object.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use restante_amqp::Table;

use super::{BindingDefinition, Definitions, resource};
use crate::accounts::{Rights, check_tags};
use crate::broker::Broker;
use crate::error::{Error, refusal};
use crate::name::Name;
use crate::pattern::Pattern;
use crate::policy::{PolicySpec, check_policy_count};
use crate::queue::QueueKind;
use crate::topology::{HeaderMatch, standard_exchange_kind};

fn naming(object: impl Display) -> impl Fn(Error) -> Error {
    move |error| refusal!(PreconditionFailed, "{object}: {}", error.text)
}

/// The default queue type of each virtual host that will exist.
struct Vhosts<'a>(BTreeMap<&'a Name, QueueKind>);

impl Vhosts<'_> {
    fn find(&self, name: &Name) -> Result<QueueKind, Error> {
        self.0.get(name).copied().ok_or_else(|| refusal!(NotFound, "its vhost neither exists nor is defined here"))
    }
}

impl Broker {
    /// Returns what it has compiled on the way: the rights of each permission, and the pattern of each policy.
    pub(super) fn check_definitions(&self, all: &Definitions) -> Result<(Vec<Rights>, Vec<Pattern>), Error> {
        let existing = self.topology.vhosts.values().map(|vhost| (&vhost.name, vhost.default_queue_kind()));
        let mut vhosts = Vhosts(existing.collect());
        for vhost in &all.vhosts {
            vhost.check().map_err(naming(format_args!("vhost '{}'", vhost.name)))?;
            let kind = vhosts.0.entry(&vhost.name).or_insert(QueueKind::Classic);
            *kind = vhost.default_queue_kind.unwrap_or(*kind);
        }
        let rights = self.check_accounts(all, &vhosts)?;
        let patterns = self.check_policies(&all.policies, &vhosts)?;
        self.check_topology(all, &vhosts)?;
        Ok((rights, patterns))
    }

    fn check_accounts(&self, all: &Definitions, vhosts: &Vhosts) -> Result<Vec<Rights>, Error> {
        for user in &all.users {
            check_tags(&user.tags).map_err(naming(format_args!("user '{}'", user.name)))?;
        }
        let users: BTreeSet<_> = all.users.iter().map(|user| &user.name).chain(self.accounts.users.keys()).collect();
        let checked = all.permissions.iter().map(|permission| {
            let rights = match users.contains(&permission.user) {
                true => vhosts.find(&permission.vhost).and_then(|_| permission.compile()),
                false => Err(refusal!(NotFound, "the user neither exists nor is defined here")),
            };
            rights.map_err(naming(resource("permission of user", &permission.vhost, &permission.user)))
        });
        checked.collect()
    }

    fn check_policies(&self, policies: &[PolicySpec], vhosts: &Vhosts) -> Result<Vec<Pattern>, Error> {
        let existing = self.topology.vhosts.values().flat_map(|vhost| vhost.policies.0.values());
        let mut names: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for policy in existing.map(|policy| &policy.spec).chain(policies) {
            let names = names.entry(&policy.vhost).or_default();
            names.insert((policy.kind, &policy.name));
            check_policy_count(&policy.vhost, names.len())?;
        }
        let checked = policies.iter().map(|policy| {
            let pattern = vhosts.find(&policy.vhost).and_then(|_| policy.compile());
            pattern.map_err(naming(resource("policy", &policy.vhost, &policy.name)))
        });
        checked.collect()
    }

    fn check_topology(&self, all: &Definitions, vhosts: &Vhosts) -> Result<(), Error> {
        let (mut queues, mut exchanges) = (BTreeSet::new(), BTreeMap::new());
        for queue in &all.queues {
            let (spec, object) = (queue.spec(), resource("queue", &queue.vhost, &queue.name));
            let default = vhosts.find(&queue.vhost).map_err(naming(object))?;
            spec.check_new(spec.kind(default, object)?, object)?;
            queues.insert((&queue.vhost, &queue.name));
        }
        for exchange in &all.exchanges {
            let (spec, object) = (exchange.spec(), resource("exchange", &exchange.vhost, &exchange.name));
            let index = vhosts.find(&exchange.vhost).and_then(|_| spec.index()).map_err(naming(object))?;
            spec.alternate(object)?;
            exchanges.entry((&exchange.vhost, &exchange.name)).or_insert(index.kind());
        }
        let check = |binding: &BindingDefinition, arguments: Table| {
            vhosts.find(&binding.vhost)?;
            let vhost = self.topology.find_vhost(&binding.vhost).ok().map(|id| &self.topology.vhosts[id]);
            let missing = |kind, name: &Name| refusal!(NotFound, "{kind} '{name}' neither exists nor is defined here");
            let kind_of = |name: &Name| {
                let existing = vhost.and_then(|vhost| vhost.exchange(name));
                let kind = existing.map(|id| self.topology.exchanges[id].index.kind());
                let kind = kind.or_else(|| exchanges.get(&(&binding.vhost, name)).copied());
                kind.or_else(|| standard_exchange_kind(name)).ok_or_else(|| missing("exchange", name))
            };
            if kind_of(&binding.source)? == "headers" {
                HeaderMatch::of(arguments)?;
            }
            let name = &binding.destination;
            if !binding.to_queue {
                return kind_of(name).map(drop);
            }
            let exists = vhost.is_some_and(|vhost| vhost.queues.contains_key(name));
            if exists || queues.contains(&(&binding.vhost, name)) { Ok(()) } else { Err(missing("queue", name)) }
        };
        all.bindings.iter().try_for_each(|binding| {
            check(binding, binding.arguments.as_table())
                .map_err(|error| naming(resource("binding", &binding.vhost, &binding.label()))(error))
        })
    }
}
