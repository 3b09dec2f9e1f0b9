//! What one round of measuring found. Alerts and `/metrics` read the same.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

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
}

pub struct LedgerFigures {
    pub summary: Arc<LedgerSummary>,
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
}
