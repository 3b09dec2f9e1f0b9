//! One round of measuring.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{timeout, timeout_at};

use super::arrivals::WINDOW;
use super::depths::{Depth, Depths, Question};
use super::explore::{Explored, FEW_QUEUES};
use super::gauge::{Gauge, Reading};
use super::{Figures, LedgerFigures, QueueFigures, Tally};
use crate::survey::QueueNames;
use crate::topology::QueueKind;
use crate::{Concern, Desk, Problem, State};

const TIMEOUT: Duration = Duration::from_secs(5);
/// While letters are being taken, a round looks again in the hope of a still moment.
const LOOKS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_millis(15);
/// Of the many queues of one virtual host, so many are asked directly.
const MAX_ASKED: usize = 200;

pub struct Measurer<'a> {
    desk: &'a Desk,
    /// The ledger as it was before this desk took a letter.
    first: Option<Arc<Tally>>,
    tally: Option<Arc<Tally>>,
    revision: Option<i64>,
    vhosts: BTreeMap<String, Vhost>,
    is_surveyed: bool,
}

#[derive(Default)]
struct Vhost {
    names: Option<QueueNames>,
    /// When queues were first seen that had not been there before.
    born: HashMap<String, Instant>,
    explored: Option<Explored>,
    depths: Depths,
    gauges: BTreeMap<String, Gauge>,
    /// Queues whose last two readings differ, or had letters in hand.
    moving: BTreeSet<String>,
}

impl Desk {
    /// Intake waits for it, so that every letter that it takes counts as an arrival.
    pub(crate) async fn first_tally(&self) -> Option<Arc<Tally>> {
        let read =
            async || Some(Arc::new(Tally::new(None, timeout(TIMEOUT, self.ledger().causes()).await.ok()?.ok()?, None)));
        self.0.monitor.first_tally.get_or_init(read).await.clone()
    }
}

impl<'a> Measurer<'a> {
    pub fn new(desk: &'a Desk, first: Option<Arc<Tally>>) -> Self {
        Self { desk, tally: first.clone(), first, revision: None, vhosts: BTreeMap::new(), is_surveyed: false }
    }

    pub async fn measure(&mut self) -> Figures {
        let (desk, problems) = (self.desk, self.desk.problems());
        let mut tally = self.read_tally().await;
        self.list_queues();
        for look in 1..=LOOKS {
            let is_cut_off = |vhost: &str| {
                problems.iter().any(|it| it.concern == Concern::Connection && it.vhost.as_deref() == Some(vhost))
            };
            let looks = self.vhosts.iter_mut().filter(|(_, vhost)| look == 1 || !vhost.moving.is_empty());
            join_all(
                looks.map(|(name, vhost)| vhost.look(desk, name, tally.as_deref().ok(), is_cut_off(name), look > 1)),
            )
            .await;
            if self.vhosts.values().all(|vhost| vhost.moving.is_empty()) {
                break;
            }
            if look < LOOKS {
                tokio::time::sleep(BETWEEN_LOOKS).await;
            }
            tally = self.read_tally().await;
        }

        let (mut queues, first) = (Vec::new(), self.first.as_deref());
        for (name, vhost) in &mut self.vhosts {
            vhost.conclude(desk, name, tally.as_deref().ok(), first, &mut queues);
        }
        let message = |concern| problems.iter().find(|it| it.concern == concern).map(|it| it.message.clone());
        let cut_off = problems.iter().filter(|problem| problem.concern == Concern::Connection).count();
        let unexplored = self.vhosts.iter().filter(|(_, vhost)| vhost.explored.is_none()).map(|(name, _)| name.clone());
        Figures {
            queues,
            unexplored: self.is_surveyed.then(|| unexplored.collect()),
            broker_error: message(Concern::Connection).filter(|_| cut_off >= self.vhosts.len()),
            management_error: message(Concern::Management),
            ledger: match (message(Concern::Ledger), tally) {
                (Some(error), _) | (_, Err(error)) => Err(error),
                (None, Ok(tally)) => self.ledger_figures(tally).await,
            },
            stopped: problems.iter().filter(|problem| self.keeps_from_letters(problem)).cloned().collect(),
            measured_at: Timestamp::now(),
        }
    }

