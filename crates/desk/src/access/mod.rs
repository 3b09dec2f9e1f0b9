//! Who is calling, and what the broker lets them do. `docs/rights.md` describes it for users.

mod refusal;
mod sign_in;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use refusal::{Right, Tag};
use restante_amqp::client::{self, Connection};
use restante_amqp::pattern::Expression;
use restante_ledger::Actor;
use serde::Deserialize;
pub use sign_in::{SignIn, SignInError};

use crate::link::{Api, Broker, Credentials};

/// The name under which permissions know the default exchange.
const DEFAULT_EXCHANGE: &str = "amq.default";

/// A person or a script, with the rights that they had a few seconds ago at most.
#[derive(Clone)]
pub struct Caller(Option<Arc<Account>>);

struct Account {
    name: String,
    credentials: Credentials,
    tags: Vec<String>,
    /// By virtual host.
    rights: BTreeMap<String, Rights>,
}

/// As the management API gives it.
#[derive(Deserialize)]
struct Permission {
    vhost: String,
    configure: String,
    write: String,
    read: String,
}

/// `None` allows nothing: the pattern is empty, or only the broker can read it.
struct Rights {
    configure: Option<Expression>,
    write: Option<Expression>,
    read: Option<Expression>,
}

impl Caller {
    /// Whoever holds the token in the data directory. They could as well read the desk's own password.
    pub fn owner() -> Self {
        Self(None)
    }

    fn new(name: String, credentials: Credentials, tags: Vec<String>, permissions: Vec<Permission>) -> Self {
        let compile = |source: &str| Expression::new(source).ok().filter(|_| !source.is_empty());
        let rights = permissions.into_iter().map(|Permission { vhost, configure, write, read }| {
            (vhost, Rights { configure: compile(&configure), write: compile(&write), read: compile(&read) })
        });
        Self(Some(Arc::new(Account { name, credentials, tags, rights: rights.collect() })))
    }

    /// Who it is in the audit trail, in replays and in histories. No other caller has the same.
    pub fn actor(&self) -> String {
        self.0.as_ref().map_or(Actor::Owner, |account| Actor::User(&account.name)).to_string()
    }

    /// For people. A broker's user may have the owner's, so compare [`Self::actor`] instead.
    pub fn name(&self) -> &str {
        self.0.as_ref().map_or("owner", |account| &account.name)
    }

    /// The owner has none, and acts through the desk's account.
    pub(crate) fn credentials(&self) -> Option<&Credentials> {
        self.0.as_ref().map(|account| &account.credentials)
    }

    /// The management API, on this caller's behalf.
    pub(crate) fn api(&self, broker: &Broker) -> Api {
        self.credentials().map_or_else(|| broker.api(), |credentials| broker.api_as(credentials))
    }

    /// A connection on this caller's behalf.
    pub(crate) async fn connect(&self, broker: &Broker, vhost: &str, name: &str) -> Result<Connection, client::Error> {
        match self.credentials() {
            Some(credentials) => broker.connect_as(credentials, vhost, name).await,
            None => broker.connect(vhost, name).await,
        }
    }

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
}

impl fmt::Debug for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Caller").field(&self.name()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
