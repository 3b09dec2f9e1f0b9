//! Whether the desk may take a queue's messages.
//!
//! A queue's role leans toward "dead letters" when in doubt, for an alert too many costs little. Emptying a work queue
//! costs much, so this leans the other way. It never asks whether the queue itself has a consumer: that may be the desk.

use super::roles::{Hint, hint, words};
use super::{DAY_MS, Destination, ExchangeId, Queue, QueueId, QueueKind, Route, Topology};
use crate::cause::{error_queue_suffixes, is_shared_error_queue};

/// Words for dead letters that no business has a use for, as it has for `failed` or `parking`.
const SURE_WORDS: [&str; 7] = ["dlq", "dlx", "dead", "deadletter", "deadletters", "deadletterqueue", "poison"];
/// At the end of a name, they add nothing to the word before.
const FILLERS: [&str; 6] = ["q", "queue", "lot", "messages", "jobs", "v"];

/// Why a watched queue is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    AutoDelete,
    Exclusive,
    Stream,
    Waiting,
    Work,
    Consumed,
    TooMany,
}

impl Unfit {
    pub fn explain(self) -> &'static str {
        match self {
            Self::AutoDelete => {
                "it is an auto-delete queue, which the broker would delete when the desk stops consuming"
            }
            Self::Exclusive => "it is exclusive to another connection",
            Self::Stream => "it is a stream",
            Self::TooMany => "a desk takes from 20,000 queues at most",
            Self::Waiting => {
                "it looks like a wait queue, which messages leave by themselves; name it in full to take from it"
            }
            Self::Work => {
                "it looks like a work queue, for neither its name nor its routes show that dead letters come to rest \
                 there; name it in full to take from it"
            }
            Self::Consumed => "it has another consumer; name it in full to take from it all the same",
        }
    }
}

impl Topology {
    /// A queue that `is_named` in full is taken whatever it looks like, unless that would destroy it.
    pub fn unfit(&self, queue: &Queue, is_named: bool) -> Option<Unfit> {
        if queue.auto_delete {
            Some(Unfit::AutoDelete)
        } else if queue.exclusive {
            Some(Unfit::Exclusive)
        } else if is_named {
            None
        } else if queue.kind == QueueKind::Stream {
            Some(Unfit::Stream)
        } else if self.is_waited_in(queue) {
            Some(Unfit::Waiting)
        } else {
            (!self.is_end_of_route(queue) && !self.is_shown_by_name(queue)).then_some(Unfit::Work)
        }
    }

    fn is_waited_in(&self, queue: &Queue) -> bool {
        let moves_on_after = queue.message_ttl_ms.filter(|_| self.leads_to_work(queue));
        match hint(&queue.name) {
            Hint::Waiting => true,
            Hint::Dead => moves_on_after.is_some_and(|ttl| ttl.value < DAY_MS || self.leads_back(queue)),
            Hint::Nothing => moves_on_after.is_some(),
        }
    }

    fn leads_to_work(&self, queue: &Queue) -> bool {
        queue.outlets.iter().map(|outlet| &self[outlet.route]).any(|route| {
            let is_alive = |&target: &QueueId| target != queue.id && hint(&self[target].name) != Hint::Dead;
            route.reach.is_by_name || route.reach.queues.iter().any(is_alive)
        })
    }

    /// Whether what expires in it returns to a queue that it came from.
    fn leads_back(&self, queue: &Queue) -> bool {
        let mut sources = queue.inlets.iter().flat_map(|&route| &self[route].sources).filter(|&&it| it != queue.id);
        sources.any(|source| queue.outlets.iter().any(|it| self[it.route].reach.queues.binary_search(source).is_ok()))
    }

