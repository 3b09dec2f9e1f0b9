//! Telling receivers of alerts. Each has an outbox and a task of its own, so that a slow one holds up no other.

mod alertmanager;
mod courier;
mod email;
mod http;
mod notice;
mod outbox;
mod pagerduty;
mod receiver;
mod slack;
mod telegram;
mod webhook;

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
pub use lettre::message::Mailbox;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use utoipa::ToSchema;

use self::courier::{Courier, Failure, MAX_BATCH};
pub(crate) use self::notice::{Notice, Status};
use self::outbox::Outbox;
pub use self::receiver::{Destination, Receiver};
use crate::alerts::Alert;
use crate::lock::Lock;

/// After this many failures running, the notices of other alerts go first.
const STUCK_AFTER: u32 = 5;
const TEST_TIMEOUT: Duration = Duration::from_secs(20);
/// By then the alerts that fired before a restart are known again.
const FIRST_REPEAT: Duration = Duration::from_secs(5);

/// How deliveries to a receiver have gone since this desk started.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiverStatus {
    pub name: String,
    pub kind: String,
    /// The rest of the address may be a secret.
    pub host: String,
    pub waiting: u64,
    pub delivered: u64,
    pub failed_attempts: u64,
    /// Notices that were refused for good, grew too old, or did not fit.
    pub dropped: u64,
    /// Null once a delivery has succeeded.
    pub last_error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReceiverTest {
    pub name: String,
    pub kind: String,
    pub host: String,
    pub ok: bool,
    pub error: Option<String>,
}

/// The notices that wait, by the receiver's name.
pub(crate) type Undelivered = BTreeMap<String, Vec<Notice>>;

pub(crate) struct Notifier {
    routes: Vec<Route>,
    /// Signalled when a notice has left an outbox.
    pub progress: Notify,
}

struct Route {
    receiver: Receiver,
    outbox: Lock<Outbox>,
    filled: Notify,
    courier: tokio::sync::Mutex<Courier>,
}

impl Notifier {
    pub fn new(receivers: &[Receiver]) -> Self {
        let route = |receiver: &Receiver| Route {
            receiver: receiver.clone(),
            outbox: Lock::default(),
            filled: Notify::new(),
            courier: Courier::new(receiver.destination.clone()).into(),
        };
        Self { routes: receivers.iter().map(route).collect(), progress: Notify::new() }
    }

    /// Delivers until it is dropped. `firing` is what Alertmanager is told again and again.
    pub async fn run(&self, firing: &watch::Receiver<Arc<[Alert]>>) {
        join_all(self.routes.iter().map(|route| route.run(firing, &self.progress))).await;
        // With no receiver there is nothing to wait for.
        std::future::pending().await
    }

    /// Waits for the deliveries that are under way. No other begins while the result is held.
    pub async fn pause(&self) -> impl Sized {
        join_all(self.routes.iter().map(|route| route.courier.lock())).await
    }

    /// They are sent after the next `release`.
    pub fn queue(&self, notices: &[Notice]) {
        for route in &self.routes {
            let mut outbox = route.outbox();
            let dropped = outbox.dropped;
            notices.iter().filter(|notice| route.receiver.wants(notice)).for_each(|notice| outbox.push(notice.clone()));
            if outbox.dropped > dropped {
                let (receiver, dropped) = (&route.receiver.name, outbox.dropped - dropped);
                tracing::warn!(receiver, dropped, "too many notices wait for a receiver; the oldest were dropped");
            }
        }
    }

    pub fn release(&self) {
        self.routes.iter().for_each(|route| route.filled.notify_one());
    }

    pub fn undelivered(&self) -> Undelivered {
        let waiting = |route: &Route| (route.receiver.name.clone(), route.outbox().notices().iter().cloned().collect());
        self.routes.iter().map(waiting).collect()
    }

    pub fn restore(&self, mut undelivered: Undelivered) {
        for route in &self.routes {
            route.outbox().replace(undelivered.remove(&route.receiver.name).unwrap_or_default());
        }
    }

    pub fn statuses(&self) -> Vec<ReceiverStatus> {
        let status = |route: &Route| {
            let (Receiver { name, destination, .. }, outbox) = (&route.receiver, route.outbox());
            ReceiverStatus {
                name: name.clone(),
                kind: destination.kind().into(),
                host: destination.host(),
                waiting: outbox.notices().len() as u64,
                delivered: outbox.delivered,
                failed_attempts: outbox.failed_attempts,
                dropped: outbox.dropped,
                last_error: outbox.last_error.clone(),
            }
        };
        self.routes.iter().map(status).collect()
    }

