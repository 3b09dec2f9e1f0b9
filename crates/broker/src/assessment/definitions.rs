//! Which definitions can stand, and which must be made so that they can.

use std::collections::{BTreeMap, BTreeSet};

use restante_amqp::Table;
use restante_store::salvage::Amendment;

use super::{Assessor, DEFAULT_VHOST_KEY, RECOVERED, describe, text};
use crate::accounts::DESK_USER;
use crate::catalog::Definition;
use crate::queue::UNROUTED_QUEUE;
use crate::restore::DEFAULT_VHOST;
use crate::topology::STANDARD_EXCHANGES;

/// Two definitions with the same identity cannot both stand.
pub(super) type Identity<'a> = (u8, u64, u64, &'a [u8], &'a [u8]);

fn identity(definition: Definition<'_>) -> Identity<'_> {
    match definition {
        Definition::Clock { .. } => (1, 0, 0, b"", b""),
        Definition::Vhost { name, .. } => (2, 0, 0, name, b""),
        Definition::Exchange { vhost, name, .. } => (3, vhost, 0, name, b""),
        Definition::Queue { vhost, name, .. } => (4, vhost, 0, name, b""),
        Definition::Binding { source, destination, key, arguments } => {
            (5, source, destination, key, arguments.as_bytes())
        }
        Definition::Orphans { lane, .. } => (6, lane, 0, b"", b""),
        Definition::User { name, .. } => (7, 0, 0, name, b""),
        Definition::Permission { user, vhost, .. } => (8, user, vhost, b"", b""),
        Definition::Policy { vhost, name, operator, .. } => (9, vhost, operator.into(), name, b""),
        Definition::ClusterName { .. } => (10, 0, 0, b"", b""),
    }
}

fn unrouted_queue(vhost: u64) -> Definition<'static> {
    let (name, arguments) = (UNROUTED_QUEUE.as_bytes(), Table::default());
    Definition::Queue { vhost, name, kind: b"classic", auto_delete: false, arguments }
}

