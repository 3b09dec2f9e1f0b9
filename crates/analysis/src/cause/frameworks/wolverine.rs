//! Wolverine, which rejects a failed message, or publishes a copy with the error in headers.

use std::time::Duration;

use jiff::Timestamp;
use memchr::memmem;
use restante_amqp::Message;

use super::{Framework, Letter, last_segment};
use crate::Reason;
use crate::cause::{Report, integer_of, rewrite, text};

pub(super) static FRAMEWORK: Framework =
    Framework { shared_queue: Some(DEAD_LETTERS), rerun, not_before, ..Framework::new("wolverine", report) };

/// Its queue, and the exchange that leads there.
const DEAD_LETTERS: &str = "wolverine-dead-letter-queue";
const CLASS: &str = "exception-type";
const MESSAGE: &str = "exception-message";
const TRACE: &str = "exception-stack";
const TIME: &str = "failed-at";
const SOURCE: &str = "original-destination";
const COUNTER: &str = "attempts";
/// A durable inbox keeps an id for 5 minutes, and deletes the old ones once a minute.
const INBOX_MEMORY: Duration = Duration::from_secs(6 * 60 + 10);

/// Applications also use the names of its error headers.
fn is_surely_wolverine(letter @ Letter { headers, .. }: &Letter) -> bool {
    headers.any(&["wolverine-protocol-version", "accepted-content-types"]).is_some()
        || (headers.get(CLASS).is_some() && headers.any(&[TIME, SOURCE]).is_some())
        || [&letter.message.exchange, &letter.message.routing_key].iter().any(|name| *name == DEAD_LETTERS)
}

fn report<'a>(letter @ Letter { headers, .. }: &Letter<'a>) -> Option<Report<'a>> {
    let (class, message, source) = (headers.bytes(CLASS), headers.bytes(MESSAGE), headers.bytes(SOURCE));
    // Only its enhanced mode publishes a copy with the error. The usual one rejects.
    let moves = class.or(message).or(source).is_some();
    if !moves && letter.taken_from != DEAD_LETTERS && !is_surely_wolverine(letter) {
        return None;
    }
    let milliseconds = headers.get(TIME).and_then(integer_of);
    Some(Report {
        moves,
        queue: source.filter(|uri| memmem::find(uri, b"://queue/").is_some()).and_then(last_segment),
        failed_at: milliseconds.and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()),
        error: text::exception(class, message),
        trace: letter.trace(TRACE),
        retried: headers.is_above(COUNTER, 1),
        ..FRAMEWORK.recognised()
    })
}

fn rerun(letter: &Letter) -> Option<Message> {
    let message = is_surely_wolverine(letter).then_some(letter.message)?;
    rewrite::without_headers(message, |name| {
        matches!(name, CLASS | MESSAGE | TRACE | TIME | SOURCE | COUNTER | "failure-group" | "failure-title")
    })
}

/// The message does not show whether its endpoint has an inbox. A new id would pass the inbox, but replies and the
/// application's own records refer to the old one.
fn not_before(letter: &Letter) -> Option<(Duration, &'static str)> {
    // Wolverine makes up a new id for each delivery of a message whose own is not a GUID.
    let is_guid = |id: &[u8]| id.iter().filter(|byte| byte.is_ascii_hexdigit()).count() == 32;
    let was_delivered = || {
        letter.headers.get(CLASS).is_some()
            || letter.deaths().latest.is_none_or(|death| !matches!(death.reason, Reason::Expired | Reason::Maxlen))
    };
    (is_surely_wolverine(letter) && letter.properties.message_id.is_some_and(is_guid) && was_delivered())
        .then_some((INBOX_MEMORY, "Wolverine's inbox discards a message that it has seen in the last 5 to 6 minutes"))
}
