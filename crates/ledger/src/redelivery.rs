//! What stays the same when a broker delivers a message again.

use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties};

/// A quorum queue sets these on each delivery, and may reorder the other headers as it does.
pub const DELIVERY_COUNTERS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

/// The encoded properties, in a form that is good only for comparing.
pub fn lasting_properties(message: &Message) -> Vec<u8> {
    let (properties, mut encoded) = (message.properties(), Vec::with_capacity(message.properties.len()));
    let headers = properties.headers.unwrap_or_default().iter();
    let mut headers: Vec<_> =
        headers.filter(|(name, _)| !DELIVERY_COUNTERS.map(str::as_bytes).contains(name)).collect();
    headers.sort_by_key(|&(name, _)| name);
    Properties { headers: None, ..properties }.write(&mut encoded);
    headers.into_iter().for_each(|(name, value)| write_entry(&mut encoded, name, value));
    encoded
}
