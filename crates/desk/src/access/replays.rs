//! Checking, at each step of a replay, that whoever started or resumed it may still send its letters.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use restante_ledger::{Authorised, Cause, Ledger};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::person::Person;
use super::{Caller, Tokens};
use crate::lock::Lock;
use crate::{Error, Result};

/// A fast replay takes many steps a second, and one check serves those within this time.
const FRESH: Duration = Duration::from_millis(500);

/// A replay stores it as JSON.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Authority<P> {
    Person(P),
    /// By its hash.
    Token(String),
}

#[derive(Clone)]
pub struct ReplayCheck {
    tokens: Tokens,
    /// When each replay last passed.
    passed: Arc<Lock<HashMap<i64, Instant>>>,
}

impl Caller {
    /// For a replay to store. The owner's rights never change, and need none.
    pub(crate) fn authority(&self) -> Option<String> {
        let authority = match (&self.token, &*self.person) {
            (Some(token), _) => Authority::Token(token.hash.clone()),
            (None, Person::Owner) => return None,
            (None, person) => Authority::Person(person),
        };
        serde_json::to_string(&authority).ok()
    }

    /// Makes this person's replays go on with what the provider has just said about them.
    pub(super) async fn renew_replays(&self, ledger: &Ledger) -> Result<()> {
        let Some(authority) = self.authority() else { return Ok(()) };
        let holder = self.person.holder();
        let is_theirs = move |stored: &str| match serde_json::from_str::<Authority<Person>>(stored) {
            Ok(Authority::Person(person)) => person.holder() == holder,
            _ => false,
        };
        Ok(ledger.renew_authority(authority, is_theirs).await?)
    }
}

impl ReplayCheck {
    pub fn new(tokens: Tokens) -> Self {
        Self { tokens, passed: Arc::default() }
    }

    pub async fn judge(self, id: i64, authority: String, to: Option<String>) -> Authorised {
        self.passed.lock().retain(|_, time| time.elapsed() < FRESH);
        if self.passed.lock().contains_key(&id) {
            return Authorised::Yes;
        }
        match self.check(id, &authority, to.as_deref()).await {
            Ok(()) => {
                self.passed.lock().insert(id, Instant::now());
                Authorised::Yes
            }
            Err(Error::Unavailable(_)) => Authorised::Unknown,
            Err(refusal) => Authorised::No(format!("the right to replay has ended: {refusal}")),
        }
    }

    async fn check(&self, id: i64, authority: &str, to: Option<&str>) -> Result<()> {
        let Tokens { ledger, settings, users } = &self.tokens;
        let damaged = |_| Error::Forbidden("the record of who started it is damaged".into());
        let caller = match serde_json::from_str::<Authority<Person>>(authority).map_err(damaged)? {
            Authority::Token(hash) => self.tokens.by_hash(hash).await?,
            Authority::Person(person) => Caller::new(users.as_of_now(Arc::new(person)).await?, &settings.get()),
        };
        let causes = ledger.causes_of_replay(id).await?;
        causes.iter().try_for_each(|Cause { key, .. }| caller.require_may_replay(&key.vhost, key.guard(), to))
    }
}
