//! Importing definitions: all are checked before any is applied, and all are applied in one turn.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use restante_amqp::{Table, Value};

use super::{BindingDefinition, Definitions, is_built_in};
use crate::accounts::{Caller, Pattern, Rights, check_not_desk, check_tags};
use crate::broker::Broker;
use crate::error::{Error, refusal};
use crate::name::{Name, Resource, Shown};
use crate::policy::{PolicySpec, check_policy_count};
use crate::queue::QueueKind;
use crate::topology::{HeaderMatch, standard_exchange_kind};

/// The policy keys of mirrored queues and of federation start with these.
const FOREIGN_POLICY_KEYS: [&[u8]; 2] = [b"ha-", b"federation-"];

/// Something in an import that was left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    pub kind: &'static str,
    pub vhost: Option<Name>,
    pub name: Name,
    pub reason: String,
}

impl Display for Skipped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let place = self.vhost.as_ref().map_or(String::new(), |vhost| format!(" in vhost '{vhost}'"));
        write!(formatter, "{} '{}'{place}: {}", self.kind, self.name, self.reason)
    }
}

impl Skipped {
    fn new(Resource { kind, name, vhost }: Resource, reason: impl Display) -> Self {
        Self { kind, vhost: Some(vhost.into()), name: name.into(), reason: reason.to_string() }
    }
}

fn resource<'a>(kind: &'static str, vhost: &'a [u8], name: &'a [u8]) -> Resource<'a> {
    Resource { kind, name, vhost }
}

fn naming(object: impl Display) -> impl Fn(Error) -> Error {
    move |error| refusal!(PreconditionFailed, "{object}: {}", error.text)
}

impl BindingDefinition {
    fn label(&self) -> Name {
        Name::from(&format!("{} -> {}", self.source, self.destination))
    }

    fn destination_kind(&self) -> &'static str {
        if self.to_queue { "queue" } else { "exchange" }
    }
}

impl Definitions {
    /// Takes out what Restante has no counterpart of.
    fn remove_unsupported(&mut self) -> Vec<Skipped> {
        let mut skipped = Vec::new();
        self.users.retain(|user| {
            let Err(error) = check_not_desk(&user.name) else { return true };
            skipped.push(Skipped { kind: "user", vhost: None, name: user.name.clone(), reason: error.text });
            false
        });
        self.permissions.retain(|permission| check_not_desk(&permission.user).is_ok());
        self.queues.retain(|queue| {
            let reason = if queue.arguments.as_table().get("x-queue-type") == Some(Value::text("stream")) {
                "streams are not supported"
            } else if is_built_in(&queue.name) {
                "its name is empty or reserved"
            } else {
                return true;
            };
            skipped.push(Skipped::new(resource("queue", &queue.vhost, &queue.name), reason));
            false
        });
        // Older releases export the standard exchanges too.
        self.exchanges.retain(|exchange| standard_exchange_kind(&exchange.name).is_none());
        self.exchanges.retain(|exchange| {
            let reason = match exchange.spec().unsupported_kind() {
                Some(kind) => format!("the exchange type '{}' is not supported", Shown(kind)),
                None if is_built_in(&exchange.name) => "its name is reserved".into(),
                None => return true,
            };
            skipped.push(Skipped::new(resource("exchange", &exchange.vhost, &exchange.name), reason));
            false
        });
        let gone: BTreeSet<_> = skipped.iter().map(|each| (each.kind, each.vhost.clone(), each.name.clone())).collect();
        self.bindings.retain(|binding| {
            // A plugin's exchanges, such as amq.rabbitmq.event, are bound to and never exported.
            let is_gone = |kind, name: &Name| {
                gone.contains(&(kind, Some(binding.vhost.clone()), name.clone()))
                    || (is_built_in(name) && standard_exchange_kind(name).is_none())
            };
            let keep =
                !is_gone("exchange", &binding.source) && !is_gone(binding.destination_kind(), &binding.destination);
            if !keep {
                let reason = "one of its ends is not imported";
                skipped.push(Skipped::new(resource("binding", &binding.vhost, &binding.label()), reason));
            }
            keep
        });
        self.policies.retain_mut(|policy| {
            let is_foreign = |name: &[u8]| FOREIGN_POLICY_KEYS.iter().any(|prefix| name.starts_with(prefix));
            let (foreign, kept): (Vec<_>, Vec<_>) =
                policy.definition.as_table().iter().partition(|(name, _)| is_foreign(name));
            if foreign.is_empty() {
                return true;
            }
            let keys = foreign.iter().map(|(name, _)| Shown(name).to_string()).collect::<Vec<_>>().join(", ");
            let (keep, kind) = if kept.is_empty() { (false, "policy") } else { (true, "policy keys") };
            let reason = format!("mirroring and federation are not supported: {keys}");
            skipped.push(Skipped::new(resource(kind, &policy.vhost, &policy.name), reason));
            policy.definition = kept.into_iter().collect();
            keep
        });
        skipped
    }
}

