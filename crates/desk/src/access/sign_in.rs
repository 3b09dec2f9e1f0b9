//! Asking the broker about a name and a password. The desk keeps no users of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use restante_amqp::ReplyCode;
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::person::{Permission, Person, User, by_vhost};
use super::{Caller, secret};
use crate::link::{Api, ApiError, Broker, Credentials};
use crate::lock::Lock;
use crate::{Current, Error, Settings};

/// How long a user's permissions are cached, and so how long a revoked right may still be used.
pub(super) const FRESH: Duration = Duration::from_secs(2);
/// While the broker is away, a sign-in lasts until it has not been used for this long.
const IDLE: Duration = Duration::from_hours(12);
/// How long the broker gets to answer about a caller who is known, and about one who is not.
pub(super) const PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(20)];
/// How long a broker that has given no answer in that time is not asked again about the same caller.
pub(super) const REST: Duration = Duration::from_secs(10);
/// Between two rounds of [`SignIn::keep_current`], and between two users in one.
const ROUND_PAUSES: [Duration; 2] = [Duration::from_secs(15), Duration::from_secs(1)];
const WRONG_PASSWORD_PAUSE: Duration = Duration::from_secs(1);
const REMEMBERED_USERS: usize = 1000;
const QUESTIONS_AT_ONCE: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignInError {
    #[error("the name or the password is wrong; sign in with your account on the broker")]
    Wrong,
    #[error(
        "'guest' may sign in only from the machine that Restante runs on, at localhost or 127.0.0.1, and not through a proxy"
    )]
    NotLoopback,
    /// The password may be right, but this user cannot use the desk. The text says why.
    #[error("{0}")]
    Refused(String),
    /// The broker cannot be asked, and the caller had not signed in before.
    #[error("the password cannot be checked just now: {0}")]
    Unavailable(String),
}

impl From<SignInError> for Error {
    fn from(error: SignInError) -> Self {
        match error {
            SignInError::Wrong | SignInError::NotLoopback => Self::Unauthorized(error.to_string()),
            SignInError::Refused(why) => Self::Forbidden(why),
            SignInError::Unavailable(why) => Self::Unavailable(why),
        }
    }
}

#[derive(Clone)]
pub struct SignIn {
    broker: Broker,
    settings: Current<Settings>,
    /// By the name that was typed.
    known: Arc<Lock<HashMap<String, Known>>>,
    questions: Arc<Semaphore>,
}

#[derive(Clone)]
struct Account {
    user: Arc<Person>,
    credentials: Arc<Credentials>,
    stamp: Option<String>,
    /// Why the user has no permissions that the desk knows of, should they have no role either.
    why_none: String,
}

#[derive(Clone)]
struct Known {
    account: Account,
    /// Until then the broker is not asked again.
    fresh_until: Instant,
}

impl SignIn {
    pub fn new(broker: Broker, settings: Current<Settings>) -> Self {
        Self { broker, settings, known: Arc::default(), questions: Arc::new(Semaphore::new(QUESTIONS_AT_ONCE)) }
    }

    /// Cheap enough for every request: the answer is cached for a moment, and for as long as the broker is away.
    /// With the caller comes a text that changes whenever their password is set, if the desk can see that.
    pub async fn check(
        &self,
        credentials: Credentials,
        from_loopback: bool,
    ) -> Result<(Caller, Option<String>), SignInError> {
        let Account { user, credentials, stamp, why_none } = self.account(credentials, from_loopback).await?;
        let caller = Caller { credentials: Some(credentials), ..Caller::new(user, &self.settings.get()) };
        if caller.has_rights() { Ok((caller, stamp)) } else { Err(SignInError::Refused(why_none)) }
    }

    async fn account(&self, credentials: Credentials, from_loopback: bool) -> Result<Account, SignInError> {
        // To the broker every caller comes from the desk's address, so it cannot enforce this itself.
        if credentials.user == "guest" && !from_loopback {
            return Err(SignInError::NotLoopback);
        }
        let began = Instant::now();
        let known = self.recall(&credentials);
        if let Some(known) = known.as_ref().filter(|known| began < known.fresh_until) {
            return Ok(known.account.clone());
        }
        // The wait for a turn is not timed, or a flood of requests would pass for an outage.
        let turn = self.questions.acquire().await;
        let patience = PATIENCE[usize::from(known.is_none())];
        let (answer, holds) = match timeout(patience, self.ask(&credentials, known.is_some())).await {
            Ok(answer) => (answer, FRESH),
            Err(_) => (Err(SignInError::Unavailable("the broker does not answer".into())), REST),
        };
        drop(turn);
        // Another request may have been refused meanwhile.
        match (answer, self.recall(&credentials)) {
            (Ok(account), _) | (Err(SignInError::Unavailable(_)), Some(Known { account, .. })) => {
                self.remember(
                    credentials.user,
                    Known { account: account.clone(), fresh_until: Instant::now() + holds },
                );
                Ok(account)
            }
            (Err(error), known) => {
                if known.is_some() {
                    self.known.lock().remove(&credentials.user);
                }
                sleep_until(began + WRONG_PASSWORD_PAUSE).await;
                Err(match error {
                    // The cause names the broker's hosts, and this caller has proved nothing.
                    SignInError::Unavailable(_) if !from_loopback => {
                        SignInError::Unavailable("the broker cannot be reached".into())
                    }
                    error => error,
                })
            }
        }
    }

