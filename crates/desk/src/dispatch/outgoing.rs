//! A letter's message as it is sent: the same bytes, but for what a broker would act on or refuse.

use restante_amqp::client::ID_HEADER;
use restante_amqp::{Message, Properties, Value};
use restante_ledger::{Claim, DELIVERY_COUNTERS, SendKind};

use super::way_back::Address;
use crate::{cause, republish};

pub const LETTER_HEADER: &str = "x-restante-letter";
/// What the way back is bound on. A headers exchange ignores names that start with `x-`.
pub const QUEUE_HEADER: &str = "restante-queue";
pub const FORWARDS_HEADER: &str = "x-restante-forwards";
const RETRY_HEADER: &str = "x-retry-from-dlq";

/// `may_keep_user` says whether the broker would take the message's `user_id` from the desk.
pub fn message(claim: &Claim, address: Address, may_keep_user: impl Fn(&[u8]) -> bool) -> Result<Message, String> {
    let unwrapped = cause::unwrapped(&claim.message);
    let stored = unwrapped.as_ref().unwrap_or(&claim.message);
    let mut properties =
        Properties::parse(&stored.properties).map_err(|error| format!("its properties are not valid AMQP: {error}"))?;
    let headers = properties.headers.unwrap_or_default();

    // A publisher vouches for its `user_id`, but not for what someone else made of the message.
    let is_own_work = !claim.is_altered && unwrapped.is_none();
    let may_keep_user = |user: &[u8]| is_own_work && may_keep_user(user);
    properties.expiration = properties.expiration.filter(|text| republish::is_ttl(text));
    let is_forward = claim.kind == SendKind::Forward;
    let is_kept = |name: &str| match name {
        // Where a broker reads old deaths, it takes a second one in the same queue for a cycle.
        "x-death" | "x-restante-unrouted" => false,
        name if DELIVERY_COUNTERS.contains(&name) => false,
        name if name.starts_with("x-first-death-") || name.starts_with("x-last-death-") => false,
        // These would send it to further queues.
        "CC" | "BCC" => false,
        "x-delay-target" => !claim.is_altered,
        QUEUE_HEADER | RETRY_HEADER => false,
        _ => true,
    };

    let forwards = headers.get(FORWARDS_HEADER).and_then(Value::as_integer).unwrap_or(0).max(0);
    let (send, letter) = (claim.send.to_string(), claim.letter.to_string());
    let added = [
        (FORWARDS_HEADER, is_forward.then_some(Value::I64(forwards.saturating_add(1)))),
        (RETRY_HEADER, (!is_forward).then_some(Value::Bool(true))),
        (ID_HEADER, Some(Value::text(&send))),
        (LETTER_HEADER, Some(Value::text(&letter))),
        (QUEUE_HEADER, address.queue.map(Value::text)),
    ];
    let properties = republish::properties(properties, may_keep_user, is_kept, &added);
    let Address { exchange, routing_key, .. } = address;
    Ok(Message { exchange, routing_key, properties, body: stored.body.clone() })
}
