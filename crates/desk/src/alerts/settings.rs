//! When alerts fire, and who is told.

use std::time::Duration;

use restante_analysis::settings::Thresholds;
use url::Url;

use crate::alerts::notify::Receiver;

#[derive(Clone, Debug)]
pub struct AlertSettings {
    /// Without it queues are still measured, but nothing fires.
    pub enabled: bool,
    pub interval: Duration,
    pub thresholds: Thresholds,
    /// `None` is never.
    pub remind_every: Option<Duration>,
    pub new_cause: bool,
    pub unrouted: bool,
    /// How late a retry or a scheduled message may be. `None` is any time.
    pub max_lateness: Option<Duration>,
    /// How long a pause may last. `None` is any time.
    pub max_pause: Option<Duration>,
    /// Where people reach the pages. Without it, notices have no links.
    pub public_url: Option<Url>,
    /// Whether `/metrics` needs no account. With `None` it needs one only through a proxy.
    pub public_metrics: Option<bool>,
    /// Told besides the log.
    pub receivers: Vec<Receiver>,
}

impl Default for AlertSettings {
    fn default() -> Self {
        Self {
            enabled: true,
            interval: Duration::from_secs(5),
            thresholds: Thresholds::default(),
            remind_every: Some(Duration::from_hours(1)),
            new_cause: true,
            unrouted: true,
            max_lateness: Some(Duration::from_mins(1)),
            max_pause: Some(Duration::from_mins(15)),
            public_url: None,
            public_metrics: None,
            receivers: Vec::new(),
        }
    }
}

impl AlertSettings {
    pub(crate) fn link(&self, page: &str) -> Option<String> {
        self.public_url.as_ref().map(|url| format!("{}{page}", url.as_str().trim_end_matches('/')))
    }
}
