//! Users, and what each may do in which virtual host.

mod change;
mod desk;
mod password;
mod rights;

use std::collections::BTreeMap;
use std::rc::Rc;

pub use change::{PermissionSpec, UserSpec, check_tags};
pub use desk::{DESK_USER, check_not_desk};
pub use password::{Algorithm, Password};
pub use rights::{Access, Caller, Rights};

use crate::broker::Broker;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};
use crate::topology::VhostId;

/// Everyone knows this user's password, so it works only from the machine itself.
const LOOPBACK_USER: &[u8] = b"guest";

pub struct User {
    pub key: u64,
    pub password: Password,
    pub tags: Vec<String>,
    pub permissions: BTreeMap<VhostId, Permission>,
}

pub struct Permission {
    pub key: u64,
    pub rights: Rc<Rights>,
}

#[derive(Default)]
pub struct Accounts {
    pub users: BTreeMap<Name, User>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignInError {
    #[error("invalid credentials")]
    Credentials,
    #[error("user 'guest' can only connect via localhost")]
    NotLoopback,
}

impl Accounts {
    pub fn add_user(&mut self, key: u64, name: Name, password: Password, tags: Vec<String>) {
        let permissions = self.users.remove(&name).map(|user| user.permissions).unwrap_or_default();
        self.users.insert(name, User { key, password, tags, permissions });
    }
}

impl Broker {
    /// Checks a password, and returns the user's tags.
    pub fn sign_in(&self, user: &[u8], password: &[u8], from_loopback: bool) -> Result<&[String], SignInError> {
        let found = self.user_for_sign_in(user, from_loopback)?;
        if found.password.matches(password) { Ok(&found.tags) } else { Err(SignInError::Credentials) }
    }

    /// This is all there is to check of a user whom a certificate has vouched for.
    pub(crate) fn user_for_sign_in(&self, user: &[u8], from_loopback: bool) -> Result<&User, SignInError> {
        if user == LOOPBACK_USER && !from_loopback {
            return Err(SignInError::NotLoopback);
        }
        self.accounts.users.get(user).ok_or(SignInError::Credentials)
    }

    /// Whether any account may be used from another machine.
    pub fn has_remote_user(&self) -> bool {
        self.accounts.users.keys().any(|name| **name != *LOOPBACK_USER && **name != *DESK_USER.as_bytes())
    }

    /// A user's standing in a virtual host.
    pub fn caller(&self, user: &[u8], vhost: &[u8]) -> Result<Caller, Error> {
        let id = *self
            .topology
            .vhost_names
            .get(vhost)
            .ok_or_else(|| refusal!(NotAllowed, "vhost {} not found", Shown(vhost)))?;
        let found = self.accounts.users.get(user).and_then(|user| Some((user, user.permissions.get(&id)?)));
        let (account, permission) = found.ok_or_else(|| {
            refusal!(NotAllowed, "access to vhost '{}' refused for user '{}'", Shown(vhost), Shown(user))
        })?;
        Ok(Caller {
            user: user.into(),
            vhost: id,
            vhost_name: vhost.into(),
            rights: permission.rights.clone(),
            may_impersonate: account.tags.iter().any(|tag| tag == "impersonator"),
            connection: None,
        })
    }
}
