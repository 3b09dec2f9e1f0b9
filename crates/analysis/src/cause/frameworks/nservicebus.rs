//! NServiceBus, which moves a failed message to a shared queue and names its source in a header.

use restante_amqp::Message;

use super::{Framework, Letter, queue_name, time};
use crate::cause::{Report, rewrite, text};

pub(super) static FRAMEWORK: Framework =
    Framework { shared_queue: Some("error"), rerun, ..Framework::new("nservicebus", report) };

const SOURCE: &str = "NServiceBus.FailedQ";
const CLASS: &str = "NServiceBus.ExceptionInfo.ExceptionType";
const MESSAGE: &str = "NServiceBus.ExceptionInfo.Message";
const COUNTER: &str = "NServiceBus.Retries";
/// ServiceControl removes the headers that start so when it retries a message.
const REMOVED: [&str; 6] = [
    COUNTER,
    SOURCE,
    "NServiceBus.TimeOfFailure",
    "NServiceBus.ExceptionInfo.",
    "NServiceBus.Timeout.Expire",
    "ServiceControl.EditOf",
];

fn report<'a>(letter @ Letter { headers, .. }: &Letter<'a>) -> Option<Report<'a>> {
    let queue = headers.bytes(SOURCE);
    let class = headers.bytes(CLASS);
    let message = headers.bytes(MESSAGE);
    queue.or(message).or(class)?;
    // As in `2026-01-31 09:30:00:250000 Z`.
    let wire_time = |time: &[u8]| {
        let time = jiff::civil::DateTime::strptime("%Y-%m-%d %H:%M:%S:%f Z", time).ok()?;
        jiff::tz::Offset::UTC.to_timestamp(time).ok()
    };
    Some(Report {
        queue: queue.and_then(queue_name),
        failed_at: headers.bytes("NServiceBus.TimeOfFailure").and_then(|text| wire_time(text).or_else(|| time(text))),
        error: text::exception(class, message),
        trace: letter.trace("NServiceBus.ExceptionInfo.StackTrace"),
        retried: headers.is_above(COUNTER, 0),
        ..FRAMEWORK.moved()
    })
}

fn rerun(letter: &Letter) -> Option<Message> {
    letter.headers.any(&[SOURCE, CLASS, MESSAGE, COUNTER, "NServiceBus.Retries.Timestamp"])?;
    rewrite::without_headers(letter.message, |name| REMOVED.iter().any(|start| name.starts_with(start)))
}
