//! Virtual hosts.

use std::borrow::Cow;

use axum::body::Body;
use axum::http::StatusCode;
use restante_broker::{Name, QueueKind, VhostSpec, VhostSummary};
use serde::Deserialize;

use super::call::{Call, Role};
use super::failure::{Failure, Reply, created, deleted};
use super::fields::{self, Lax, Tags};
use super::lists::Row;
use super::object::Object;

/// An export has these in `metadata`, beside it, or both.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VhostFields {
    description: Option<String>,
    tags: Option<Tags>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<DefaultKind>,
    tracing: Lax<bool>,
    protected_from_deletion: Lax<bool>,
    metadata: Option<Box<VhostFields>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum DefaultKind {
    #[serde(alias = "rabbit_classic_queue")]
    Classic,
    #[serde(alias = "rabbit_quorum_queue")]
    Quorum,
    #[serde(alias = "rabbit_stream_queue")]
    Stream,
    /// What RabbitMQ 3 exports for none.
    Undefined,
}

impl VhostFields {
    fn default_kind(&self) -> Option<DefaultKind> {
        self.default_queue_type.or_else(|| self.metadata.as_ref()?.default_kind())
    }

    /// A setting that it asks for and Restante does not have.
    pub fn unsupported(&self) -> Option<&'static str> {
        let settings = [
            (self.default_queue_type == Some(DefaultKind::Stream), "streams are not supported"),
            (self.tracing.0, "tracing is not supported"),
            (self.protected_from_deletion.0, "protection from deletion is not supported"),
        ];
        let own = settings.into_iter().find(|(is_set, _)| *is_set).map(|(_, reason)| reason);
        own.or_else(|| self.metadata.as_ref()?.unsupported())
    }

    pub fn define(self, name: Name) -> VhostSpec {
        let default_queue_kind = match self.default_kind() {
            Some(DefaultKind::Classic) => Some(QueueKind::Classic),
            Some(DefaultKind::Quorum) => Some(QueueKind::Quorum),
            _ => None,
        };
        let metadata = self.metadata.unwrap_or_default();
        let description = self.description.or(metadata.description).unwrap_or_default();
        VhostSpec { name, description, tags: self.tags.or(metadata.tags).unwrap_or_default().0, default_queue_kind }
    }
}

pub fn write_settings(vhost: &VhostSpec, object: &mut Object) {
    let settings = |object: &mut Object| {
        object.put("description", &vhost.description).put("tags", &vhost.tags);
        object.put_some("default_queue_type", vhost.default_queue_kind.map(QueueKind::name));
    };
    settings(object);
    object.object("metadata", settings);
}

pub fn write_definition(vhost: &VhostSpec, object: &mut Object) {
    write_settings(vhost, object.text("name", &vhost.name));
}

impl Row for VhostSummary {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.spec.name)
    }

    fn write(&self, object: &mut Object) {
        write_definition(&self.spec, object);
        let states = serde_json::json!({ &object.view.node: "running" });
        object.put("tracing", false).put("cluster_state", states);
        if object.view.has_statistics {
            object.put("unrouted_dropped", self.unrouted_dropped).message_counts(&self.activity);
            object.message_stats(&self.activity.map(|activity| activity.traffic), false);
        }
    }
}

pub async fn list(call: Call) -> Reply {
    call.list(call.read(Role::Monitoring, |broker, scope| broker.vhosts(scope)).await?).await
}

pub async fn show(call: Call) -> Reply {
    call.require(Role::Administrator)?;
    let found = call.read(Role::Administrator, |broker, scope| broker.vhosts(scope).pop()).await?;
    let vhost = found.ok_or_else(Failure::not_found)?;
    call.reply(|object| vhost.write(object))
}

pub async fn put(call: Call, body: Body) -> Reply<StatusCode> {
    call.require(Role::Administrator)?;
    let fields: VhostFields = fields::read(body).await?;
    if let Some(reason) = fields.unsupported() {
        return Err(Failure::bad_request(reason));
    }
    let (spec, creator) = (fields.define(call.vhost), call.visitor);
    created(call.node.broker.write(move |broker| broker.put_vhost(&spec, Some(&creator))).await??)
}

pub async fn delete(call: Call) -> Reply<StatusCode> {
    call.require(Role::Administrator)?;
    deleted(call.node.broker.write(move |broker| broker.delete_vhost(&call.vhost)).await?)
}