    /// A desk that may not declare its own queue misses nothing there.
    fn keeps_from_letters(&self, problem: &Problem) -> bool {
        let names = problem.vhost.as_ref().and_then(|vhost| self.vhosts.get(vhost)?.names.as_ref());
        let exists = names.zip(problem.queue.as_ref()).is_none_or(|(names, queue)| names.contains(queue));
        matches!(problem.concern, Concern::Connection | Concern::Intake) && exists
    }

    /// Reads the causes only if a letter has changed.
    async fn read_tally(&mut self) -> Result<Arc<Tally>, String> {
        let ledger = self.desk.ledger();
        let revision = in_time(ledger.revision()).await?;
        if let Some(tally) = self.tally.as_ref().filter(|_| self.revision == Some(revision)) {
            return Ok(tally.clone());
        }
        let (causes, oldest) = (in_time(ledger.causes()).await?, in_time(ledger.oldest(State::Review)).await?);
        self.revision = Some(revision);
        Ok(self.tally.insert(Arc::new(Tally::new(self.tally.as_deref(), causes, oldest))).clone())
    }

    async fn ledger_figures(&self, tally: Arc<Tally>) -> Result<LedgerFigures, String> {
        let (ledger, max_bytes) = (self.desk.ledger(), self.desk.settings().max_ledger_bytes);
        let (used_bytes, overdue) = (in_time(ledger.used_bytes()).await?, in_time(ledger.most_overdue()).await?);
        Ok(LedgerFigures { tally, used_bytes, max_bytes, overdue })
    }

    /// Gives each queue that is to be measured a gauge.
    fn list_queues(&mut self) {
        let (desk, now, was_surveyed) = (self.desk, Instant::now(), self.is_surveyed);
        let mut before = std::mem::take(&mut self.vhosts);
        for name in desk.vhosts() {
            let (mut vhost, names) = (before.remove(&name).unwrap_or_default(), desk.queue_names(&name));
            self.is_surveyed |= names.is_some();
            vhost.born.retain(|_, born| now - *born < WINDOW);
            if was_surveyed && let Some(names) = &names {
                let is_new = |queue: &&String| vhost.names.as_ref().is_none_or(|known| !known.contains(*queue));
                vhost.born.extend(names.iter().filter(is_new).map(|queue| (queue.clone(), now)));
            }
            vhost.explored = desk.0.monitor.explored.lock().get(&name).cloned();

            let mut queues =
                desk.measured_queues(&name, names.as_ref(), vhost.explored.as_ref().map(|it| &*it.topology));
            // Letters in review count though their queue is gone, or no longer watched.
            let taken = self.tally.iter().flat_map(|tally| &tally.taken);
            queues.extend(
                taken
                    .filter(|((of, _), taken)| *of == name && taken.letters.review > 0)
                    .map(|((_, queue), _)| queue.clone()),
            );
            vhost.gauges.retain(|queue, _| queues.contains(queue));
            vhost.depths.retain(|queue| queues.contains(queue));
            for queue in queues {
                let gauge = |queue: &String| Gauge::new(now, vhost.born.contains_key(queue), desk.takes(&name, queue));
                vhost.gauges.entry(queue).or_insert_with_key(gauge);
            }
            self.vhosts.insert(name, Vhost { names, ..vhost });
        }
    }
}

