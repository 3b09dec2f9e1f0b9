//! Rebus, which moves a failed message to a shared queue, with the errors of all attempts in one header.

use memchr::memmem;
use restante_amqp::{Message, Value};

use super::{Framework, Letter, queue_name};
use crate::cause::{Report, integer_of, rewrite, text};

pub(super) static FRAMEWORK: Framework =
    Framework { shared_queue: Some("error"), rerun, ..Framework::new("rebus", report) };

const DETAILS: &str = "rbs2-error-details";
const SOURCE: &str = "rbs2-source-queue";
/// Copied from a quorum queue's count. Above the limit, Rebus moves a message on without calling the handler.
const DELIVERIES: &str = "rbs2-delivery-count";
/// What a handler of second-level retries counts.
const DEFERRALS: &str = "rbs2-defer-count";

/// Its details start with a count, as in `5 unhandled exceptions`, and then list each attempt's exception.
fn report<'a>(letter @ Letter { headers, .. }: &Letter<'a>) -> Option<Report<'a>> {
    let (details, source, class) = (headers.bytes(DETAILS), headers.bytes(SOURCE), headers.bytes("rbs2-msg-type"));
    let moves = details.or(source).is_some();
    let details = (moves || class.is_some()).then(|| details.unwrap_or_default())?;
    let word_before = |at: usize| details[..at].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let count = memmem::find(details, b" unhandled exception");
    let attempts = count.and_then(|at| integer_of(Value::Text(&details[word_before(at)..at])));
    let first = count.and_then(|at| Some(word_before(at + memmem::find(&details[at..], b"Exception: ")?)));
    Some(Report {
        moves,
        queue: source.and_then(queue_name),
        error: text::summary(&details[first.unwrap_or(0)..]),
        trace: letter.trace(DETAILS),
        retried: attempts.is_some_and(|attempts| attempts > 1) || headers.is_above(DELIVERIES, 1),
        subject: class.and_then(text::line),
        ..FRAMEWORK.recognised()
    })
}

fn rerun(letter: &Letter) -> Option<Message> {
    const REMOVED: [&str; 4] = [DETAILS, SOURCE, DELIVERIES, DEFERRALS];
    letter.headers.any(&REMOVED)?;
    rewrite::without_headers(letter.message, |name| REMOVED.contains(&name))
}
