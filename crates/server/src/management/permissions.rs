//! What each user may do in each virtual host.

use std::borrow::Cow;
use std::cmp::Ordering;

use axum::body::Body;
use axum::http::StatusCode;
use restante_broker::{Name, PermissionSpec};
use serde::Deserialize;

use super::call::{Call, Role};
use super::failure::{Failure, Reply, created, deleted};
use super::fields;
use super::lists::Row;
use super::object::Object;

#[derive(Deserialize)]
pub struct PermissionFields {
    configure: String,
    write: String,
    read: String,
}

impl PermissionFields {
    pub fn define(self, vhost: Name, user: Name) -> PermissionSpec {
        PermissionSpec { user, vhost, configure: self.configure, write: self.write, read: self.read }
    }
}

impl Row for PermissionSpec {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.user)
    }

    fn order(&self, other: &Self) -> Ordering {
        (&self.vhost, &self.user).cmp(&(&other.vhost, &other.user))
    }

    fn write(&self, object: &mut Object) {
        object.text("user", &self.user).vhost(&self.vhost);
        object.put("configure", &self.configure).put("write", &self.write).put("read", &self.read);
    }
}

/// Those of the virtual host and the user that the path names.
async fn matching(call: &Call) -> Reply<Vec<PermissionSpec>> {
    call.require(Role::Administrator)?;
    let user = call.user.clone();
    let found = call.read(Role::Administrator, move |broker, scope| {
        (user.is_empty() || broker.has_user(&user)).then(|| broker.permissions(scope))
    });
    let mut permissions = found.await?.ok_or_else(Failure::not_found)?;
    permissions.retain(|permission| call.user.is_empty() || permission.user == call.user);
    Ok(permissions)
}

pub async fn list(call: Call) -> Reply {
    call.list(matching(&call).await?).await
}

pub async fn show(call: Call) -> Reply {
    let permission = matching(&call).await?.pop().ok_or_else(Failure::not_found)?;
    call.reply(|object| permission.write(object))
}

pub async fn put(call: Call, body: Body) -> Reply<StatusCode> {
    call.require(Role::Administrator)?;
    let permission = fields::read::<PermissionFields>(body).await?.define(call.vhost, call.user);
    created(call.node.broker.write(move |broker| broker.put_permission(&permission)).await??)
}

pub async fn delete(call: Call) -> Reply<StatusCode> {
    call.require(Role::Administrator)?;
    deleted(call.node.broker.write(move |broker| broker.delete_permission(&call.user, &call.vhost)).await??)
}
