//! What one round of measuring found. Alerts and `/metrics` read the same.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use restante_analysis::topology::Topology;
use restante_ledger::{Cause, CauseId, CauseStatus};

use super::{LedgerSummary, Rate};
use crate::Problem;
use crate::engine::ScheduledFigures;

/// Whatever could not be measured is `None`.
pub struct Figures {
    pub measured_at: Timestamp,
    /// By virtual host, and then by name.
    pub queues: Vec<QueueFigures>,
    /// Virtual hosts whose dead-letter queues may be missing from `queues`.
    pub(crate) without_topology: Option<BTreeSet<String>>,
    /// Why there is no AMQP connection to any virtual host.
    pub broker_error: Option<String>,
    pub management_error: Option<String>,
    pub ledger: Result<LedgerFigures, String>,
    pub scheduled: Option<Arc<ScheduledFigures>>,
    /// What keeps the desk from a queue or a virtual host.
    pub stopped: Vec<Problem>,
}

pub struct QueueFigures {
    pub vhost: String,
    pub name: String,
    /// Its depth and its letters in review.
    pub size: Option<u64>,
    pub rate: Option<Rate>,
    pub(crate) is_taken: bool,
    /// It is taken, and nothing keeps the desk from it.
    pub(crate) is_being_read: bool,
    pub(crate) topology: Option<Arc<Topology>>,
}

/// The letters of a queue that count toward one of its alerts.
pub struct Counted<'a> {
    pub(crate) causes: Vec<(&'a Cause, u64)>,
    /// Those that the desk has not read, and whose cause it therefore does not know.
    pub(crate) unread: u64,
}

impl Counted<'_> {
    pub fn total(&self) -> u64 {
        self.causes.iter().map(|(_, count)| count).sum::<u64>() + self.unread
    }
}

pub struct LedgerFigures {
    pub summary: Arc<LedgerSummary>,
    /// In the last minute.
    pub(crate) new_letters: HashMap<CauseId, u64>,
    pub used_bytes: u64,
    pub max_bytes: u64,
    /// How long the most overdue retry or replay has been due.
    pub overdue: Duration,
    /// How long the oldest pause has lasted.
    pub paused: Option<Duration>,
}

impl Figures {
    pub fn queue(&self, vhost: &str, name: &str) -> Option<&QueueFigures> {
        let found =
            self.queues.binary_search_by(|queue| (queue.vhost.as_str(), queue.name.as_str()).cmp(&(vhost, name)));
        self.queues.get(found.ok()?)
    }

    /// Its size without the letters of muted causes.
    pub fn unmuted_size(&self, queue: &QueueFigures) -> Option<Counted<'_>> {
        let Ok(ledger) = &self.ledger else {
            return Some(Counted { causes: Vec::new(), unread: queue.size.filter(|_| !queue.is_taken)? });
        };
        let in_review = ledger.summary.of(&queue.vhost, &queue.name).map_or(0, |taken| taken.letters.review);
        // What is still in the queue may be of a muted cause, and the desk is about to find out.
        let is_in_doubt =
            queue.is_being_read && ledger.summary.causes_of(&queue.vhost, &queue.name).any(|it| self.is_muted(it));
        let unread = queue.size?.saturating_sub(in_review) * u64::from(!is_in_doubt);
        Some(Counted { causes: self.unmuted(queue, |cause| cause.letters.review), unread })
    }

    /// Its new letters in the last minute. Only of those that it has read can the desk tell which are new.
    pub fn new_letters(&self, queue: &QueueFigures) -> Option<Counted<'_>> {
        let rate = queue.rate?;
        if !queue.is_taken {
            return Some(Counted { causes: Vec::new(), unread: rate.per_minute });
        }
        let Ok(ledger) = &self.ledger else { return None };
        let causes = self.unmuted(queue, |cause| ledger.new_letters.get(&cause.id).copied().unwrap_or_default());
        Some(Counted { causes, unread: if queue.is_being_read { 0 } else { rate.grown } })
    }

    pub(crate) fn is_muted(&self, cause: &Cause) -> bool {
        cause.status(self.measured_at) == CauseStatus::Muted
    }

    fn unmuted(&self, queue: &QueueFigures, count: impl Fn(&Cause) -> u64) -> Vec<(&Cause, u64)> {
        let causes = self.ledger.iter().flat_map(|ledger| ledger.summary.causes_of(&queue.vhost, &queue.name));
        causes.map(|cause| (cause, count(cause))).filter(|&(cause, count)| count > 0 && !self.is_muted(cause)).collect()
    }
}
