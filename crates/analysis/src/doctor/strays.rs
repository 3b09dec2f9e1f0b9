//! Dead letters and parked messages that also reach a queue which is not meant to get them.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::audiences::Audience;
use super::fix::Fix;
use super::{Check, Examination, Finding};
use crate::topology::{
    Binding, Destination, Exchange, ExchangeId, Key, Outlet, PARKING_WORDS, Queue, QueueId, Role, has_word,
    speaks_of_failure, stem,
};

/// How many bindings are followed back from a dead-letter queue.
const ENTRANCES: usize = 1000;

#[derive(Clone, Copy)]
pub struct Stray {
    /// The queue that should not get them.
    pub to: QueueId,
    /// Whose dead-letter queue that is. `None` if it is a work queue.
    pub owner: Option<QueueId>,
    /// Another queue that gets them, and may.
    pub kept_in: Option<QueueId>,
}

/// A binding by which messages for a dead-letter queue enter, with a key that also leads to a work queue.
struct Leak<'a> {
    from: &'a Exchange,
    key: &'a Key,
    worker: QueueId,
    /// The binding whose removal ends it.
    cut: (&'a Exchange, &'a Binding),
}

impl<'a> Examination<'a> {
    /// By the queue whose dead letters they are.
    pub(super) fn find_strays(&self) -> HashMap<QueueId, Stray> {
        let may_fail = |queue: &&Queue| {
            let is_fed_work = self.role(queue) != Role::DeadLetters || self.audiences.workers.contains(&queue.id);
            is_fed_work && queue.is_plainly_named() && !queue.is_own
        };
        let stray = |queue: &Queue| {
            let mut outlets = queue.outlets.iter().filter(|outlet| !outlet.is_assumed);
            let in_any = |outlet: &Outlet| {
                self.audiences.of_routes.get(&outlet.route)?.iter().find_map(|it| self.stray(queue, outlet, it))
            };
            Some((queue.id, outlets.find_map(in_any)?))
        };
        self.topology.queues().iter().filter(may_fail).filter_map(stray).collect()
    }

    fn stray(&self, queue: &Queue, outlet: &Outlet, audience: &Audience) -> Option<Stray> {
        let Audience { holders, sure_holders, workers, is_conditional } = audience;
        let own = self.owners.named_after(queue.id).iter().copied().filter(|it| sure_holders.binary_search(it).is_ok());
        let own = own.min_by_key(|&own| !self.topology[own].is_named_for_failures());
        let other_owner = |holder: QueueId| self.owners.other_owner(holder, queue.id);
        let is_for_all =
            |&holder: &QueueId| other_owner(holder).is_none() && !self.topology[holder].is_named_for_waiting();
        let kept_in = own.or_else(|| sure_holders.iter().copied().find(is_for_all));
        let route = &self.topology[outlet.route];
        let is_for_failures =
            speaks_of_failure(outlet.key.as_str()) || speaks_of_failure(&self.topology[route.exchange].name);
        // Its letters may lack those headers. What leaves a delay queue is work, unless a name says otherwise.
        if (*is_conditional && kept_in.is_none()) || (queue.role == Role::Delay && own.is_none() && !is_for_failures) {
            return None;
        }

        let is_astray = |&worker: &QueueId| {
            worker != queue.id && (kept_in.is_some() || self.audiences.caught.contains(&(outlet.route, worker)))
        };
        if let Some(to) = workers.iter().copied().find(is_astray) {
            return Some(Stray { to, owner: None, kept_in });
        }
        // One queue for everyone's letters is sound, whatever its name.
        let (to, owner) = holders.iter().find_map(|&holder| Some((holder, other_owner(holder)?)))?;
        (own.is_some() || (!is_conditional && !sure_holders.is_empty() && holders.len() > 1)).then_some(Stray {
            to,
            owner: Some(owner),
            kept_in,
        })
    }

