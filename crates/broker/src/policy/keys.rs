//! Checking a policy's definition, and merging it with another and with a queue's arguments.

use restante_amqp::queue_settings::{POLICY_KEYS, Winner};
use restante_amqp::{Table, TableBuf, Value};

use super::PolicyKind;
use crate::error::{Error, refusal};
use crate::name::Shown;
use crate::queue::QueueKind;
use crate::queue::arguments::check_value;

pub fn check(definition: Table, kind: PolicyKind) -> Result<(), Error> {
    if definition.is_empty() {
        return Err(refusal!(PreconditionFailed, "a policy's definition needs at least one key"));
    }
    for (name, value) in definition.iter() {
        let key = |name: &[u8]| POLICY_KEYS.iter().find(|(known, ..)| known.as_bytes() == name);
        let Some(&(name, _, rule, _, for_operators)) = key(name) else {
            let meant = name.strip_prefix(b"x-").and_then(key);
            let advice = meant.map_or(String::new(), |(meant, ..)| format!("; in a policy it is '{meant}'"));
            return Err(refusal!(PreconditionFailed, "'{}' is not a recognised policy setting{advice}", Shown(name)));
        };
        if kind == PolicyKind::Operator && !for_operators {
            return Err(refusal!(PreconditionFailed, "an operator policy cannot set '{name}'"));
        }
        check_value(rule, value)
            .map_err(|why| refusal!(PreconditionFailed, "invalid policy setting '{name}': {why}"))?;
    }
    Ok(())
}

pub fn suit(definition: Table, kind: QueueKind) -> bool {
    let mut foreign = POLICY_KEYS.iter().filter(|(_, scope, ..)| !scope.covers(kind.scope()));
    foreign.all(|(name, ..)| definition.get(name).is_none())
}

pub fn merge(regular: Table, operator: Table) -> TableBuf {
    let settled = POLICY_KEYS
        .iter()
        .filter_map(|&(name, _, _, winner, _)| Some((name, settle(winner, operator.get(name), regular.get(name))?)));
    settled.collect()
}

/// A queue's arguments, behind what `definition` makes of them: the first entry of a name counts.
pub fn effective_arguments(kind: QueueKind, arguments: Table, definition: Table) -> TableBuf {
    let mut effective = TableBuf::new();
    for (name, _, _, winner, _) in POLICY_KEYS {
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
