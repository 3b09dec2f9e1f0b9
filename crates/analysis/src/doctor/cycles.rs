//! Routes that lead back, and retries that never end.

use std::collections::{HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use super::fix::{Change, Fix};
use super::{Check, Examination, Finding, listed};
use crate::own::DEAD_LETTERS;
use crate::topology::{Queue, QueueId, QueueKind, Role, RouteId, Topology};

/// A message that has failed this often is held to go round for ever. It is also a quorum queue's default limit.
const ENDLESS_ROUNDS: u64 = 20;

pub struct Cycle {
    /// The first few queues on it, and how many there are.
    members: Vec<QueueId>,
    length: usize,
    /// A message can go all the way round without being rejected, and the broker drops it for that.
    is_automatic: bool,
}

/// Another queue that gets the retries of one.
pub struct Sibling {
    delay_queue: QueueId,
    other: QueueId,
}

/// A retry loop is sound when it has both a rejection and a wait. These lack one of them.
pub fn find(topology: &Topology, counts: impl Fn(&Queue) -> bool) -> HashMap<QueueId, Cycle> {
    let moves_by_itself = |queue: &Queue| {
        queue.role == Role::Delay
            || queue.message_ttl_ms.is_some()
            || queue.sheds_when_full()
            || queue.delivery_limit.is_some_and(|limit| limit.value >= 0)
    };
    let has_no_wait =
        |queue: &Queue| queue.role != Role::Delay && (queue.message_ttl_ms.is_none() || queue.has_consumers());
    let mut cycles = HashMap::new();
    let hot = rings(topology, |queue| has_no_wait(queue) && counts(queue));
    let automatic = rings(topology, |queue| moves_by_itself(queue) && counts(queue));
    for (is_automatic, rings) in [(false, hot), (true, automatic)] {
        for ring in rings {
            let members: Vec<_> = ring.iter().copied().take(4).collect();
            let cycle = || Cycle { members: members.clone(), length: ring.len(), is_automatic };
            cycles.extend(ring.iter().map(|&queue| (queue, cycle())));
        }
    }
    cycles
}

/// The groups of chosen queues whose letters surely reach each other. The nodes are the queues and then the routes, so
/// a component of more than one node is a ring.
fn rings(topology: &Topology, is_chosen: impl Fn(&Queue) -> bool) -> Vec<Vec<QueueId>> {
    let queues = topology.queues().len();
    let chosen: Vec<_> = topology.queues().iter().map(is_chosen).collect();
    let edges = topology.routes().iter().enumerate().flat_map(|(at, route)| {
        let sources = route.sources.iter().filter(|queue| chosen[queue.0]).map(move |queue| (queue.0, queues + at));
        let targets = route.reach.sure.iter().filter(|queue| chosen[queue.0]).map(move |queue| (queues + at, queue.0));
        sources.chain(targets)
    });
    // Unlike `tarjan_scc` it does not recurse, so a long chain of queues cannot overflow the stack.
    let components = kosaraju_scc(&DiGraph::<(), (), usize>::from_edges(edges));
    let rings = components.into_iter().filter(|component| component.len() > 1).map(|mut ring| {
        ring.sort_unstable();
        ring.into_iter().map(NodeIndex::index).filter(|&node| node < queues).map(QueueId).collect()
    });
    rings.collect()
}

/// For each queue whose letters wait in a delay queue and then come back to others as well.
pub fn siblings(topology: &Topology) -> HashMap<QueueId, Sibling> {
    let is_at_work = |queue: &&QueueId| topology[**queue].role == Role::Work;
    let mut siblings = HashMap::new();
    for delay_queue in topology.queues().iter().filter(|queue| queue.role == Role::Delay && !queue.inlets.is_empty()) {
        let ways_out: HashSet<RouteId> = delay_queue.outlets.iter().map(|outlet| outlet.route).collect();
        let feeders: HashSet<_> = delay_queue.inlets.iter().flat_map(|&route| &topology[route].sources).collect();
        for targets in ways_out.into_iter().map(|route| &topology[route].reach.sure) {
            let retried: Vec<&QueueId> = match feeders.len() < targets.len() {
                true => feeders.iter().copied().filter(|queue| targets.binary_search(queue).is_ok()).collect(),
                false => targets.iter().filter(|queue| feeders.contains(queue)).collect(),
            };
            for queue in retried {
                if let Some(&other) = targets.iter().filter(is_at_work).find(|&other| other != queue) {
                    siblings.insert(*queue, Sibling { delay_queue: delay_queue.id, other });
                }
            }
        }
    }
    siblings
}

impl Examination<'_> {
    pub(super) fn cycle(&self, queue: &Queue) -> Option<Finding> {
        let cycle = self.cycles.get(&queue.id)?;
        let others: Vec<_> = cycle.members.iter().filter(|&&member| member != queue.id).collect();
        let names = (0..cycle.length - 1).map(|at| others.get(at).map_or("", |&&other| &self.topology[other].name));
        let way =
            if others.is_empty() { "straight back to it".into() } else { format!("back to it by {}", listed(names)) };
        let problem = match cycle.is_automatic {
            true => format!(
                "Its dead letters come {way}, and can go all the way round by TTL or a limit, without being rejected. \
                 The broker then takes them out of the cycle. {}",
                self.fate()
            ),
            false => format!(
                "Its dead letters come {way}, with no wait. One that is rejected goes round at full speed for ever, \
                 and those that expire get nowhere. {}",
                self.fate()
            ),
        };
        let only_one = (cycle.length > 1).then(|| Fix::saying("It is enough to mend one queue of the cycle."));
        self.finding(Check::Cycle, queue, problem, self.reroute(queue).then(only_one.unwrap_or_default()))
    }

    pub(super) fn retry_reaches_siblings(&self, queue: &Queue) -> Option<Finding> {
        let Sibling { delay_queue, other } = *self.siblings.get(&queue.id)?;
        let problem = format!(
            "Its retries wait in '{}' and then go to '{}' as well, which gets the message again though it did \
             not fail there.",
            self.topology[delay_queue].name, self.topology[other].name
        );
        let fix = Fix::saying("The desk retries a message in its own queue alone.").then(self.reroute(queue));
        self.finding(Check::RetryReachesSiblings, queue, problem, fix)
    }

    pub(super) fn endless_retry(&self, queue: &Queue) -> Option<Finding> {
        let seen = self.signs(queue).map_or(0, |signs| signs.rejections);
        let rounds = seen.max(self.average_rounds(queue).unwrap_or(0));
        let is_mended = queue.dead_letter_exchange.as_ref().is_some_and(|exchange| exchange.value == DEAD_LETTERS)
            || queue.dead_letter_key.as_ref().is_some_and(|key| key.value == DEAD_LETTERS);
        if rounds < ENDLESS_ROUNDS || is_mended {
            return None;
        }
        let problem = format!(
            "A message has been rejected from it {rounds} times, and nothing seems to end its retries. A consumer that \
             counts the entries of x-death never gets past 1 or 2: the number of rounds is an entry's `count`."
        );
        let fix = Fix::saying("Have the consumer give up by that count, or leave the retries to the desk.");
        self.finding(Check::EndlessRetry, queue, problem, fix.then(self.reroute(queue)))
    }

    /// By the built-in broker's counters, for a queue whose letters come back through delay queues: its rejections for
    /// each message that was new to it.
    fn average_rounds(&self, queue: &Queue) -> Option<u64> {
        let rejected = queue.deaths.as_ref()?.rejected;
        if rejected < ENDLESS_ROUNDS {
            return None;
        }
        let mut targets = queue.outlets.iter().flat_map(|outlet| &self.topology[outlet.route].reach.sure);
        let leads_back = |&&delay_queue: &&QueueId| {
            self.topology[delay_queue].role == Role::Delay
                && self.topology.feeds(&self.topology[delay_queue].name, &queue.name)
        };
        targets.find(leads_back)?;
        // All but those that still wait have come back, and were counted as they entered.
        let new = queue.published?.saturating_sub(rejected);
        let delay_queues = queue.inlets.iter().flat_map(|&route| &self.topology[route].sources).collect::<HashSet<_>>();
        let waiting = delay_queues
            .into_iter()
            .map(|&delay_queue| &self.topology[delay_queue])
            .filter(|delay_queue| delay_queue.role == Role::Delay)
            .map(|delay_queue| {
                delay_queue
                    .published
                    .unwrap_or(0)
                    .saturating_sub(delay_queue.deaths.as_ref().map_or(0, |deaths| deaths.expired))
            });
        Some(rejected / waiting.fold(new, u64::saturating_add).max(1))
    }

    pub(super) fn unlimited_delayed_retry(&self, queue: &Queue) -> Option<Finding> {
        let retry = queue.delayed_retry.as_ref().filter(|_| self.delivery_limit(queue).is_none())?;
        let (lack, fix) = match queue.kind {
            QueueKind::Quorum => {
                let limit = Change::new("delivery-limit", queue.delivery_limit.as_ref(), ENDLESS_ROUNDS);
                ("its delivery limit is off", Fix::saying("The fix sets a limit.").then(self.change(queue, &[limit])))
            }
            _ => {
                let advice = "Declare it as a quorum queue, or reject without requeue and leave the retries to the \
                              desk. For that, the fix turns delayed retry off.";
                let off = Change::new("delayed-retry-type", Some(retry), "disabled");
                ("only a quorum queue has a delivery limit", Fix::saying(advice).then(self.change(queue, &[off])))
            }
        };
        let problem = format!("It has delayed retry, and {lack}, so a message that always fails is retried for ever.");
        self.finding(Check::UnlimitedDelayedRetry, queue, problem, fix)
    }
}
