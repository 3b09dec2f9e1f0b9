//! Exchanges.

use std::borrow::Cow;
use std::cmp::Ordering;

use axum::body::Body;
use axum::http::StatusCode;
use restante_broker::{ExchangeDefinition, ExchangeSummary, Name};
use serde::Deserialize;

use super::call::{Call, Role};
use super::failure::{Failure, Reply, created, deleted};
use super::fields::{self, Lax, Short};
use super::lists::Row;
use super::object::Object;
use super::statistics::figures;
use super::tables::{Arguments, Text};

/// A path cannot hold the default exchange's empty name, so it has another there.
pub fn exchange_name(segment: &Name) -> Name {
    if **segment == *b"amq.default" { Name::default() } else { segment.clone() }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ExchangeFields {
    #[serde(rename = "type")]
    kind: Option<Short>,
    durable: Lax<bool>,
    auto_delete: Lax<bool>,
    internal: Lax<bool>,
    arguments: Arguments,
}

impl ExchangeFields {
    pub fn define(self, vhost: Name, name: &[u8]) -> ExchangeDefinition {
        ExchangeDefinition {
            vhost,
            name: Name::without_line_breaks(name),
            kind: self.kind.map_or("direct".into(), |kind| kind.0),
            durable: self.durable.0,
            auto_delete: self.auto_delete.0,
            internal: self.internal.0,
            arguments: self.arguments.0,
        }
    }
}

pub fn write_definition(exchange: &ExchangeDefinition, object: &mut Object) {
    object.text("name", &exchange.name).vhost(&exchange.vhost).text("type", &exchange.kind);
    object.put("durable", exchange.durable).put("auto_delete", exchange.auto_delete);
    object.put("internal", exchange.internal).table("arguments", &exchange.arguments);
}

impl Row for ExchangeSummary {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.definition.name)
    }

    fn order(&self, other: &Self) -> Ordering {
        (&self.definition.vhost, &self.definition.name).cmp(&(&other.definition.vhost, &other.definition.name))
    }

    fn write(&self, object: &mut Object) {
        write_definition(&self.definition, object);
        object.put_some("policy", self.policy.as_ref().and_then(|policy| policy.policy.as_deref()).map(Text));
        object.put_some("messages_delayed", self.delayed);
        if object.view.has_statistics && self.routed.now.publish_in > 0 {
            object.object("message_stats", |stats| {
                figures!(stats, self.routed, publish_in, publish_out);
            });
        }
    }
}

pub async fn list(call: Call) -> Reply {
    call.list(call.read(Role::Administrator, |broker, scope| broker.exchanges(scope)).await?).await
}

pub async fn show(call: Call) -> Reply {
    let name = exchange_name(&call.name);
    let found = call.read(Role::Administrator, move |broker, scope| broker.exchange(scope, &name)).await?;
    let exchange = found.ok_or_else(Failure::not_found)?;
    call.reply(|object| exchange.write(object))
}

pub async fn put(call: Call, body: Body) -> Reply<StatusCode> {
    let exchange = fields::read::<ExchangeFields>(body).await?.define(call.vhost.clone(), &exchange_name(&call.name));
    created(call.act(move |broker, caller, _| Ok(broker.declare_exchange(caller, &exchange.spec())?)).await?)
}

pub async fn delete(call: Call) -> Reply<StatusCode> {
    let (name, if_unused) = (exchange_name(&call.name), call.flag("if-unused"));
    deleted(call.act(move |broker, caller, _| Ok(broker.delete_exchange(caller, &name, if_unused)?)).await?)
}
