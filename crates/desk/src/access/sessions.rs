//! Sessions of the pages, which any desk of a ledger can resume.
//!
//! A cookie holds a secret, whose hash names the session's row. For a broker's user it also holds their password,
//! sealed with a key that is only in that row. So neither holds the password alone, and deleting the row ends both.

use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use restante_ledger::{Ledger, StoredSession};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use subtle::ConstantTimeEq;
use tokio::time::{Instant, sleep, timeout};

use super::sign_in::SignInError;
use super::{Caller, SignIn, secret};
use crate::link::Credentials;
use crate::lock::Lock;
use crate::{Current, Error, Result, Settings};

/// An open page refreshes itself, and so is never idle.
const LONGEST: Duration = Duration::from_hours(7 * 24);
/// The provider tells a person's groups only when they sign in.
const LONGEST_BY_PROVIDER: Duration = Duration::from_hours(12);
const USE_RECORDED_EVERY: Duration = Duration::from_mins(1);
/// While the ledger is away, a session is served if it was used within this time.
const RECENT: Duration = Duration::from_hours(1);
const LEDGER_PATIENCE: Duration = Duration::from_secs(3);
/// While the ledger is away, how many sign-outs are kept of sessions that this desk does not know.
const UNCHECKED_ENDINGS: usize = 1000;
const ROUND_PAUSE: Duration = Duration::from_secs(1);
/// Browsers keep 4,096 bytes of name and value.
const COOKIE_BYTES: usize = 4000;

#[derive(Clone)]
pub struct Sessions {
    ledger: Ledger,
    settings: Current<Settings>,
    sign_in: SignIn,
    recent: Arc<Lock<HashMap<String, Recent>>>,
    /// Those that have ended, and whose rows are yet to be deleted.
    ending: Arc<Lock<HashSet<String>>>,
}

struct Recent {
    stored: StoredSession,
    used: Instant,
    ends: Instant,
}

/// As one request has it.
pub struct Session {
    id: String,
    /// Each form carries it, and no other site can know it.
    pub token: String,
    stored_notice: Option<String>,
    new_notice: Lock<Option<String>>,
}

/// A name, a password, and what changes whenever the password is set, if the desk can see that.
type Sealed = (String, String, Option<String>);

impl Sessions {
    pub(crate) fn new(ledger: Ledger, settings: Current<Settings>, sign_in: SignIn) -> Self {
        Self { ledger, settings, sign_in, recent: Arc::default(), ending: Arc::default() }
    }

    /// Returns the value of the cookie.
    pub async fn begin_with_password(&self, credentials: Credentials, from_loopback: bool) -> Result<String> {
        self.sign_in.ask_again(&credentials.user);
        let (caller, stamp) = self.sign_in.check(credentials.clone(), from_loopback).await?;
        let (secret, key) = (secret::random()?, secret::random_bytes()?);
        let cookie = seal(&key, &(credentials.user, credentials.password, stamp)).map(|it| format!("{secret}.{it}"));
        let too_long = || Error::Invalid("the password is too long for a browser's cookie; 2,800 bytes fit".into());
        let cookie = cookie.filter(|cookie| cookie.len() <= COOKIE_BYTES).ok_or_else(too_long)?;
        let stored = StoredSession { key: key.to_vec().into(), left: LONGEST, ..StoredSession::default() };
        self.ledger.begin_session(&id_of(&cookie), &caller.person.holder(), stored.clone()).await?;
        self.remember(id_of(&cookie), stored);
        Ok(cookie)
    }

    /// For whom the provider has vouched. Returns the value of the cookie.
    pub async fn begin(&self, caller: &Caller) -> Result<String> {
        let (cookie, person) = (secret::random()?, Some(caller.person.to_json()));
        // Even with no role, so that their other sessions and their tokens lose what they have lost.
        let left = if caller.has_rights() { LONGEST_BY_PROVIDER } else { Duration::ZERO };
        let stored = StoredSession { person, left, ..StoredSession::default() };
        self.ledger.begin_session(&id_of(&cookie), &caller.person.holder(), stored.clone()).await?;
        // It fails on a full disk, where people must sign in to make room.
        if let Err(error) = caller.renew_replays(&self.ledger).await {
            tracing::warn!("the replays of {:?} keep their earlier groups: {error}", caller.actor());
        }
        caller.require_rights()?;
        self.remember(id_of(&cookie), stored);
        Ok(cookie)
    }

