//! Where each queue's dead letters go.
//!
//! Without a dead-letter routing key a letter keeps its own, so the keys that can enter a queue decide: those of its
//! bindings, and those that dead letters carry in from other queues.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, PoisonError};

use super::trie::Trie;
use super::{Exchange, ExchangeId, Key, Queue, QueueId, Reach, Topology};

/// How many keys are followed from one queue into the next, in all.
const CARRIED_KEYS: usize = 500_000;
const REMEMBERED_ANSWERS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RouteId(pub usize);

/// Shared by all the queues whose letters go this way, so that many sources and many targets do not multiply.
#[derive(Debug)]
pub struct Route {
    pub exchange: ExchangeId,
    pub reach: Reach,
    pub sources: Vec<QueueId>,
}

/// The way out of a queue for the letters with a key, or with a set of keys.
#[derive(Debug)]
pub struct Outlet {
    pub key: Key,
    pub route: RouteId,
    /// The key is only the wildcard of a binding that takes dead letters, whose real keys have outlets of their own.
    pub is_assumed: bool,
}

/// What [`Topology::feeds`] has answered. It is asked for every letter, about the same few queues.
pub(super) type Answers = Mutex<HashMap<(QueueId, QueueId), bool>>;

impl Topology {
    pub fn routes(&self) -> &[Route] {
        &self.routes
    }

    /// `None` if the queue names none, or one that does not exist.
    pub fn dead_letter_exchange(&self, queue: &Queue) -> Option<&Exchange> {
        self.exchange(&queue.dead_letter_exchange.as_ref()?.value)
    }

    /// Whether any of the queue's dead letters can reach another queue.
    pub fn leads_somewhere(&self, queue: &Queue) -> bool {
        let mut reaches = queue.outlets.iter().map(|outlet| &self[outlet.route].reach);
        reaches.any(|reach| reach.is_by_name || reach.queues.iter().any(|&target| target != queue.id))
    }

    /// The queues whose dead letters can go straight to this one, by name.
    pub fn sources_of(&self, queue: &str) -> BTreeSet<&str> {
        let routes = self.queue(queue).into_iter().flat_map(|queue| &queue.inlets);
        routes.flat_map(|&route| &self[route].sources).map(|&source| self[source].name.as_str()).collect()
    }

    /// Whether a letter of this queue goes the same way under the queue's name as under `key`.
    pub fn dies_alike_by_name(&self, queue: &str, key: &[u8]) -> bool {
        let exit =
            self.queue(queue).filter(|it| it.dead_letter_key.is_none()).and_then(|it| self.dead_letter_exchange(it));
        exit.is_none_or(|exit| self.route(&exit.name, key) == self.route(&exit.name, queue.as_bytes()))
    }

    pub(super) fn trace_dead_letters(&mut self) {
        let exits: Vec<_> = self.queues.iter().map(|queue| Some(self.dead_letter_exchange(queue)?.id)).collect();
        let takes_letters: HashSet<_> = exits.iter().flatten().copied().collect();
        let ignores_keys: Vec<_> = self.exchanges.iter().map(Exchange::ignores_keys).collect();

        let mut pending = Vec::new();
        for queue in self.queues.iter().rev() {
            let Some(exit) = exits[queue.id.0] else { continue };
            pending.extend(self.own_keys(queue).into_iter().rev().map(|(key, entrance)| {
                let is_assumed = !key.is_exact() && entrance.is_some_and(|exchange| takes_letters.contains(&exchange));
                (queue.id, exit, key, is_assumed)
            }));
        }

        let (mut routes, mut onward, mut route_ids) = (Vec::new(), Vec::<Vec<_>>::new(), HashMap::new());
        let (mut seen, mut room) = (HashMap::<_, usize>::new(), CARRIED_KEYS);
        while let Some((queue, exit, key, is_assumed)) = pending.pop() {
            if let Some(&at) = seen.get(&(queue, key.clone())) {
                self.queues[queue.0].outlets[at].is_assumed &= is_assumed;
                continue;
            }
            seen.insert((queue, key.clone()), self[queue].outlets.len());
            let deciding = (!ignores_keys[exit.0]).then(|| key.clone());
            let route = *route_ids.entry((exit, deciding)).or_insert_with(|| {
                let reach = self.reach(&self[exit], &key);
                let keep_keys = reach.sure.iter().filter(|&&target| self[target].dead_letter_key.is_none());
                onward.push(keep_keys.filter_map(|&target| Some((target, exits[target.0]?))).collect());
                routes.push(Route { exchange: exit, reach, sources: Vec::new() });
                RouteId(routes.len() - 1)
            });
            routes[route.0].sources.push(queue);
            for &(target, exit) in onward[route.0].iter().take(room) {
                room -= 1;
                pending.push((target, exit, key.clone(), is_assumed));
            }
            self.queues[queue.0].outlets.push(Outlet { key, route, is_assumed });
        }
        for (id, route) in routes.iter_mut().enumerate() {
            route.reach.queues.iter().for_each(|target| self.queues[target.0].inlets.push(RouteId(id)));
            route.sources.sort_unstable();
            route.sources.dedup();
        }
        self.routes = routes;
    }

    /// The keys of a queue's letters as far as the queue itself shows them, each with the exchange that lets it in.
    /// Every queue can be reached by its name, but only one with no binding has to be.
    fn own_keys(&self, queue: &Queue) -> Vec<(Key, Option<ExchangeId>)> {
        match (&queue.dead_letter_key, queue.bound_to.as_slice()) {
            (Some(key), _) => vec![(Key::exact(&key.value), None)],
            (None, []) => vec![(Key::exact(&queue.name), None)],
            (None, bound) => {
                bound.iter().map(|&(from, at)| (self[from].bindings[at].key.clone(), Some(from))).collect()
            }
        }
    }

    /// Whether the dead letters of `source` can reach `watched`, at once or by dying again on the way.
    pub fn feeds(&self, source: &str, watched: &str) -> bool {
        let (Some(source), Some(watched)) = (self.queue(source), self.queue(watched)) else { return false };
        let mut answers = self.feeding.lock().unwrap_or_else(PoisonError::into_inner);
        if answers.len() >= REMEMBERED_ANSWERS {
            answers.clear();
        }
        *answers.entry((source.id, watched.id)).or_insert_with(|| self.search(source, watched))
    }

    /// A message can enter a queue under any key, by `CC` or by a replay, so here bindings do not narrow its keys.
    /// At the default exchange they must, or such a queue would feed every other.
    fn search(&self, source: &Queue, watched: &Queue) -> bool {
        let mut by_name = Trie::default();
        by_name.add(&Key::exact(&watched.name), 0);
        let (mut pending, mut seen) = (vec![(source, Key::any())], HashSet::new());
        while let Some((queue, key)) = pending.pop() {
            let Some(exit) = self.dead_letter_exchange(queue) else { continue };
            let keys = match &queue.dead_letter_key {
                Some(own) => vec![Key::exact(&own.value)],
                None if key.is_exact() || !exit.name.is_empty() => vec![key],
                None => queue.outlets.iter().map(|outlet| outlet.key.clone()).collect(),
            };
            for key in keys.into_iter().filter(|key| seen.insert((exit.id, key.clone()))) {
                let reach = self.reach(exit, &key);
                if reach.queues.contains(&watched.id) || (reach.is_by_name && !by_name.find(&key).is_empty()) {
                    return true;
                }
                pending.extend(reach.queues.iter().map(|&next| (&self[next], key.clone())));
            }
        }
        false
    }
}
