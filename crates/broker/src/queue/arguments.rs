//! Which arguments each type of queue takes, and which values.

use restante_amqp::{Table, Value};

use super::QueueKind;
use crate::config::limits::TTL_MS;
use crate::error::{Error, refusal};
use crate::name::{Resource, ShownValue};
use crate::topology::same_argument;

#[derive(Clone, Copy)]
pub enum Rule {
    Integer(i64, i64),
    Flag,
    /// Text that must fit a short string.
    Name,
    OneOf(&'static [&'static str]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Both,
    Only(QueueKind),
    Streams,
}

pub const CLASSIC: Scope = Scope::Only(QueueKind::Classic);
pub const QUORUM: Scope = Scope::Only(QueueKind::Quorum);
pub const COUNT: Rule = Rule::Integer(0, i64::MAX);
pub const DURATION: Rule = Rule::Integer(0, TTL_MS as i64);
pub const LOCATORS: Rule = Rule::OneOf(&["client-local", "balanced", "random", "least-leaders", "min-masters"]);
pub const OVERFLOWS: Rule = Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);
pub const RETRY_TYPES: Rule = Rule::OneOf(&["disabled", "all", "failed", "returned"]);
pub const STRATEGIES: Rule = Rule::OneOf(&["at-most-once", "at-least-once"]);

/// Each must be repeated when the queue is declared again. All other arguments are kept and not compared.
const QUEUE_ARGUMENTS: [(&str, Scope, Rule); 24] = [
    ("x-expires", Scope::Both, Rule::Integer(1, TTL_MS as i64)),
    ("x-message-ttl", Scope::Both, DURATION),
    ("x-dead-letter-exchange", Scope::Both, Rule::Name),
    ("x-dead-letter-routing-key", Scope::Both, Rule::Name),
    ("x-max-length", Scope::Both, COUNT),
    ("x-max-length-bytes", Scope::Both, COUNT),
    ("x-overflow", Scope::Both, OVERFLOWS),
    ("x-single-active-consumer", Scope::Both, Rule::Flag),
    ("x-queue-leader-locator", Scope::Both, LOCATORS),
    ("x-delayed-retry-type", Scope::Both, RETRY_TYPES),
    ("x-delayed-retry-min", Scope::Both, DURATION),
    ("x-delayed-retry-max", Scope::Both, DURATION),
    ("x-max-priority", CLASSIC, Rule::Integer(0, 255)),
    ("x-queue-mode", CLASSIC, Rule::OneOf(&["default", "lazy"])),
    ("x-queue-version", CLASSIC, Rule::Integer(1, 2)),
    ("x-queue-master-locator", CLASSIC, LOCATORS),
    ("x-delivery-limit", QUORUM, Rule::Integer(i64::MIN, i64::MAX)),
    ("x-dead-letter-strategy", QUORUM, STRATEGIES),
    ("x-quorum-initial-group-size", QUORUM, Rule::Integer(1, i64::MAX)),
    ("x-max-in-memory-length", QUORUM, COUNT),
    ("x-max-in-memory-bytes", QUORUM, COUNT),
    ("x-max-age", Scope::Streams, Rule::Name),
    ("x-stream-max-segment-size-bytes", Scope::Streams, COUNT),
    ("x-initial-cluster-size", Scope::Streams, COUNT),
];
/// The first of each pair means nothing without the second.
const DEPENDENCIES: [(&str, &str); 2] =
    [("x-dead-letter-routing-key", "x-dead-letter-exchange"), ("x-delayed-retry-type", "x-delayed-retry-min")];
const STREAM_CONSUMER_ARGUMENTS: [&str; 3] = ["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"];

impl Rule {
    /// On failure, says what was expected.
    pub fn check(self, value: Value) -> Result<(), String> {
        let (passes, expected) = match self {
            Self::Integer(least, most) => (
                value.as_integer().is_some_and(|number| (least..=most).contains(&number)),
                match (least, most) {
                    (i64::MIN, _) => "an integer".into(),
                    (_, i64::MAX) => format!("an integer from {least} up"),
                    _ => format!("an integer from {least} to {most}"),
                },
            ),
            Self::Flag => (matches!(value, Value::Bool(_)), "a boolean".into()),
            Self::Name => (value.as_text().is_some_and(|text| text.len() <= 255), "text of at most 255 bytes".into()),
            Self::OneOf(words) => {
                (words.iter().any(|word| value == Value::text(word)), format!("one of {}", words.join(", ")))
            }
        };
        if passes {
            return Ok(());
        }
        Err(format!("expected {expected}, got '{}' of type '{}'", ShownValue(value), value.type_name()))
    }
}

fn invalid(name: &str, queue: Resource, why: impl std::fmt::Display) -> Error {
    refusal!(PreconditionFailed, "invalid arg '{name}' for {queue}: {why}")
}

/// The type that the arguments ask for, if any.
pub fn requested_kind(arguments: Table, queue: Resource) -> Result<Option<QueueKind>, Error> {
    const NAME: &str = "x-queue-type";
    let Some(value) = arguments.get(NAME) else { return Ok(None) };
    if value == Value::text("stream") {
        return Err(invalid(NAME, queue, "Restante does not support streams; use a classic or a quorum queue"));
    }
    Rule::OneOf(&["classic", "quorum"]).check(value).map_err(|why| invalid(NAME, queue, why))?;
    Ok(value.as_text().and_then(QueueKind::named))
}

pub fn check_new(arguments: Table, kind: QueueKind, queue: Resource) -> Result<(), Error> {
    for (name, scope, rule) in QUEUE_ARGUMENTS {
        let Some(value) = arguments.get(name) else { continue };
        if scope != Scope::Both && scope != Scope::Only(kind) {
            return Err(invalid(name, queue, format_args!("a {} queue does not take it", kind.name())));
        }
        rule.check(value).map_err(|why| invalid(name, queue, why))?;
    }
    for (name, needed) in DEPENDENCIES {
        let is_in_force =
            arguments.get(name).is_some_and(|value| value != Value::text("disabled") || !name.ends_with("type"));
        if is_in_force && arguments.get(needed).is_none() {
            return Err(invalid(name, queue, format_args!("it needs '{needed}' too")));
        }
    }
    Ok(())
}

pub fn check_repeated(received: Table, current: Table, kind: QueueKind, queue: Resource) -> Result<(), Error> {
    let compared = QUEUE_ARGUMENTS.iter().filter(|(_, scope, _)| [Scope::Both, Scope::Only(kind)].contains(scope));
    compared.into_iter().try_for_each(|(name, ..)| same_argument(queue, name, received, current))
}

/// Checks the arguments of `basic.consume`, and returns the consumer's priority.
pub fn consumer_priority(arguments: Table, queue: Resource) -> Result<i64, Error> {
    const NAME: &str = "x-priority";
    if let Some(name) = STREAM_CONSUMER_ARGUMENTS.iter().find(|name| arguments.get(name).is_some()) {
        return Err(invalid(name, queue, "it is for streams, which Restante does not support"));
    }
    let Some(value) = arguments.get(NAME) else { return Ok(0) };
    Rule::Integer(i64::MIN, i64::MAX).check(value).map_err(|why| invalid(NAME, queue, why))?;
    Ok(value.as_integer().unwrap_or(0))
}
