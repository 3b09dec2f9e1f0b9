//! A message as it is sent: the same bytes, but for what a broker would act on or refuse.

use bytes::Bytes;
use restante_amqp::client::ID_HEADER;
use restante_amqp::delay::{self, DELAY_HEADER, TARGET_HEADER, TIME_HEADER};
use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties, Value};
use restante_analysis::cause;
use restante_analysis::own::{EXPIRATION_HEADER, FORWARDS_HEADER, LETTER_HEADER, QUEUE_HEADER, twin_of};
use restante_ledger::{Claim, Claimed, DELIVERY_COUNTERS, SendKind};

use super::way_back::Address;
use crate::link::republish;

const RETRY_HEADER: &str = "x-retry-from-dlq";

/// The key with which it is to arrive in a queue.
pub fn routing_key(claim: &Claim) -> &Bytes {
    match &claim.of {
        Claimed::Letter(send) if send.kind != SendKind::PutBack => &send.origin.routing_key,
        _ => &claim.message.routing_key,
    }
}

/// `may_keep_user` says whether the broker would take the message's `user_id` from the desk.
pub fn message(
    claim: &Claim,
    address: Address,
    is_for_one_queue: bool,
    may_keep_user: impl Fn(&[u8]) -> bool,
) -> Result<Message, String> {
    let letter = if let Claimed::Letter(send) = &claim.of { Some(send) } else { None };
    // It is to be handled afresh, where one that is put back is to look as it did.
    let rerun = letter.filter(|send| send.kind != SendKind::PutBack);
    let renewed = rerun.and_then(|_| cause::rerun(&claim.message));
    let stored = renewed.as_ref().unwrap_or(&claim.message);
    let mut properties =
        Properties::parse(&stored.properties).map_err(|error| format!("its properties are not valid AMQP: {error}"))?;
    let headers = properties.headers.unwrap_or_default();

    let is_altered = letter.is_some_and(|send| send.is_altered);
    // A publisher vouches for its `user_id`, but not for what someone else made of the message.
    let may_keep_user =
        |user: &[u8]| !is_altered && claim.message.properties().user_id == Some(user) && may_keep_user(user);
    let put_off = headers.get(EXPIRATION_HEADER).and_then(Value::as_text);
    let put_off = put_off.filter(|text| letter.is_none() && republish::is_ttl(text));
    properties.expiration = put_off.or(properties.expiration.filter(|text| republish::is_ttl(text)));
    let is_kept = |name: &str| match name {
        // These would take it to further queues.
        "CC" | "BCC" | QUEUE_HEADER => letter.is_none() && !is_for_one_queue,
        EXPIRATION_HEADER => put_off.is_none(),
        TARGET_HEADER => !is_altered,
        // Where a broker reads old deaths, it takes a second one in the same queue for a cycle.
        "x-death" | "x-restante-unrouted" | RETRY_HEADER => rerun.is_none(),
        name if name.starts_with("x-first-death-") || name.starts_with("x-last-death-") => rerun.is_none(),
        name => !DELIVERY_COUNTERS.contains(&name),
    };

    let is_forward = rerun.map(|send| send.kind == SendKind::Forward);
    let forwards = || headers.get(FORWARDS_HEADER).and_then(Value::as_integer).unwrap_or(0).max(0).saturating_add(1);
    let (send, id) = (claim.send.to_string(), rerun.map(|send| send.letter.to_string()));
    let added = [
        (DELAY_HEADER, letter.is_none().then(|| delay::served(headers)).flatten()),
        (FORWARDS_HEADER, (is_forward == Some(true)).then(|| Value::I64(forwards()))),
        (RETRY_HEADER, (is_forward == Some(false)).then_some(Value::Bool(true))),
        (ID_HEADER, Some(Value::text(&send))),
        (LETTER_HEADER, id.as_deref().map(Value::text)),
        (QUEUE_HEADER, address.queue.map(Value::text)),
    ];
    let properties = republish::properties(properties, may_keep_user, is_kept, &added);
    let Address { exchange, routing_key, .. } = address;
    Ok(Message { exchange, routing_key, properties, body: stored.body.clone() })
}

/// A scheduled message that becomes a letter. Its delay is served, so that a replay does not wait again. Only the twin knows what to do with a target.
pub fn as_letter(stored: &Message) -> Message {
    let (mut letter, headers) = (stored.clone(), stored.headers());
    let (served, has_target) = (delay::served(headers), headers.get(TARGET_HEADER).is_some());
    if has_target {
        letter.exchange = twin_of(&String::from_utf8_lossy(&stored.exchange)).into();
    }
    if let Some(properties) = Properties::parse(&stored.properties).ok().filter(|_| served.is_some() || has_target) {
        let mut encoded = Vec::new();
        properties.write_with_headers(&mut encoded, |out| {
            headers.copy_entries(out, |name| match str::from_utf8(name).unwrap_or_default() {
                DELAY_HEADER => served.is_none(),
                // It may have been moved to before its time.
                TIME_HEADER => !has_target,
                _ => true,
            });
            served.inspect(|&served| write_entry(out, DELAY_HEADER, served));
        });
        letter.properties = encoded.into();
    }
    letter
}
