//! The task that measures, alerts and notifies, and what it leaves for others to read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, OnceCell, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::alert_store::{AlertStore, RENEW_EVERY};
use super::conditions::Conditions;
use super::measure::Measurer;
use super::statistics::Statistics;
use super::{Alert, AlertSettings, Figures, LedgerSummary};
use crate::Current;
use crate::alerts::notify::{Notifier, Origin, ReceiverStatus};
use crate::engine::{Context, Intake, Inventory, Outbox};
use crate::lock::Lock;

/// A scrape asks for new figures if they are older, and waits this long for them.
const FRESH: Duration = Duration::from_secs(1);
const SCRAPE_PATIENCE: Duration = Duration::from_millis(50);
/// For the first topology, and then for the first figures.
const START_PATIENCE: Duration = Duration::from_secs(1);
const STOP_PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Monitor {
    pub(super) context: Context,
    pub(super) inventory: Arc<Inventory>,
    pub(super) intake: Arc<Intake>,
    pub(super) outbox: Arc<Outbox>,
    pub settings: Current<AlertSettings>,
    pub notifier: Notifier,
    pub(super) statistics: Lock<HashMap<String, Statistics>>,
    pub(super) first_summary: OnceCell<Option<Arc<LedgerSummary>>>,
    /// Asks for a measurement before its time.
    pub(super) wanted: Notify,
    pub firing: Lock<Arc<[Alert]>>,
    /// `None` until the stored alerts have been read.
    pub installation: Lock<Option<String>>,
    figures: watch::Sender<Option<(Instant, Arc<Figures>)>>,
}

/// All that `/metrics` shows of the desk.
pub struct Snapshot {
    /// `None` until the first measurement.
    pub figures: Option<Arc<Figures>>,
    pub firing: Arc<[Alert]>,
    pub receivers: Vec<ReceiverStatus>,
}

impl Monitor {
    pub fn new(
        context: &Context,
        inventory: &Arc<Inventory>,
        intake: &Arc<Intake>,
        outbox: &Arc<Outbox>,
        settings: AlertSettings,
    ) -> Self {
        Self {
            context: context.clone(),
            inventory: inventory.clone(),
            intake: intake.clone(),
            outbox: outbox.clone(),
            notifier: Notifier::new(&settings.receivers, Origin::of(&context.broker), &context.ledger),
            settings: settings.into(),
            statistics: Lock::default(),
            first_summary: OnceCell::new(),
            wanted: Notify::new(),
            firing: Lock::default(),
            installation: Lock::default(),
            figures: watch::Sender::new(None),
        }
    }

    /// Of every virtual host, whoever asks.
    pub async fn snapshot(&self) -> Snapshot {
        let mut figures = self.figures.subscribe();
        if figures.borrow_and_update().as_ref().is_none_or(|(measured, _)| measured.elapsed() > FRESH) {
            self.wanted.notify_one();
            timeout(SCRAPE_PATIENCE, figures.changed()).await.ok();
        }
        let figures = figures.borrow().as_ref().map(|(_, figures)| figures.clone());
        Snapshot { figures, firing: self.firing.lock().clone(), receivers: self.notifier.statuses() }
    }

    /// Waits briefly for the first measurement. What reaches a queue after that counts as an arrival, not as a backlog.
    pub async fn first_measured(&self) {
        timeout(START_PATIENCE, self.figures.subscribe().wait_for(Option::is_some)).await.ok();
    }

