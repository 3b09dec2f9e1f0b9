//! Keeps the firing alerts and the undelivered notices in the ledger, for a restart and for the other desks.
//!
//! Of the desks on one ledger, the one that holds a lease decides and sends. The others show what it stored.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use restante_analysis::masks::Masks;
use restante_ledger::{CauseId, Ledger};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::{Instant, timeout};

use super::Alert;
use super::conditions::Conditions;
use super::conditions::cause_text;
use super::state::{AlertState, Firing, Round};
use crate::alerts::notify::{Notice, Notifier, Receiver, Undelivered};

const NAME: &str = "alerts";
const VERSION: u32 = 2;
const LEASE: Duration = Duration::from_secs(15);
pub const RENEW_EVERY: Duration = Duration::from_secs(3);
/// A ledger that hangs must not hold up the alert that says so.
const LEDGER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// Who stored it.
    holder: String,
    /// Format 1 had none.
    #[serde(default)]
    installation: Option<String>,
    firing: Vec<Firing>,
    known_causes: Option<CauseId>,
    undelivered: Undelivered,
}

#[derive(Deserialize)]
struct Version {
    version: u32,
}

pub struct AlertStore<'a> {
    ledger: &'a Ledger,
    notifier: &'a Notifier,
    holder: String,
    /// Tells this ledger's alerts from those of any other. The first desk that leads chooses it.
    installation: String,
    is_leader: bool,
    /// When the ledger last said who leads.
    confirmed: Instant,
    state: AlertState,
    known_causes: Option<CauseId>,
    is_dirty: bool,
    /// A newer release wrote the note, so this one leaves it alone.
    is_foreign: bool,
}

