//! Which policies give the queues of a glob a dead-letter exchange, and change nothing else.
//!
//! Only one policy applies to a queue. So each policy that may cover such a queue gets a copy with the exchange
//! added, which matches only within the glob. The copies rank above their originals and in the same order. A last
//! policy, below all others, covers the rest. The user's own policies are never edited, so undoing is deleting.

use std::cmp::Reverse;
use std::collections::HashSet;

use restante_amqp::pattern::literal;

use super::names::{base_name, glob_of, original_of, part_name, policy_name};
use super::spared::all_but;
use super::{PolicyAction, PolicyChange, Protection, QueueOutcome, QueuePlan};
use crate::own::{DEAD_LETTERS, OWN_PREFIX, OWN_QUEUES, SHIELD_POLICY};
use crate::topology::{
    Arguments, ListedPolicy, ListedTopology, Origin, Policy, PolicyId, Queue, QueueKind, Role, Topology, literal_prefix,
};
use crate::{Glob, Refusal, Settings};

pub const EXCHANGE_KEY: &str = "dead-letter-exchange";

/// Dead-letter queues that are declared later.
const DEAD_NAMES: &str = r".*(?:[dD][lL][qQ]|\.XQ)$";
/// RabbitMQ refuses a longer pattern, from 4.2.8 and 4.3.2.
const PATTERN_BYTES: usize = 1024;
/// Earlier releases cannot compile one of much more.
const OLD_PATTERN_BYTES: usize = 16 << 10;

pub struct Planner<'a> {
    pub vhost: &'a str,
    pub glob: &'a Glob,
    pub settings: &'a Settings,
    /// RabbitMQ matches bytes, and the built-in broker characters.
    pub matches_bytes: bool,
}

