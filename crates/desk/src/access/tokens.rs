//! Tokens for scripts.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use restante_analysis::role::{Can, Scope};
use restante_input::spelling;
use restante_ledger::{Act, Actor, Ledger, StoredToken};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::caller::UsedToken;
use super::person::Person;
use super::sessions::ledger_is_away;
use super::users::Users;
use super::{Caller, secret};
use crate::{Current, Error, Glob, Result, Settings};

/// It tells a token from the provider's, and lets scanners find one that has leaked.
pub const TOKEN_PREFIX: &str = "rst_";
const LIFETIME: Duration = Duration::from_hours(90 * 24);
const LIFETIMES: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_hours(3650 * 24);
const NAME_BYTES: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    pub can: Can,
    /// A name or a pattern. By default all that its maker has.
    pub vhost: Option<String>,
    /// Likewise.
    pub queue: Option<String>,
    /// How long it lasts, as in `12h`. The default is `90d`.
    #[serde(default, deserialize_with = "spelling::optional_text_field")]
    pub expires: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub can: Can,
    pub vhost: String,
    pub queue: String,
    /// Its maker, as the audit trail names them.
    pub user: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub details: Token,
    /// The secret. It is shown only this once.
    pub token: String,
}

#[derive(Clone)]
pub struct Tokens {
    pub(crate) ledger: Ledger,
    pub(crate) settings: Current<Settings>,
    pub(crate) users: Users,
}

impl Tokens {
    pub async fn create(&self, caller: &Caller, request: NewToken) -> Result<CreatedToken> {
        let NewToken { name, can, vhost, queue, expires } = request;
        // The audit trail puts the maker in parentheses after it, and the API has it in a path.
        let is_fit = name.starts_with(char::is_alphanumeric) && !name.contains(|it: char| it == '(' || it.is_control());
        if !is_fit || name.len() > NAME_BYTES {
            let advice = format!("begin it with a letter or a digit, and write up to {NAME_BYTES} bytes with no '('");
            return Err(Error::invalid("name", advice));
        }
        let (vhost, queue) = (pattern("vhost", vhost)?, pattern("queue", queue)?);
        let lifetime = expires.as_deref().map_or(Ok(LIFETIME), spelling::duration);
        let lifetime = lifetime.map_err(|advice| Error::invalid("expires", advice))?;
        if !LIFETIMES.contains(&lifetime) {
            return Err(Error::invalid("expires", "a token lasts for more than 0 seconds, and at most 3650 days"));
        }
        caller.require_may_grant(can, &Glob::new(&vhost), &queue)?;

        let token = format!("{TOKEN_PREFIX}{}", secret::random()?);
        let act = caller.act("create token", format!("token '{name}', to {can} queues '{queue}' in '{vhost}'"));
        let (hash, holder, person) = (hash_of(&token), caller.person.holder(), caller.person.to_json());
        let scope = serde_json::json!([can, vhost, queue]).to_string();
        let stored = StoredToken { name, hash, holder, person, scope, ..StoredToken::default() };
        let (details, _) = decode(&self.ledger.add_token(stored, lifetime, act).await?)?;
        Ok(CreatedToken { details, token })
    }

    /// By name. An administrator sees everyone's, and others their own.
    pub async fn list(&self, caller: &Caller) -> Result<Vec<Token>> {
        let all = self.ledger.tokens().await?;
        Ok(all.iter().filter(|it| caller.may_manage_tokens_of(&it.holder)).flat_map(decode).map(|it| it.0).collect())
    }

    pub async fn revoke(&self, caller: &Caller, name: &str) -> Result<Token> {
        let all = self.ledger.tokens().await?;
        let found = all.iter().find(|token| token.name == name && caller.may_manage_tokens_of(&token.holder));
        let shown = String::from_iter(name.chars().take(NAME_BYTES));
        let token = found.ok_or_else(|| Error::NotFound(format!("there is no token '{shown}' that you may revoke")))?;
        self.ledger.revoke_token(token.hash.clone(), caller.act("revoke token", format!("token '{name}'"))).await?;
        Ok(decode(token)?.0)
    }

    /// Whoever presents this secret.
    pub async fn check(&self, token: &str) -> Result<Caller> {
        self.by_hash(hash_of(token)).await
    }

    pub(super) async fn by_hash(&self, hash: String) -> Result<Caller> {
        let stored = self.ledger.token(hash.clone()).await.map_err(|_| ledger_is_away())?;
        let unknown = || Error::Unauthorized("the token is unknown, has expired or was revoked".into());
        let (Token { name, can, vhost, queue, .. }, maker) = decode(&stored.ok_or_else(unknown)?)?;
        let scope = Scope { can, vhost: Glob::new(vhost), queues: vec![Glob::new(queue)] };
        let maker = self.users.as_of_now(Arc::new(maker)).await;
        if let Err(Error::Unauthorized(_)) = maker {
            // Or it would work again for the next user of that name.
            let act = Act::new(Actor::Desk.to_string(), "revoke token", format!("token '{name}'"));
            self.ledger.revoke_token(hash.clone(), act).await.ok();
        }
        let maker = Caller::new(maker?, &self.settings.get());
        if !maker.has_rights() {
            return Err(Error::Forbidden(format!("the maker of token '{name}' no longer has a role or a permission")));
        }
        Ok(Caller { token: Some(Arc::new(UsedToken { name, hash, scope })), ..maker })
    }
}

fn hash_of(token: &str) -> String {
    secret::derive(token, "token")
}

fn pattern(field: &str, given: Option<String>) -> Result<String> {
    let pattern = Some(given.unwrap_or_else(|| "*".into())).filter(|it| (1..=255).contains(&it.len()));
    pattern.ok_or_else(|| Error::invalid(field, "write a name or a pattern of 1 to 255 bytes"))
}

fn decode(stored: &StoredToken) -> Result<(Token, Person)> {
    let (name, created_at, expires_at) = (stored.name.clone(), stored.made, stored.ends);
    let damaged = |_| Error::Unauthorized(format!("token '{name}' is damaged in the ledger"));
    let maker: Person = serde_json::from_str(&stored.person).map_err(damaged)?;
    let (can, vhost, queue) = serde_json::from_str(&stored.scope).map_err(damaged)?;
    Ok((Token { name, can, vhost, queue, user: maker.actor().to_string(), created_at, expires_at }, maker))
}