impl<'a> AlertStore<'a> {
    /// Causes up to `known_causes` are no news, unless the ledger remembers otherwise.
    pub fn new(ledger: &'a Ledger, notifier: &'a Notifier, known_causes: Option<CauseId>) -> Self {
        Self {
            ledger,
            notifier,
            holder: format!("{:016x}", fastrand::u64(..)),
            installation: format!("{:012x}", fastrand::u64(..1 << 48)),
            is_leader: false,
            confirmed: Instant::now(),
            state: AlertState::default(),
            known_causes,
            is_dirty: false,
            is_foreign: false,
        }
    }

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.state.firing()
    }

    pub fn installation(&self) -> &str {
        &self.installation
    }

    pub fn is_leader(&self) -> bool {
        self.is_leader
    }

    pub fn has_nothing_to_tell(&self) -> bool {
        !self.is_leader || (self.firing().next().is_none() && self.notifier.undelivered().values().all(Vec::is_empty))
    }

    pub async fn set_receivers(&mut self, receivers: &[Receiver]) {
        let firing: Vec<_> = self.state.firing().filter(|_| self.is_leader).collect();
        self.notifier.set_receivers(receivers, &firing);
        self.store().await;
        self.notifier.release();
    }

    /// Takes or renews the lease. While the ledger is away the leader goes on, so that somebody says so.
    pub async fn renew(&mut self, masks: &Arc<Masks>) {
        let Ok(Ok(leads)) = timeout(LEDGER_TIMEOUT, self.ledger.lease(NAME, &self.holder, LEASE)).await else { return };
        // After a long silence another may have led meanwhile, and what it stored is the truth.
        let was_silent = self.ledger.is_shared() && self.confirmed.elapsed() >= LEASE;
        if !(leads && self.is_leader && !was_silent) {
            let Ok(Ok(note)) = timeout(LEDGER_TIMEOUT, self.load(masks)).await else { return };
            self.adopt(note.as_deref(), leads);
        }
        self.confirmed = Instant::now();
    }

    pub async fn evaluate(&mut self, conditions: &Conditions<'_>) {
        if !self.is_leader {
            return;
        }
        let (settings, known_causes) = (conditions.alerts, self.known_causes);
        let round = Round {
            now: conditions.figures.measured_at,
            interval: settings.interval,
            remind_every: settings.remind_every,
        };
        let mut breaches = conditions.breaches(self.state.firing(), &mut self.known_causes);
        // Once a reload has turned alerts off, those that fire resolve.
        breaches.retain(|_| settings.enabled);
        breaches.iter_mut().for_each(|alert| alert.installation = Some(self.installation.clone()));
        let value_of = |subject: &_| conditions.value_of(subject).or((!settings.enabled).then_some(0));
        let notices = self.state.evaluate(round, breaches, value_of);
        notices.iter().filter(|notice| notice.alert.subject.share_of.is_none()).for_each(Notice::log);
        self.is_dirty |= !notices.is_empty() || self.known_causes != known_causes;
        self.notifier.queue(&notices);
        if self.is_dirty {
            // First, so that a crash can repeat a notice but not forget an alert that somebody was told of.
            self.store().await;
            self.notifier.release();
        }
    }

    pub async fn store(&mut self) {
        if !self.is_leader || self.is_foreign {
            self.is_dirty = false;
            return;
        }
        let (firing, undelivered) = (self.state.stored(), self.notifier.undelivered());
        let stored = Stored {
            version: VERSION,
            holder: self.holder.clone(),
            installation: Some(self.installation.clone()),
            firing,
            known_causes: self.known_causes,
            undelivered,
        };
        let Ok(mut stored) = serde_json::to_value(&stored) else { return };
        set_cause_texts(&mut stored, &HashMap::new());
        let text = stored.to_string();
        self.is_dirty = !matches!(timeout(LEDGER_TIMEOUT, self.ledger.set_note(NAME, Some(text))).await, Ok(Ok(())));
    }

    /// At a stop, or when alerts are turned off, so that the next desk need not wait for the lease to end.
    pub async fn hand_over(&mut self) {
        if self.is_leader && (!self.ledger.is_shared() || self.confirmed.elapsed() < LEASE) {
            self.store().await;
            timeout(LEDGER_TIMEOUT, self.ledger.lease(NAME, &self.holder, Duration::ZERO)).await.ok();
        }
        self.is_leader = false;
    }

    /// The note is stored without the texts of causes, so that pruning letters erases those everywhere.
    async fn load(&self, masks: &Arc<Masks>) -> Result<Option<String>, restante_ledger::Error> {
        let note = self.ledger.note(NAME).await?;
        let lacks_texts = note.as_ref().filter(|note| note.contains(r#""cause":"""#));
        let Some(Ok(mut stored)) = lacks_texts.map(|note| serde_json::from_str::<Value>(note)) else { return Ok(note) };
        let mut causes = self.ledger.causes().await?;
        self.ledger.mask_causes(&mut causes, masks, |_| true).await?;
        set_cause_texts(&mut stored, &causes.iter().map(|it| (it.id.to_string(), cause_text(it))).collect());
        Ok(Some(stored.to_string()))
    }

    fn adopt(&mut self, note: Option<&str>, leads: bool) {
        let led = std::mem::replace(&mut self.is_leader, leads);
        let stored = note.and_then(|note| self.read(note));
        if led && leads && stored.as_ref().is_none_or(|stored| stored.holder == self.holder) {
            return;
        }
        let stored = stored.unwrap_or_default();
        self.is_dirty = leads && stored.installation.is_none();
        self.installation = stored.installation.unwrap_or_else(|| self.installation.clone());
        self.known_causes = stored.known_causes.or(self.known_causes);
        self.state = AlertState::restore(stored.firing);
        self.notifier.restore(if leads { stored.undelivered } else { Undelivered::new() });
        self.notifier.release();
    }

    fn read(&mut self, note: &str) -> Option<Stored> {
        if let Ok(Version { version }) = serde_json::from_str(note)
            && version > VERSION
        {
            if !std::mem::replace(&mut self.is_foreign, true) {
                tracing::warn!(
                    "the ledger's alerts are in format {version}, from a newer Restante, and this one reads {VERSION}; \
                     it keeps its own alerts in memory"
                );
            }
            return None;
        }
        let damaged = |error: &_| tracing::warn!("the stored alerts cannot be read, so they fire afresh: {error}");
        serde_json::from_str(note).inspect_err(damaged).ok()
    }
}

/// In each `AlertCause`, wherever it is. `texts` are by id.
fn set_cause_texts(json: &mut Value, texts: &HashMap<String, String>) {
    match json {
        Value::Object(fields) if fields.contains_key("cause") && fields.contains_key("cause_id") => {
            let text = fields["cause_id"].as_str().and_then(|id| texts.get(id));
            fields["cause"] = text.cloned().unwrap_or_default().into();
        }
        Value::Object(fields) => fields.values_mut().for_each(|json| set_cause_texts(json, texts)),
        Value::Array(items) => items.iter_mut().for_each(|json| set_cause_texts(json, texts)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use restante_ledger::Location;

    use super::*;
    use crate::alerts::notify::Origin;

    #[tokio::test]
    async fn a_newer_note_is_left_alone_and_a_damaged_one_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(Location::Sqlite(directory.path().join("ledger.sqlite"))).await.unwrap();
        let notifier = Notifier::new(&[], Origin::default(), &ledger);
        for (note, version) in [(r#"{"version":3,"firing":"otherwise"}"#, r#""version":3"#), ("{", r#""version":2"#)] {
            ledger.set_note(NAME, Some(note.into())).await.unwrap();
            let mut store = AlertStore::new(&ledger, &notifier, None);
            store.renew(&Arc::default()).await;
            store.store().await;
            assert!(store.is_leader() && ledger.note(NAME).await.unwrap().unwrap().contains(version), "{note}");
        }
    }
}
