//! Adding, changing and deleting users and permissions, with effect on the connections that are open.

use std::rc::Rc;

use super::{Access, Caller, Password, Permission, Rights, check_not_desk};
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};
use crate::topology::VhostId;

#[derive(Clone)]
pub struct UserSpec {
    pub name: Name,
    pub password: Password,
    pub tags: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct PermissionSpec {
    pub user: Name,
    pub vhost: Name,
    pub configure: String,
    pub write: String,
    pub read: String,
}

impl PermissionSpec {
    pub(crate) fn compile(&self) -> Result<Rights, Error> {
        Rights::new(&self.configure, &self.write, &self.read)
    }
}

/// They are stored joined by commas.
pub fn check_tags(tags: &[String]) -> Result<(), Error> {
    if tags.len() > limits::TAGS || tags.iter().any(|tag| !(1..=255).contains(&tag.len()) || tag.contains(',')) {
        let most = limits::TAGS;
        return Err(refusal!(PreconditionFailed, "expected at most {most} tags of 1 to 255 bytes, without commas"));
    }
    Ok(())
}

impl Broker {
    /// Adds a user, or replaces the password and tags of one. Returns whether the user is new.
    pub fn put_user(&mut self, UserSpec { name, password, tags }: UserSpec) -> Result<bool, Error> {
        check_not_desk(&name)?;
        check_tags(&tags)?;
        let is_new = !self.has_user(&name);
        self.store_user(&name, password, tags);
        Ok(is_new)
    }

    /// Closes the user's connections too. Returns whether there was such a user.
    pub fn delete_user(&mut self, name: &[u8]) -> Result<bool, Error> {
        check_not_desk(name)?;
        let Some(user) = self.accounts.users.remove(name) else { return Ok(false) };
        for key in user.permissions.values().map(|permission| permission.key).chain([user.key]) {
            self.catalog.undefine(&mut self.store, key);
        }
        let error = refusal!(ConnectionForced, "user '{}' is deleted", Shown(name));
        self.close_connections(&error, |connection| *connection.user == *name);
        Ok(true)
    }

    /// Returns whether the user had no permissions there before.
    pub fn put_permission(&mut self, spec: &PermissionSpec) -> Result<bool, Error> {
        check_not_desk(&spec.user)?;
        let found = self.accounts.users.get(&spec.user).zip(self.topology.find_vhost(&spec.vhost).ok());
        let (user, vhost) = found.ok_or_else(|| refusal!(PreconditionFailed, "vhost_or_user_not_found"))?;
        let is_new = !user.permissions.contains_key(&vhost);
        self.store_permission(&spec.user, vhost, spec.compile()?);
        Ok(is_new)
    }

    /// The user's connections there stay open, and may do nothing more. Returns whether there was such a permission.
    pub fn delete_permission(&mut self, user: &[u8], vhost: &[u8]) -> Result<bool, Error> {
        check_not_desk(user)?;
        let vhost = self.topology.find_vhost(vhost).ok();
        let removed = self.accounts.users.get_mut(user).and_then(|user| user.permissions.remove(&vhost?));
        let Some(permission) = removed else { return Ok(false) };
        self.catalog.undefine(&mut self.store, permission.key);
        self.renew_callers(user);
        Ok(true)
    }

    pub(crate) fn store_user(&mut self, name: &Name, password: Password, tags: Vec<String>) {
        let key = self.accounts.users.get(name).map_or_else(|| self.store.new_key(), |user| user.key);
        let (algorithm, hash) = (password.algorithm.name(), &password.hash);
        self.catalog.define(&mut self.store, key, Definition::User { name, algorithm, hash, tags: &tags.join(",") });
        self.accounts.add_user(key, name.clone(), password, tags);
        self.renew_callers(name);
    }

    /// Sets the rights of a user who exists.
    pub(crate) fn store_permission(&mut self, name: &Name, vhost: VhostId, rights: Rights) {
        let Some(user) = self.accounts.users.get_mut(name) else { return };
        let key = user.permissions.get(&vhost).map_or_else(|| self.store.new_key(), |permission| permission.key);
        let [configure, write, read] = Access::ALL.map(|access| rights.source(access));
        let vhost_key = self.topology.vhosts[vhost].key;
        let definition = Definition::Permission { user: user.key, vhost: vhost_key, configure, write, read };
        self.catalog.define(&mut self.store, key, definition);
        user.permissions.insert(vhost, Permission { key, rights: rights.into() });
        self.renew_callers(name);
    }

    /// Gives the user's open connections and channels the rights and tags of this moment.
    fn renew_callers(&mut self, user: &[u8]) {
        let callers = self.sessions.connections.values().filter_map(|connection| connection.caller());
        for old in callers.filter(|caller| *caller.user == *user).cloned().collect::<Vec<_>>() {
            let new = match self.caller(user, &old.vhost_name) {
                Ok(caller) => Caller { connection: old.connection, ..caller },
                Err(_) => Caller { rights: Rights::nothing().into(), ..Caller::clone(&old) },
            };
            self.sessions.replace_caller(&Rc::new(new));
        }
    }
}