impl Vhost {
    /// Reads each queue, or `again` those that were moving.
    async fn look(&mut self, desk: &Desk, vhost: &str, tally: Option<&Tally>, is_cut_off: bool, again: bool) {
        let (deadline, was_moving) = (tokio::time::Instant::now() + TIMEOUT, std::mem::take(&mut self.moving));
        let (are_many, mut asked, mut has_failed) = (self.gauges.len() > FEW_QUEUES, 0, is_cut_off);
        for (queue, gauge) in self.gauges.iter_mut().filter(|(queue, _)| !again || was_moving.contains(*queue)) {
            let is_consumed = desk.intake_of(vhost, queue).is_some_and(|intake| intake.is_consuming);
            let known = self.explored.as_ref().and_then(|explored| explored.topology.queue(queue));
            let listed = self.explored.as_ref().and_then(|explored| explored.statistics.get(queue)?.depth(is_consumed));
            let is_quiet = listed.is_some_and(|listed| listed.total == 0) && self.depths.was_empty(queue);
            let depth = if has_failed {
                None
            } else if self.names.as_ref().is_some_and(|names| !names.contains(queue)) {
                Some(Depth::default())
            } else if are_many && (is_quiet || asked >= MAX_ASKED) {
                listed
            } else {
                asked += 1;
                // A declare would put off the queue's expiry.
                let may_declare =
                    is_consumed || known.is_none_or(|known| known.expires_ms.is_none() && !known.exclusive);
                let question = Question { vhost, queue, may_declare, is_consumed };
                let answer = timeout_at(deadline, self.depths.measure(desk, &question)).await.ok().and_then(Result::ok);
                has_failed = answer.is_none();
                answer.flatten()
            };
            let intake = desk.intake_of(vhost, queue);
            let review = tally.map(|tally| review(tally, vhost, queue));
            let reading = Reading { review, depth, in_hand: intake.map_or(0, |intake| intake.in_hand) };
            if intake.is_some() && depth.is_some() && !gauge.is_still(reading) {
                self.moving.insert(queue.clone());
            }
            gauge.reading = Some(reading);
        }
    }

    fn conclude(
        &mut self,
        desk: &Desk,
        vhost: &str,
        tally: Option<&Tally>,
        first: Option<&Tally>,
        figures: &mut Vec<QueueFigures>,
    ) {
        let now = Instant::now();
        for (queue, gauge) in &mut self.gauges {
            let Some(reading) = gauge.reading else { continue };
            let backlog = desk.intake_of(vhost, queue).unwrap_or_default().backlog;
            let at_start = first.zip(backlog.first).map(|(first, backlog)| review(first, vhost, queue) + backlog);
            let later_review = tally.map_or(0, |tally| review(tally, vhost, queue));
            let size = gauge.size(reading, self.moving.contains(queue), later_review, at_start);

            let rate = if desk.takes(vhost, queue) {
                let deaths = tally.map(|tally| tally.of(vhost, queue).map_or(0, |taken| taken.deaths));
                gauge.rate(
                    now,
                    reading.depth.map(|depth| depth.total),
                    deaths.map(|deaths| deaths.saturating_sub(backlog.old)),
                )
            } else {
                let total = self.explored.as_ref().zip(reading.depth).and_then(|(explored, depth)| {
                    // Old counts of unacknowledged messages could hold some that are already among the settled.
                    let is_current = explored.topology.queue(queue)?.kind == QueueKind::Classic;
                    Some(explored.statistics.get(queue)?.settled().saturating_add(if is_current {
                        depth.total
                    } else {
                        depth.ready
                    }))
                });
                gauge.rate(now, reading.depth.map(|depth| depth.total), total)
            };
            figures.push(QueueFigures { vhost: vhost.into(), name: queue.clone(), size, rate });
        }
    }
}

fn review(tally: &Tally, vhost: &str, queue: &str) -> u64 {
    tally.of(vhost, queue).map_or(0, |taken| taken.letters.review)
}

async fn in_time<T>(reading: impl Future<Output = Result<T, restante_ledger::Error>>) -> Result<T, String> {
    let read = timeout(TIMEOUT, reading)
        .await
        .map_err(|_| format!("the ledger did not answer within {} s", TIMEOUT.as_secs()))?;
    read.map_err(|error| error.to_string())
}
