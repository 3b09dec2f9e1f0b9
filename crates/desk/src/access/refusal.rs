//! What a request needs, and how a caller is told that they lack it.

use super::{Caller, DEFAULT_EXCHANGE};
use crate::{Desk, Error, Result};

/// A user's tags on the broker. `administrator` includes the others.
#[derive(Clone, Copy)]
pub enum Tag {
    Administrator,
    Monitoring,
    Policymaker,
}

/// The permissions on a queue or an exchange.
#[derive(Clone, Copy)]
pub enum Right {
    Configure,
    Write,
    Read,
}

impl Caller {
    /// `action` completes "which is needed to".
    pub fn require_tag(&self, tag: Tag, action: &str) -> Result<()> {
        let tag = match tag {
            Tag::Administrator => "administrator",
            Tag::Monitoring => "monitoring",
            Tag::Policymaker => "policymaker",
        };
        if self.is_administrator() || self.has_tag(tag) {
            return Ok(());
        }
        Err(Error::Forbidden(format!("user '{}' lacks the `{tag}` tag, which is needed to {action}", self.name())))
    }

    pub(crate) fn require_entry(&self, vhost: &str) -> Result<()> {
        if self.may_enter(vhost) {
            return Ok(());
        }
        Err(Error::Forbidden(format!("user '{}' has no permissions in virtual host '{vhost}'", self.name())))
    }

    /// `kind` is `queue` or `exchange`.
    pub(crate) fn require(&self, right: Right, vhost: &str, kind: &str, name: &str) -> Result<()> {
        if self.may(right, vhost, name) {
            return Ok(());
        }
        let name = if name.is_empty() { DEFAULT_EXCHANGE } else { name };
        Err(self.lacks(right, vhost, &format!("{kind} '{name}'")))
    }

    pub(crate) fn lacks(&self, right: Right, vhost: &str, object: &str) -> Error {
        let right = match right {
            Right::Configure => "configure",
            Right::Write => "write",
            Right::Read => "read",
        };
        let user = self.name();
        Error::Forbidden(format!("user '{user}' lacks {right} permission on {object} in virtual host '{vhost}'"))
    }
}

impl Desk {
    pub(crate) fn require_served(&self, vhost: &str) -> Result<()> {
        if self.settings().serves(vhost) {
            return Ok(());
        }
        Err(Error::NotFound(format!("the desk does not serve virtual host '{vhost}'; add it to vhosts in [desk]")))
    }

    /// The virtual host that is named, or else the home, if the desk serves it and the caller may enter.
    pub(crate) fn entered<'a>(&'a self, caller: &Caller, vhost: Option<&'a str>) -> Result<&'a str> {
        let vhost = self.settings().vhost_or_home(vhost);
        caller.require_entry(vhost)?;
        self.require_served(vhost).map(|()| vhost)
    }
}
