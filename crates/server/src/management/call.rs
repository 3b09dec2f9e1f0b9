//! One request: who makes it, what its path and query say, and its way to the broker.

use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{ConnectInfo, FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante_amqp::ReplyCode;
use restante_broker::{Broker, Caller, Name, Scope, Shown, limits};
use restante_input::visitor::{self, Visitor};
use serde::Deserialize;

use super::Node;
use super::failure::{Failure, Reply};
use super::fields::short_name;

/// What a user's tags allow. Each includes `Management`, and `Administrator` includes all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

/// The parameters of all routes.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Segments {
    vhost: Option<String>,
    name: Option<String>,
    user: Option<String>,
    source: Option<String>,
    kind: Option<String>,
    properties: String,
}

/// A request by a user who has signed in, and has at least [`Role::Management`].
pub struct Call {
    pub(super) node: Arc<Node>,
    pub visitor: Name,
    pub tags: Vec<String>,
    /// The names in the path. Those that its route lacks are empty.
    pub vhost: Name,
    pub name: Name,
    pub user: Name,
    pub source: Name,
    pub kind: Name,
    pub properties: String,
    query: Vec<(String, String)>,
}

impl FromRequestParts<Arc<Node>> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Reply<Self> {
        if visitor::is_forged(parts) {
            return Err(Failure::forbidden("a page of another site may change nothing here"));
        }
        let (visitor, tags) = sign_in(parts, node).await?;
        let path = Path::<Segments>::from_request_parts(parts, node).await;
        let Path(path) = path.map_err(|rejection| Failure::bad_request(rejection.body_text()))?;
        let query = Query::try_from_uri(&parts.uri);
        let Query(query) = query.map_err(|rejection| Failure::bad_request(rejection.body_text()))?;
        let name = |segment: Option<String>| match segment.as_deref() {
            None => Ok(Name::default()),
            Some("") => Err(Failure::not_found()),
            Some(segment) => short_name(segment).map_err(Failure::bad_request),
        };
        let call = Self {
            node: node.clone(),
            visitor,
            tags,
            vhost: name(path.vhost)?,
            name: name(path.name)?,
            user: name(path.user)?,
            source: name(path.source)?,
            kind: name(path.kind)?,
            properties: path.properties,
            query,
        };
        call.require(Role::Management)?;
        Ok(call)
    }
}

async fn sign_in(parts: &Parts, node: &Node) -> Reply<(Name, Vec<String>)> {
    let (user, password) = basic_credentials(&parts.headers).ok_or_else(Failure::bad_credentials)?;
    let remote = parts.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0.ip().to_canonical());
    let (name, from_loopback) = (user.clone(), Visitor::of(parts).is_local());
    match node.broker.read(move |broker| broker.sign_in(&name, &password, from_loopback).map(<[_]>::to_vec)).await? {
        Ok(tags) => Ok((user, tags)),
        Err(why) => {
            let remote = remote.map_or("an unknown address".into(), |remote| remote.to_string());
            let proxy = if Visitor::of(parts) == Visitor::Proxied { "behind a proxy at " } else { "" };
            tracing::warn!("refusing user '{}' from {proxy}{remote} over HTTP: {why}", Shown(&user));
            tokio::time::sleep(Duration::from_millis(limits::FAILED_SIGN_IN_MS)).await;
            Err(Failure::bad_credentials())
        }
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(Name, Vec<u8>)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let colon = decoded.iter().position(|&byte| byte == b':')?;
    Some((Name::from(&decoded[..colon]), decoded[colon + 1..].into()))
}

impl Call {
    pub fn has(&self, role: Role) -> bool {
        self.tags.iter().any(|tag| match tag.as_str() {
            "administrator" => true,
            "monitoring" => matches!(role, Role::Monitoring | Role::Management),
            "policymaker" => matches!(role, Role::Policymaker | Role::Management),
            "management" => role == Role::Management,
            _ => false,
        })
    }

    pub fn require(&self, role: Role) -> Reply<()> {
        let name = ["management", "policymaker", "monitor", "administrator"][role as usize];
        if self.has(role) { Ok(()) } else { Err(Failure::forbidden(format!("Not {name} user"))) }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// `expected` says what the parameter must be.
    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Reply<Option<T>> {
        let parse = |text: &str| text.parse().map_err(|_| Failure::bad_request(format!("{name}: expected {expected}")));
        self.parameter(name).map(parse).transpose()
    }

    /// A number from 1 to `most`.
    pub fn count(&self, name: &str, default: usize, most: usize) -> Reply<usize> {
        let count = self.parameter(name).map_or(Some(default), |text| text.parse().ok());
        let count = count.filter(|count| (1..=most).contains(count));
        count.ok_or_else(|| Failure::bad_request(format!("{name}: expected a number from 1 to {most}")))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name) == Some("true")
    }

    /// Finds the path's virtual host, or else all. A visitor without the role `sees_all` needs permissions there.
    pub fn scope(&self, sees_all: Role) -> impl Fn(&Broker) -> Reply<Scope> + Clone + use<> {
        let vhost = Some(self.vhost.clone()).filter(|vhost| !vhost.is_empty());
        let user = (!self.has(sees_all)).then(|| self.visitor.clone());
        move |broker| {
            broker.scope(vhost.as_deref(), user.as_deref()).map_err(|error| match error.code {
                ReplyCode::NotFound => Failure::not_found(),
                _ => Failure::forbidden("User not authorised to access virtual host"),
            })
        }
    }

    /// Looks at what [`Self::scope`] covers.
    pub async fn read<T: Send + 'static>(
        &self,
        sees_all: Role,
        look: impl FnOnce(&Broker, &Scope) -> T + Send + 'static,
    ) -> Reply<T> {
        let scope = self.scope(sees_all);
        self.node.broker.read(move |broker| Ok(look(broker, &scope(broker)?))).await?
    }

    /// Acts in the path's virtual host with the visitor's permissions, and returns once that is on disk.
    pub async fn act<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Broker, &Caller, &Scope) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let (user, vhost, scope) = (self.visitor.clone(), self.vhost.clone(), self.scope(Role::Administrator));
        let act = move |broker: &mut Broker| {
            let (scope, caller) = (scope(broker)?, broker.caller(&user, &vhost)?);
            change(broker, &caller, &scope)
        };
        self.node.broker.write(act).await?
    }
}