    pub(super) fn stray_letters(&self, queue: &Queue) -> Option<Finding> {
        let Stray { to, owner, kept_in } = *self.strays.get(&queue.id)?;
        let name = |queue: QueueId| &self.topology[queue].name;
        let exchange = &queue.dead_letter_exchange.as_ref()?.value;
        let also = kept_in.map_or(String::new(), |kept_in| format!(" to '{}', and also", name(kept_in)));
        let way = format!("Its dead letters go by the exchange '{exchange}'{also} to '{}'", name(to));
        let (check, problem) = match owner {
            Some(owner) => (
                Check::SharedDeadLetters,
                format!("{way}, which is for those of '{}'. Whoever handles that queue gets them too.", name(owner)),
            ),
            None => (Check::DeadLettersReachWork, format!("{way}, a work queue, which takes each one for new work.")),
        };

        // Going by a queue's name changes a letter's key, which that queue may need to pass it on.
        let needs_no_key = |target: &&Queue| target.dead_letter_exchange.is_none() || target.dead_letter_key.is_some();
        let fix = match kept_in.map(|kept_in| &self.topology[kept_in]).filter(needs_no_key) {
            Some(target) => {
                let is_only_its = |leak: &Leak<'a>| {
                    let routes = self.audiences.routes_by(leak.cut.0, leak.cut.1);
                    !routes.is_empty() && routes.iter().all(|&route| self.topology[route].sources == [queue.id])
                };
                let spare = self.leaks(target).into_iter().filter(is_only_its);
                spare.map(|leak| self.close(target, &leak)).fold(self.lead_to(queue, target), Fix::then)
            }
            None => self.reroute(queue),
        };
        self.finding(check, queue, problem, fix)
    }

    /// A binding that dead letters use is left to the findings about their queues.
    pub(super) fn parked_reach_work(&self, queue: &Queue) -> Option<Finding> {
        let mut leaks = self.leaks(queue);
        leaks.retain(|leak| self.audiences.routes_by(leak.cut.0, leak.cut.1).is_empty());
        let Leak { from, key, worker, .. } = leaks.first()?;
        let with_key = if **key == Key::any() { String::new() } else { format!(" with the key '{}'", key.as_str()) };
        let problem = format!(
            "It is for failed messages, but one that is published to the exchange '{}'{with_key} also reaches the work \
             queue '{}'. So a message that is parked is worked on again.",
            from.name, self.topology[*worker].name
        );
        let fix = leaks.iter().map(|leak| self.close(queue, leak)).fold(Fix::default(), Fix::then);
        self.finding(Check::ParkedReachWork, queue, problem, fix)
    }

    fn close(&self, queue: &Queue, Leak { cut: (from, binding), .. }: &Leak) -> Fix {
        let advice = format!(
            "It removes a binding of the exchange '{}'. First have whatever parks messages that way publish to the \
             default exchange, with the key '{}'.",
            from.name, queue.name
        );
        Fix::saying(advice).then(self.unbind(from, binding))
    }

    /// Follows each of the queue's bindings back, through the exchanges that are bound to its own.
    fn leaks(&self, queue: &Queue) -> Vec<Leak<'a>> {
        let topology = self.topology;
        if queue.is_own || queue.bound_to.is_empty() || (queue.is_plainly_named() && !self.is_watched(queue)) {
            return Vec::new();
        }
        let is_for_letters = self.is_watched(queue) || (queue.role == Role::DeadLetters && queue.is_surely_for_letters);
        if !is_for_letters && !has_word(&queue.name, &PARKING_WORDS) {
            return Vec::new();
        }
        let own = queue.bound_to.iter().map(|&(from, at)| (&topology[from], &topology[from].bindings[at]));
        let mut pending: Vec<_> = own.map(|(from, binding)| (from, binding, &binding.key, (from, binding))).collect();
        let (mut leaks, mut seen) = (Vec::<Leak>::new(), HashSet::<(ExchangeId, &Key)>::new());
        for _ in 0..ENTRANCES {
            let Some((from, binding, key, cut)) = pending.pop() else { break };
            let mut reached = BTreeSet::new();
            if self.audiences.lead_to_work.contains(&from.id) {
                reached = self.with_the_same_headers(from, binding, key);
                match speaks_of_failure(key.as_str()) {
                    true => reached.extend(self.recipients(from, key)),
                    false => reached.extend(topology.reach(from, key).sure),
                }
            }
            // `parking` may be a business's own word, but not in a key such as `orders.parking` that reaches `orders`.
            let is_meant = |worker: &Queue| {
                is_for_letters || (has_word(key.as_str(), &PARKING_WORDS) && stem(key.as_str()) == stem(&worker.name))
            };
            let worker = reached.into_iter().find(|it| self.audiences.workers.contains(it) && is_meant(&topology[*it]));
            if let Some(worker) = worker {
                if !leaks.iter().any(|leak| std::ptr::eq(leak.cut.1, cut.1)) {
                    leaks.push(Leak { from, key, worker, cut });
                }
            } else if seen.insert((from.id, key)) {
                let serves_it_alone = || from.bindings.iter().all(|other| other.destination == binding.destination);
                for &(earlier, entrance) in self.entrances.get(&from.id).into_iter().flatten() {
                    let key = if *key == Key::any() { &entrance.key } else { key };
                    let is_nearest = std::ptr::eq(cut.1, binding) && serves_it_alone();
                    if topology.reach(earlier, key).queues.contains(&queue.id) {
                        pending.push((earlier, entrance, key, if is_nearest { (earlier, entrance) } else { cut }));
                    }
                }
            }
        }
        leaks
    }
}

/// The bindings that lead to each exchange, with their sources.
pub fn entrances(exchanges: &[Exchange]) -> HashMap<ExchangeId, Vec<(&Exchange, &Binding)>> {
    let mut entrances = HashMap::<_, Vec<_>>::new();
    for (from, binding) in exchanges.iter().flat_map(|from| from.bindings.iter().map(move |binding| (from, binding))) {
        if let Destination::Exchange(to) = binding.destination {
            entrances.entry(to).or_default().push((from, binding));
        }
    }
    entrances
}
