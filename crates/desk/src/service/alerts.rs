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
    /// Those that fire and that the caller may see: the most severe first, and then the oldest.
    pub fn firing(&self, caller: &Caller) -> Vec<Alert> {
        let mut alerts = self.monitor.firing.lock().to_vec();
        alerts.retain_mut(|Alert { subject: AlertSubject { vhost, queue, .. }, causes, .. }| {
            causes.retain(|cause| caller.may_hear_of(vhost.as_deref(), Some(&cause.queue)));
            caller.may_hear_of(vhost.as_deref(), queue.as_deref())
        });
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
            link: self.monitor.settings.link("/"),
            ..Alert::new(AlertSubject::desk(AlertKind::Test), AlertSeverity::Info, 0, 0, Timestamp::now())
        };
        Ok(self.monitor.notifier.test(&alert).await)
    }
}
