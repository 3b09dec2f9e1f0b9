//! Policies that match a queue and do not apply to it.

use serde_json::Value;

use super::fix::Fix;
use super::{Check, Examination, Finding, listed};
use crate::own::DEAD_LETTERS;
use crate::protect::{self, EXCHANGE_KEY};
use crate::topology::{Arguments, Policy, Queue};

impl Examination<'_> {
    pub(super) fn hidden_policy(&self, queue: &Queue) -> Option<Finding> {
        let winner = queue.policy.map(|id| &self.topology[id]);
        if let Some(finding) = winner.and_then(|winner| self.outdated_copy(queue, winner)) {
            return Some(finding);
        }
        let in_force = winner.map(|winner| &winner.definition);
        queue.passed_over.iter().map(|&id| &self.topology[id]).find_map(|hidden| {
            let foreign = hidden.foreign_key(queue.kind);
            let is_tied = foreign.is_none()
                && winner.is_some_and(|winner| winner.priority == hidden.priority)
                && protect::glob_of(&hidden.name).is_none();
            let is_lost =
                |(key, value): &(&String, &Value)| match in_force.and_then(|definition| definition.0.get(*key)) {
                    Some(winning) => is_tied && winning != *value,
                    None => matters(queue, key),
                };
            let lost: Vec<_> = hidden.definition.0.iter().filter(is_lost).collect();
            if lost.is_empty() {
                return None;
            }
            let why = match (foreign, winner) {
                (None, Some(winner)) if is_tied => {
                    format!(
                        "only one applies, and '{}' has the same priority, so RabbitMQ may choose either",
                        winner.name
                    )
                }
                (None, Some(winner)) => format!("only one applies, and '{}' has a higher priority", winner.name),
                _ => format!("this type of queue has no '{}', so none of it applies", foreign?),
            };
            let keys = listed(lost.iter().map(|(key, _)| key.as_str()));
            let problem =
                format!("The policy '{}' matches it, but {why}. It goes without that policy's {keys}.", hidden.name);
            let fix = self.protect_again(hidden).unwrap_or_else(|| {
                let mut merged = in_force.cloned().unwrap_or_default();
                lost.iter().for_each(|&(key, value)| _ = merged.0.entry(key).or_insert(value.clone()));
                Fix::saying("The fix merges them, for this queue.").then(self.give_policy(queue, merged))
            });
            self.finding(Check::HiddenPolicy, queue, problem, fix)
        })
    }

    /// `protect` copies the policies that it stands in for, and only a desk that may set policies keeps a copy current.
    fn outdated_copy(&self, queue: &Queue, copy: &Policy) -> Option<Finding> {
        let glob = protect::glob_of(&copy.name)?;
        let mut others = queue.passed_over.iter().map(|&id| &self.topology[id]);
        let original =
            others.find(|policy| protect::glob_of(&policy.name).is_none() && policy.foreign_key(queue.kind).is_none());
        let without_exchange = |definition: &Arguments| {
            let mut definition = definition.clone();
            if copy.definition.text(EXCHANGE_KEY) == Some(DEAD_LETTERS) {
                definition.0.remove(EXCHANGE_KEY);
            }
            definition
        };
        if without_exchange(&copy.definition)
            == original.map(|policy| without_exchange(&policy.definition)).unwrap_or_default()
        {
            return None;
        }
        let change = match original {
            Some(original) => format!("'{}' has changed since, and the change does not apply", original.name),
            None => "the policy that it copied is gone, and its keys still apply".into(),
        };
        let problem = format!("It is under a policy that `restante protect` made for '{glob}', but {change}.");
        let fix = self.protect_again(copy).unwrap_or_else(|| {
            let mut current = original.map(|policy| policy.definition.clone()).unwrap_or_default();
            current.0.entry(EXCHANGE_KEY).or_insert(DEAD_LETTERS.into());
            self.give_policy(queue, current)
        });
        self.finding(Check::HiddenPolicy, queue, problem, fix)
    }

    fn protect_again(&self, policy: &Policy) -> Option<Fix> {
        let command = self.protect(&protect::glob_of(&policy.name)?)?;
        Some(Fix::new("The fix brings the protection up to date.", command))
    }
}

/// Whether the queue is any different for lack of a key that its policy does not have.
fn matters(queue: &Queue, key: &str) -> bool {
    let is_for_others = key == "alternate-exchange" || queue.kind.foreign_keys().any(|foreign| foreign == key);
    // A routing key is made for one exchange.
    let is_for_other_route = key == "dead-letter-routing-key" && queue.dead_letter_exchange.is_some();
    !is_for_others && !is_for_other_route && !queue.arguments.has(&format!("x-{key}"))
}
