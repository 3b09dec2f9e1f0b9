//! The properties of a message that the desk publishes for someone else.

use std::time::Duration;

use bytes::Bytes;
use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties, Value};

/// RabbitMQ closes the channel on a longer `expiration`.
pub const LONGEST_TTL: Duration = Duration::from_hours(3650 * 24);
const USER_HEADER: &str = "x-restante-user-id";

/// Encodes `properties` with the headers that pass `is_kept`, byte for byte, and then those of `added` that have a
/// value, each in place of any of its name. A broker refuses another's `user_id`, so unless `may_keep_user` it moves
/// to a header.
pub fn properties(
    mut properties: Properties,
    may_keep_user: impl FnOnce(&[u8]) -> bool,
    is_kept: impl Fn(&str) -> bool,
    added: &[(&str, Option<Value>)],
) -> Bytes {
    let moved_user = [(USER_HEADER, properties.user_id.take_if(|user| !may_keep_user(user)).map(Value::Text))];
    let added = || added.iter().chain(&moved_user).filter_map(|&(name, value)| Some((name, value?)));
    let mut encoded = Vec::with_capacity(256);
    properties.write_with_headers(&mut encoded, |out| {
        properties.headers.unwrap_or_default().copy_entries(out, |name| {
            is_kept(str::from_utf8(name).unwrap_or_default()) && added().all(|(new, _)| new.as_bytes() != name)
        });
        added().for_each(|(name, value)| write_entry(out, name, value));
    });
    encoded.into()
}

/// Whether a broker would take it as an `expiration`.
pub fn is_ttl(text: &[u8]) -> bool {
    let millis = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    millis.is_some_and(|millis| Duration::from_millis(millis) <= LONGEST_TTL)
}

/// The same message, without these headers.
pub fn without(message: Message, names: &[&str]) -> Message {
    let is_named = |name: &[u8]| names.iter().any(|it| it.as_bytes() == name);
    let has_any = message.headers().iter().any(|(name, _)| is_named(name));
    let Some(properties) = Properties::parse(&message.properties).ok().filter(|_| has_any) else { return message };
    let mut encoded = Vec::new();
    properties.write_with_headers(&mut encoded, |out| message.headers().copy_entries(out, |name| !is_named(name)));
    Message { properties: encoded.into(), ..message }
}
