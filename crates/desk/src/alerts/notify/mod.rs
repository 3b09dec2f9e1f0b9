//! Telling receivers of alerts. Each has pending notices and a task of its own, so that a slow one holds up no other.

mod alertmanager;
mod email;
mod http;
mod notice;
mod pagerduty;
mod pending;
mod receiver;
mod sender;
mod slack;
mod telegram;
mod webhook;

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
pub use lettre::message::Mailbox;
use restante_ledger::Ledger;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use utoipa::ToSchema;

pub(crate) use self::notice::{Notice, Origin, Status};
use self::pending::Pending;
pub use self::receiver::{Destination, Receiver};
use self::sender::{Failure, MAX_BATCH, Sender};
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
    /// Signalled when a notice is no longer pending.
    pub progress: Notify,
    /// For its clock.
    ledger: Ledger,
}

struct Route {
    receiver: Receiver,
    pending: Lock<Pending>,
    filled: Notify,
    sender: tokio::sync::Mutex<Sender>,
}

impl Notifier {
    pub fn new(receivers: &[Receiver], origin: Origin, ledger: &Ledger) -> Self {
        let route = |receiver: &Receiver| Route {
            receiver: receiver.clone(),
            pending: Lock::default(),
            filled: Notify::new(),
            sender: Sender::new(receiver.destination.clone(), origin.clone()).into(),
        };
        Self { routes: receivers.iter().map(route).collect(), progress: Notify::new(), ledger: ledger.clone() }
    }

    /// Delivers until it is dropped. `firing` is what Alertmanager is told again and again.
    pub async fn run(&self, firing: &watch::Receiver<Arc<[Alert]>>) {
        join_all(self.routes.iter().map(|route| route.run(firing, self))).await;
        // With no receiver there is nothing to wait for.
        std::future::pending().await
    }

    /// Waits for the deliveries that are under way. No other begins while the result is held.
    pub async fn pause(&self) -> impl Sized {
        join_all(self.routes.iter().map(|route| route.sender.lock())).await
    }

    /// They are sent after the next `release`.
    pub fn queue(&self, notices: &[Notice]) {
        for route in &self.routes {
            let mut pending = route.pending();
            let dropped = pending.dropped;
            notices
                .iter()
                .filter(|notice| route.receiver.wants(notice))
                .for_each(|notice| pending.push(notice.clone()));
            if pending.dropped > dropped {
                let (receiver, dropped) = (&route.receiver.name, pending.dropped - dropped);
                tracing::warn!(receiver, dropped, "too many notices wait for a receiver; the oldest were dropped");
            }
        }
    }

    pub fn release(&self) {
        self.routes.iter().for_each(|route| route.filled.notify_one());
    }

    pub fn undelivered(&self) -> Undelivered {
        let waiting =
            |route: &Route| (route.receiver.name.clone(), route.pending().notices().iter().cloned().collect());
        self.routes.iter().map(waiting).collect()
    }

    pub fn restore(&self, mut undelivered: Undelivered) {
        for route in &self.routes {
            route.pending().replace(undelivered.remove(&route.receiver.name).unwrap_or_default());
        }
    }

    pub fn statuses(&self) -> Vec<ReceiverStatus> {
        let status = |route: &Route| {
            let (Receiver { name, destination, .. }, pending) = (&route.receiver, route.pending());
            ReceiverStatus {
                name: name.clone(),
                kind: destination.kind().into(),
                host: destination.host(),
                waiting: pending.notices().len() as u64,
                delivered: pending.delivered,
                failed_attempts: pending.failed_attempts,
                dropped: pending.dropped,
                last_error: pending.last_error.clone(),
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
                Err(_) => Some(route.pending().last_error.clone().unwrap_or_else(|| "it did not answer".into())),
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
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock()
    }

    async fn run(&self, firing: &watch::Receiver<Arc<[Alert]>>, notifier: &Notifier) {
        let mut repeat_at = matches!(self.receiver.destination, Destination::Alertmanager { .. })
            .then(|| Instant::now() + FIRST_REPEAT);
        loop {
            while self.deliver_next(notifier).await {}
            let Some(due) = repeat_at else {
                self.filled.notified().await;
                continue;
            };
            if timeout_at(due, self.filled.notified()).await.is_err() {
                let now = Timestamp::now();
                let notices =
                    firing.borrow().iter().map(|alert| Notice::firing(alert.clone(), now)).collect::<Vec<_>>();
                let notices = notices.into_iter().filter(|notice| self.receiver.wants(notice)).collect();
                if let Err(failure) = self.sender.lock().await.repeat(notices).await {
                    self.note_failure(&failure);
                }
                repeat_at = Some(Instant::now() + alertmanager::REPEAT_EVERY);
            }
        }
    }

    /// Whether there was anything to deliver.
    async fn deliver_next(&self, Notifier { progress, ledger, .. }: &Notifier) -> bool {
        if self.pending().notices().is_empty() {
            return false;
        }
        // Without the sender, which a test may need meanwhile. What gathers during the wait goes in one message.
        let ready_at = self.sender.lock().await.ready_at();
        sleep_until(ready_at).await;
        let mut sender = self.sender.lock().await;
        let mut notices = self.pending().next(ledger.local_time(), MAX_BATCH);
        let Some(first) = notices.first().cloned() else { return false };
        let (count, outcome) = sender.deliver(&notices).await;
        notices.truncate(count);

        if let Err(failure) = &outcome {
            self.note_failure(failure);
        }
        let mut pending = self.pending();
        match outcome {
            Ok(()) => {
                pending.delivered += count as u64;
                if pending.last_error.take().is_some() {
                    tracing::info!(receiver = self.receiver.name, "a receiver takes notices again");
                }
            }
            Err(Failure { is_final: true, .. }) => pending.dropped += count as u64,
            Err(_) => {
                if sender.failures >= STUCK_AFTER {
                    pending.put_last(&first);
                }
                return true;
            }
        }
        pending.remove(&notices);
        progress.notify_one();
        true
    }

    fn note_failure(&self, Failure { cause, is_final, .. }: &Failure) {
        let mut pending = self.pending();
        pending.failed_attempts += 1;
        let (receiver, is_news) = (&self.receiver.name, pending.last_error.as_ref() != Some(cause));
        if *is_final {
            tracing::error!(receiver, "a receiver refused a notice, which is dropped: {cause}");
        } else if is_news {
            tracing::warn!(receiver, "a receiver did not take a notice, which will be sent again: {cause}");
        }
        pending.last_error = Some(cause.clone());
    }

    async fn test(&self, alert: &Alert) -> Result<(), Failure> {
        let mut sender = self.sender.lock().await;
        sender.deliver(&[Notice::firing(alert.clone(), alert.since)]).await.1?;
        if matches!(self.receiver.destination, Destination::Alertmanager { .. } | Destination::PagerDuty { .. }) {
            sender.deliver(&[Notice::resolved(alert.clone(), Timestamp::now())]).await.1?;
        }
        Ok(())
    }
}
