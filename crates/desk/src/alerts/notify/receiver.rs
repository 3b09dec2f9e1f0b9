//! Who is told, as the configuration says.

use std::fmt;

use lettre::message::Mailbox;
use url::Url;

use super::{Notice, Status};
use crate::Glob;
use crate::alerts::AlertSeverity;

#[derive(Clone, Debug)]
pub struct Receiver {
    /// Unique. Notices that wait over a restart are stored under it.
    pub name: String,
    pub min_severity: AlertSeverity,
    /// With any, it hears only of the queues that they match: as dead-letter queues, or as sources of one.
    pub queues: Vec<Glob>,
    pub destination: Destination,
}

/// Its addresses and tokens are secrets, so `Debug` shows only the kind and the host.
#[derive(Clone, PartialEq)]
pub enum Destination {
    Webhook { url: Url, token: Option<String> },
    Alertmanager { url: Url, token: Option<String> },
    Slack { url: Url },
    Telegram { url: Url, token: String, chat_id: String, thread_id: Option<u64> },
    PagerDuty { url: Url, routing_key: String },
    Email { url: Url, from: Mailbox, to: Vec<Mailbox> },
}

impl Receiver {
    pub(super) fn wants(&self, notice: &Notice) -> bool {
        let subject = &notice.alert.subject;
        let is_for_it = match &subject.share_of {
            Some(patterns) => *patterns == self.patterns(),
            None => self.hears_all_of(subject.queue.as_deref()),
        };
        let is_noise = notice.status == Status::Resolved && subject.kind.is_event() && self.destination.is_for_people();
        notice.alert.severity >= self.min_severity && !is_noise && is_for_it
    }

    pub(crate) fn hears_all_of(&self, queue: Option<&str>) -> bool {
        self.queues.is_empty() || queue.is_some_and(|queue| self.queues.iter().any(|glob| glob.matches(queue)))
    }

    /// Sorted, so that their order in the file does not matter.
    pub(crate) fn patterns(&self) -> Vec<String> {
        let patterns = std::collections::BTreeSet::from_iter(self.queues.iter().map(Glob::as_str));
        patterns.into_iter().map(Into::into).collect()
    }
}

impl Destination {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Webhook { .. } => "webhook",
            Self::Alertmanager { .. } => "alertmanager",
            Self::Slack { .. } => "slack",
            Self::Telegram { .. } => "telegram",
            Self::PagerDuty { .. } => "pagerduty",
            Self::Email { .. } => "email",
        }
    }

    /// The host and the port: all of the address that may be shown.
    pub fn host(&self) -> String {
        let (host, port) = (self.url().host_str().unwrap_or_default(), self.url().port());
        port.map_or_else(|| host.into(), |port| format!("{host}:{port}"))
    }

    pub(super) fn url(&self) -> &Url {
        let (Self::Webhook { url, .. }
        | Self::Alertmanager { url, .. }
        | Self::Slack { url }
        | Self::Telegram { url, .. }
        | Self::PagerDuty { url, .. }
        | Self::Email { url, .. }) = self;
        url
    }

    /// Whether both reach the same readers, if with other credentials.
    pub(super) fn has_readers_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Webhook { url, .. }, Self::Webhook { url: other, .. })
            | (Self::Alertmanager { url, .. }, Self::Alertmanager { url: other, .. }) => url == other,
            (Self::Telegram { chat_id, thread_id, .. }, Self::Telegram { chat_id: chat, thread_id: thread, .. }) => {
                (chat_id, thread_id) == (chat, thread)
            }
            (Self::Email { to, .. }, Self::Email { to: other, .. }) => to == other,
            _ => self == other,
        }
    }

    /// The others keep a list of open alerts, which must be told of each end.
    pub(super) fn is_for_people(&self) -> bool {
        matches!(self, Self::Slack { .. } | Self::Telegram { .. } | Self::Email { .. })
    }

    /// `text` without whatever of the address or the token a server has echoed.
    pub(super) fn without_secrets(&self, text: &str) -> String {
        let token = match self {
            Self::Webhook { token, .. } | Self::Alertmanager { token, .. } => token.as_deref(),
            Self::Telegram { token, .. } | Self::PagerDuty { routing_key: token, .. } => Some(token.as_str()),
            Self::Slack { .. } | Self::Email { .. } => None,
        };
        let url = self.url();
        let whole = [token, url.password(), Some(url.username()), Some(url.path()), url.query()];
        let parts = whole.into_iter().flatten().flat_map(|secret| secret.split(['/', ':', '&', '=']));
        // Shorter parts are words such as `api`, and hiding them would garble the message.
        let mut secrets: Vec<String> =
            parts.filter(|part| part.len() >= 8).chain(url.password()).map(Into::into).collect();
        secrets.extend(
            secrets
                .clone()
                .iter()
                .map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned()),
        );
        secrets.iter().fold(text.into(), |text, secret| text.replace(secret, "..."))
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {}", self.kind(), self.host())
    }
}
