//! What the desk is told at its start and at each reload, alerts aside. `docs/configuration.md` describes it for users.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::body::Decoding;
use crate::doctor::Silence;
use crate::field::{Condition, LinkTemplate};
use crate::masks::Masks;
use crate::oidc::Oidc;
use crate::own::{DEAD_LETTERS, OWN_PREFIX, UNROUTED_QUEUE};
use crate::recurring::Recurring;
use crate::role::Role;
use crate::topology::{Queue, Topology};
use crate::{Glob, Reason};

#[derive(Clone, Debug)]
pub struct Settings {
    /// The virtual host of a watch, a command or a page that names none.
    pub home_vhost: String,
    /// Served besides the home and those that watches name.
    pub vhosts: Vec<Glob>,
    pub watches: Vec<Watch>,
    /// The desk changes nothing in the broker.
    pub look_only: bool,
    /// The first match wins. The default rule is tried after them.
    pub rules: Vec<Rule>,
    pub silenced_checks: Vec<Silence>,
    /// Headers in which applications put their error, tried before those of frameworks.
    pub error_headers: Vec<String>,
    /// Headers in which applications name the queue where a message failed.
    pub source_headers: Vec<String>,
    pub decoding: Arc<Decoding>,
    pub links: Vec<LinkTemplate>,
    pub masks: Arc<Masks>,
    /// Whether Celery's failure events are read as error notes.
    pub celery_events: bool,
    /// Whether the log line of a death shows the start of the body.
    pub log_preview: bool,
    /// How long sent and discarded letters stay. `None` is for ever.
    pub keep_closed: Option<Duration>,
    pub keep_review: Option<Duration>,
    /// Past this size of the ledger, letters wait in the broker.
    pub max_ledger_bytes: u64,
    pub scheduled: ScheduledSettings,
    pub roles: Vec<Role>,
    pub oidc: Option<Oidc>,
    /// Where an upload waits. Without it, the system's temporary directory, which may be in memory or missing.
    pub scratch: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            home_vhost: "/".into(),
            vhosts: Vec::new(),
            watches: Vec::new(),
            look_only: false,
            rules: Vec::new(),
            silenced_checks: Vec::new(),
            error_headers: Vec::new(),
            source_headers: Vec::new(),
            decoding: Arc::default(),
            links: Vec::new(),
            masks: Arc::default(),
            celery_events: false,
            log_preview: false,
            keep_closed: Some(Duration::from_hours(24)),
            keep_review: None,
            max_ledger_bytes: 10 << 30,
            scheduled: ScheduledSettings::default(),
            roles: Vec::new(),
            oidc: None,
            scratch: None,
        }
    }
}

impl Settings {
    pub fn vhost_or_home<'a>(&'a self, named: Option<&'a str>) -> &'a str {
        named.unwrap_or(&self.home_vhost)
    }

    pub fn serves(&self, vhost: &str) -> bool {
        let mut named = self.vhosts.iter().chain(self.watches.iter().filter_map(|watch| watch.vhost.as_ref()));
        vhost == self.home_vhost || named.any(|glob| glob.matches(vhost))
    }

    /// Whether the settings let letters from one queue go back to another, whatever the topology shows.
    pub fn allows_source(&self, vhost: &str, taken_from: &str, source: &str) -> bool {
        self.watch(vhost, taken_from).is_some_and(|watch| watch.sources.iter().any(|glob| glob.matches(source)))
    }

    /// Whether the settings ask for a queue's letters: `Some(true)` by its full name, `Some(false)` by a glob.
    pub fn asks_for(&self, vhost: &str, queue: &str) -> Option<bool> {
        let by_default = [DEAD_LETTERS, UNROUTED_QUEUE].contains(&queue);
        match self.watch(vhost, queue) {
            Some(watch) if watch.queue.literal().is_some() => watch.take.then_some(true),
            // A glob must not reach the desk's other queues, which hold no letters.
            Some(watch) if !queue.starts_with(OWN_PREFIX) && !by_default => watch.take.then_some(false),
            _ => by_default.then_some(true),
        }
    }

