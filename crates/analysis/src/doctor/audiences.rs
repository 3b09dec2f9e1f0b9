//! Which queues get one and the same dead letter, and which of them expect work.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Examination;
use crate::topology::{
    Binding, Destination, Exchange, ExchangeId, ExchangeKind, Key, Queue, QueueId, QueueKind, Role, RouteId, has_word,
    speaks_of_failure,
};

/// A queue with one of these in its name is meant to get a copy of everything.
const COPY_WORDS: [&str; 9] = ["audit", "archive", "log", "logs", "trace", "tap", "monitor", "monitoring", "firehose"];
/// The bindings of a headers exchange are compared in pairs, so those of a larger one are not.
const COMPARED_BINDINGS: usize = 500;

/// Queues that a route brings one message to. Each list is in order.
#[derive(Default)]
pub struct Audience {
    /// Those that are meant for dead letters or retries.
    pub holders: Vec<QueueId>,
    /// The holders that get every such message, whichever key it has.
    pub sure_holders: Vec<QueueId>,
    pub workers: Vec<QueueId>,
    /// It is that of the letters with certain headers.
    pub is_conditional: bool,
}

#[derive(Default)]
pub struct Audiences<'a> {
    pub of_routes: HashMap<RouteId, Vec<Audience>>,
    /// The queues that take ordinary messages from an exchange.
    pub workers: HashSet<QueueId>,
    /// The exchanges from which one of those may be reached.
    pub lead_to_work: HashSet<ExchangeId>,
    /// Queues whose wildcard matches a route's key for failures.
    pub caught: HashSet<(RouteId, QueueId)>,
    /// The routes that pass each binding.
    passing: HashMap<(ExchangeId, Destination, &'a str), Vec<RouteId>>,
}

impl<'a> Audiences<'a> {
    pub fn routes_by(&self, from: &Exchange, binding: &'a Binding) -> &[RouteId] {
        self.passing.get(&(from.id, binding.destination, binding.routing_key.as_str())).map_or(&[], Vec::as_slice)
    }
}

/// Whether a message that has just the headers which `one` asks for also passes `other`.
fn implies(one: &Binding, other: &Binding) -> bool {
    let mode = |binding: &Binding| binding.arguments.text("x-match").unwrap_or("all").to_owned();
    let counts = |mode: &str, name: &str| name != "x-match" && (mode.ends_with("-with-x") || !name.starts_with("x-"));
    let (given, wanted) = (mode(one), mode(other));
    let conditions = other.arguments.0.iter().filter(|(name, _)| counts(&wanted, name));
    let mut met = conditions.map(|(name, value)| counts(&given, name) && one.arguments.0.get(name) == Some(value));
    if wanted.starts_with("any") { met.any(|is_met| is_met) } else { met.all(|is_met| is_met) }
}

impl<'a> Examination<'a> {
    pub(super) fn find_audiences(&self) -> Audiences<'a> {
        let (topology, mut found) = (self.topology, Audiences::default());
        let outlets =
            topology.queues().iter().flat_map(|queue| queue.outlets.iter().map(move |outlet| (queue, outlet)));
        let (mut keys, mut of_failures) = (HashMap::new(), HashSet::new());
        for (queue, outlet) in outlets {
            keys.entry(outlet.route).or_insert(&outlet.key);
            of_failures.extend((queue.is_plainly_named() && !outlet.is_assumed).then_some(outlet.route));
        }
        let mut carries_letters = HashSet::new();
        for (&route, key) in &keys {
            let is_for_failures = key.is_exact() && speaks_of_failure(key.as_str());
            topology.walk(&topology[topology[route].exchange], key, |step| {
                carries_letters.extend(of_failures.contains(&route).then_some(step.from.id));
                let Some(binding) = step.binding else { return };
                found.passing.entry((step.from.id, step.to, &binding.routing_key)).or_default().push(route);
                let is_wildcard = step.from.kind == ExchangeKind::Topic && !binding.key.is_exact();
                if let Destination::Queue(queue) = step.to
                    && is_for_failures
                    && is_wildcard
                    && !speaks_of_failure(&binding.routing_key)
                {
                    found.caught.insert((route, queue));
                }
            });
        }

