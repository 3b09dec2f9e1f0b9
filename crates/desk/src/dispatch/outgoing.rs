//! A letter's message as it is sent: the same bytes, but for what a broker would act on or refuse.

use bytes::Bytes;
use restante_amqp::client::ID_HEADER;
use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties, Value};
use restante_ledger::{Claim, SendKind};

use crate::cause;

pub const LETTER_HEADER: &str = "x-restante-letter";
/// What the way back is bound on. A headers exchange ignores names that start with `x-`.
pub const QUEUE_HEADER: &str = "restante-queue";
pub const FORWARDS_HEADER: &str = "x-restante-forwards";
const RETRY_HEADER: &str = "x-retry-from-dlq";
pub const USER_HEADER: &str = "x-restante-user-id";
/// RabbitMQ closes the channel on a longer `expiration`.
const TEN_YEARS_MS: u64 = 315_360_000_000;

/// Where a message is published.
pub struct Address<'a> {
    pub exchange: Bytes,
    pub routing_key: Bytes,
    /// For the way back.
    pub queue: Option<&'a str>,
}

/// `may_keep_user` says whether the broker would take the message's `user_id` from the desk.
pub fn message(claim: &Claim, address: Address, may_keep_user: impl Fn(&[u8]) -> bool) -> Result<Message, String> {
    let unwrapped = cause::unwrapped(&claim.message);
    let stored = unwrapped.as_ref().unwrap_or(&claim.message);
    let mut properties =
        Properties::parse(&stored.properties).map_err(|error| format!("its properties are not valid AMQP: {error}"))?;
    let headers = properties.headers.unwrap_or_default();

    // A publisher vouches for its `user_id`, but not for what someone else made of the message.
    let is_own_work = !claim.is_altered && unwrapped.is_none();
    let moved_user = properties.user_id.take_if(|user| !(is_own_work && may_keep_user(user)));
    properties.expiration = properties.expiration.filter(|text| is_ttl(text));
    let is_forward = claim.kind == SendKind::Forward;
    let is_kept = |name: &[u8]| match str::from_utf8(name).unwrap_or_default() {
        // Where a broker reads old deaths, it takes a second one in the same queue for a cycle.
        "x-death" | "x-delivery-count" | "x-acquired-count" | "x-restante-unrouted" => false,
        name if name.starts_with("x-first-death-") || name.starts_with("x-last-death-") => false,
        // These would send it to further queues.
        "CC" | "BCC" => false,
        "x-delay-target" => !claim.is_altered,
        ID_HEADER | LETTER_HEADER | QUEUE_HEADER | RETRY_HEADER => false,
        FORWARDS_HEADER => !is_forward,
        USER_HEADER => moved_user.is_none(),
        _ => true,
    };

    let mut encoded = Vec::with_capacity(stored.properties.len() + 128);
    properties.write_with_headers(&mut encoded, |out| {
        headers.copy_entries(out, is_kept);
        if is_forward {
            let before = headers.get(FORWARDS_HEADER).and_then(Value::as_integer).unwrap_or(0).max(0);
            write_entry(out, FORWARDS_HEADER, Value::I64(before.saturating_add(1)));
        } else {
            write_entry(out, RETRY_HEADER, Value::Bool(true));
        }
        write_entry(out, ID_HEADER, Value::text(&claim.send.to_string()));
        write_entry(out, LETTER_HEADER, Value::text(&claim.letter.to_string()));
        moved_user.inspect(|user| write_entry(out, USER_HEADER, Value::Text(user)));
        address.queue.inspect(|queue| write_entry(out, QUEUE_HEADER, Value::text(queue)));
    });
    let Address { exchange, routing_key, .. } = address;
    Ok(Message { exchange, routing_key, properties: encoded.into(), body: stored.body.clone() })
}

pub fn is_ttl(text: &[u8]) -> bool {
    str::from_utf8(text).ok().and_then(|text| text.parse::<u64>().ok()).is_some_and(|millis| millis <= TEN_YEARS_MS)
}