    /// The same, if the queue is also fit for it, as far as a topology shows.
    pub fn takes(&self, topology: &Topology, queue: &Queue) -> bool {
        self.asks_for(topology.vhost(), &queue.name).is_some_and(|is_named| topology.unfit(queue, is_named).is_none())
    }

    /// Those that apply in a virtual host.
    pub fn watches_in<'a, 'b>(&'a self, vhost: &'b str) -> impl Iterator<Item = &'a Watch> + use<'a, 'b> {
        self.watches
            .iter()
            .filter(move |watch| watch.vhost.as_ref().map_or(vhost == self.home_vhost, |glob| glob.matches(vhost)))
    }

    /// The watch that names a queue in full, or else the first that covers it.
    pub fn watch(&self, vhost: &str, queue: &str) -> Option<&Watch> {
        let covers = |watch: &&Watch| watch.queue.matches(queue);
        self.watches_in(vhost).filter(covers).min_by_key(|watch| watch.queue.literal().is_none())
    }
}

#[derive(Clone, Debug)]
pub struct Watch {
    pub queue: Glob,
    pub vhost: Option<Glob>,
    /// Without it the queue is only measured.
    pub take: bool,
    /// Queues that its letters may go back to, though the topology does not show that they feed it.
    pub sources: Vec<Glob>,
    /// In place of those for all queues.
    pub thresholds: Option<Thresholds>,
}

impl Watch {
    pub fn taking(queue: Glob) -> Self {
        Self { queue, vhost: None, take: true, sources: Vec::new(), thresholds: None }
    }
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub matches: Match,
    pub action: Action,
}

/// Every part that is not empty must hold. Within a list, any one will do.
#[derive(Clone, Debug, Default)]
pub struct Match {
    pub vhost: Vec<Glob>,
    pub queue: Vec<Glob>,
    pub reason: Vec<Reason>,
    pub routing_key: Vec<Glob>,
    /// Each of these headers must be there, with a value that matches as text.
    pub headers: Vec<(String, Glob)>,
    /// Each of these must hold.
    pub fields: Vec<Condition>,
    /// Found anywhere in the error, whatever its case.
    pub error: Vec<Glob>,
    /// A rule is either for unrouted letters or for the others.
    pub unrouted: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    Retry(Backoff),
    /// Without a routing key, the message keeps its own.
    Forward {
        exchange: String,
        routing_key: Option<String>,
    },
    Keep,
    Discard,
}

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub attempts: u32,
    pub delay: Duration,
    pub factor: f64,
    pub max_delay: Duration,
    /// The share of each wait, from 0 to 1, by which it may be longer or shorter.
    pub jitter: f64,
    /// A letter that is first seen longer than this after its death goes to review.
    pub max_age: Duration,
}

impl Default for Backoff {
    fn default() -> Self {
        Self {
            attempts: 3,
            delay: Duration::from_secs(10),
            factor: 2.0,
            max_delay: Duration::from_hours(1),
            jitter: 0.1,
            max_age: Duration::from_hours(24),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ScheduledSettings {
    /// The queues that `x-delay-target` may name. The desk publishes with its own rights, so by default none.
    pub targets: Vec<Glob>,
    /// The most that a desk releases in a second, in each virtual host.
    pub max_rate: u32,
    pub recurring: Vec<Recurring>,
}

impl Default for ScheduledSettings {
    fn default() -> Self {
        Self { targets: Vec::new(), max_rate: 50_000, recurring: Vec::new() }
    }
}

/// Each fires above its number. `None` is off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thresholds {
    pub warn_size: Option<u64>,
    pub critical_size: Option<u64>,
    pub critical_per_minute: Option<u64>,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { warn_size: Some(10), critical_size: Some(100), critical_per_minute: Some(5) }
    }
}