impl<'a> Assessor<'a> {
    pub(super) fn check_definitions(&mut self) {
        let read = |(&key, value): (&u64, &'a Vec<u8>)| Some((key, Definition::read(value).ok()?));
        let readable: BTreeMap<_, _> = self.report.catalog.iter().filter_map(read).collect();
        let latest: BTreeMap<_, _> = readable.iter().map(|(&key, &definition)| (identity(definition), key)).collect();
        for (&key, &definition) in &readable {
            if let Definition::Vhost { name, .. } = definition
                && latest[&identity(definition)] == key
            {
                self.vhosts.insert(key, text(name));
            }
        }
        for &key in self.report.catalog.keys() {
            let Some(&definition) = readable.get(&key) else {
                self.undefine(key, format!("definition {key} cannot be read, and is dropped"));
                continue;
            };
            let (what, is_replaced) = (describe(definition), latest[&identity(definition)] != key);
            // A later change of its description may have outlived its creation.
            let unrouted = identity(unrouted_queue(key));
            if matches!(definition, Definition::Vhost { .. }) && !latest.contains_key(&unrouted) {
                self.furnish(key, |identity| latest.contains_key(&identity));
                self.remark(format!("the standard exchanges of {what} are lost, and are made again"));
            }
            let stands = |key| self.standing.contains_key(&key);
            match definition {
                Definition::Vhost { metadata, .. } if is_replaced => {
                    let name = self.unused_vhost_name(&format!("{RECOVERED}-{key}"));
                    self.define(key, Definition::Vhost { name: name.as_bytes(), metadata });
                    self.remark(format!("the deletion of an earlier {what} is lost; that one is renamed '{name}'"));
                    self.vhosts.insert(key, name);
                    continue;
                }
                _ if is_replaced => {
                    self.undefine(key, format!("the deletion of an earlier {what} is lost; the later one stands"));
                    continue;
                }
                Definition::Binding { source, destination, .. } if !(stands(source) && stands(destination)) => {
                    self.undefine(key, format!("{what} has lost its exchange or its queue, and is dropped"));
                    continue;
                }
                Definition::Permission { user, .. } if !stands(user) => {
                    self.undefine(key, "the permissions of a user who is lost are dropped".into());
                    continue;
                }
                Definition::Exchange { vhost, .. }
                | Definition::Queue { vhost, .. }
                | Definition::Orphans { vhost, .. }
                | Definition::Permission { vhost, .. }
                | Definition::Policy { vhost, .. }
                    if !self.vhosts.contains_key(&vhost) =>
                {
                    let wanted =
                        if vhost == DEFAULT_VHOST_KEY { DEFAULT_VHOST.into() } else { format!("{RECOVERED}-{vhost}") };
                    let name = self.make_vhost(vhost, &wanted, |identity| latest.contains_key(&identity));
                    self.remark(format!("the definition of a virtual host is lost; what it held is in '{name}'"));
                }
                _ => {}
            }
            let mut key = key;
            // It must come after the unrouted queue, which may just have been made.
            if matches!(definition, Definition::Orphans { vhost, .. } if self.new_vhosts.contains(&vhost)) {
                self.assessment.amendments.push(Amendment::Undefine { key });
                key = self.new_key();
                self.define(key, definition);
            }
            self.standing.insert(key, definition);
        }
        for (key, value) in self.report.glimpsed.iter().filter(|(key, _)| !readable.contains_key(key)) {
            let what = Definition::read(value).map_or_else(|_| format!("definition {key}"), describe);
            self.remark(format!("the damaged records seem to have defined {what}; if it is wanted, declare it again"));
        }
    }

    /// With all that a virtual host starts with, but for what `exists`. Returns its name.
    pub(super) fn make_vhost(
        &mut self,
        vhost: u64,
        wanted: &str,
        exists: impl Fn(Identity<'static>) -> bool,
    ) -> String {
        let name = self.unused_vhost_name(wanted);
        self.define(vhost, Definition::Vhost { name: name.as_bytes(), metadata: Table::default() });
        self.furnish(vhost, exists);
        self.vhosts.insert(vhost, name.clone());
        name
    }

    fn furnish(&mut self, vhost: u64, exists: impl Fn(Identity<'static>) -> bool) {
        let arguments = Table::default();
        let exchanges = STANDARD_EXCHANGES.map(|(name, kind, internal)| {
            let (name, kind) = (name.as_bytes(), kind.as_bytes());
            Definition::Exchange { vhost, name, kind, auto_delete: false, internal, arguments }
        });
        let unrouted = unrouted_queue(vhost);
        for definition in exchanges.into_iter().chain([unrouted]).filter(|&definition| !exists(identity(definition))) {
            let key = self.new_key();
            self.define(key, definition);
        }
        self.new_vhosts.push(vhost);
    }

    fn unused_vhost_name(&self, wanted: &str) -> String {
        let mut name = String::from(wanted);
        while self.vhosts.values().any(|taken| *taken == name) {
            name += "-again";
        }
        name
    }

    /// Somebody must be able to reach what the repair has made.
    pub(super) fn check_access(&mut self) {
        let is_administrator = |definition: &Definition| {
            matches!(definition, Definition::User { name, tags, .. }
                if *name != DESK_USER.as_bytes() && tags.split(',').any(|tag| tag == "administrator"))
        };
        let users: Vec<u64> =
            self.standing.iter().filter(|(_, it)| is_administrator(it)).map(|(&key, _)| key).collect();
        let identities: BTreeSet<_> = self.standing.values().map(|&definition| identity(definition)).collect();
        for (user, vhost) in
            self.new_vhosts.clone().into_iter().flat_map(|vhost| users.iter().map(move |&it| (it, vhost)))
        {
            let permission = Definition::Permission { user, vhost, configure: ".*", write: ".*", read: ".*" };
            if !identities.contains(&identity(permission)) {
                let key = self.new_key();
                self.define(key, permission);
            }
        }
        if users.is_empty() && !self.vhosts.is_empty() {
            self.remark("no administrator is left; start with RESTANTE_ADMIN_USER and RESTANTE_ADMIN_PASSWORD".into());
        }
    }
}
