//! Spring AMQP and Spring Cloud Stream, which republish a failed message with its error in headers.

use memchr::memmem;
use restante_amqp::Message;

use super::{Framework, bytes, moved_by, trace};
use crate::cause::headers::Headers;
use crate::cause::{Report, short_string, text};

pub(super) fn report<'a>(message: &Message, headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
    headers.spring_message.or(headers.spring_trace).or(headers.spring_key)?;
    // The trace starts with Spring's own wrapper, which is the same for every failure.
    let root_cause = || {
        let trace = bytes(headers.spring_trace)?;
        let last = memmem::rfind(trace, b"Caused by: ").map_or(0, |at| at + "Caused by: ".len());
        text::summary(&trace[last..])
    };
    // Spring Cloud Stream sends to `<queue>.dlq`, with the queue's name as the key.
    let queue = taken_from.strip_suffix(".dlq").filter(|queue| queue.as_bytes() == message.routing_key);
    Some(Report {
        queue: queue.and_then(|queue| text::as_name(queue.as_bytes())).map(Into::into),
        routing_key: bytes(headers.spring_key).and_then(short_string),
        error: headers.spring_message.and_then(text::summary_of).or_else(root_cause),
        trace: trace(headers.spring_trace),
        ..moved_by(Framework::Spring)
    })
}
