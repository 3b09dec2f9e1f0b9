//! How a headers exchange matches a message.

use restante_amqp::{Table, Value};

use crate::error::{Error, refusal};
use crate::name::ShownValue;

const MATCH: &str = "x-match";

#[derive(Clone, Copy)]
pub struct HeaderMatch<'a> {
    arguments: Table<'a>,
    all: bool,
    /// Whether names that start with `x-` count.
    with_x: bool,
}

impl<'a> HeaderMatch<'a> {
    pub fn of(arguments: Table<'a>) -> Result<Self, Error> {
        let (all, with_x) = match arguments.get(MATCH) {
            None | Some(Value::Text(b"all")) => (true, false),
            Some(Value::Text(b"any")) => (false, false),
            Some(Value::Text(b"all-with-x")) => (true, true),
            Some(Value::Text(b"any-with-x")) => (false, true),
            Some(other) => {
                return Err(refusal!(
                    PreconditionFailed,
                    "Invalid x-match field value '{}' of type '{}'; expected all, any, all-with-x, or any-with-x",
                    ShownValue(other),
                    other.type_name()
                ));
            }
        };
        Ok(Self { arguments, all, with_x })
    }

    pub fn matches(self, headers: Table) -> bool {
        let counts = |name: &[u8]| name != MATCH.as_bytes() && (self.with_x || !name.starts_with(b"x-"));
        let mut outcomes = (self.arguments.iter().filter(|(name, _)| counts(name)))
            .map(|(name, wanted)| headers.get(name).is_some_and(|found| wanted == Value::Void || equal(wanted, found)));
        if self.all { outcomes.all(|matched| matched) } else { outcomes.any(|matched| matched) }
    }
}

/// The width of a number does not count, nor whether a string is text or bytes. A whole float is not an integer.
fn equal(wanted: Value, found: Value) -> bool {
    match (wanted, found) {
        (Value::Text(wanted) | Value::Bytes(wanted), Value::Text(found) | Value::Bytes(found)) => wanted == found,
        (Value::F32(_) | Value::F64(_), Value::F32(_) | Value::F64(_)) => wanted.as_number() == found.as_number(),
        _ if wanted.as_integer().is_some() => wanted.as_integer() == found.as_integer(),
        _ => wanted == found,
    }
}
