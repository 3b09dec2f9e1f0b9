//! Policies and operator policies.

use std::borrow::Cow;
use std::cmp::Ordering;

use axum::body::Body;
use axum::http::StatusCode;
use restante_broker::{Broker, Name, PolicyKind, PolicySpec};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::call::{Call, Role};
use super::failure::{Failure, Reply, created, deleted};
use super::fields;
use super::lists::Row;
use super::object::Object;
use super::tables::Arguments;

#[derive(Deserialize)]
pub struct PolicyFields {
    pattern: String,
    definition: Arguments,
    #[serde(default, deserialize_with = "whole_number")]
    priority: i64,
    #[serde(rename = "apply-to")]
    apply_to: Option<String>,
}

/// `1.0` is 1.
fn whole_number<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    let number = serde_json::Number::deserialize(from)?;
    let whole = number.as_f64().filter(|float| float.fract() == 0.0).map(|float| float as i64);
    number.as_i64().or(whole).ok_or_else(|| D::Error::custom(format_args!("expected a whole number, got {number}")))
}

impl PolicyFields {
    pub fn define(self, vhost: Name, name: Name, kind: PolicyKind) -> PolicySpec {
        let Self { pattern, definition: Arguments(definition), priority, apply_to } = self;
        PolicySpec { vhost, name, kind, pattern, apply_to: apply_to.unwrap_or("all".into()), priority, definition }
    }
}

pub fn write_terms(policy: &PolicySpec, object: &mut Object) {
    object.put("pattern", &policy.pattern).put("apply-to", &policy.apply_to);
    object.table("definition", &policy.definition).put("priority", policy.priority);
}

impl Row for PolicySpec {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.name)
    }

    fn order(&self, other: &Self) -> Ordering {
        (self.priority, &self.vhost, &self.name).cmp(&(other.priority, &other.vhost, &other.name))
    }

    fn write(&self, object: &mut Object) {
        write_terms(self, object.vhost(&self.vhost).text("name", &self.name));
    }
}

/// Who may change a policy of this kind.
fn required_role(kind: PolicyKind) -> Role {
    match kind {
        PolicyKind::Regular => Role::Policymaker,
        PolicyKind::Operator => Role::Administrator,
    }
}

async fn all(call: &Call, kind: PolicyKind) -> Reply<Vec<PolicySpec>> {
    let mut policies = call.read(Role::Administrator, |broker, scope| broker.policies(scope)).await?;
    policies.retain(|policy| policy.kind == kind);
    Ok(policies)
}

pub async fn list(call: Call, kind: PolicyKind) -> Reply {
    call.list(all(&call, kind).await?).await
}

pub async fn show(call: Call, kind: PolicyKind) -> Reply {
    call.require(required_role(kind))?;
    let found = all(&call, kind).await?.into_iter().find(|policy| policy.name == call.name);
    let policy = found.ok_or_else(Failure::not_found)?;
    call.reply(|object| policy.write(object))
}

pub async fn put(call: Call, body: Body, kind: PolicyKind) -> Reply<StatusCode> {
    call.require(required_role(kind))?;
    let scope = call.scope(Role::Administrator);
    let policy = fields::read::<PolicyFields>(body).await?.define(call.vhost, call.name, kind);
    let put = move |broker: &mut Broker| scope(broker).and_then(|_| Ok(broker.put_policy(policy)?));
    created(call.node.broker.write(put).await??)
}

pub async fn delete(call: Call, kind: PolicyKind) -> Reply<StatusCode> {
    call.require(required_role(kind))?;
    let (scope, vhost, name) = (call.scope(Role::Administrator), call.vhost, call.name);
    let delete = move |broker: &mut Broker| scope(broker).map(|_| broker.delete_policy(&vhost, kind, &name));
    deleted(call.node.broker.write(delete).await??)
}