    /// `None` if it has ended, or ends now because its user may no longer sign in.
    pub async fn resume(&self, cookie: &str, from_loopback: bool) -> Result<Option<(Session, Caller)>> {
        let (id, (secret, sealed)) = (id_of(cookie), parts(cookie));
        let Some(StoredSession { person, key, notice, .. }) = self.find(&id).await? else { return Ok(None) };
        let caller = match person {
            Some(person) => {
                serde_json::from_str(&person).ok().map(|it| Caller::new(Arc::new(it), &self.settings.get()))
            }
            None => match open(&key, sealed) {
                Some(sealed) => self.check_password(sealed, from_loopback).await?,
                None => return Ok(None),
            },
        };
        let Some(caller) = caller.filter(Caller::has_rights) else {
            self.end(cookie).await;
            return Ok(None);
        };
        let token = secret::derive(secret, "form");
        Ok(Some((Session { id, token, stored_notice: notice, new_notice: Lock::default() }, caller)))
    }

    async fn check_password(&self, (user, password, stamp): Sealed, from_loopback: bool) -> Result<Option<Caller>> {
        let credentials = Credentials { user, password };
        // The first answer may be cached from before another desk began the session.
        for _ in 0..2 {
            match self.sign_in.check(credentials.clone(), from_loopback).await {
                Ok((_, Some(now))) if stamp.as_ref().is_some_and(|then| *then != now) => {
                    self.sign_in.ask_again(&credentials.user);
                }
                Ok((caller, _)) => return Ok(Some(caller)),
                Err(error @ SignInError::Unavailable(_)) => return Err(error.into()),
                Err(_) => break,
            }
        }
        Ok(None)
    }

    async fn find(&self, id: &str) -> Result<Option<StoredSession>> {
        let mut read = pin!(self.ledger.session(id));
        let answer = match timeout(LEDGER_PATIENCE, &mut read).await {
            Ok(Ok(answer)) => answer,
            _ if let Some(stored) = self.recall(id) => return Ok(Some(stored)),
            Ok(Err(_)) => return Err(ledger_is_away()),
            Err(_) => read.await.map_err(|_| ledger_is_away())?,
        };
        let Some(stored) = answer.filter(|_| !self.ending.lock().contains(id)) else {
            self.recent.lock().remove(id);
            return Ok(None);
        };
        if stored.idle > USE_RECORDED_EVERY {
            let (ledger, id) = (self.ledger.clone(), id.to_owned());
            tokio::spawn(async move { ledger.record_session_use(id).await });
        }
        self.remember(id.into(), StoredSession { notice: None, ..stored.clone() });
        Ok(Some(stored))
    }

    fn remember(&self, id: String, stored: StoredSession) {
        let now = Instant::now();
        self.recent.lock().insert(id, Recent { used: now, ends: now + stored.left, stored });
    }

    fn recall(&self, id: &str) -> Option<StoredSession> {
        let (has_ended, now) = (self.ending.lock().contains(id), Instant::now());
        let mut all = self.recent.lock();
        let recent = all.get_mut(id).filter(|recent| !has_ended && now < recent.ends)?;
        recent.used = now;
        Some(recent.stored.clone())
    }

    /// If the ledger is away, the row is deleted once it is back.
    pub async fn end(&self, cookie: &str) {
        let id = id_of(cookie);
        // Anyone can send a cookie, and must not cause a write or fill the memory with it.
        let has_room = self.ending.lock().len() < UNCHECKED_ENDINGS;
        if self.find(&id).await.map_or(has_room, |found| found.is_some()) {
            self.ending.lock().insert(id.clone());
            self.delete(&id).await;
        }
    }

