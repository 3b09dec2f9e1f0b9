//! Users and their passwords.

use std::borrow::Cow;

use axum::body::Body;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{PAD, STANDARD};
use restante_broker::{Algorithm, Name, Password, Shown, UserSpec};
use ring::rand::SystemRandom;
use serde::Deserialize;

use super::call::{Call, Role};
use super::failure::{Failure, Reply, created, deleted};
use super::fields::{self, Lax, Secret, Short, Tags};
use super::lists::Row;
use super::object::Object;

/// Like RabbitMQ, it ignores the spare bits of the last character.
const HASH_BASE64: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
const HASH_BYTES: usize = 1024;

#[derive(Deserialize)]
pub struct UserFields {
    password: Option<Secret>,
    password_hash: Option<Secret>,
    hashing_algorithm: Option<String>,
    tags: Option<Tags>,
    /// What RabbitMQ 2 had in place of tags.
    administrator: Option<Lax<bool>>,
}

impl UserFields {
    /// With neither a password nor a hash, the user cannot sign in with one.
    pub fn define(self, name: Name) -> Result<UserSpec, String> {
        let algorithm = self.hashing_algorithm.map_or(Ok(Algorithm::Sha256), |name| {
            Algorithm::named(&name).ok_or_else(|| format!("unknown hashing_algorithm '{}'", Shown(name.as_bytes())))
        })?;
        let password = match (self.password, self.password_hash.filter(|Secret(hash)| !hash.is_empty())) {
            (Some(_), Some(_)) => return Err("give either password or password_hash, not both".into()),
            (Some(Secret(password)), None) => {
                let salt = ring::rand::generate(&SystemRandom::new()).map_err(|_| "there are no random bytes")?;
                Password::new(password.as_bytes(), salt.expose())
            }
            (None, hash) => {
                // The `base64` command breaks a long hash into lines.
                let text: String = hash.iter().flat_map(|Secret(hash)| hash.split_ascii_whitespace()).collect();
                let hash = HASH_BASE64.decode(text).ok().filter(|hash| hash.len() <= HASH_BYTES);
                let hash = hash.ok_or_else(|| format!("password_hash is not Base64 of at most {HASH_BYTES} bytes"))?;
                Password { algorithm, hash }
            }
        };
        let tags = match (self.tags, self.administrator) {
            (Some(Tags(tags)), _) => tags,
            (None, Some(Lax(is_administrator))) => Vec::from_iter(is_administrator.then(|| "administrator".into())),
            (None, None) => return Err("missing field `tags`".into()),
        };
        Ok(UserSpec { name, password, tags })
    }
}

impl Row for UserSpec {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.name)
    }

    fn write(&self, object: &mut Object) {
        object.text("name", &self.name).put("password_hash", STANDARD.encode(&self.password.hash));
        object.put("hashing_algorithm", self.password.algorithm.name()).put("tags", &self.tags);
        object.object("limits", |_| {});
    }
}

pub async fn whoami(call: Call) -> Reply {
    call.reply(|object| _ = object.text("name", &call.visitor).put("tags", &call.tags))
}

async fn all(call: &Call) -> Reply<Vec<UserSpec>> {
    call.require(Role::Administrator)?;
    Ok(call.node.broker.read(|broker| broker.users()).await?)
}

pub async fn list(call: Call) -> Reply {
    call.list(all(&call).await?).await
}

pub async fn without_permissions(call: Call) -> Reply {
    let mut users = all(&call).await?;
    let permissions = call.read(Role::Administrator, |broker, scope| broker.permissions(scope)).await?;
    let permitted: std::collections::BTreeSet<_> = permissions.into_iter().map(|permission| permission.user).collect();
    users.retain(|user| !permitted.contains(&user.name));
    call.list(users).await
}

pub async fn show(call: Call) -> Reply {
    let user = all(&call).await?.into_iter().find(|user| user.name == call.user).ok_or_else(Failure::not_found)?;
    call.reply(|object| user.write(object))
}

pub async fn put(call: Call, body: Body) -> Reply<StatusCode> {
    call.require(Role::Administrator)?;
    let user = fields::read::<UserFields>(body).await?.define(call.user).map_err(Failure::bad_request)?;
    created(call.node.broker.write(|broker| broker.put_user(user)).await??)
}

pub async fn delete(call: Call) -> Reply<StatusCode> {
    call.require(Role::Administrator)?;
    deleted(call.node.broker.write(move |broker| broker.delete_user(&call.user)).await??)
}

pub async fn delete_many(call: Call, body: Body) -> Reply<StatusCode> {
    #[derive(Deserialize)]
    struct Request {
        users: Vec<Short>,
    }
    call.require(Role::Administrator)?;
    let Request { users } = fields::read(body).await?;
    // The desk's account stays, so that a script can clear out everyone else.
    call.node.broker.write(move |broker| users.iter().for_each(|Short(user)| _ = broker.delete_user(user))).await?;
    Ok(StatusCode::NO_CONTENT)
}
