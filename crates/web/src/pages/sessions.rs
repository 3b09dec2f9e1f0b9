//! Who is signed in. It is kept in memory only, because a session holds its user's password.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use restante_desk::link::Credentials;
use restante_desk::{Error, Result};
use subtle::ConstantTimeEq;

const IDLE: Duration = Duration::from_hours(12);
/// An open page refreshes itself, and so is never idle.
const LONGEST: Duration = Duration::from_hours(7 * 24);
const SESSIONS: usize = 10_000;
/// So that one account cannot push the others out.
const SESSIONS_OF_A_USER: usize = 100;
const REMEMBERED_PLANS: usize = 100;

/// By the value of the cookie.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<String, Kept>>);

struct Kept {
    session: Arc<Session>,
    began: Instant,
    used: Instant,
}

pub struct Session {
    pub id: String,
    pub credentials: Credentials,
    /// Each form carries it, and no other site can know it.
    pub token: String,
    notice: Mutex<Option<String>>,
    /// The revisions of the plans that it has carried out, oldest first.
    plans: Mutex<VecDeque<String>>,
}

impl Sessions {
    pub fn begin(&self, credentials: Credentials, now: Instant) -> Result<Arc<Session>> {
        let (notice, plans) = Default::default();
        let session = Arc::new(Session { id: secret()?, credentials, token: secret()?, notice, plans });
        let mut table = lock(&self.0);
        table.retain(|_, kept| kept.is_alive(now));
        let is_own = |kept: &&Kept| kept.session.credentials.user == session.credentials.user;
        let stalest = if table.values().filter(is_own).count() >= SESSIONS_OF_A_USER {
            table.values().filter(is_own).min_by_key(|kept| kept.used)
        } else {
            table.values().min_by_key(|kept| kept.used).filter(|_| table.len() >= SESSIONS)
        };
        if let Some(id) = stalest.map(|kept| kept.session.id.clone()) {
            table.remove(&id);
        }
        table.insert(session.id.clone(), Kept { session: session.clone(), began: now, used: now });
        Ok(session)
    }

    pub fn resume(&self, id: &str, now: Instant) -> Option<Arc<Session>> {
        let mut table = lock(&self.0);
        let kept = table.get_mut(id).filter(|kept| kept.is_alive(now))?;
        kept.used = now;
        Some(kept.session.clone())
    }

    pub fn end(&self, id: &str) {
        lock(&self.0).remove(id);
    }
}

impl Kept {
    fn is_alive(&self, now: Instant) -> bool {
        now.duration_since(self.used) < IDLE && now.duration_since(self.began) < LONGEST
    }
}

impl Session {
    pub fn issued(&self, token: &str) -> bool {
        token.as_bytes().ct_eq(self.token.as_bytes()).into()
    }

    /// For the top of the next page.
    pub fn tell(&self, notice: impl Into<String>) {
        *lock(&self.notice) = Some(notice.into());
    }

    pub fn take_notice(&self) -> Option<String> {
        lock(&self.notice).take()
    }

    /// False if the plan was claimed before.
    pub fn claim_plan(&self, revision: &str) -> bool {
        let mut plans = lock(&self.plans);
        if plans.iter().any(|claimed| claimed == revision) {
            return false;
        }
        if plans.len() >= REMEMBERED_PLANS {
            plans.pop_front();
        }
        plans.push_back(revision.into());
        true
    }

    pub fn release_plan(&self, revision: &str) {
        lock(&self.plans).retain(|claimed| claimed != revision);
    }
}

fn secret() -> Result<String> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    let random = random.map_err(|_| Error::Unavailable("the operating system gave no random bytes".into()))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random.expose()))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn begin(sessions: &Sessions, user: &str, now: Instant) -> String {
        sessions.begin(Credentials { user: user.into(), password: "secret".into() }, now).unwrap().id.clone()
    }

    #[test]
    fn a_session_ends_when_it_is_idle_and_after_a_week_of_use() {
        let (sessions, start) = (Sessions::default(), Instant::now());
        let (idle, busy) = (begin(&sessions, "ann", start), begin(&sessions, "ann", start));
        let alive = (1..200).take_while(|&hours| sessions.resume(&busy, start + Duration::from_hours(hours)).is_some());
        assert_eq!(alive.last(), Some(7 * 24 - 1));
        assert!(sessions.resume(&idle, start + IDLE).is_none());
    }

    #[test]
    fn a_user_who_keeps_signing_in_pushes_out_only_their_own_sessions() {
        let (sessions, start) = (Sessions::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let other = begin(&sessions, "bob", start);
        let own: Vec<_> = (1..=150).map(|second| begin(&sessions, "ann", at(second))).collect();
        assert!(sessions.resume(&other, at(200)).is_some());
        assert_eq!(own.iter().position(|id| sessions.resume(id, at(200)).is_some()), Some(50));
    }
}