    async fn delete(&self, id: &str) -> bool {
        let is_done = matches!(timeout(LEDGER_PATIENCE, self.ledger.end_session(id)).await, Ok(Ok(())));
        if is_done {
            self.recent.lock().remove(id);
            self.ending.lock().remove(id);
        }
        is_done
    }

    /// Forgets the sessions that other desks have ended, or an outage of the ledger would bring them back here.
    pub(crate) async fn keep_current(self) {
        loop {
            sleep(ROUND_PAUSE).await;
            let ending = self.ending.lock().clone();
            for id in ending {
                if !self.delete(&id).await {
                    break;
                }
            }
            self.recent.lock().retain(|_, recent| recent.used.elapsed() < RECENT);
            let known = Vec::from_iter(self.recent.lock().keys().cloned());
            if !known.is_empty()
                && let Ok(stored) = self.ledger.session_ids().await
            {
                for id in known.iter().filter(|id| !stored.contains(*id)) {
                    self.recent.lock().remove(id);
                }
            }
        }
    }

    /// For a request that shows a page.
    pub async fn take_notice(&self, session: &Session) -> Option<String> {
        if session.stored_notice.is_some() {
            timeout(LEDGER_PATIENCE, self.ledger.set_session_notice(&session.id, None)).await.ok();
        }
        session.new_notice.lock().take().or_else(|| session.stored_notice.clone())
    }

    /// For a request that shows none. The next may reach another desk.
    pub async fn keep_notice(&self, session: &Session) {
        let notice = session.new_notice.lock().take();
        if notice.is_some() {
            timeout(LEDGER_PATIENCE, self.ledger.set_session_notice(&session.id, notice.as_deref())).await.ok();
        }
    }

    /// False if the session has claimed the plan before.
    pub async fn claim_plan(&self, session: &Session, revision: &str) -> Result<bool> {
        Ok(self.ledger.mark_plan(&session.id, secret::derive(revision, "plan"), true).await?)
    }

    pub async fn release_plan(&self, session: &Session, revision: &str) {
        self.ledger.mark_plan(&session.id, secret::derive(revision, "plan"), false).await.ok();
    }
}

impl Session {
    pub fn issued(&self, token: &str) -> bool {
        token.as_bytes().ct_eq(self.token.as_bytes()).into()
    }

    /// For the top of the next page.
    pub fn tell(&self, notice: impl Into<String>) {
        *self.new_notice.lock() = Some(notice.into());
    }
}

/// The cause would name the ledger's host, and this caller has proved nothing.
pub(super) fn ledger_is_away() -> Error {
    Error::Unavailable("the ledger cannot be reached, so sessions and tokens cannot be checked just now".into())
}

/// The secret, and what is sealed.
fn parts(cookie: &str) -> (&str, &str) {
    cookie.split_once('.').unwrap_or((cookie, ""))
}

fn id_of(cookie: &str) -> String {
    secret::derive(parts(cookie).0, "session")
}

/// Each key seals one text, so the nonce can be fixed.
fn cipher(key: &[u8]) -> Option<(LessSafeKey, Nonce)> {
    Some((LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, key).ok()?), Nonce::assume_unique_for_key([0; 12])))
}

fn seal(key: &[u8], sealed: &Sealed) -> Option<String> {
    let ((key, nonce), mut bytes) = (cipher(key)?, serde_json::to_vec(sealed).ok()?);
    key.seal_in_place_append_tag(nonce, Aad::empty(), &mut bytes).ok()?;
    Some(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn open(key: &[u8], text: &str) -> Option<Sealed> {
    let ((key, nonce), mut bytes) = (cipher(key)?, BASE64_URL_SAFE_NO_PAD.decode(text).ok()?);
    serde_json::from_slice(key.open_in_place(nonce, Aad::empty(), &mut bytes).ok()?).ok()
}