        // An exchange that dead letters pass carries work too, if a queue that expects to fail is bound to it.
        let expect_to_fail = |queue: &&Queue| queue.dead_letter_exchange.is_some() && queue.is_plainly_named();
        for (exchange, _) in topology.queues().iter().filter(expect_to_fail).flat_map(|queue| &queue.bound_to) {
            carries_letters.remove(exchange);
        }
        let caught: HashSet<_> = found.caught.iter().map(|&(_, queue)| queue).collect();
        let takes_work = |queue: &&Queue| {
            let mut bindings = queue.bound_to.iter().map(|&(from, at)| (&topology[from], &topology[from].bindings[at]));
            let is_ordinary = |(from, binding): (&Exchange, &Binding)| {
                (!carries_letters.contains(&from.id) || (caught.contains(&queue.id) && binding.key != Key::any()))
                    && !speaks_of_failure(&from.name)
                    && !speaks_of_failure(&binding.routing_key)
            };
            let lasts = queue.durable && !queue.exclusive && queue.kind != QueueKind::Stream;
            let is_for_work = queue.is_plainly_named() && !has_word(&queue.name, &COPY_WORDS);
            lasts && is_for_work && !queue.is_own && !self.is_watched(queue) && bindings.any(is_ordinary)
        };
        found.workers = topology.queues().iter().filter(takes_work).map(|queue| queue.id).collect();
        let bound = found.workers.iter().flat_map(|&worker| &topology[worker].bound_to).map(|&(from, _)| from);
        let with_alternate = topology.exchanges().iter().filter(|it| it.alternate.is_some()).map(|it| it.id);
        let mut pending: Vec<_> = bound.chain(with_alternate).collect();
        while let Some(exchange) = pending.pop() {
            if found.lead_to_work.insert(exchange) {
                pending.extend(self.entrances.get(&exchange).into_iter().flatten().map(|(from, _)| from.id));
            }
        }

        let is_holder = |queue: &Queue| {
            let is_named_after_one = queue.role == Role::DeadLetters && self.owners.has_owner(queue.id);
            !queue.is_plainly_named()
                || self.is_watched(queue)
                || (is_named_after_one && !found.workers.contains(&queue.id))
        };
        let holders: Vec<_> = topology.queues().iter().map(is_holder).collect();
        for route in of_failures.into_iter().filter(|&route| !topology[route].reach.queues.is_empty()) {
            let (start, key, sure) = (&topology[topology[route].exchange], keys[&route], &topology[route].reach.sure);
            let audience = |queues: BTreeSet<QueueId>, more_sure: &BTreeSet<QueueId>| {
                let holders: Vec<_> = queues.iter().copied().filter(|queue| holders[queue.0]).collect();
                let is_sure = |queue: &QueueId| sure.binary_search(queue).is_ok() || more_sure.contains(queue);
                Audience {
                    sure_holders: holders.iter().copied().filter(is_sure).collect(),
                    holders,
                    workers: queues.into_iter().filter(|queue| found.workers.contains(queue)).collect(),
                    is_conditional: !more_sure.is_empty(),
                }
            };
            // A queue that takes any key is not sent every key that is bound somewhere.
            let plain = if *key == Key::any() { sure.iter().copied().collect() } else { self.recipients(start, key) };
            let mut audiences = vec![audience(plain.clone(), &BTreeSet::new())];
            topology.walk(start, key, |step| {
                if let (Some(binding), Destination::Queue(queue)) = (step.binding, step.to)
                    && holders[queue.0]
                {
                    let alike = self.with_the_same_headers(step.from, binding, key);
                    audiences.extend((!alike.is_empty()).then(|| audience(&plain | &alike, &alike)));
                }
            });
            found.of_routes.insert(route, audiences);
        }
        found
    }

    /// The queues that a message with one of these keys reaches, whatever its headers.
    pub(super) fn recipients(&self, start: &Exchange, key: &Key) -> BTreeSet<QueueId> {
        let mut queues = BTreeSet::new();
        self.topology.walk(start, key, |step| match step.to {
            Destination::Queue(queue) if step.is_sure => _ = queues.insert(queue),
            _ => {}
        });
        queues
    }

    /// The queues that a message reaches by having the headers which this binding asks for.
    pub(super) fn with_the_same_headers(&self, from: &Exchange, binding: &Binding, key: &Key) -> BTreeSet<QueueId> {
        if from.kind != ExchangeKind::Headers || !binding.is_conditional || from.bindings.len() > COMPARED_BINDINGS {
            return BTreeSet::new();
        }
        let passed = from.bindings.iter().filter(|other| other.is_conditional && implies(binding, other));
        let reached = passed.flat_map(|other| match other.destination {
            Destination::Queue(queue) => vec![queue],
            Destination::Exchange(next) => self.topology.reach(&self.topology[next], key).sure,
        });
        reached.collect()
    }
}
