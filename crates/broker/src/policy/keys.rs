//! The keys of a policy's definition: their values, the queues that they suit, and which value wins.

use restante_amqp::{Table, TableBuf, Value};

use super::PolicyKind;
use crate::config::limits::TTL_MS;
use crate::error::{Error, refusal};
use crate::name::Shown;
use crate::queue::QueueKind;
use crate::queue::arguments::{
    CLASSIC, COUNT, DURATION, LOCATORS, OVERFLOWS, QUORUM, RETRY_TYPES, Rule, STRATEGIES, Scope,
};

/// How two values for one key are settled.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Winner {
    /// A negative value means no limit, and so is not the lower.
    Lower,
    /// An argument beats a policy, and an operator policy beats a policy.
    Argument,
    /// The same, but on a quorum queue a policy beats an argument.
    Overflow,
}

/// Each with whether an operator policy may have it. A policy with a key outside a queue's scope passes that queue by.
const KEYS: [(&str, Scope, Rule, Winner, bool); 25] = [
    ("message-ttl", Scope::Both, DURATION, Winner::Lower, true),
    ("expires", Scope::Both, Rule::Integer(1, TTL_MS as i64), Winner::Lower, true),
    ("max-length", Scope::Both, COUNT, Winner::Lower, true),
    ("max-length-bytes", Scope::Both, COUNT, Winner::Lower, true),
    ("overflow", Scope::Both, OVERFLOWS, Winner::Overflow, true),
    ("dead-letter-exchange", Scope::Both, Rule::Name, Winner::Argument, false),
    ("dead-letter-routing-key", Scope::Both, Rule::Name, Winner::Argument, false),
    ("alternate-exchange", Scope::Both, Rule::Name, Winner::Argument, false),
    ("consumer-timeout", Scope::Both, DURATION, Winner::Lower, false),
    ("delayed-retry-type", Scope::Both, RETRY_TYPES, Winner::Argument, false),
    ("delayed-retry-min", Scope::Both, DURATION, Winner::Argument, false),
    ("delayed-retry-max", Scope::Both, DURATION, Winner::Argument, false),
    ("queue-version", Scope::Both, Rule::Integer(1, 2), Winner::Argument, true),
    ("queue-leader-locator", Scope::Both, LOCATORS, Winner::Argument, false),
    ("stream-filter-size-bytes", Scope::Both, Rule::Integer(16, 255), Winner::Argument, false),
    ("queue-mode", CLASSIC, Rule::OneOf(&["default", "lazy"]), Winner::Argument, false),
    ("queue-master-locator", CLASSIC, LOCATORS, Winner::Argument, false),
    ("delivery-limit", QUORUM, Rule::Integer(i64::MIN, i64::MAX), Winner::Lower, true),
    ("dead-letter-strategy", QUORUM, STRATEGIES, Winner::Argument, false),
    ("max-in-memory-length", QUORUM, COUNT, Winner::Lower, true),
    ("max-in-memory-bytes", QUORUM, COUNT, Winner::Lower, true),
    ("target-group-size", QUORUM, Rule::Integer(1, i64::MAX), Winner::Argument, true),
    ("max-age", Scope::Streams, Rule::Name, Winner::Argument, false),
    ("stream-max-segment-size-bytes", Scope::Streams, COUNT, Winner::Argument, false),
    ("initial-cluster-size", Scope::Streams, COUNT, Winner::Argument, false),
];

pub fn check(definition: Table, kind: PolicyKind) -> Result<(), Error> {
    if definition.is_empty() {
        return Err(refusal!(PreconditionFailed, "a policy's definition needs at least one key"));
    }
    for (name, value) in definition.iter() {
        let key = |name: &[u8]| KEYS.iter().find(|(known, ..)| known.as_bytes() == name);
        let Some(&(name, _, rule, _, for_operators)) = key(name) else {
            let meant = name.strip_prefix(b"x-").and_then(key);
            let advice = meant.map_or(String::new(), |(meant, ..)| format!("; in a policy it is '{meant}'"));
            return Err(refusal!(PreconditionFailed, "'{}' is not a recognised policy setting{advice}", Shown(name)));
        };
        if kind == PolicyKind::Operator && !for_operators {
            return Err(refusal!(PreconditionFailed, "an operator policy cannot set '{name}'"));
        }
        rule.check(value).map_err(|why| refusal!(PreconditionFailed, "invalid policy setting '{name}': {why}"))?;
    }
    Ok(())
}

pub fn suit(definition: Table, kind: QueueKind) -> bool {
    let mut foreign = KEYS.iter().filter(|(_, scope, ..)| ![Scope::Both, Scope::Only(kind)].contains(scope));
    foreign.all(|(name, ..)| definition.get(name).is_none())
}

pub fn merge(regular: Table, operator: Table) -> TableBuf {
    let settled = KEYS
        .iter()
        .filter_map(|&(name, _, _, winner, _)| Some((name, settle(winner, operator.get(name), regular.get(name))?)));
    settled.collect()
}

/// A queue's arguments, behind what `definition` makes of them: the first entry of a name counts.
pub fn effective_arguments(kind: QueueKind, arguments: Table, definition: Table) -> TableBuf {
    let mut effective = TableBuf::new();
    for (name, _, _, winner, _) in KEYS {
        let Some(by_policy) = definition.get(name) else { continue };
        let name = format!("x-{name}");
        let value = match (winner, kind) {
            (Winner::Overflow, QueueKind::Quorum) => None,
            _ => settle(winner, arguments.get(&name), Some(by_policy)),
        };
        effective.push(name, value.unwrap_or(by_policy));
    }
    arguments.iter().fold(effective, |effective, (name, value)| effective.with(name, value))
}

fn settle<'a>(winner: Winner, stronger: Option<Value<'a>>, weaker: Option<Value<'a>>) -> Option<Value<'a>> {
    let mut values = stronger.into_iter().chain(weaker);
    match winner {
        Winner::Lower => values.min_by_key(|value| value.as_integer().map_or(u64::MAX, |number| number as u64)),
        Winner::Argument | Winner::Overflow => values.next(),
    }
}