impl Planner<'_> {
    pub fn protect(&self, listed: ListedTopology) -> Result<Protection, Refusal> {
        let base = base_name(self.glob.as_str())
            .ok_or_else(|| Refusal::Invalid("the glob is longer than 200 bytes; write a shorter one".into()))?;
        let now = self.topology(listed.clone());
        let mut natural = listed;
        natural.policies.retain(|policy| glob_of(&policy.name).is_none());
        for queue in &mut natural.queues {
            queue.policy = queue.policy.take().map(|name| original_of(&name).map(String::from).unwrap_or(name));
        }
        let before = self.topology(natural.clone());
        let wanted = self.policies(&base, &before)?;
        natural.policies.extend(wanted.iter().cloned());
        let after = self.topology(natural);

        let mut queues = Vec::new();
        for queue in self.matching(&before) {
            let outcome = self.outcome(&before, queue, &after)?;
            let is_done = outcome == QueueOutcome::Protected && exchange_of(&now[queue.id]) == Some(DEAD_LETTERS);
            queues.push(plan_of(&before, queue, if is_done { QueueOutcome::AlreadyProtected } else { outcome }));
        }
        // In this order, no queue is ever under the copy of a weaker policy than its own.
        let existing = || self.own_policies(&now);
        let to_put = wanted.iter().filter(|policy| !existing().any(|found| is_same(found, policy)));
        let to_delete = existing().rev().filter(|found| !wanted.iter().any(|policy| policy.name == found.name));
        let to_put = to_put.map(|policy| change(PolicyAction::Put, policy));
        Ok(self
            .protection(queues, to_put.chain(to_delete.map(|policy| change(PolicyAction::Delete, policy))).collect()))
    }

    pub fn undo(&self, mut listed: ListedTopology) -> Protection {
        let now = self.topology(listed.clone());
        listed.policies.retain(|policy| !self.is_own(policy));
        let after = self.topology(listed);
        let changed = self.matching(&now).filter(|queue| exchange_of(queue) != exchange_of(&after[queue.id]));
        let queues = changed.map(|queue| plan_of(&after, &after[queue.id], QueueOutcome::Restored)).collect();
        self.protection(
            queues,
            self.own_policies(&now).rev().map(|policy| change(PolicyAction::Delete, policy)).collect(),
        )
    }

    fn topology(&self, listed: ListedTopology) -> Topology {
        Topology::new(self.vhost.into(), listed)
    }

    fn protection(&self, queues: Vec<QueuePlan>, policies: Vec<PolicyChange>) -> Protection {
        Protection { vhost: self.vhost.into(), glob: self.glob.to_string(), queues, policies, applied: false }
    }

    fn matching<'t>(&self, topology: &'t Topology) -> impl Iterator<Item = &'t Queue> {
        topology.queues().iter().filter(|queue| !queue.is_own && self.glob.matches(&queue.name))
    }

    fn is_own(&self, policy: &ListedPolicy) -> bool {
        glob_of(&policy.name).as_deref() == Some(self.glob.as_str())
    }

    /// The strongest first.
    fn own_policies<'t>(&self, topology: &'t Topology) -> impl DoubleEndedIterator<Item = &'t ListedPolicy> {
        topology.policies().iter().map(|policy| &**policy).filter(|policy| self.is_own(policy))
    }

    /// What a dead-letter queue lets go of, by its TTL or its reader, is meant to go. Naming it in full overrides that.
    fn is_spared(&self, topology: &Topology, queue: &Queue) -> bool {
        let is_taken = self.settings.takes(topology, queue);
        self.glob.literal().is_none() && (queue.role == Role::DeadLetters || is_taken || has_dead_name(&queue.name))
    }

    /// Look-aheads that pass for the names of the glob, but for the desk's, the usual dead-letter queues' and `names`.
    fn scope(&self, names: &[&str]) -> String {
        let one = if self.matches_bytes { r".[\x80-\xBF]*+" } else { "." };
        let piece = |character: char| match character {
            '*' => ".*".into(),
            '?' => one.into(),
            _ => literal(character.encode_utf8(&mut [0; 4])),
        };
        let glob: String = self.glob.as_str().chars().map(piece).collect();

        let mut spared = Vec::new();
        let start = self.start();
        if start.starts_with(OWN_PREFIX) || OWN_PREFIX.starts_with(start) {
            spared.push(OWN_QUEUES.to_owned());
        }
        if self.glob.literal().is_none() {
            spared.push(DEAD_NAMES.into());
        }
        spared.extend(names.iter().map(|name| literal(name) + "$"));
        if spared.is_empty() { format!("^(?={glob}$)") } else { format!("^(?={glob}$)(?!{})", spared.join("|")) }
    }

    /// The names and patterns of the policies that together cover what the glob and `original` match, less the
    /// `spared`. The one with the plain name is the first.
    fn parts(&self, base: &str, spared: &[&str], original: Option<&Policy>) -> Result<Vec<(String, String)>, Refusal> {
        let end = original.map(|it| format!(".*?(?:{})", it.pattern)).unwrap_or_default();
        let name = |base: &str| original.map_or(base.into(), |it| policy_name(&format!("{base}:"), &it.name));
        // A broker that has a longer pattern takes longer ones.
        let is_old = original.is_some_and(|it| it.pattern.len() > PATTERN_BYTES);
        let limit = if is_old { OLD_PATTERN_BYTES } else { PATTERN_BYTES };
        let whole = self.scope(spared) + &end;
        if whole.len() <= limit {
            return Ok(vec![(name(base), whole)]);
        }
        let (start, mut spared) = (self.scope(&[]), spared.to_vec());
        spared.retain(|name| original.is_none_or(|it| it.matches(name) != Some(false)));
        let scopes = limit.checked_sub(start.len() + end.len()).and_then(|room| all_but(&spared, room));
        let scopes = scopes.ok_or_else(|| {
            let advice = original.map_or("write a shorter or narrower glob".into(), |it| {
                format!("shorten the glob, or the pattern of the policy '{}'", it.name)
            });
            Refusal::Conflict(format!(
                "nothing was changed, because a policy would need a pattern of over {limit} bytes; {advice}"
            ))
        })?;
        let part = |(at, scope): (usize, &String)| {
            (if at == 0 { name(base) } else { name(&part_name(base, scope)) }, format!("{start}{scope}{end}"))
        };
        Ok(scopes.iter().enumerate().map(part).collect())
    }

    /// What every name of the glob starts with.
    fn start(&self) -> &str {
        self.glob.as_str().split(['*', '?']).next().unwrap_or_default()
    }

    fn may_cover(&self, policy: &Policy) -> bool {
        let (prefix, start) = (literal_prefix(&policy.pattern), self.start());
        policy.name != SHIELD_POLICY
            && (policy.is_for(QueueKind::Classic) || policy.is_for(QueueKind::Quorum))
            && (prefix.starts_with(start) || start.starts_with(&prefix))
            && self.glob.literal().is_none_or(|name| policy.matches(name) != Some(false))
    }

    /// The strongest first. Of the parts of one, that with the plain name is last: it is replaced in place, and may
    /// hand queues to the others.
    fn policies(&self, base: &str, topology: &Topology) -> Result<Vec<ListedPolicy>, Refusal> {
        let spared = self.matching(topology).filter(|queue| self.is_spared(topology, queue));
        let spared: Vec<_> = spared.map(|queue| queue.name.as_str()).filter(|name| !has_dead_name(name)).collect();
        let (mut win_a_tie, mut working, mut broken) = (HashSet::new(), HashSet::new(), HashSet::new());
        for queue in self.matching(topology).filter(|queue| !self.is_spared(topology, queue)) {
            let Some(id) = queue.policy else { continue };
            if queue.passed_over.iter().any(|&other| other < id && topology[other].priority == topology[id].priority) {
                win_a_tie.insert(id);
            }
            if queue.dead_letter_exchange.as_ref().is_some_and(|exchange| exchange.origin == Origin::Policy) {
                if topology.leads_somewhere(queue) { &mut working } else { &mut broken }.insert(id);
            }
        }
        let mut covering: Vec<_> =
            (0..topology.policies().len()).map(PolicyId).filter(|&id| self.may_cover(&topology[id])).collect();
        covering.sort_by_key(|&id| (topology[id].priority, win_a_tie.contains(&id), Reverse(id)));

        let lowest = covering.first().map_or(0, |&id| topology[id].priority.min(0));
        let mut policies = Vec::new();
        let mut add = |original: Option<&Policy>, priority, definition: Arguments| {
            let apply_to = original.map(|it| it.apply_to.as_str()).filter(|&to| to != "all").unwrap_or("queues");
            for (name, pattern) in self.parts(base, &spared, original)? {
                let (apply_to, definition) = (apply_to.into(), definition.clone());
                policies.push(ListedPolicy { name, vhost: None, pattern, apply_to, priority, definition });
            }
            Ok::<_, Refusal>(())
        };
        add(None, lowest.saturating_sub(1), with_exchange(&Arguments::default()))?;
        let mut highest = lowest.saturating_sub(1);
        for id in covering {
            let original = &topology[id];
            let has_route = original.definition.has(EXCHANGE_KEY) && (working.contains(&id) || !broken.contains(&id));
            // One that is left as it is needs a copy only to stay above the copy of a weaker one.
            if has_route && original.priority > highest {
                continue;
            }
            highest = highest.max(original.priority).saturating_add(1);
            let definition = if has_route { original.definition.clone() } else { with_exchange(&original.definition) };
            add(Some(original), highest, definition)?;
        }
        policies.reverse();
        Ok(policies)
    }

    /// Also proves, on the topology as it would be, that the queue keeps every other key.
    fn outcome(&self, before: &Topology, queue: &Queue, after: &Topology) -> Result<QueueOutcome, Refusal> {
        if queue.kind == QueueKind::Stream {
            return Ok(QueueOutcome::Stream);
        }
        let later = &after[queue.id];
        let keys = |topology: &Topology, queue: &Queue| {
            with_exchange(&queue.policy.map(|id| topology[id].definition.clone()).unwrap_or_default())
        };
        if keys(before, queue) != keys(after, later) {
            return Err(Refusal::Conflict(format!(
                "nothing was changed, because queue '{}' would not keep its policy's keys; give the policies that \
                 match it different priorities, and plain patterns",
                queue.name
            )));
        }
        Ok(match &later.dead_letter_exchange {
            Some(exchange) if exchange.origin == Origin::Argument => QueueOutcome::OwnArguments,
            Some(exchange) if exchange.value == DEAD_LETTERS => QueueOutcome::Protected,
            Some(_) => QueueOutcome::OwnPolicy,
            None => QueueOutcome::DeadLetterQueue,
        })
    }
}

