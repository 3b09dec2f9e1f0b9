//! The measured queues of one virtual host.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use restante_analysis::topology::QueueKind;
use tokio::time::{Instant, timeout_at};

use super::arrivals::WINDOW;
use super::depths::{Depth, Depths, Question};
use super::queue_meter::{QueueMeter, Reading};
use super::statistics::{FEW_QUEUES, Statistics};
use super::{LedgerSummary, Monitor, QueueFigures};
use crate::Settings;
use crate::engine::QueueNames;

const TIMEOUT: Duration = Duration::from_secs(5);
/// Of many queues, so many are asked directly.
const MAX_ASKED: usize = 200;

#[derive(Default)]
pub struct Vhost {
    pub names: Option<QueueNames>,
    /// When queues were first seen that had not been there before.
    born: HashMap<String, Instant>,
    pub statistics: Option<Statistics>,
    depths: Depths,
    /// Of each queue that is taken. The count goes on when a queue is deleted and declared again.
    deaths: HashMap<String, u64>,
    meters: BTreeMap<String, QueueMeter>,
    /// Those that the meters were made under.
    settings: Option<Arc<Settings>>,
    /// Queues whose last two readings differ, or had letters in hand.
    pub moving: BTreeSet<String>,
}

impl Vhost {
    /// Gives each queue that is to be measured a meter. Once the broker `was_listed`, a queue not seen before is new.
    pub fn follow_queues(&mut self, monitor: &Monitor, vhost: &str, summary: Option<&LedgerSummary>, was_listed: bool) {
        let (now, names) = (Instant::now(), monitor.inventory.queue_names(vhost));
        self.born.retain(|_, born| now - *born < WINDOW);
        if let Some(names) = names.as_ref().filter(|_| was_listed && names != self.names) {
            let is_new = |queue: &&String| self.names.as_ref().is_none_or(|known| !known.contains(*queue));
            self.born.extend(names.iter().filter(is_new).map(|queue| (queue.clone(), now)));
        }
        (self.names, self.statistics) = (names, monitor.statistics.lock().get(vhost).cloned());

        // A queue that is taken is counted otherwise than one that is not, so a change would look like arrivals.
        let settings = monitor.context.settings.get();
        if let Some(earlier) = self.settings.replace(settings.clone()).filter(|it| !Arc::ptr_eq(it, &settings)) {
            let role =
                |it: &Settings, queue: &str| (it.asks_for(vhost, queue).is_some(), it.watch(vhost, queue).is_some());
            self.meters.retain(|queue, _| role(&earlier, queue) == role(&settings, queue));
        }

        let topology = self.statistics.as_ref().map(|statistics| &*statistics.topology);
        let mut queues = monitor.measured_queues(vhost, self.names.as_ref(), topology);
        // Letters in review count though their queue is gone, or no longer watched.
        let taken = summary.iter().flat_map(|summary| summary.taken.range((vhost.to_owned(), String::new())..));
        let taken = taken.take_while(|((of, _), _)| of == vhost).filter(|(_, taken)| taken.letters.review > 0);
        queues.extend(taken.map(|((_, queue), _)| queue.clone()));
        // A consumer that comes or goes can change a queue's role, which must not pass for its letters being gone.
        let holds_any =
            |meter: &QueueMeter| meter.reading.is_some_and(|it| it.depth.is_none_or(|depth| depth.total > 0));
        queues.extend(self.meters.iter().filter(|(_, meter)| holds_any(meter)).map(|(queue, _)| queue.clone()));
        self.meters.retain(|queue, _| queues.contains(queue));
        self.depths.retain(|queue| queues.contains(queue));
        for queue in queues {
            let counted = |queue: &String| {
                monitor.intake.takes(vhost, queue).then(|| self.deaths.get(queue).copied().unwrap_or(0))
            };
            let meter = |queue: &String| QueueMeter::new(now, self.born.contains_key(queue), counted(queue));
            self.meters.entry(queue).or_insert_with_key(meter);
        }
    }

