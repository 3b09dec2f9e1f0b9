//! What each queue is for.
//!
//! A delay queue that leads to a work queue is declared just like a work queue with a TTL that leads to a dead-letter
//! queue. Consumers, further routes and names tell them apart. Where nothing does, the target counts as a dead-letter
//! queue: an alert too many costs less than one too few.

use std::collections::HashSet;

use super::{Queue, Route, Topology};
use crate::cause::{error_queue_suffixes, is_shared_error_queue};
use crate::own::{DEAD_LETTERS, UNROUTED_QUEUE};

pub const DAY_MS: i64 = 86_400_000;

const WAITING_WORDS: [&str; 12] = [
    "delay",
    "delays",
    "delayed",
    "retry",
    "retries",
    "wait",
    "waiting",
    "backoff",
    "deferred",
    "scheduled",
    "timer",
    "requeue",
];
const DEAD_WORDS: [&str; 16] = [
    "dlq",
    "dlx",
    "dl",
    "dead",
    "deadletter",
    "deadletters",
    "xq",
    "error",
    "errors",
    "failed",
    "failures",
    "poison",
    "parking",
    "parkinglot",
    "parked",
    "graveyard",
];

pub const PARKING_WORDS: [&str; 3] = ["parking", "parkinglot", "parked"];
/// Wherever one stands in a name, as in `dlq.orders`.
const TELLING_WORDS: [&str; 4] = ["dlq", "deadletter", "deadletters", "deadletterqueue"];
/// Beside the name of another queue, as in `orders.dead`. `orders.failed` may hold events.
const NAMESAKE_WORDS: [&str; 4] = ["dead", "dlx", "poison", "graveyard"];
const FILLER_WORDS: [&str; 6] = ["q", "queue", "letter", "letters", "deadletterqueue", "lot"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Work,
    /// Nobody consumes from it: messages wait there until they expire into another queue.
    Delay,
    /// Dead letters come to rest there.
    DeadLetters,
}

/// What a name suggests. Its last telling word decides.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hint {
    Waiting,
    Dead,
    Nothing,
}

/// In lower case.
pub(crate) fn words(name: &str) -> Vec<String> {
    split(name, |character| character.is_ascii_alphabetic())
}

pub fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).iter().any(|word| wanted.contains(&word.as_str()))
}

/// What is left of a name without the words for its purpose, so that `OrdersQueue` and `dlq.order` have the same.
pub fn stem(name: &str) -> Vec<String> {
    let mut words = split(name, char::is_alphanumeric);
    words.retain(|word| ![&DEAD_WORDS[..], &WAITING_WORDS, &FILLER_WORDS].iter().any(|it| it.contains(&word.as_str())));
    words.iter_mut().filter(|word| word.len() > 3 && word.ends_with('s')).for_each(|word| _ = word.pop());
    words
}

fn split(name: &str, is_in_word: impl Fn(char) -> bool) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in name.chars() {
        if follows_lower_case && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        follows_lower_case = character.is_ascii_lowercase();
        spaced.push(character.to_ascii_lowercase());
    }
    let words = spaced.split(|character: char| !is_in_word(character));
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

pub(super) fn hint(name: &str) -> Hint {
    let told = words(name).iter().rev().map(String::as_str).find_map(|word| {
        (WAITING_WORDS.contains(&word).then_some(Hint::Waiting)).or(DEAD_WORDS.contains(&word).then_some(Hint::Dead))
    });
    told.unwrap_or(Hint::Nothing)
}

/// For the name of an exchange, or a routing key.
pub fn speaks_of_failure(name: &str) -> bool {
    hint(name) == Hint::Dead
}

impl Queue {
    /// Neither for failures nor for waiting.
    pub fn is_plainly_named(&self) -> bool {
        hint(&self.name) == Hint::Nothing
    }

    pub fn is_named_for_failures(&self) -> bool {
        hint(&self.name) == Hint::Dead
    }

    pub fn is_named_for_waiting(&self) -> bool {
        hint(&self.name) == Hint::Waiting
    }
}

/// `stems` are those of the queues that may be work queues.
fn tells_of_letters(name: &str, stems: &HashSet<Vec<String>>) -> bool {
    let is_spelled_out = words(name).windows(2).any(|pair| pair[0] == "dead" && pair[1].starts_with("letter"));
    let needs_namesake = has_word(name, &NAMESAKE_WORDS) || has_word(name, &PARKING_WORDS);
    is_spelled_out || has_word(name, &TELLING_WORDS) || (needs_namesake && stems.contains(&stem(name)))
}

/// What the routes that end in a queue say about it.
#[derive(Clone, Copy, Default)]
struct Inflow {
    from_work: bool,
    /// Without it, the source may be a delay queue whose messages bring their own TTL.
    surely_from_work: bool,
    from_named_delay: bool,
}

impl Topology {
    /// The queues where dead letters come to rest, in the order of their names.
    pub fn dead_letter_queues(&self) -> Vec<&str> {
        self.queues.iter().filter(|queue| queue.role == Role::DeadLetters).map(|queue| queue.name.as_str()).collect()
    }

