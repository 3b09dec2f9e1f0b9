//! Telling receivers of alerts. Each has pending notices and a task of its own, so that a slow one holds up no other.

mod alertmanager;
mod email;
mod http;
mod notice;
mod pagerduty;
mod pending;
mod receiver;
mod reload;
mod sender;
mod slack;
mod telegram;
mod webhook;

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use jiff::Timestamp;
pub use lettre::message::Mailbox;
use restante_ledger::Ledger;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedMutexGuard, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

pub(crate) use self::notice::{Notice, Origin, Status};
use self::pending::Pending;
pub use self::receiver::{Destination, Receiver};
use self::sender::{Failure, MAX_BATCH, Sender};
use crate::Current;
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
    routes: Current<Vec<Arc<Route>>>,
    /// Signalled when a notice is no longer pending.
    pub progress: Notify,
    origin: Origin,
    /// For its clock.
    ledger: Ledger,
}

struct Route {
    receiver: Current<Receiver>,
    pending: Lock<Pending>,
    filled: Notify,
    sender: Arc<tokio::sync::Mutex<Sender>>,
    removed: CancellationToken,
}

impl Notifier {
    pub fn new(receivers: &[Receiver], origin: Origin, ledger: &Ledger) -> Self {
        let routes = Vec::from_iter(receivers.iter().map(|receiver| Route::new(receiver, &origin))).into();
        Self { routes, progress: Notify::new(), origin, ledger: ledger.clone() }
    }

    /// Delivers until it is dropped. `firing` is what Alertmanager is told again and again.
    pub async fn run(&self, firing: &watch::Receiver<Arc<[Alert]>>) {
        let run = async |route: Arc<Route>| route.removed.run_until_cancelled(route.run(firing, self)).await;
        let (mut running, mut known) = (FuturesUnordered::new(), Arc::<Vec<_>>::default());
        loop {
            let routes = self.routes.get();
            let is_new = |route: &&Arc<Route>| !known.iter().any(|known| Arc::ptr_eq(known, route));
            running.extend(routes.iter().filter(is_new).cloned().map(&run));
            known = routes;
            tokio::select! {
                biased;
                () = self.routes.replaced(&known) => {}
                Some(_) = running.next() => {}
            }
        }
    }

    /// Waits for the deliveries that are under way. No other begins while the result is held.
    pub async fn pause(&self) -> impl Sized {
        join_all(self.routes.get().iter().map(|route| route.sender())).await
    }

    /// They are sent after the next `release`.
    pub fn queue(&self, notices: &[Notice]) {
        for route in self.routes.get().iter() {
            let mut pending = route.pending();
            let dropped = pending.dropped;
            notices
                .iter()
                .filter(|notice| route.receiver.get().wants(notice))
                .for_each(|notice| pending.push(notice.clone()));
            if pending.dropped > dropped {
                let (receiver, dropped) = (&route.receiver.get().name, pending.dropped - dropped);
                tracing::warn!(receiver, dropped, "too many notices wait for a receiver; the oldest were dropped");
            }
        }
    }

    pub fn release(&self) {
        self.routes.get().iter().for_each(|route| route.filled.notify_one());
    }

    pub fn undelivered(&self) -> Undelivered {
        let waiting = |route: &Arc<Route>| {
            (route.receiver.get().name.clone(), route.pending().notices().iter().cloned().collect())
        };
        self.routes.get().iter().map(waiting).collect()
    }

    pub fn restore(&self, mut undelivered: Undelivered) {
        for route in self.routes.get().iter() {
            route.pending().replace(undelivered.remove(&route.receiver.get().name).unwrap_or_default());
        }
    }

    pub fn statuses(&self) -> Vec<ReceiverStatus> {
        let status = |route: &Arc<Route>| {
            let (Receiver { name, destination, .. }, pending) = (&*route.receiver.get(), route.pending());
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
        self.routes.get().iter().map(status).collect()
    }

    /// Sends `alert` once to each receiver, whatever its filters say, and resolves it where it would stay open.
    pub async fn test(&self, alert: &Alert) -> Vec<ReceiverTest> {
        Notice::firing(alert.clone(), alert.since).log();
        join_all(self.routes.get().iter().map(|route| async {
            let Receiver { name, destination, .. } = &*route.receiver.get();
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
    fn new(receiver: &Receiver, origin: &Origin) -> Arc<Self> {
        Arc::new(Self {
            receiver: receiver.clone().into(),
            pending: Lock::default(),
            filled: Notify::new(),
            sender: Arc::new(Sender::new(receiver.destination.clone(), origin.clone()).into()),
            removed: CancellationToken::new(),
        })
    }

    async fn sender(&self) -> OwnedMutexGuard<Sender> {
        let mut sender = self.sender.clone().lock_owned().await;
        sender.follow(&self.receiver.get().destination);
        sender
    }

    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock()
    }

    async fn run(&self, firing: &watch::Receiver<Arc<[Alert]>>, notifier: &Notifier) {
        let mut repeat_at = matches!(self.receiver.get().destination, Destination::Alertmanager { .. })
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
                let notices = notices.into_iter().filter(|notice| self.receiver.get().wants(notice)).collect();
                if let Err(failure) = self.sender().await.repeat(notices).await {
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
        let (receiver, ready_at) = (self.receiver.get(), self.sender().await.ready_at());
        if self.receiver.unless_replaced(&receiver, sleep_until(ready_at)).await.is_none() {
            return true;
        }
        let mut sender = self.sender().await;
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
                    tracing::info!(receiver = self.receiver.get().name, "a receiver takes notices again");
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
        let (receiver, is_news) = (&self.receiver.get().name, pending.last_error.as_ref() != Some(cause));
        if *is_final {
            tracing::error!(receiver, "a receiver refused a notice, which is dropped: {cause}");
        } else if is_news {
            tracing::warn!(receiver, "a receiver did not take a notice, which will be sent again: {cause}");
        }
        pending.last_error = Some(cause.clone());
    }

    async fn test(&self, alert: &Alert) -> Result<(), Failure> {
        let mut sender = self.sender().await;
        sender.deliver(&[Notice::firing(alert.clone(), alert.since)]).await.1?;
        if matches!(self.receiver.get().destination, Destination::Alertmanager { .. } | Destination::PagerDuty { .. }) {
            sender.deliver(&[Notice::resolved(alert.clone(), Timestamp::now())]).await.1?;
        }
        Ok(())
    }
}