/// The same names as [`DEAD_NAMES`].
fn has_dead_name(name: &str) -> bool {
    name.ends_with(".XQ") || name.to_ascii_lowercase().ends_with("dlq")
}

fn exchange_of(queue: &Queue) -> Option<&str> {
    Some(&queue.dead_letter_exchange.as_ref()?.value)
}

fn with_exchange(definition: &Arguments) -> Arguments {
    let mut definition = definition.clone();
    definition.0.insert(EXCHANGE_KEY.into(), DEAD_LETTERS.into());
    definition
}

fn is_same(found: &ListedPolicy, wanted: &ListedPolicy) -> bool {
    found.name == wanted.name && ListedPolicy { vhost: None, ..found.clone() } == *wanted
}

fn plan_of(topology: &Topology, queue: &Queue, outcome: QueueOutcome) -> QueuePlan {
    QueuePlan {
        queue: queue.name.clone(),
        outcome,
        policy: queue.policy.map(|id| topology[id].name.clone()),
        dead_letter_exchange: exchange_of(queue).map(String::from),
    }
}

fn change(action: PolicyAction, policy: &ListedPolicy) -> PolicyChange {
    let ListedPolicy { name, pattern, apply_to, priority, definition, .. } = policy.clone();
    PolicyChange { action, name, pattern, apply_to, priority, definition: definition.0 }
}
