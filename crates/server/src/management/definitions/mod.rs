//! Exporting and importing definitions, in the format of RabbitMQ's files.

mod odd_forms;
mod reader;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use restante_broker::{Definitions, Name, PolicyKind, Skipped};

use super::call::{Call, Role};
use super::failure::{Failure, Reply};
use super::fields::{self, LARGE_BODY_BYTES};
use super::lists::Row;
use super::object::{Object, View};
use super::tables::Text;
use super::waiting::off_thread;
use super::{RABBITMQ_VERSION, bindings, exchanges, overview, policies, queues, vhosts};
use crate::handle::{Handle, Stopped};

const OPERATOR_POLICY: &str = "operator_policy";
const CLUSTER_NAME: &str = "cluster_name";

#[derive(Debug)]
pub struct Imported {
    /// What Restante has no counterpart of, or has already in another form.
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    /// Nothing has changed. The text is one line, which names the place or the object.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// Imports a file that RabbitMQ or Restante exported, and returns once all of it is on disk.
pub async fn import_definitions(broker: &Handle, bytes: &[u8]) -> Result<Imported, ImportError> {
    import_into(broker, bytes.to_vec(), None, None).await
}

async fn import_into(
    broker: &Handle,
    bytes: Vec<u8>,
    vhost: Option<Name>,
    importer: Option<Name>,
) -> Result<Imported, ImportError> {
    let (all, mut skipped) = off_thread(move || reader::read(&bytes, vhost)).await?.map_err(ImportError::Invalid)?;
    let outcome = broker.write(move |broker| broker.import_definitions(all, importer.as_ref())).await?;
    skipped.extend(outcome.map_err(|error| ImportError::Invalid(error.text))?);
    Ok(Imported { skipped })
}

pub async fn import(call: Call, body: Body) -> Reply {
    call.require(Role::Administrator)?;
    call.read(Role::Administrator, |_, _| ()).await?;
    let bytes = fields::receive(body, LARGE_BODY_BYTES).await?.into();
    let vhost = Some(call.vhost.clone()).filter(|vhost| !vhost.is_empty());
    match import_into(&call.node.broker, bytes, vhost, Some(call.visitor.clone())).await {
        Ok(Imported { skipped }) if skipped.is_empty() => Ok(StatusCode::NO_CONTENT.into_response()),
        Ok(Imported { skipped }) => call.reply(|object| {
            object.array("skipped", &skipped, |each, object| {
                object.put("kind", each.kind).put_some("vhost", each.vhost.as_deref().map(Text));
                object.text("name", &each.name).put("reason", &each.reason);
            });
        }),
        Err(ImportError::Invalid(reason)) => Err(Failure::bad_request(reason)),
        Err(ImportError::Stopped(stopped)) => Err(stopped.into()),
    }
}

pub async fn export(call: Call) -> Reply {
    call.require(Role::Administrator)?;
    let view = View { names_vhost: call.vhost.is_empty(), ..View::of(&call)? };
    let all = call.read(Role::Administrator, |broker, scope| broker.export_definitions(scope)).await?;
    Ok(off_thread(move || view.reply(|object| write(all, object))).await?)
}

/// Sorted, so that two exports can be compared.
fn write(mut all: Definitions, object: &mut Object) {
    all.vhosts.sort_by(|one, other| one.name.cmp(&other.name));
    all.permissions.sort_by(Row::order);
    all.policies.sort_by(Row::order);
    all.queues.sort_by(|one, other| (&one.vhost, &one.name).cmp(&(&other.vhost, &other.name)));
    all.exchanges.sort_by(|one, other| (&one.vhost, &one.name).cmp(&(&other.vhost, &other.name)));
    all.bindings.sort();

    overview::write_product(object.put("rabbit_version", RABBITMQ_VERSION));
    if object.view.names_vhost {
        object.put("rabbitmq_definition_format", "cluster");
        object.array("users", &all.users, Row::write).array("vhosts", &all.vhosts, vhosts::write_definition);
        object.array("permissions", &all.permissions, Row::write).put("topic_permissions", [""; 0]);
        object.array("global_parameters", &all.cluster_name, |name, parameter| {
            parameter.put("name", CLUSTER_NAME).text("value", name);
        });
    } else if let Some(vhost) = all.vhosts.first() {
        object.put("rabbitmq_definition_format", "single_virtual_host").text("original_vhost_name", &vhost.name);
        vhosts::write_settings(vhost, object);
    }
    let of_kind = |kind| all.policies.iter().filter(move |policy| policy.kind == kind);
    object.array("parameters", of_kind(PolicyKind::Operator), |policy, parameter| {
        parameter.vhost(&policy.vhost).put("component", OPERATOR_POLICY).text("name", &policy.name);
        parameter.object("value", |value| policies::write_terms(policy, value));
    });
    object.array("policies", of_kind(PolicyKind::Regular), Row::write);
    object.array("queues", &all.queues, queues::write_definition);
    object.array("exchanges", &all.exchanges, exchanges::write_definition);
    object.array("bindings", &all.bindings, bindings::write_definition);
}