    pub(super) fn assign_roles(&mut self) {
        let hints: Vec<_> = self.queues.iter().map(|queue| hint(&queue.name)).collect();
        let plain = self.queues.iter().filter(|queue| hints[queue.id.0] == Hint::Nothing);
        let stems: HashSet<_> = plain.map(|queue| stem(&queue.name)).filter(|stem| !stem.is_empty()).collect();
        let is_named = |queue: &Queue| {
            self.is_named_for_letters(queue)
                || (hints[queue.id.0] == Hint::Dead && tells_of_letters(&queue.name, &stems))
        };
        let is_named: Vec<_> = self.queues.iter().map(is_named).collect();
        let mut inflows = vec![Inflow::default(); self.queues.len()];
        let mut carries_letters = vec![false; self.exchanges.len()];
        let is_for_dead: Vec<_> = self.exchanges.iter().map(|exchange| hint(&exchange.name) == Hint::Dead).collect();
        // Whether a route's target may be a work queue, and for each route how many are.
        let is_living = |route: &Route, target: &Queue| {
            let shows_work = target.dead_letter_exchange.is_some() || target.has_consumers();
            hints[target.id.0] != Hint::Dead && (shows_work || !is_for_dead[route.exchange.0])
        };
        let mut living = Vec::new();
        for route in &self.routes {
            carries_letters[route.exchange.0] = true;
            living.push(route.reach.queues.iter().filter(|&&target| is_living(route, &self[target])).count());
        }

        let waits = |queue: &Queue| {
            let (own_hint, ttl) = (hints[queue.id.0], queue.message_ttl_ms.map(|ttl| ttl.value));
            let leads_on = queue.outlets.iter().any(|outlet| {
                let reach = &self[outlet.route].reach;
                let itself = is_living(&self[outlet.route], queue) && reach.queues.binary_search(&queue.id).is_ok();
                (reach.is_by_name && !outlet.is_assumed) || living[outlet.route.0] > itself.into()
            });
            let leads_nowhere = queue.outlets.iter().all(|outlet| self[outlet.route].reach.queues.is_empty());
            let names_dead_exchange =
                || queue.dead_letter_exchange.as_ref().is_some_and(|exchange| hint(&exchange.value) == Hint::Dead);
            let is_meant_to = match own_hint {
                Hint::Waiting => true,
                Hint::Dead => leads_on && ttl.is_some_and(|ttl| ttl < DAY_MS),
                Hint::Nothing => {
                    ttl.is_some() && (leads_on || (leads_nowhere && queue.inlets.is_empty() && !names_dead_exchange()))
                }
            };
            is_meant_to && queue.dead_letter_exchange.is_some() && !queue.has_consumers() && !queue.is_own
        };
        let waits: Vec<_> = self.queues.iter().map(waits).collect();

        // What leaves a dead-letter queue, or goes by its own key to the default exchange, may be on its way back.
        let may_send_back = |queue: &Queue| {
            let is_by_own_key = queue.dead_letter_key.is_none()
                && queue.dead_letter_exchange.as_ref().is_some_and(|exchange| exchange.value.is_empty());
            is_by_own_key || (hints[queue.id.0] == Hint::Dead && !queue.inlets.is_empty())
        };
        for route in &self.routes {
            // A queue that dead-letters to the exchange that feeds it makes no dead-letter queues of its siblings.
            let mut others = route.sources.iter().filter(|source| route.reach.queues.binary_search(source).is_err());
            let from_work = others.any(|&source| !waits[source.0] && !may_send_back(&self[source]));
            let from_named_delay = route.sources.iter().any(|source| hints[source.0] == Hint::Waiting);
            let is_sure =
                is_for_dead[route.exchange.0] || route.sources.iter().any(|&source| self[source].has_consumers());
            for target in &route.reach.queues {
                inflows[target.0].surely_from_work |= from_work && is_sure;
                inflows[target.0].from_work |= from_work;
                inflows[target.0].from_named_delay |= from_named_delay;
            }
        }

        let role = |queue: &Queue| {
            let (own_hint, inflow) = (hints[queue.id.0], inflows[queue.id.0]);
            let is_at_work = queue.dead_letter_exchange.is_some()
                || queue.has_consumers()
                || (inflow.from_named_delay && own_hint != Hint::Waiting)
                || queue.bound_to.iter().any(|(exchange, _)| !carries_letters[exchange.0]);
            let holds_letters = if queue.is_own {
                queue.name == DEAD_LETTERS || queue.name == UNROUTED_QUEUE
            } else {
                inflow.surely_from_work
                    || (inflow.from_work && queue.dead_letter_exchange.is_none())
                    || (!queue.inlets.is_empty() && (own_hint == Hint::Dead || !is_at_work))
                    || is_named[queue.id.0]
            };
            match (waits[queue.id.0], holds_letters) {
                (true, _) => Role::Delay,
                (false, true) => Role::DeadLetters,
                (false, false) => Role::Work,
            }
        };
        let roles: Vec<_> = self.queues.iter().map(role).collect();
        for (queue, role) in self.queues.iter_mut().zip(roles) {
            (queue.role, queue.is_surely_for_letters) = (role, is_named[queue.id.0]);
        }
    }

    /// Frameworks and applications move letters themselves, by no route that the broker knows.
    pub(super) fn is_named_for_letters(&self, queue: &Queue) -> bool {
        let name = queue.name.as_str();
        let letters: String = name.to_ascii_lowercase().chars().filter(char::is_ascii_alphanumeric).collect();
        // A queue `error` that is bound to an exchange of logs holds logs.
        let is_bound_for_it = queue.bound_to.iter().all(|&(exchange, _)| hint(&self[exchange].name) == Hint::Dead);
        error_queue_suffixes().any(|suffix| name.strip_suffix(suffix).is_some_and(|served| self.has_queue(served)))
            || (is_shared_error_queue(name) && is_bound_for_it)
            || (hint(name) == Hint::Dead && is_bound_for_it && !queue.bound_to.is_empty())
            || TELLING_WORDS.iter().any(|end| letters.ends_with(end))
    }
}
