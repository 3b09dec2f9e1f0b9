//! The present rights of a broker's user who is not there to give their password: the maker of a token or a replay.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::SignIn;
use super::person::{Person, User};
use super::sign_in::{FRESH, PATIENCE, REST, listed};
use crate::link::{ApiError, Broker};
use crate::lock::Lock;
use crate::{Error, Result};

/// While the broker is away, its last answer holds until it has not been used for this long.
const IDLE: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub struct Users {
    broker: Broker,
    sign_in: SignIn,
    /// By name, each with the time until which the broker is not asked again.
    answers: Arc<Lock<HashMap<String, (Answer, Instant)>>>,
}

#[derive(Clone)]
enum Answer {
    Listed(Arc<Person>),
    NotListed,
    /// The desk's account is no administrator.
    Hidden,
}

impl Users {
    pub fn new(broker: Broker, sign_in: SignIn) -> Self {
        Self { broker, sign_in, answers: Arc::default() }
    }

    /// What the desk cannot find out stays as it was `earlier`.
    pub(super) async fn as_of_now(&self, earlier: Arc<Person>) -> Result<Arc<Person>> {
        let Person::User(User { name, is_listed, .. }) = &*earlier else { return Ok(earlier) };
        match self.answer(name).await? {
            Answer::Listed(user) if *is_listed => Ok(user),
            Answer::NotListed if *is_listed => {
                Err(Error::Unauthorized(format!("the broker no longer has user '{name}'")))
            }
            _ => Ok(self.sign_in.last_seen(name).unwrap_or_else(|| earlier.clone())),
        }
    }

    async fn answer(&self, name: &str) -> Result<Answer> {
        let known = self.answers.lock().get(name).filter(|(_, until)| until.elapsed() < IDLE).cloned();
        if let Some((answer, _)) = known.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(answer.clone());
        }
        let asked = timeout(PATIENCE[0], listed(&self.broker.api(), name)).await;
        let holds = if asked.is_ok() { FRESH } else { REST };
        let answer = match asked {
            Ok(Ok((user, _))) => Answer::Listed(Arc::new(Person::User(user))),
            Ok(Err(ApiError::NotFound(_) | ApiError::Refused(_))) => Answer::NotListed,
            Ok(Err(ApiError::Forbidden(_))) => Answer::Hidden,
            _ => known.ok_or_else(|| Error::Unavailable("the broker cannot be asked for the user's rights".into()))?.0,
        };
        let mut answers = self.answers.lock();
        answers.retain(|_, (_, until)| until.elapsed() < IDLE);
        answers.insert(name.into(), (answer.clone(), Instant::now() + holds));
        Ok(answer)
    }
}
