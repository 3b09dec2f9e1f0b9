//! MassTransit, which moves a failed message to `<queue>_error` or `<queue>_skipped`.

use restante_amqp::Message;

use super::{Framework, Letter, last_segment, queue_name, time};
use crate::cause::{Report, json, rewrite, text};

pub(super) static FRAMEWORK: Framework =
    Framework { suffixes: &["_error", "_skipped"], rerun, ..Framework::new("masstransit", report) };

const REDELIVERIES: &str = "MT-Redelivery-Count";

fn is_moved(Letter { headers, .. }: &Letter) -> bool {
    ["MT-Reason", "MT-Fault-Message", "MT-Fault-ExceptionType", "MT-Fault-InputAddress"]
        .iter()
        .any(|name| headers.bytes(name).is_some())
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let Letter { headers, taken_from, .. } = is_moved(letter).then_some(letter)?;
    let by_name = || queue_name(FRAMEWORK.suffixes.iter().find_map(|end| taken_from.strip_suffix(end))?.as_bytes());
    let is_skipped = headers.bytes("MT-Reason") == Some(b"dead-letter") || taken_from.ends_with("_skipped");
    let counters = ["MT-Fault-RetryCount", "MT-Fault-RedeliveryCount", REDELIVERIES];
    Some(Report {
        queue: headers.bytes("MT-Fault-InputAddress").and_then(last_segment).or_else(by_name),
        failed_at: headers.bytes("MT-Fault-Timestamp").and_then(time),
        error: text::exception(headers.bytes("MT-Fault-ExceptionType"), headers.bytes("MT-Fault-Message")),
        trace: letter.trace("MT-Fault-StackTrace"),
        retried: counters.iter().any(|counter| headers.is_above(counter, 0)),
        subject: is_skipped.then(|| "skipped: no consumer takes its type".into()),
        ..FRAMEWORK.moved()
    })
}

/// With its old count, a message gets no delayed redelivery. The default serializer reads it from the JSON envelope.
fn rerun(letter: &Letter) -> Option<Message> {
    let is_removed = |name: &str| name.starts_with("MT-Fault-") || matches!(name, "MT-Reason" | REDELIVERIES);
    let mut message = rewrite::without_headers(is_moved(letter).then_some(letter.message)?, is_removed)?;
    if letter.properties.content_type.is_some_and(|kind| kind.starts_with(b"application/vnd.masstransit+json"))
        && let Some(body) = json::replace_number(&message.body, &["headers", REDELIVERIES], "0")
    {
        message.body = body.into();
    }
    Some(message)
}
