//! The checks on a published message's properties, and the few changes made to them.

use restante_amqp::delay::{DELIVERY_TIME_HEADER, delivery_time_micros};
use restante_amqp::properties::PERSISTENT;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Properties, Value};

use super::reply_to::REPLY_TO;
use crate::accounts::Caller;
use crate::config::limits;
use crate::error::{Error, refusal};
use crate::message::{Flags, expiration_ms};
use crate::name::{Name, Shown};

/// Checks a message's properties, and appends them to its envelope as they are to be stored.
#[inline]
pub fn append_properties(
    envelope: &mut Vec<u8>,
    encoded: &[u8],
    caller: &Caller,
    reply_address: Option<&Name>,
) -> Result<(), Error> {
    let published = Properties::parse(encoded)?;
    let (mut flags, mut bcc) = (0, None);
    if published.delivery_mode == Some(PERSISTENT) {
        flags |= Flags::PERSISTENT;
    }
    if published.priority.is_some() || published.expiration.is_some() {
        flags |= Flags::TERMS;
    }
    if let Some(user) = published.user_id.filter(|user| **user != *caller.user && !caller.may_impersonate) {
        let (claimed, real) = (Shown(user), &caller.user);
        return Err(refusal!(
            PreconditionFailed,
            "user_id property set to '{claimed}' but authenticated user was '{real}'"
        ));
    }
    for (name, value) in published.headers.unwrap_or_default().iter() {
        if name == b"CC" || name == b"BCC" {
            let keys = copy_keys(name, value)?;
            flags |= Flags::COPIES;
            bcc = bcc.or((name == b"BCC").then_some(keys));
        } else if name == DELIVERY_TIME_HEADER.as_bytes() {
            delivery_time_micros(value)?;
            flags |= Flags::TERMS;
        }
    }
    let expiration = published.expiration.map(plain_expiration).transpose()?;
    let mut reply_to = published.reply_to;
    let is_direct = reply_to == Some(REPLY_TO);
    if is_direct {
        let address =
            reply_address.ok_or_else(|| refusal!(PreconditionFailed, "fast reply consumer does not exist"))?;
        reply_to = Some(&address[..]);
    }
    let stored = || Properties { expiration, reply_to, ..Properties::trusted(encoded) };
    match (bcc, published.headers) {
        (Some(keys), Some(headers)) => {
            flags |= Flags::BCC;
            envelope.put_long(keys.as_bytes());
            stored().write_with_headers(envelope, |out| headers.copy_entries(out, |name| name != b"BCC"));
        }
        _ if is_direct || expiration.map(<[u8]>::len) != published.expiration.map(<[u8]>::len) => {
            stored().write(envelope);
        }
        _ => envelope.extend_from_slice(encoded),
    }
    envelope[0] = flags;
    Ok(())
}

fn copy_keys<'a>(name: &[u8], value: Value<'a>) -> Result<Array<'a>, Error> {
    let Value::Array(keys) = value else {
        let (name, found) = (Shown(name), value.type_name());
        return Err(refusal!(
            PreconditionFailed,
            "invalid message: header '{name}' must be an array, and is a {found}"
        ));
    };
    if keys.iter().count() > limits::COPY_KEYS {
        let (name, most) = (Shown(name), limits::COPY_KEYS);
        return Err(refusal!(PreconditionFailed, "invalid message: header '{name}' has more than {most} keys"));
    }
    Ok(keys)
}

/// The digits of an expiration, without a plus sign or leading zeros.
fn plain_expiration(expiration: &[u8]) -> Result<&[u8], Error> {
    let digits = expiration.strip_prefix(b"+").unwrap_or(expiration);
    if digits.is_empty() || expiration_ms(digits).is_none_or(|millis| millis > limits::TTL_MS) {
        return Err(refusal!(
            PreconditionFailed,
            "invalid expiration '{}': expected whole milliseconds from 0 to {}",
            Shown(expiration),
            limits::TTL_MS
        ));
    }
    Ok(&digits[digits.iter().position(|&digit| digit != b'0').unwrap_or(digits.len() - 1)..])
}
