//! An alert, as the API, the pages and the receivers see it.

use jiff::Timestamp;
use restante_analysis::words;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::shares::Shares;

/// In an alert's one line.
const NAMED_SOURCES: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    #[serde(flatten)]
    pub subject: AlertSubject,
    pub severity: AlertSeverity,
    /// Letters, letters a minute, seconds or per cent, by the kind of alert. An outage is 1, and 0 once it is over.
    pub value: u64,
    /// The number that `value` is above.
    pub threshold: u64,
    /// When it began to fire with this severity.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    /// One line for people.
    pub summary: String,
    /// The error behind an outage.
    pub detail: Option<String>,
    /// The queues where its messages died: up to 20, those with the most first.
    #[serde(default)]
    pub sources: Vec<String>,
    /// The largest first.
    pub causes: Vec<AlertCause>,
    /// The page that shows more.
    pub link: Option<String>,
    /// The same for all desks of one ledger, and for no other. Null if it has been firing since release 0.1.0.
    #[serde(default)]
    pub installation: Option<String>,
    #[serde(skip)]
    pub(crate) shares: Option<Shares>,
}

/// What an alert is about. At most one fires for each subject.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct AlertSubject {
    #[serde(rename = "alert")]
    pub kind: AlertKind,
    pub vhost: Option<String>,
    /// The dead-letter queue; for `new_cause`, `regressed` and `unrouted`, the queue where the messages died.
    pub queue: Option<String>,
    pub cause_id: Option<String>,
    /// Only in a notice that has a receiver's share of a dead-letter queue: that receiver's `queues`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub share_of: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AlertCause {
    pub cause_id: String,
    pub cause: String,
    /// Where its messages died.
    pub queue: String,
    pub count: u64,
    pub link: Option<String>,
}

words! {
    AlertKind {
        Size = "size",
        Rate = "rate",
        NewCause = "new_cause",
        Regressed = "regressed",
        Unrouted = "unrouted",
        SchedulerBehind = "scheduler_behind",
        BrokerUnreachable = "broker_unreachable",
        ManagementUnreachable = "management_unreachable",
        LedgerUnreachable = "ledger_unreachable",
        LedgerSize = "ledger_size",
        IntakeStopped = "intake_stopped",
        Paused = "paused",
        /// Sent by `restante alerts test`.
        Test = "test",
    }
}

words! {
    AlertSeverity {
        Info = "info",
        Warning = "warning",
        Critical = "critical",
    }
}

impl Alert {
    pub(crate) fn new(
        subject: AlertSubject,
        severity: AlertSeverity,
        value: u64,
        threshold: u64,
        now: Timestamp,
    ) -> Self {
        let summary = subject.summary(value, threshold);
        let (detail, sources, causes, link, installation, shares) = Default::default();
        Self {
            subject,
            severity,
            value,
            threshold,
            since: now,
            summary,
            detail,
            sources,
            causes,
            link,
            installation,
            shares,
        }
    }

    pub(crate) fn set_value(&mut self, value: u64) {
        self.value = value;
        self.summary = self.subject.summary(value, self.threshold);
        if matches!(self.subject.kind, AlertKind::Size | AlertKind::Rate) && !self.sources.is_empty() {
            let (named, others) = self.sources.split_at(self.sources.len().min(NAMED_SOURCES));
            self.summary +=
                &format!(" (from {}{})", named.join(", "), if others.is_empty() { "" } else { " and others" });
        }
    }
}

impl AlertSubject {
    pub(crate) fn desk(kind: AlertKind) -> Self {
        Self { kind, vhost: None, queue: None, cause_id: None, share_of: None }
    }

    pub(crate) fn queue(kind: AlertKind, vhost: &str, queue: &str) -> Self {
        Self { vhost: Some(vhost.into()), queue: Some(queue.into()), ..Self::desk(kind) }
    }

    /// The path and query of the page that shows more.
    pub fn page(&self) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        match (self.kind, &self.vhost, &self.queue, &self.cause_id) {
            (_, _, _, Some(id)) => format!("/causes/{id}"),
            (kind, Some(vhost), Some(queue), None) => {
                let role = if kind == AlertKind::Unrouted { "queue" } else { "taken_from" };
                format!("/causes?{}", query.append_pair("vhost", vhost).append_pair(role, queue).finish())
            }
            _ => "/".into(),
        }
    }

    fn summary(&self, value: u64, threshold: u64) -> String {
        let queue = match (self.queue.as_deref(), self.vhost.as_deref()) {
            (Some(queue), None | Some("/")) => queue.into(),
            (Some(queue), Some(vhost)) => format!("{queue} (virtual host {vhost})"),
            (None, vhost) => format!("virtual host {}", vhost.unwrap_or_default()),
        };
        let letters = if value == 1 { "1 dead letter".into() } else { format!("{value} dead letters") };
        let is_above = value > threshold;
        let above = |unit: &str| if is_above { format!(", more than {threshold}{unit}") } else { String::new() };
        match (self.kind, is_above) {
            (AlertKind::Size, _) => format!("{queue} has {letters}{}", above("")),
            (AlertKind::Rate, _) => format!("{queue} got {letters} in the last minute{}", above("")),
            (AlertKind::NewCause, _) => format!("Messages in {queue} failed in a way not seen before"),
            (AlertKind::Regressed, true) => format!("Messages in {queue} fail again in a way that was marked fixed"),
            (AlertKind::Regressed, false) => format!("A cause in {queue} is no longer marked regressed"),
            (AlertKind::Unrouted, true) => format!("{letters} from {queue} had no route"),
            (AlertKind::Unrouted, false) => format!("No unrouted letter from {queue} is left in review"),
            (AlertKind::SchedulerBehind, _) => {
                format!("Retries and scheduled messages are {value} s behind{}", above(" s"))
            }
            (AlertKind::BrokerUnreachable, true) => "The broker cannot be reached".into(),
            (AlertKind::BrokerUnreachable, false) => "The broker can be reached again".into(),
            (AlertKind::ManagementUnreachable, true) => "The broker's management API cannot be reached".into(),
            (AlertKind::ManagementUnreachable, false) => "The broker's management API can be reached again".into(),
            (AlertKind::LedgerUnreachable, true) => "The ledger cannot be reached; letters wait in the broker".into(),
            (AlertKind::LedgerUnreachable, false) => "The ledger can be reached again".into(),
            (AlertKind::LedgerSize, _) if value >= 100 => "The ledger is full; letters wait in the broker".into(),
            (AlertKind::LedgerSize, _) => format!("The ledger is {value}% full"),
            (AlertKind::IntakeStopped, true) => format!("The desk cannot take letters from {queue}"),
            (AlertKind::IntakeStopped, false) => format!("Nothing keeps the desk from {queue} any more"),
            (AlertKind::Paused, true) => format!(
                "Retries, forwards and replays have been paused for {}",
                restante_analysis::wording::duration(std::time::Duration::from_secs(value))
            ),
            (AlertKind::Paused, false) => "The long pause has ended".into(),
            (AlertKind::Test, _) => "This is a test of Restante's alerts; nothing is wrong".into(),
        }
    }
}

impl AlertKind {
    pub(crate) fn is_outage(self) -> bool {
        matches!(
            self,
            Self::BrokerUnreachable | Self::ManagementUnreachable | Self::LedgerUnreachable | Self::IntakeStopped
        )
    }

    /// It tells of something that happened once, so it needs no reminder, and its end is no news to a person.
    pub(crate) fn is_event(self) -> bool {
        matches!(self, Self::NewCause | Self::Regressed | Self::Test)
    }
}
