//! Whether the desk may take a queue's messages.
//!
//! A queue's role leans toward "dead letters" when in doubt, for an alert too many costs little. Emptying a work queue
//! costs much, so this leans the other way. It never asks whether the queue itself has a consumer: that may be the desk.

use super::roles::{Hint, hint};
use super::{DAY_MS, Queue, QueueId, QueueKind, Route, Topology};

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
            (!self.is_named_for_letters(queue) && !self.is_end_of_route(queue)).then_some(Unfit::Work)
        }
    }

    fn is_waited_in(&self, queue: &Queue) -> bool {
        let moves_on_after = queue.message_ttl_ms.filter(|_| self.leads_to_work(queue));
        match hint(&queue.name) {
            Hint::Waiting => true,
            Hint::Dead => moves_on_after.is_some_and(|ttl| ttl.value < DAY_MS),
            Hint::Nothing => moves_on_after.is_some(),
        }
    }

    fn leads_to_work(&self, queue: &Queue) -> bool {
        queue.outlets.iter().map(|outlet| &self[outlet.route]).any(|route| {
            let is_alive = |&target: &QueueId| target != queue.id && hint(&self[target].name) != Hint::Dead;
            route.reach.is_by_name || route.reach.queues.iter().any(is_alive)
        })
    }

    fn is_end_of_route(&self, queue: &Queue) -> bool {
        let inlets = || queue.inlets.iter().map(|&route| &self[route]);
        let plain =
            || queue.bound_to.iter().map(|&(from, _)| from).filter(|&from| hint(&self[from].name) != Hint::Dead);
        if hint(&queue.name) == Hint::Dead {
            // A queue `payment.failed` that is bound to an exchange of events holds events, also if its retries come back so.
            let is_failing = |&source: &QueueId| source != queue.id && !self[source].is_named_for_waiting();
            return plain().next().is_none() || inlets().any(|route| route.sources.iter().any(is_failing));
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