    /// Reads each queue, or `again` those that were moving.
    pub async fn look(
        &mut self,
        monitor: &Monitor,
        vhost: &str,
        summary: Option<&LedgerSummary>,
        is_cut_off: bool,
        again: bool,
    ) {
        let (deadline, was_moving) = (Instant::now() + TIMEOUT, std::mem::take(&mut self.moving));
        let (are_many, mut asked, mut has_failed) = (self.meters.len() > FEW_QUEUES, 0, is_cut_off);
        for (queue, meter) in self.meters.iter_mut().filter(|(queue, _)| !again || was_moving.contains(*queue)) {
            let is_consumed = monitor.intake.progress(vhost, queue).is_some_and(|intake| intake.phase.is_consuming());
            let known = self.statistics.as_ref().and_then(|statistics| statistics.topology.queue(queue));
            let listed =
                self.statistics.as_ref().and_then(|statistics| statistics.queues.get(queue)?.depth(is_consumed));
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
                let answer =
                    timeout_at(deadline, self.depths.measure(monitor, &question)).await.ok().and_then(Result::ok);
                has_failed = answer.is_none();
                answer.flatten()
            };
            let intake = monitor.intake.progress(vhost, queue);
            let review = summary.map(|summary| review(summary, vhost, queue));
            let reading = Reading { review, depth, in_hand: intake.as_ref().map_or(0, |intake| intake.in_hand) };
            if intake.is_some() && depth.is_some() && !meter.is_still(reading) {
                self.moving.insert(queue.clone());
            }
            meter.reading = Some(reading);
        }
    }

    pub fn conclude(
        &mut self,
        monitor: &Monitor,
        vhost: &str,
        summary: Option<&LedgerSummary>,
        first: Option<&LedgerSummary>,
        figures: &mut Vec<QueueFigures>,
    ) {
        let now = Instant::now();
        for (queue, meter) in &mut self.meters {
            let Some(reading) = meter.reading else { continue };
            let backlog = monitor.intake.progress(vhost, queue).unwrap_or_default();
            let at_start = first.zip(backlog.first_depth).map(|(first, backlog)| review(first, vhost, queue) + backlog);
            let later_review = summary.map_or(0, |summary| review(summary, vhost, queue));
            let size = meter.size(reading, self.moving.contains(queue), later_review, at_start);

            let rate = if monitor.intake.takes(vhost, queue) {
                let deaths = summary.map(|summary| summary.of(vhost, queue).map_or(0, |taken| taken.deaths));
                self.deaths.extend(deaths.map(|deaths| (queue.clone(), deaths)));
                meter.rate(
                    now,
                    reading.depth.map(|depth| depth.total),
                    deaths.map(|deaths| deaths.saturating_sub(backlog.old)),
                )
            } else {
                let total = self.statistics.as_ref().zip(reading.depth).and_then(|(statistics, depth)| {
                    // Old counts of unacknowledged messages could hold some that are already among the settled.
                    let is_current = statistics.topology.queue(queue)?.kind == QueueKind::Classic;
                    Some(statistics.queues.get(queue)?.settled().saturating_add(if is_current {
                        depth.total
                    } else {
                        depth.ready
                    }))
                });
                meter.rate(now, reading.depth.map(|depth| depth.total), total)
            };
            let is_taken = monitor.intake.takes(vhost, queue);
            figures.push(QueueFigures {
                vhost: vhost.into(),
                name: queue.clone(),
                size,
                rate,
                is_taken,
                is_being_read: is_taken && backlog.phase.is_at_work(),
                topology: self.statistics.as_ref().map(|statistics| statistics.topology.clone()),
            });
        }
    }
}

fn review(summary: &LedgerSummary, vhost: &str, queue: &str) -> u64 {
    summary.of(vhost, queue).map_or(0, |taken| taken.letters.review)
}
