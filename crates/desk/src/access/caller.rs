//! Who is calling.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use restante_amqp::client::{self, Connection};
use restante_ledger::{Act, Actor};

use super::rights::{Permission, Rights};
use crate::link::{Api, Broker, Credentials};

/// A person or a script, with the rights that they had a few seconds ago at most.
#[derive(Clone)]
pub struct Caller(pub(super) Option<Arc<Account>>);

pub(super) struct Account {
    name: String,
    credentials: Credentials,
    pub tags: Vec<String>,
    /// By virtual host.
    pub rights: BTreeMap<String, Rights>,
}

impl Caller {
    /// Whoever holds the token in the data directory. They could as well read the desk's own password.
    pub fn owner() -> Self {
        Self(None)
    }

    pub(super) fn new(name: String, credentials: Credentials, tags: Vec<String>, permissions: Vec<Permission>) -> Self {
        let rights = permissions.into_iter().map(|permission| (permission.vhost.clone(), permission.into()));
        Self(Some(Arc::new(Account { name, credentials, tags, rights: rights.collect() })))
    }

    /// Who it is in the audit trail, in replays and in histories. No other caller has the same.
    pub fn actor(&self) -> String {
        self.0.as_ref().map_or(Actor::Owner, |account| Actor::User(&account.name)).to_string()
    }

    pub(crate) fn act(&self, action: &'static str, subject: String) -> Act {
        Act { user: self.actor(), action, subject }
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
}

impl fmt::Debug for Caller {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Caller").field(&self.name()).finish()
    }
}