    /// Frameworks and applications move letters by no route that the broker knows.
    fn is_shown_by_name(&self, queue: &Queue) -> bool {
        let (name, words) = (queue.name.as_str(), words(&queue.name));
        let is_bound_for_it = queue.bound_to.iter().all(|&(from, _)| hint(&self[from].name) == Hint::Dead);
        if hint(name) != Hint::Dead || !is_bound_for_it {
            return self.is_named_for_letters(queue);
        }
        let serves = |other: Option<&str>| other.is_some_and(|other| self.has_queue(other));
        let last = words.iter().rfind(|word| !FILLERS.contains(&word.as_str()));
        let is_about_failure = last.is_some_and(|word| hint(word) == Hint::Dead)
            || serves(name.split_once(['.', '-', '_']).map(|(_, rest)| rest))
            // Spring's name for the failures of the messages with one key.
            || name.strip_prefix("error.").is_some_and(|key| self.exchanges.iter().any(|it| it.binds(key)));
        words.iter().any(|word| SURE_WORDS.contains(&word.as_str()) || word.ends_with("dlq"))
            || is_shared_error_queue(name)
            || error_queue_suffixes().any(|suffix| serves(name.strip_suffix(suffix)))
            || (is_about_failure && !self.expects_a_consumer(queue))
    }

    /// It has a place for its own failures, or subscribes to other exchanges as a MassTransit endpoint does.
    fn expects_a_consumer(&self, queue: &Queue) -> bool {
        let mut targets = queue.outlets.iter().flat_map(|outlet| &self[outlet.route].reach.queues);
        let subscribes = |&(from, _): &(ExchangeId, _)| {
            let mut bindings = self.exchanges().iter().flat_map(|exchange| &exchange.bindings);
            self[from].name == queue.name && bindings.any(|it| it.destination == Destination::Exchange(from))
        };
        targets.any(|&target| target != queue.id && !self[target].is_own)
            || error_queue_suffixes().any(|suffix| self.has_queue(&format!("{}{suffix}", queue.name)))
            || queue.bound_to.iter().any(subscribes)
    }

    fn is_end_of_route(&self, queue: &Queue) -> bool {
        let inlets = || queue.inlets.iter().map(|&route| &self[route]);
        let plain =
            || queue.bound_to.iter().map(|&(from, _)| from).filter(|&from| hint(&self[from].name) != Hint::Dead);
        if hint(&queue.name) == Hint::Dead {
            // A queue `payment.failed` that is bound to an exchange of events holds events, also if its retries come back so.
            let is_failing = |&source: &QueueId| source != queue.id && !self[source].is_named_for_waiting();
            return inlets().any(|route| route.sources.iter().any(is_failing));
        }
        let takes_publishes = plain().any(|exchange| !inlets().any(|route| route.exchange == exchange));
        // A queue that has a dead-letter route of its own expects a consumer.
        let is_for_letters =
            |route: &Route| hint(&self[route.exchange].name) == Hint::Dead || !self.leads_somewhere(queue);
        let brings_work = |route: &Route| route.sources.iter().any(|&source| self.lets_go_on(&self[source], route));
        !takes_publishes
            && inlets().any(|route| self.brings_failures(route) && is_for_letters(route))
            && !inlets().any(brings_work)
    }

    /// A queue that dead-letters to the exchange that feeds it makes no dead-letter queues of its siblings.
    fn brings_failures(&self, route: &Route) -> bool {
        let mut others = route.sources.iter().filter(|source| route.reach.queues.binary_search(source).is_err());
        others.any(|&source| !self.lets_go_on(&self[source], route))
    }

    /// Whether what leaves a queue by this route may have only waited there, and is still to be worked on.
    fn lets_go_on(&self, source: &Queue, route: &Route) -> bool {
        let exchange = &self[route.exchange].name;
        let may_wait = source.message_ttl_ms.is_some() && !source.has_consumers() && hint(exchange) != Hint::Dead;
        let is_parking = hint(&source.name) == Hint::Dead && !source.inlets.is_empty();
        let is_by_own_key = exchange.is_empty() && source.dead_letter_key.is_none();
        let is_itself = route.reach.queues == [source.id];
        !is_itself && (source.is_named_for_waiting() || may_wait || is_parking || is_by_own_key)
    }
}
