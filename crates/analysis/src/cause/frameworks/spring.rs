//! Spring AMQP, whose `RepublishMessageRecoverer` publishes a failed message with its error and its route in headers.

use memchr::memmem;
use restante_amqp::Message;

use super::{Framework, Letter};
use crate::cause::{Report, rewrite, short_string, text};

pub(super) static FRAMEWORK: Framework = Framework { rerun, ..Framework::new("spring", report) };

const MESSAGE: &str = "x-exception-message";
const TRACE: &str = "x-exception-stacktrace";
const KEY: &str = "x-original-routingKey";
const COUNTER: &str = "retry-count";

fn report<'a>(letter @ Letter { headers, .. }: &Letter<'a>) -> Option<Report<'a>> {
    let (retried, class) = (headers.is_above(COUNTER, 0), headers.bytes("__TypeId__"));
    match republished(letter) {
        Some(report) => Some(Report { retried, subject: class.and_then(text::line), ..report }),
        // Other software writes these two as well.
        None => (retried || class.is_some()).then(|| Report {
            retried,
            subject: class.and_then(text::line),
            ..Report::default()
        }),
    }
}

pub(super) fn republished<'a>(letter @ Letter { headers, .. }: &Letter<'a>) -> Option<Report<'a>> {
    headers.any(&[MESSAGE, TRACE, KEY])?;
    // The trace starts with Spring's own wrapper, which is the same for every failure.
    let root_cause = || {
        let trace = headers.bytes(TRACE)?;
        let last = memmem::rfind(trace, b"Caused by: ").map_or(0, |at| at + "Caused by: ".len());
        text::summary(&trace[last..])
    };
    let key = headers.bytes(KEY);
    let names = [&letter.message.routing_key[..], letter.taken_from.as_bytes()];
    Some(Report {
        is_named: key.is_some() && names.iter().any(|name| name.strip_prefix(b"error.") == key),
        routing_key: key.and_then(short_string),
        error: headers.get(MESSAGE).and_then(text::summary_of).or_else(root_cause),
        trace: letter.trace(TRACE),
        ..FRAMEWORK.moved()
    })
}

/// An old error would be reported for a later death that has none. Applications borrow its header, so it is removed
/// only where the key shows that Spring wrote it.
fn rerun(letter: &Letter) -> Option<Message> {
    letter.headers.any(&[KEY, COUNTER])?;
    let is_republished = letter.headers.get(KEY).is_some();
    rewrite::without_headers(letter.message, |name| {
        name == COUNTER || (is_republished && matches!(name, MESSAGE | TRACE | KEY | "x-original-exchange"))
    })
}