    /// Until the desk stops.
    pub async fn run(self: Arc<Self>) {
        let running = &self.context.tasks;
        let Some(first) = running.unless_stopped(self.first_summary()).await else { return };
        let (due, announced, notifier) = (watch::Sender::default(), watch::Sender::default(), &self.notifier);
        let known_causes = first.as_ref().map(|summary| summary.causes.last().map_or(0, |cause| cause.id));
        let (mut store, repeated) =
            (AlertStore::new(&self.context.ledger, notifier, known_causes), announced.subscribe());
        let work = async {
            let work = async {
                tokio::join!(
                    self.follow_statistics(),
                    self.measure(first, &due),
                    self.decide(&mut store, &due, &announced)
                )
            };
            running.unless_stopped(work).await;
            // A notice that is on its way should not be sent again after the next start.
            let _paused = timeout(STOP_PATIENCE, notifier.pause()).await;
            store.hand_over().await;
        };
        tokio::select! {
            () = work => {}
            () = notifier.run(&repeated) => {}
        }
    }

    /// Each interval's figures go to `due`, and those that were wanted in between only to scrapes.
    async fn measure(&self, first: Option<Arc<LedgerSummary>>, due: &watch::Sender<Option<Arc<Figures>>>) {
        let mut measurer = Measurer::new(self, first);
        timeout(START_PATIENCE / 2, self.wanted.notified()).await.ok();
        let mut next = Instant::now();
        loop {
            let (began, settings) = (Instant::now(), self.settings.get());
            let figures = Arc::new(measurer.measure().await);
            self.figures.send_replace(Some((Instant::now(), figures.clone())));
            if began >= next {
                due.send_replace(Some(figures));
                next = began + settings.interval;
            }
            // However short the interval, and however often it is scraped, it rests for half of the time.
            tokio::time::sleep(began.elapsed().min(FRESH)).await;
            if self.settings.unless_replaced(&settings, timeout_at(next, self.wanted.notified())).await.is_none() {
                next = Instant::now();
            }
        }
    }

    /// Returns the current settings, once their receivers are in place.
    async fn follow_settings(&self, store: &mut AlertStore<'_>) -> Arc<AlertSettings> {
        let settings = self.settings.get();
        store.set_receivers(&settings.receivers).await;
        settings
    }

    /// `announced` are the alerts that this desk, and no other, tells receivers of.
    async fn decide(
        &self,
        store: &mut AlertStore<'_>,
        due: &watch::Sender<Option<Arc<Figures>>>,
        announced: &watch::Sender<Arc<[Alert]>>,
    ) {
        let (mut alerts, mut due) = (self.follow_settings(store).await, due.subscribe());
        let (mut renew_at, mut store_at) = (Instant::now(), Instant::now());
        due.mark_changed();
        loop {
            if !alerts.enabled && store.has_nothing_to_tell() {
                store.hand_over().await;
                *self.firing.lock() = Arc::default();
                while !alerts.enabled {
                    self.settings.replaced(&alerts).await;
                    alerts = self.follow_settings(store).await;
                }
                renew_at = Instant::now();
            }
            tokio::select! {
                biased;
                () = self.settings.replaced(&alerts) => alerts = self.follow_settings(store).await,
                () = sleep_until(renew_at), if self.context.ledger.is_shared() || !store.is_leader() => {
                    store.renew(&self.context.settings.get().masks).await;
                    renew_at = Instant::now() + RENEW_EVERY;
                }
                () = sleep_until(store_at).then(|()| self.notifier.progress.notified()) => {
                    let began = Instant::now();
                    store.store().await;
                    // A flood of notices leaves most of the ledger's time to letters.
                    store_at = began + began.elapsed() * 5;
                }
                _ = due.changed() => {
                    let Some(figures) = due.borrow_and_update().clone() else { continue };
                    let settings = &self.context.settings.get();
                    store.evaluate(&Conditions { figures: &figures, settings, alerts: &alerts }).await;
                }
            }
            let firing: Arc<[Alert]> = store.firing().cloned().collect();
            announced.send_replace(if store.is_leader() { firing.clone() } else { Arc::default() });
            *self.firing.lock() = firing.iter().filter(|alert| alert.subject.share_of.is_none()).cloned().collect();
            *self.installation.lock() = Some(store.installation().into());
        }
    }
}
