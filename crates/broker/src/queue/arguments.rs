//! Checking the arguments of a queue and of a consumer.

use restante_amqp::queue_settings::{QUEUE_ARGUMENTS, Rule, Scope};
use restante_amqp::{Table, Value};

use super::QueueKind;
use crate::error::{Error, refusal};
use crate::name::{Resource, ShownValue};
use crate::topology::same_argument;

/// The first of each pair means nothing without the second.
const DEPENDENCIES: [(&str, &str); 2] =
    [("x-dead-letter-routing-key", "x-dead-letter-exchange"), ("x-delayed-retry-type", "x-delayed-retry-min")];
const STREAM_CONSUMER_ARGUMENTS: [&str; 3] = ["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"];

impl QueueKind {
    pub(crate) fn scope(self) -> Scope {
        match self {
            Self::Classic => Scope::Classic,
            Self::Quorum => Scope::Quorum,
        }
    }
}

/// On failure, says what was expected.
pub fn check_value(rule: Rule, value: Value) -> Result<(), String> {
    let (passes, expected) = match rule {
        Rule::Integer(least, most) => (
            value.as_integer().is_some_and(|number| (least..=most).contains(&number)),
            match (least, most) {
                (i64::MIN, _) => "an integer".into(),
                (_, i64::MAX) => format!("an integer from {least} up"),
                _ => format!("an integer from {least} to {most}"),
            },
        ),
        Rule::Flag => (matches!(value, Value::Bool(_)), "a boolean".into()),
        Rule::Name => (value.as_text().is_some_and(|text| text.len() <= 255), "text of at most 255 bytes".into()),
        Rule::OneOf(words) => {
            (words.iter().any(|word| value == Value::text(word)), format!("one of {}", words.join(", ")))
        }
    };
    if passes {
        return Ok(());
    }
    Err(format!("expected {expected}, got '{}' of type '{}'", ShownValue(value), value.type_name()))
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
    check_value(Rule::OneOf(&["classic", "quorum"]), value).map_err(|why| invalid(NAME, queue, why))?;
    Ok(value.as_text().and_then(QueueKind::named))
}

pub fn check_new(arguments: Table, kind: QueueKind, queue: Resource) -> Result<(), Error> {
    for (name, scope, rule) in QUEUE_ARGUMENTS {
        let Some(value) = arguments.get(name) else { continue };
        if !scope.covers(kind.scope()) {
            return Err(invalid(name, queue, format_args!("a {} queue does not take it", kind.name())));
        }
        check_value(rule, value).map_err(|why| invalid(name, queue, why))?;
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
    let compared = QUEUE_ARGUMENTS.iter().filter(|(_, scope, _)| scope.covers(kind.scope()));
    compared.into_iter().try_for_each(|(name, ..)| same_argument(queue, name, received, current))
}

/// Checks the arguments of `basic.consume`, and returns the consumer's priority.
pub fn consumer_priority(arguments: Table, queue: Resource) -> Result<i64, Error> {
    const NAME: &str = "x-priority";
    if let Some(name) = STREAM_CONSUMER_ARGUMENTS.iter().find(|name| arguments.get(name).is_some()) {
        return Err(invalid(name, queue, "it is for streams, which Restante does not support"));
    }
    let Some(value) = arguments.get(NAME) else { return Ok(0) };
    check_value(Rule::Integer(i64::MIN, i64::MAX), value).map_err(|why| invalid(NAME, queue, why))?;
    Ok(value.as_integer().unwrap_or(0))
}
