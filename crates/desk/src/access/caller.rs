//! Who is calling.

use std::fmt;
use std::sync::Arc;

use restante_amqp::client::{self, Connection};
use restante_analysis::Settings;
use restante_analysis::role::Scope;
use restante_ledger::{Act, Actor};

use super::person::Person;
use crate::link::{Api, Broker, Credentials};

/// A person or a script, with the rights that they had a few seconds ago at most.
#[derive(Clone)]
pub struct Caller {
    pub(super) person: Arc<Person>,
    /// Only a broker's user who has given their password has them.
    pub(super) credentials: Option<Arc<Credentials>>,
    pub(super) roles: Arc<[Scope]>,
    /// What the person may do counts only within its scope.
    pub(super) token: Option<Arc<UsedToken>>,
}

pub(super) struct UsedToken {
    pub name: String,
    pub hash: String,
    pub scope: Scope,
}

/// The account with which something is done on the broker: the caller's own, or else the desk's.
#[derive(Clone, Copy)]
pub(crate) struct Acting<'a>(pub Option<&'a Credentials>);

impl Caller {
    /// Whoever holds the token in the data directory.
    pub fn owner() -> Self {
        Self { person: Arc::new(Person::Owner), credentials: None, roles: Arc::new([]), token: None }
    }

    pub(super) fn new(person: Arc<Person>, settings: &Settings) -> Self {
        let issuer = settings.oidc.as_ref().map(|oidc| oidc.issuer.as_str());
        let roles =
            settings.roles.iter().filter(|role| person.has(role, issuer)).map(|role| role.scope.clone()).collect();
        Self { person, credentials: None, roles, token: None }
    }

    /// Who it is in the audit trail, in replays and in histories. No other caller has the same.
    pub fn actor(&self) -> String {
        let person = self.person.actor().to_string();
        match &self.token {
            Some(token) => Actor::Token { name: &token.name, maker: &person }.to_string(),
            None => person,
        }
    }

    pub(crate) fn act(&self, action: &'static str, subject: String) -> Act {
        Act::new(self.actor(), action, subject)
    }

    /// For people. A broker's user may have the owner's, so compare [`Self::actor`] instead.
    pub fn name(&self) -> &str {
        self.token.as_ref().map_or(self.person.name(), |token| &token.name)
    }

    /// Their own account if `is_enough`, so that the broker checks too. Whoever calls this has checked their right.
    pub(super) fn own_account_if(&self, is_enough: bool) -> Acting<'_> {
        Acting(self.credentials.as_deref().filter(|_| is_enough))
    }
}

impl Acting<'_> {
    pub fn api(self, broker: &Broker) -> Api {
        self.0.map_or_else(|| broker.api(), |credentials| broker.api_as(credentials))
    }

    pub async fn connect(self, broker: &Broker, vhost: &str, name: &str) -> Result<Connection, client::Error> {
        match self.0 {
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
