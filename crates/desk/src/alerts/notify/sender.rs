//! Sends notices to one receiver, at the pace that it allows.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep_until, timeout};

use super::http::Http;
use super::notice::one_line;
use super::{Destination, Notice, Origin, alertmanager, email, pagerduty, slack, telegram, webhook};

pub const MAX_BATCH: usize = 100;
/// Short enough that a post with no answer is repeated within ten seconds.
const FIRST_TIMEOUT: Duration = Duration::from_secs(8);
/// A receiver that is merely slow then gets through.
const LATER_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub struct Failure {
    pub cause: String,
    /// Sending the same again would not help.
    pub is_final: bool,
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn passing(cause: String) -> Self {
        Self { cause, is_final: false, retry_after: None }
    }
}

pub struct Sender {
    destination: Destination,
    origin: Origin,
    http: Http,
    /// Attempts that failed since the last that did not.
    pub failures: u32,
    /// The receiver's rate, or its wish.
    allowed_at: Instant,
    /// Our own backoff.
    retry_at: Instant,
    telegram_chat: Option<i64>,
    ended: alertmanager::Ended,
}

impl Sender {
    pub fn new(destination: Destination, origin: Origin) -> Self {
        let now = Instant::now();
        Self {
            destination,
            origin,
            http: Http::default(),
            failures: 0,
            allowed_at: now,
            retry_at: now,
            telegram_chat: None,
            ended: Default::default(),
        }
    }

    /// Starts afresh if a reload has changed the destination.
    pub fn follow(&mut self, destination: &Destination) {
        if self.destination != *destination {
            *self = Self::new(destination.clone(), self.origin.clone());
        }
    }

    pub fn ready_at(&self) -> Instant {
        self.allowed_at.max(self.retry_at)
    }

    /// One attempt, with as many of `notices` as one message holds. Returns their number.
    pub async fn deliver(&mut self, notices: &[Notice]) -> (usize, Result<(), Failure>) {
        sleep_until(self.allowed_at).await;
        let notices = &Vec::from_iter(notices.iter().map(|it| Notice { origin: self.origin.clone(), ..it.clone() }));
        let limit = if self.failures == 0 { FIRST_TIMEOUT } else { LATER_TIMEOUT };
        let silent = |_| (0, Err(Failure::passing(format!("it did not answer within {} s", limit.as_secs()))));
        let (count, mut outcome) = timeout(limit, self.send(notices)).await.unwrap_or_else(silent);

        let now = Instant::now();
        (self.allowed_at, self.retry_at) = (now + self.pause(), now);
        if let Err(failure) = &mut outcome {
            failure.cause = one_line(&self.destination.without_secrets(&failure.cause));
        }
        match &outcome {
            Err(Failure { is_final: false, retry_after, .. }) => {
                self.allowed_at = self.allowed_at.max(now + retry_after.unwrap_or_default().min(MAX_RETRY_AFTER));
                self.retry_at = now + Duration::from_secs(1 << self.failures.min(6)).min(MAX_BACKOFF);
                self.failures = self.failures.saturating_add(1);
            }
            _ => self.failures = 0,
        }
        (count, outcome)
    }

    /// Tells Alertmanager again of all that fires, and of what ended lately.
    pub async fn repeat(&mut self, firing: Vec<Notice>) -> Result<(), Failure> {
        for batch in self.ended.with_firing(firing, Timestamp::now()).chunks(MAX_BATCH) {
            self.deliver(batch).await.1?;
        }
        Ok(())
    }

    async fn send(&mut self, notices: &[Notice]) -> (usize, Result<(), Failure>) {
        let Some(first) = notices.first() else { return (0, Ok(())) };
        let http = &self.http;
        match &self.destination {
            Destination::Webhook { url, token } => (1, webhook::send(http, url, token.as_deref(), first).await),
            Destination::Alertmanager { url, token } => {
                self.ended.note(notices);
                (notices.len(), alertmanager::send(http, url, token.as_deref(), notices).await)
            }
            Destination::Slack { url } => slack::send(http, url, notices).await,
            Destination::Telegram { url, token, chat_id, thread_id } => {
                let chat = telegram::Chat {
                    url,
                    token,
                    id: chat_id,
                    thread_id: *thread_id,
                    moved_to: &mut self.telegram_chat,
                };
                telegram::send(http, chat, notices).await
            }
            Destination::PagerDuty { url, routing_key } => (1, pagerduty::send(http, url, routing_key, first).await),
            Destination::Email { url, from, to } => (notices.len(), email::send(url, from, to, notices).await),
        }
    }

    fn pause(&self) -> Duration {
        match &self.destination {
            Destination::Webhook { .. } | Destination::Alertmanager { .. } => Duration::ZERO,
            Destination::Slack { .. } => Duration::from_secs(1),
            Destination::Telegram { chat_id, .. } => telegram::pause(chat_id),
            Destination::PagerDuty { .. } => pagerduty::PAUSE,
            Destination::Email { .. } => Duration::from_secs(5),
        }
    }
}
