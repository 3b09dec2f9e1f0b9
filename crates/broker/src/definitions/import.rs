//! Importing definitions: all are checked before any is applied, and all are applied in one turn.

use std::collections::{BTreeMap, BTreeSet};

use super::{Definitions, Skipped, resource};
use crate::accounts::Caller;
use crate::broker::Broker;
use crate::error::Error;
use crate::name::{Name, Resource};

impl Broker {
    /// Adds what is missing, and replaces users, permissions and policies. After an error nothing has changed.
    /// `importer` gets all rights in each new virtual host, unless the definitions give it others.
    pub fn import_definitions(&mut self, mut all: Definitions, importer: Option<&Name>) -> Result<Vec<Skipped>, Error> {
        let mut skipped = all.remove_unsupported();
        let (rights, patterns) = self.check_definitions(&all)?;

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
}
