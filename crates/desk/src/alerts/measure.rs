//! One round of measuring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use restante_analysis::masks::Masks;
use tokio::time::{Instant, timeout};

use super::Monitor;
use super::cached::Cached;
use super::new_letters::NewLetters;
use super::vhost::Vhost;
use super::{Figures, LedgerFigures, LedgerSummary};
use crate::engine::Holders;
use crate::engine::ScheduledFigures;
use crate::{Concern, Problem, State};

const TIMEOUT: Duration = Duration::from_secs(5);
/// While letters are being taken, a round looks again in the hope of a still moment.
const LOOKS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_millis(15);

pub struct Measurer<'a> {
    monitor: &'a Monitor,
    /// The ledger as it was before this desk took a letter.
    first: Option<Arc<LedgerSummary>>,
    summary: Option<Arc<LedgerSummary>>,
    revision: Option<i64>,
    /// Those that the summary's causes went through.
    masks: Arc<Masks>,
    new_letters: NewLetters,
    vhosts: BTreeMap<String, Vhost>,
    is_listed: bool,
    used_bytes: Cached<Result<u64, String>>,
    scheduled: Cached<Option<Arc<ScheduledFigures>>>,
}

impl Monitor {
    /// Intake waits for it, so that every letter that it takes counts as an arrival.
    pub(crate) async fn first_summary(&self) -> Option<Arc<LedgerSummary>> {
        let read = async || {
            let causes = timeout(TIMEOUT, self.context.ledger.causes()).await.ok()?.ok()?;
            Some(Arc::new(LedgerSummary::new(None, causes, None)))
        };
        self.first_summary.get_or_init(read).await.clone()
    }
}

impl<'a> Measurer<'a> {
    pub fn new(monitor: &'a Monitor, first: Option<Arc<LedgerSummary>>) -> Self {
        Self {
            monitor,
            summary: first.clone(),
            first,
            revision: None,
            masks: Arc::default(),
            new_letters: NewLetters::default(),
            vhosts: BTreeMap::new(),
            is_listed: false,
            used_bytes: Cached::default(),
            scheduled: Cached::default(),
        }
    }