    /// Asks again about the users that it remembers. Otherwise an outage would give back a right that was revoked after
    /// its user's last request.
    pub async fn keep_current(self) {
        loop {
            sleep(ROUND_PAUSES[0]).await;
            self.known.lock().retain(|_, known| known.fresh_until.elapsed() < IDLE);
            let all =
                Vec::from_iter(self.known.lock().values().map(|known| Credentials::clone(&known.account.credentials)));
            for credentials in all {
                let answer = timeout(PATIENCE[0], self.ask(&credentials, true)).await;
                match (answer, self.recall(&credentials)) {
                    (Err(_) | Ok(Err(SignInError::Unavailable(_))), _) | (_, None) => {}
                    (Ok(Ok(account)), Some(known)) => self.remember(credentials.user, Known { account, ..known }),
                    (Ok(Err(_)), Some(_)) => drop(self.known.lock().remove(&credentials.user)),
                }
                sleep(ROUND_PAUSES[1]).await;
            }
        }
    }

    /// Makes the next check of this user ask the broker.
    pub(super) fn ask_again(&self, name: &str) {
        if let Some(known) = self.known.lock().get_mut(name) {
            known.fresh_until = known.fresh_until.min(Instant::now());
        }
    }

    pub(super) fn last_seen(&self, name: &str) -> Option<Arc<Person>> {
        self.known.lock().get(name).map(|known| known.account.user.clone()).filter(|user| user.name() == name)
    }

    fn recall(&self, Credentials { user, password }: &Credentials) -> Option<Known> {
        let known = self.known.lock().get(user).filter(|known| known.fresh_until.elapsed() < IDLE).cloned()?;
        bool::from(known.account.credentials.password.as_bytes().ct_eq(password.as_bytes())).then_some(known)
    }

    fn remember(&self, user: String, newest: Known) {
        let mut known = self.known.lock();
        known.insert(user, newest);
        if known.len() > REMEMBERED_USERS
            && let Some(oldest) = known.values().map(|known| known.fresh_until).min()
        {
            known.retain(|_, known| known.fresh_until > oldest);
        }
    }

    async fn ask(&self, credentials: &Credentials, is_known: bool) -> Result<Account, SignInError> {
        // HTTP would end the name at a colon, and AMQP at a NUL: either would vouch for someone else.
        let name = credentials.user.as_str();
        if name.is_empty() || name.contains([':', '\0']) || credentials.password.contains('\0') {
            return Err(SignInError::Wrong);
        }
        let own = self.broker.api_as(credentials);
        let (name, tags, is_vouched_for) = match own.whoami().await {
            Ok(user) => (user.name, user.tags, true),
            // The user has no tag that counts here. A wrong password is answered differently, which is proof enough
            // for one that AMQP has accepted before.
            Err(ApiError::Forbidden(_)) => (name.into(), Vec::new(), is_known),
            Err(ApiError::Unauthorized(_)) => return Err(SignInError::Wrong),
            Err(error) => return Err(SignInError::Unavailable(error.to_string())),
        };
        let is_administrator = tags.iter().any(|tag| tag == "administrator");
        let api = if is_administrator { own } else { self.broker.api() };
        let mut why_none = format!("the broker lists no permissions for user '{name}' in any virtual host");
        let (mut user, mut stamp) = (User { name, tags, is_listed: false, permissions: BTreeMap::new() }, None);
        match listed(&api, &user.name).await {
            // Without a management tag, the user could not ask for their others.
            Ok(found) if user.tags.is_empty() => (user, stamp) = found,
            Ok(found) => (user, stamp) = (User { tags: user.tags, ..found.0 }, found.1),
            // LDAP and OAuth 2 keep their users' permissions to themselves.
            Err(ApiError::NotFound(_) | ApiError::Refused(_)) => {}
            Err(ApiError::Forbidden(why) | ApiError::Unauthorized(why)) => {
                let rule = "only administrators may sign in, because the desk's account cannot read permissions";
                why_none = format!("{rule} ({why})");
            }
            Err(ApiError::Unreachable(why)) => return Err(SignInError::Unavailable(why)),
        }
        if !is_vouched_for {
            self.check_by_amqp(credentials, user.permissions.keys().next().map(String::as_str)).await?;
        }
        let (user, credentials) = (Arc::new(Person::User(user)), Arc::new(credentials.clone()));
        Ok(Account { user, credentials, stamp, why_none: why_none + ", and no role names them" })
    }

    /// `vhost` is one where the user is known to have permissions.
    async fn check_by_amqp(&self, credentials: &Credentials, vhost: Option<&str>) -> Result<(), SignInError> {
        let settings = self.settings.get();
        match self.broker.connect_as(credentials, settings.vhost_or_home(vhost), "restante sign-in").await {
            Ok(_) => Ok(()),
            Err(error) if error.is(ReplyCode::AccessRefused) => Err(SignInError::Wrong),
            // The broker accepts the password before it looks at the virtual host.
            Err(error) if error.is(ReplyCode::NotAllowed) && vhost.is_none() => Ok(()),
            Err(error) if error.is(ReplyCode::NotAllowed) => Err(SignInError::Refused(error.to_string())),
            Err(error) => Err(SignInError::Unavailable(error.to_string())),
        }
    }
}

/// A user as the broker lists them for an administrator. Their password's hash has a new salt each time that it is set,
/// and the text that comes with the user is derived from that hash.
pub(super) async fn listed(api: &Api, name: &str) -> Result<(User, Option<String>), ApiError> {
    let (path, permissions_path) = (["users", name], ["users", name, "permissions"]);
    let (user, permissions) = tokio::try_join!(api.user(&path), api.get::<Vec<Permission>>(&permissions_path, &[]))?;
    let stamp = user.password_hash.map(|hash| secret::derive(&hash, "password"));
    Ok((User { name: name.into(), tags: user.tags, is_listed: true, permissions: by_vhost(permissions) }, stamp))
}