    /// Sends `alert` once to each receiver, whatever its filters say, and resolves it where it would stay open.
    pub async fn test(&self, alert: &Alert) -> Vec<ReceiverTest> {
        Notice::firing(alert.clone(), alert.since).log();
        join_all(self.routes.iter().map(|route| async {
            let Receiver { name, destination, .. } = &route.receiver;
            let error = match timeout(TEST_TIMEOUT, route.test(alert)).await {
                Ok(outcome) => outcome.err().map(|failure| failure.cause),
                Err(_) => Some(route.outbox().last_error.clone().unwrap_or_else(|| "it did not answer".into())),
            };
            ReceiverTest {
                name: name.clone(),
                kind: destination.kind().into(),
                host: destination.host(),
                ok: error.is_none(),
                error,
            }
        }))
        .await
    }
}

impl Route {
    fn outbox(&self) -> MutexGuard<'_, Outbox> {
        self.outbox.lock()
    }

    async fn run(&self, firing: &watch::Receiver<Arc<[Alert]>>, progress: &Notify) {
        let mut repeat_at = matches!(self.receiver.destination, Destination::Alertmanager { .. })
            .then(|| Instant::now() + FIRST_REPEAT);
        loop {
            while self.deliver_next(progress).await {}
            let Some(due) = repeat_at else {
                self.filled.notified().await;
                continue;
            };
            if timeout_at(due, self.filled.notified()).await.is_err() {
                let now = Timestamp::now();
                let notices =
                    firing.borrow().iter().map(|alert| Notice::firing(alert.clone(), now)).collect::<Vec<_>>();
                let notices = notices.into_iter().filter(|notice| self.receiver.wants(notice)).collect();
                if let Err(failure) = self.courier.lock().await.repeat(notices).await {
                    self.note_failure(&failure);
                }
                repeat_at = Some(Instant::now() + alertmanager::REPEAT_EVERY);
            }
        }
    }

    /// Whether there was anything to deliver.
    async fn deliver_next(&self, progress: &Notify) -> bool {
        if self.outbox().notices().is_empty() {
            return false;
        }
        // Without the courier, which a test may need meanwhile. What gathers during the wait goes in one message.
        let ready_at = self.courier.lock().await.ready_at();
        sleep_until(ready_at).await;
        let mut courier = self.courier.lock().await;
        let mut notices = self.outbox().next(Timestamp::now(), MAX_BATCH);
        let Some(first) = notices.first().cloned() else { return false };
        let (count, outcome) = courier.deliver(&notices).await;
        notices.truncate(count);

        if let Err(failure) = &outcome {
            self.note_failure(failure);
        }
        let mut outbox = self.outbox();
        match outcome {
            Ok(()) => {
                outbox.delivered += count as u64;
                if outbox.last_error.take().is_some() {
                    tracing::info!(receiver = self.receiver.name, "a receiver takes notices again");
                }
            }
            Err(Failure { is_final: true, .. }) => outbox.dropped += count as u64,
            Err(_) => {
                if courier.failures >= STUCK_AFTER {
                    outbox.put_last(&first);
                }
                return true;
            }
        }
        outbox.remove(&notices);
        progress.notify_one();
        true
    }

    fn note_failure(&self, Failure { cause, is_final, .. }: &Failure) {
        let mut outbox = self.outbox();
        outbox.failed_attempts += 1;
        let (receiver, is_news) = (&self.receiver.name, outbox.last_error.as_ref() != Some(cause));
        if *is_final {
            tracing::error!(receiver, "a receiver refused a notice, which is dropped: {cause}");
        } else if is_news {
            tracing::warn!(receiver, "a receiver did not take a notice, which will be sent again: {cause}");
        }
        outbox.last_error = Some(cause.clone());
    }

    async fn test(&self, alert: &Alert) -> Result<(), Failure> {
        let mut courier = self.courier.lock().await;
        courier.deliver(&[Notice::firing(alert.clone(), alert.since)]).await.1?;
        if matches!(self.receiver.destination, Destination::Alertmanager { .. } | Destination::PagerDuty { .. }) {
            courier.deliver(&[Notice::resolved(alert.clone(), Timestamp::now())]).await.1?;
        }
        Ok(())
    }
}
