//! Rebus, which moves a failed message to a shared queue, with the errors of all attempts in one header.

use memchr::memmem;
use restante_amqp::Value;

use super::{Framework, bytes, moved_by, trace};
use crate::cause::headers::Headers;
use crate::cause::{Report, integer_of, text};

/// Its details start with a count, as in `5 unhandled exceptions`, and then list each attempt's exception.
pub(super) fn report<'a>(headers: &Headers<'a>) -> Option<Report<'a>> {
    headers.rebus_details.or(headers.rebus_queue)?;
    let details = bytes(headers.rebus_details).unwrap_or_default();
    let word_before = |at: usize| details[..at].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let count = memmem::find(details, b" unhandled exception");
    let attempts = count.and_then(|at| integer_of(Value::Text(&details[word_before(at)..at])));
    let first = count.and_then(|at| Some(word_before(at + memmem::find(&details[at..], b"Exception: ")?)));
    Some(Report {
        queue: headers.rebus_queue.and_then(text::name),
        error: text::summary(&details[first.unwrap_or(0)..]),
        trace: trace(headers.rebus_details),
        retried: attempts.is_some_and(|attempts| attempts > 1),
        ..moved_by(Framework::Rebus)
    })
}
