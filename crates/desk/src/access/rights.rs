//! What a caller may do. Every right is checked here, and every refusal is worded here.

use restante_amqp::pattern::Expression;
use restante_analysis::{CauseKey, Settings};
use serde::Deserialize;

use super::Caller;
use crate::{Error, Result};

/// The name under which permissions know the default exchange.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// As the management API gives it.
#[derive(Deserialize)]
pub(super) struct Permission {
    pub vhost: String,
    configure: String,
    write: String,
    read: String,
}

/// `None` allows nothing: the pattern is empty, or only the broker can read it.
pub(super) struct Rights {
    configure: Option<Expression>,
    write: Option<Expression>,
    read: Option<Expression>,
}

impl From<Permission> for Rights {
    fn from(Permission { configure, write, read, .. }: Permission) -> Self {
        let compile = |source: &str| Expression::new(source).ok().filter(|_| !source.is_empty());
        Self { configure: compile(&configure), write: compile(&write), read: compile(&read) }
    }
}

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
    pub fn is_administrator(&self) -> bool {
        self.has_tag("administrator")
    }

    /// Whether the caller may see a virtual host's topology and figures. As on RabbitMQ, an administrator sees those of
    /// all, and needs permissions for their messages like anyone else.
    pub fn may_enter(&self, vhost: &str) -> bool {
        self.is_administrator() || self.0.as_ref().is_some_and(|account| account.rights.contains_key(vhost))
    }

    /// `name` is a queue's or an exchange's. The empty one is the default exchange.
    pub fn may_read(&self, vhost: &str, name: &str) -> bool {
        self.may(Right::Read, vhost, name)
    }

    pub fn may_write(&self, vhost: &str, name: &str) -> bool {
        self.may(Right::Write, vhost, name)
    }

    pub(crate) fn may_read_letters(&self, cause: &CauseKey) -> bool {
        self.may_read(&cause.vhost, cause.guard())
    }

    /// A queue or an exchange in a topology. That shows no message, so an administrator sees all of it.
    pub(crate) fn may_see_in_topology(&self, vhost: &str, name: &str) -> bool {
        self.is_administrator() || self.may_read(vhost, name)
    }

    /// A problem or an alert, which is about a queue, a virtual host or the whole desk.
    pub(crate) fn may_hear_of(&self, vhost: Option<&str>, queue: Option<&str>) -> bool {
        vhost.is_none_or(|vhost| queue.map_or(self.may_enter(vhost), |queue| self.may_read(vhost, queue)))
    }

    fn may(&self, right: Right, vhost: &str, name: &str) -> bool {
        let name = if name.is_empty() { DEFAULT_EXCHANGE } else { name };
        self.0.as_ref().is_none_or(|account| {
            let pattern = account.rights.get(vhost).and_then(|rights| match right {
                Right::Configure => rights.configure.as_ref(),
                Right::Write => rights.write.as_ref(),
                Right::Read => rights.read.as_ref(),
            });
            pattern.is_some_and(|pattern| pattern.is_found_in(name))
        })
    }

    fn has_tag(&self, wanted: &str) -> bool {
        self.0.as_ref().is_none_or(|account| account.tags.iter().any(|tag| tag == wanted))
    }

    /// Whose changes and replays it may see. `None` is everyone's.
    pub(crate) fn sees_acts_of(&self) -> Option<String> {
        (!self.is_administrator()).then(|| self.actor())
    }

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

    /// The virtual host that is named, or else the home, if the desk serves it and the caller may enter.
    pub(crate) fn enter<'a>(&self, settings: &'a Settings, vhost: Option<&'a str>) -> Result<&'a str> {
        let vhost = settings.vhost_or_home(vhost);
        self.require_entry(vhost)?;
        require_served(settings, vhost).map(|()| vhost)
    }

    /// Needed to change a queue's letters, and to send letters to it.
    pub(crate) fn require_write_to_queue(&self, vhost: &str, queue: &str) -> Result<()> {
        self.require(Right::Write, vhost, "queue", queue)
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

pub fn require_served(settings: &Settings, vhost: &str) -> Result<()> {
    if settings.serves(vhost) {
        return Ok(());
    }
    Err(Error::NotFound(format!("the desk does not serve virtual host '{vhost}'; add it to vhosts in [desk]")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Credentials;

    fn caller(tag: &str, [configure, write, read]: [&str; 3]) -> Caller {
        let credentials = Credentials { user: "ann".into(), password: "secret".into() };
        let permission =
            Permission { vhost: "shop".into(), configure: configure.into(), write: write.into(), read: read.into() };
        Caller::new("ann".into(), credentials, vec![tag.into()], vec![permission])
    }

    #[test]
    fn patterns_mean_what_they_do_on_rabbitmq() {
        let ann = caller("management", ["", r"^amq\.default$", r"^(?!secret)\w+ders"]);
        assert!(ann.may_read("shop", "orders.dead") && !ann.may_read("shop", "secret_orders"));
        assert!(ann.may_write("shop", "") && !ann.may_write("shop", "orders"));
        assert!(!ann.may(Right::Configure, "shop", "orders") && !ann.may(Right::Configure, "shop", ""));
        assert!(ann.may_enter("shop") && !ann.may_enter("bank") && !ann.may_read("bank", "orders"));
        assert!(ann.require_tag(Tag::Policymaker, "protect").is_err());
    }

    #[test]
    fn a_pattern_that_cannot_be_read_allows_nothing() {
        assert!(!caller("management", ["(", "(", "("]).may_read("shop", "("));
    }

    #[test]
    fn an_administrator_sees_every_vhost_but_not_its_messages() {
        let root = caller("administrator", [".*"; 3]);
        assert!(
            root.require_tag(Tag::Policymaker, "protect").is_ok()
                && root.may_enter("bank")
                && !root.may_read("bank", "payments")
        );
        assert!(Caller::owner().is_administrator() && Caller::owner().may_write("bank", "payments"));
    }
}