/// The default queue type of each virtual host that will exist.
struct Vhosts<'a>(BTreeMap<&'a Name, QueueKind>);

impl Vhosts<'_> {
    fn find(&self, name: &Name) -> Result<QueueKind, Error> {
        self.0.get(name).copied().ok_or_else(|| refusal!(NotFound, "its vhost neither exists nor is defined here"))
    }
}

impl Broker {
    /// Adds what is missing, and replaces users, permissions and policies. After an error nothing has changed.
    /// `importer` gets all rights in each new virtual host, unless the definitions give it others.
    pub fn import_definitions(&mut self, mut all: Definitions, importer: Option<&Name>) -> Result<Vec<Skipped>, Error> {
        let mut skipped = all.remove_unsupported();
        let existing = self.topology.vhosts.values().map(|vhost| (&vhost.name, vhost.default_queue_kind()));
        let mut vhosts = Vhosts(existing.collect());
        for vhost in &all.vhosts {
            vhost.check().map_err(naming(format_args!("vhost '{}'", vhost.name)))?;
            let kind = vhosts.0.entry(&vhost.name).or_insert(QueueKind::Classic);
            *kind = vhost.default_queue_kind.unwrap_or(*kind);
        }
        let rights = self.check_accounts(&all, &vhosts)?;
        let patterns = self.check_policies(&all.policies, &vhosts)?;
        self.check_topology(&all, &vhosts)?;

        if let Some(name) = all.cluster_name {
            self.set_cluster_name(name);
        }
        all.users.into_iter().for_each(|user| self.store_user(&user.name, user.password, user.tags));
        all.vhosts.iter().for_each(|vhost| _ = self.store_vhost(vhost, importer));
        for (permission, rights) in all.permissions.iter().zip(rights) {
            self.store_permission(&permission.user, self.topology.vhost_names[&permission.vhost], rights);
        }
        let mut changed = BTreeSet::new();
        for (policy, pattern) in all.policies.into_iter().zip(patterns) {
            let vhost = self.topology.vhost_names[&policy.vhost];
            self.store_policy(vhost, policy, pattern);
            changed.insert(vhost);
        }
        changed.into_iter().for_each(|vhost| self.apply_policies(vhost));

        // What can still fail is a declaration of something that exists in another form. That stays as it is.
        let mut note = |object: Resource, outcome: Result<(), Error>| {
            skipped
                .extend(outcome.err().map(|error| Skipped::new(object, format_args!("kept as it is: {}", error.text))));
        };
        let callers: BTreeMap<_, _> = (self.topology.vhost_names.iter())
            .map(|(name, &id)| (name.clone(), Caller::unrestricted(id, name.clone())))
            .collect();
        for queue in &all.queues {
            let caller = &callers[&queue.vhost];
            note(caller.queue(&queue.name), self.declare_queue(caller, &queue.spec()).map(drop));
        }
        for exchange in &all.exchanges {
            let caller = &callers[&exchange.vhost];
            note(caller.exchange(&exchange.name), self.declare_exchange(caller, &exchange.spec()).map(drop));
        }
        for binding in &all.bindings {
            let outcome = self.bind(&callers[&binding.vhost], &binding.spec());
            if outcome.is_err() {
                note(resource("binding", &binding.vhost, &binding.label()), outcome);
            }
        }
        Ok(skipped)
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
                if name.is_empty() {
                    return Err(refusal!(AccessRefused, "the default exchange takes no bindings"));
                }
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