    pub async fn measure(&mut self) -> Figures {
        let (monitor, problems) = (self.monitor, self.monitor.context.health.problems());
        let mut summary = self.read_summary().await;
        self.follow_vhosts();
        for look in 1..=LOOKS {
            let is_cut_off = |vhost: &str| {
                problems.iter().any(|it| it.concern == Concern::Connection && it.vhost.as_deref() == Some(vhost))
            };
            let looks = self.vhosts.iter_mut().filter(|(_, vhost)| look == 1 || !vhost.moving.is_empty());
            join_all(
                looks.map(|(name, vhost)| {
                    vhost.look(monitor, name, summary.as_deref().ok(), is_cut_off(name), look > 1)
                }),
            )
            .await;
            if self.vhosts.values().all(|vhost| vhost.moving.is_empty()) {
                break;
            }
            if look < LOOKS {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            summary = self.read_summary().await;
        }

        let (mut queues, first) = (Vec::new(), self.first.as_deref());
        for (name, vhost) in &mut self.vhosts {
            vhost.conclude(monitor, name, summary.as_deref().ok(), first, &mut queues);
        }
        let message = |concern| problems.iter().find(|it| it.concern == concern).map(|it| it.message.clone());
        let cut_off = problems.iter().filter(|problem| problem.concern == Concern::Connection).count();
        let without_topology =
            self.vhosts.iter().filter(|(_, vhost)| vhost.statistics.is_none()).map(|(name, _)| name.clone());
        let scheduled = async {
            let holders = timeout(TIMEOUT, Holders::read(&monitor.context)).await.ok()?.ok()?;
            let twins = timeout(TIMEOUT, monitor.context.ledger.twin_queues()).await.ok()?.ok()?;
            Some(Arc::new(holders.figures(&monitor.outbox.lateness.lock(), &twins)))
        };
        Figures {
            queues,
            without_topology: self.is_listed.then(|| without_topology.collect()),
            broker_error: message(Concern::Connection).filter(|_| cut_off >= self.vhosts.len()),
            management_error: message(Concern::Management),
            ledger: match (message(Concern::Ledger), summary) {
                (Some(error), _) | (_, Err(error)) => Err(error),
                (None, Ok(summary)) => self.ledger_figures(summary).await,
            },
            stopped: problems.iter().filter(|problem| self.keeps_from_letters(problem)).cloned().collect(),
            scheduled: self.scheduled.get(scheduled).await,
            measured_at: monitor.context.ledger.local_time(),
        }
    }

    /// A desk that may not declare its own queue misses nothing there.
    fn keeps_from_letters(&self, problem: &Problem) -> bool {
        let names = problem.vhost.as_ref().and_then(|vhost| self.vhosts.get(vhost)?.names.as_ref());
        let exists = names.zip(problem.queue.as_ref()).is_none_or(|(names, queue)| names.contains(queue));
        matches!(problem.concern, Concern::Connection | Concern::Intake) && exists
    }

    async fn read_summary(&mut self) -> Result<Arc<LedgerSummary>, String> {
        let (before, summary) = (self.summary.clone(), self.read_if_changed().await?);
        self.new_letters.count(Instant::now(), before.as_deref().unwrap_or(&summary), &summary);
        Ok(summary)
    }

    /// Reads the causes only if a letter has changed.
    async fn read_if_changed(&mut self) -> Result<Arc<LedgerSummary>, String> {
        let ledger = &self.monitor.context.ledger;
        let revision = in_time(ledger.revision()).await?;
        let masks = self.monitor.context.settings.get().masks.clone();
        let is_current = self.revision == Some(revision) && Arc::ptr_eq(&self.masks, &masks);
        if let Some(summary) = self.summary.as_ref().filter(|_| is_current) {
            return Ok(summary.clone());
        }
        let (mut causes, oldest) = (in_time(ledger.causes()).await?, in_time(ledger.oldest(State::Review)).await?);
        // No receiver is an operator.
        in_time(ledger.mask_causes(&mut causes, &masks, |_| true)).await?;
        (self.revision, self.masks) = (Some(revision), masks);
        Ok(self.summary.insert(Arc::new(LedgerSummary::new(self.summary.as_deref(), causes, oldest))).clone())
    }

    async fn ledger_figures(&mut self, summary: Arc<LedgerSummary>) -> Result<LedgerFigures, String> {
        let (ledger, max_bytes) = (&self.monitor.context.ledger, self.monitor.context.settings.get().max_ledger_bytes);
        let used_bytes = self.used_bytes.get(in_time(ledger.used_bytes())).await?;
        let earliest = in_time(ledger.next_due()).await?.into_values().filter_map(|next| next.letters).min();
        let overdue = Duration::from_millis(earliest.unwrap_or(0).min(0).unsigned_abs());
        let (holds, now) = (in_time(ledger.holds()).await?, in_time(ledger.now()).await?);
        let paused = holds.pauses.iter().map(|pause| now.duration_since(pause.since).unsigned_abs()).max();
        let new_letters = self.new_letters.recent(Instant::now());
        Ok(LedgerFigures { summary, new_letters, used_bytes, max_bytes, overdue, paused })
    }

    fn follow_vhosts(&mut self) {
        let (mut before, was_listed) = (std::mem::take(&mut self.vhosts), self.is_listed);
        for name in self.monitor.inventory.vhosts() {
            let mut vhost = before.remove(&name).unwrap_or_default();
            vhost.follow_queues(self.monitor, &name, self.summary.as_deref(), was_listed);
            self.is_listed |= vhost.names.is_some();
            self.vhosts.insert(name, vhost);
        }
    }
}

async fn in_time<T>(reading: impl Future<Output = Result<T, restante_ledger::Error>>) -> Result<T, String> {
    let read = timeout(TIMEOUT, reading)
        .await
        .map_err(|_| format!("the ledger did not answer within {} s", TIMEOUT.as_secs()))?;
    read.map_err(|error| error.to_string())
}
