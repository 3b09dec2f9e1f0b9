//! Whether a declaration repeats the one in force. The texts are RabbitMQ's, which frameworks match.

use std::fmt::Display;

use restante_amqp::{Table, Value};

use crate::error::{Error, refusal};
use crate::name::{Resource, Shown, ShownValue};

pub fn same_flag(resource: Resource, name: &str, received: bool, current: bool) -> Result<(), Error> {
    if received == current {
        return Ok(());
    }
    Err(inequivalent(resource, name, format_args!("'{received}'"), format_args!("'{current}'")))
}

pub fn same_word(resource: Resource, name: &str, received: &[u8], current: &str) -> Result<(), Error> {
    if received == current.as_bytes() {
        return Ok(());
    }
    Err(inequivalent(resource, name, format_args!("'{}'", Shown(received)), format_args!("'{current}'")))
}

/// Integers of different widths are the same.
pub fn same_argument(resource: Resource, name: &str, received: Table, current: Table) -> Result<(), Error> {
    let with_type = |value: Option<Value>| {
        value
            .map_or("none".into(), |value| format!("the value '{}' of type '{}'", ShownValue(value), value.type_name()))
    };
    let family = |value: Value| if value.as_integer().is_some() { "integer" } else { value.type_name() };
    match (received.get(name), current.get(name)) {
        (None, None) => Ok(()),
        (Some(received), Some(current)) if family(received) == family(current) => {
            if received == current || received.as_integer().is_some_and(|number| current.as_integer() == Some(number)) {
                return Ok(());
            }
            let (received, current) = (ShownValue(received), ShownValue(current));
            Err(inequivalent(resource, name, format_args!("'{received}'"), format_args!("'{current}'")))
        }
        (received, current) => Err(inequivalent(resource, name, with_type(received), with_type(current))),
    }
}

fn inequivalent(resource: Resource, name: &str, received: impl Display, current: impl Display) -> Error {
    refusal!(
        PreconditionFailed,
        "inequivalent arg '{name}' for {resource}: received {received} but current is {current}"
    )
}
