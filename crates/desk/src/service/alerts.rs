//! The alerts that fire, and their receivers.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;

use crate::alerts::notify::{ReceiverStatus, ReceiverTest};
use crate::alerts::{Alert, AlertKind, AlertSeverity, AlertSubject, Monitor};
use crate::{Caller, Result, Tag};

pub struct Alerts {
    pub(crate) monitor: Arc<Monitor>,
}

impl Alerts {
    /// Those that fire, with the figures of the caller's own queues: the most severe first, and then the oldest.
    pub fn firing(&self, caller: &Caller) -> Vec<Alert> {
        let own = |alert: &Alert| {
            let may_hear_of = |queue: Option<&str>| caller.may_hear_of(alert.subject.vhost.as_deref(), queue);
            let own = alert.narrowed(|queue| may_hear_of(Some(queue)));
            let has_share = own.shares.is_some() && own.value > 0;
            (has_share || may_hear_of(alert.subject.queue.as_deref())).then_some(own)
        };
        let firing = self.monitor.firing.lock().clone();
        let mut alerts = Vec::from_iter(firing.iter().filter_map(own));
        alerts.sort_by_key(|alert| (Reverse(alert.severity), alert.since));
        alerts
    }

    pub fn receivers(&self, caller: &Caller) -> Result<Vec<ReceiverStatus>> {
        caller.require_tag(Tag::Administrator, "see the receivers of alerts")?;
        Ok(self.monitor.notifier.statuses())
    }

    pub async fn test_receivers(&self, caller: &Caller) -> Result<Vec<ReceiverTest>> {
        caller.require_tag(Tag::Administrator, "send a test alert")?;
        let alert = Alert {
            detail: Some(format!("sent by {}", caller.actor())),
            installation: self.monitor.installation.lock().clone(),
            link: self.monitor.settings.get().link("/"),
            ..Alert::new(AlertSubject::desk(AlertKind::Test), AlertSeverity::Info, 0, 0, Timestamp::now())
        };
        Ok(self.monitor.notifier.test(&alert).await)
    }
}
