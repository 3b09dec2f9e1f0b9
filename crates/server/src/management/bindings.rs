//! Bindings, and the `properties_key` that names one in a path.

use std::borrow::Cow;
use std::cmp::Ordering;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use restante_broker::{BindingDefinition, Name};
use ring::digest;
use serde::Deserialize;

use super::call::{Call, Role};
use super::exchanges::exchange_name;
use super::failure::{Failure, Reply, deleted};
use super::fields::{self, Short};
use super::lists::Row;
use super::object::Object;
use super::tables::Arguments;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BindingFields {
    routing_key: Short,
    arguments: Arguments,
}

impl BindingFields {
    pub fn define(self, vhost: Name, source: &[u8], destination: &[u8], to_queue: bool) -> BindingDefinition {
        let [source, destination] = [source, destination].map(Name::without_line_breaks);
        BindingDefinition { vhost, source, destination, to_queue, key: self.routing_key.0, arguments: self.arguments.0 }
    }
}

pub fn write_definition(binding: &BindingDefinition, object: &mut Object) {
    object.text("source", &binding.source).vhost(&binding.vhost).text("destination", &binding.destination);
    object.put("destination_type", if binding.to_queue { "queue" } else { "exchange" });
    object.text("routing_key", &binding.key).table("arguments", &binding.arguments);
}

/// The escaped routing key and, if there are arguments, a tilde and their digest.
fn properties_key(binding: &BindingDefinition) -> String {
    let key = percent_encode(&binding.key, ESCAPED).to_string().replace("%20", "+");
    match binding.arguments.as_table().as_bytes() {
        [] if key.is_empty() => "~".into(),
        [] => key,
        arguments => {
            format!("{key}~{}", URL_SAFE_NO_PAD.encode(&digest::digest(&digest::SHA256, arguments).as_ref()[..9]))
        }
    }
}

impl Row for BindingDefinition {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.source)
    }

    fn order(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }

    fn write(&self, object: &mut Object) {
        write_definition(self, object);
        object.put("properties_key", properties_key(self));
    }
}

pub async fn list(call: Call) -> Reply {
    call.list(call.read(Role::Administrator, |broker, scope| broker.bindings(scope)).await?).await
}

pub async fn from_exchange(call: Call) -> Reply {
    let name = exchange_name(&call.name);
    let found = call.read(Role::Administrator, move |broker, scope| broker.bindings_from(scope, &name)).await?;
    call.list(found.unwrap_or_default()).await
}

pub async fn to_exchange(call: Call) -> Reply {
    call.list(leading_to(&call, false).await?).await
}

pub async fn of_queue(call: Call) -> Reply {
    call.list(leading_to(&call, true).await?).await
}

pub async fn between(call: Call) -> Reply {
    call.list(between_ends(&call).await?).await
}

pub async fn show(call: Call) -> Reply {
    let binding = named(&call).await?;
    call.reply(|object| binding.write(object))
}

pub async fn create(call: Call, body: Body) -> Reply {
    let (fields, to_queue) = (fields::read::<BindingFields>(body).await?, is_to_queue(&call)?);
    let binding =
        fields.define(call.vhost.clone(), &exchange_name(&call.source), &destination(&call, to_queue), to_queue);
    let key = properties_key(&binding);
    let location = format!("{}/{}", percent_encode(&call.name, ESCAPED), percent_encode(key.as_bytes(), ESCAPED));
    call.act(move |broker, caller, _| Ok(broker.bind(caller, &binding.spec())?)).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub async fn delete(call: Call) -> Reply<StatusCode> {
    let binding = named(&call).await?;
    deleted(call.act(move |broker, caller, _| Ok(broker.unbind(caller, &binding.spec())?)).await?)
}

fn is_to_queue(call: &Call) -> Reply<bool> {
    match &*call.kind {
        b"q" => Ok(true),
        b"e" => Ok(false),
        _ => Err(Failure::not_found()),
    }
}

fn destination(call: &Call, to_queue: bool) -> Name {
    if to_queue { call.name.clone() } else { exchange_name(&call.name) }
}

async fn leading_to(call: &Call, to_queue: bool) -> Reply<Vec<BindingDefinition>> {
    let name = destination(call, to_queue);
    let found = call.read(Role::Administrator, move |broker, scope| broker.bindings_to(scope, &name, to_queue));
    Ok(found.await?.unwrap_or_default())
}

async fn between_ends(call: &Call) -> Reply<Vec<BindingDefinition>> {
    let (mut bindings, source) = (leading_to(call, is_to_queue(call)?).await?, exchange_name(&call.source));
    bindings.retain(|binding| binding.source == source);
    Ok(bindings)
}

/// Some clients escape the key again for the path, and some do not.
async fn named(call: &Call) -> Reply<BindingDefinition> {
    let (bindings, wanted) = (between_ends(call).await?, &call.properties);
    let exact = bindings.iter().find(|binding| properties_key(binding) == *wanted);
    let unescaped = || bindings.iter().find(|binding| percent_decode_str(&properties_key(binding)).eq(wanted.bytes()));
    exact.or_else(unescaped).cloned().ok_or_else(Failure::not_found)
}
