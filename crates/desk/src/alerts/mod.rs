//! Measuring dead-letter queues, and alerts. `docs/alerts.md` describes both for users.
//!
//! Each round turns the broker and the ledger into [`Figures`], finds what is above its number, and lets the state of
//! the alerts say who must be told.

mod alert;
mod alert_store;
mod arrivals;
mod cached;
mod conditions;
mod depths;
mod figures;
mod measure;
mod monitor;
mod queue_meter;
mod settings;
mod state;
mod statistics;
mod tally;
mod vhost;

use std::cmp::Reverse;

pub use alert::{Alert, AlertCause, AlertKind, AlertSeverity, AlertSubject};
pub use arrivals::Rate;
pub use figures::{Figures, LedgerFigures, QueueFigures};
use jiff::Timestamp;
pub(crate) use monitor::Monitor;
pub use monitor::Snapshot;
pub use settings::AlertSettings;
pub use tally::{Taken, Tally, Totals};

use crate::notify::{ReceiverStatus, ReceiverTest};
use crate::{Caller, Desk, Result, Tag};

impl Desk {
    /// Of every virtual host, whoever asks.
    pub async fn snapshot(&self) -> Snapshot {
        self.0.monitor.snapshot().await
    }

    /// Those that fire and that the caller may see: the most severe first, and then the oldest.
    pub fn alerts(&self, caller: &Caller) -> Vec<Alert> {
        let visible = |alert: &Alert| {
            let Some(vhost) = &alert.subject.vhost else { return Some(alert.clone()) };
            let may_see =
                alert.subject.queue.as_ref().map_or(caller.may_enter(vhost), |queue| caller.may_read(vhost, queue));
            let mut alert = may_see.then(|| alert.clone())?;
            alert.causes.retain(|cause| caller.may_read(vhost, &cause.queue));
            Some(alert)
        };
        let firing = self.0.monitor.firing.lock().clone();
        let mut alerts: Vec<Alert> = firing.iter().filter_map(visible).collect();
        alerts.sort_by_key(|alert| (Reverse(alert.severity), alert.since));
        alerts
    }

    pub fn receivers(&self, caller: &Caller) -> Result<Vec<ReceiverStatus>> {
        caller.require_tag(Tag::Administrator, "see the receivers of alerts")?;
        Ok(self.0.monitor.notifier.statuses())
    }

    pub async fn test_receivers(&self, caller: &Caller) -> Result<Vec<ReceiverTest>> {
        caller.require_tag(Tag::Administrator, "send a test alert")?;
        let alert = Alert {
            detail: Some(format!("sent by {}", caller.actor())),
            link: self.alert_settings().link("/"),
            ..Alert::new(AlertSubject::desk(AlertKind::Test), AlertSeverity::Info, 0, 0, Timestamp::now())
        };
        Ok(self.0.monitor.notifier.test(&alert).await)
    }
}
