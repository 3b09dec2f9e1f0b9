//! Whom a caller stands for, and what the broker or the provider has said about them.

use std::collections::BTreeMap;

use restante_amqp::pattern::Expression;
use restante_analysis::role::Role;
use restante_ledger::Actor;
use serde::{Deserialize, Serialize, Serializer};

/// The ledger stores it as JSON with sessions, tokens and replays. It holds no secret.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Person {
    /// Whoever holds the token in the data directory. They could as well read the desk's own password.
    Owner,
    User(User),
    Member(Member),
}

/// Someone who has signed in at the OpenID Connect provider.
#[derive(Serialize, Deserialize)]
pub struct Member {
    pub issuer: String,
    pub subject: String,
    /// For people.
    pub name: String,
    /// The names that a role's `users` can give.
    pub known_as: Vec<String>,
    pub groups: Vec<String>,
}

/// An account on the broker.
#[derive(Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub tags: Vec<String>,
    /// Whether the broker had them in its own list, as it has no user of LDAP or OAuth 2.
    pub is_listed: bool,
    /// By virtual host.
    pub permissions: BTreeMap<String, Permission>,
}

/// As the management API gives it.
#[derive(Serialize, Deserialize)]
pub struct Permission {
    pub vhost: String,
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

/// It allows nothing if it is empty, or if only the broker can read it.
#[derive(Deserialize)]
#[serde(from = "String")]
pub struct Pattern(String, Option<Expression>);

impl Person {
    pub fn name(&self) -> &str {
        match self {
            Self::Owner => "owner",
            Self::User(User { name, .. }) | Self::Member(Member { name, .. }) => name,
        }
    }

    pub fn actor(&self) -> Actor<'_> {
        match self {
            Self::Owner => Actor::Owner,
            Self::User(user) => Actor::User(&user.name),
            Self::Member(Member { name, subject, .. }) => Actor::Member { name, subject },
        }
    }

    /// Whose sessions and tokens they are. It stays the same when a name at the provider changes.
    pub fn holder(&self) -> String {
        match self {
            Self::Member(Member { issuer, subject, .. }) => format!("(oidc) {issuer} {subject:?}"),
            _ => self.actor().to_string(),
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn has(&self, role: &Role, issuer: Option<&str>) -> bool {
        let (names, groups) = match self {
            Self::User(user) => (std::slice::from_ref(&user.name), &user.tags),
            Self::Member(member) if issuer == Some(member.issuer.as_str()) => {
                (member.known_as.as_slice(), &member.groups)
            }
            Self::Owner | Self::Member(_) => return false,
        };
        names.iter().any(|name| role.users.contains(name)) || groups.iter().any(|group| role.groups.contains(group))
    }
}

pub fn by_vhost(permissions: Vec<Permission>) -> BTreeMap<String, Permission> {
    permissions.into_iter().map(|permission| (permission.vhost.clone(), permission)).collect()
}

impl Pattern {
    /// False for the usual ways to write that it allows nothing.
    pub fn allows_any(&self) -> bool {
        self.1.is_some() && self.0 != "^$"
    }

    pub fn allows(&self, name: &str) -> bool {
        self.1.as_ref().is_some_and(|expression| expression.is_found_in(name))
    }
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        let expression = Expression::new(&source).ok().filter(|_| !source.is_empty());
        Self(source, expression)
    }
}

impl Serialize for Pattern {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
