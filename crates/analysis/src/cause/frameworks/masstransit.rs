//! MassTransit, which moves a failed message to `<queue>_error` or `<queue>_skipped`.

use super::{Framework, bytes, is_above, last_segment, moved_by, time, trace};
use crate::cause::headers::Headers;
use crate::cause::{Report, text};

pub(super) fn report<'a>(headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
    (headers.masstransit_reason.or(headers.masstransit_message).or(headers.masstransit_class))
        .or(headers.masstransit_address)?;
    let by_name = || {
        let queue = taken_from.strip_suffix("_error").or(taken_from.strip_suffix("_skipped"))?;
        text::as_name(queue.as_bytes()).map(Into::into)
    };
    let is_skipped = bytes(headers.masstransit_reason) == Some(b"dead-letter") || taken_from.ends_with("_skipped");
    Some(Report {
        queue: bytes(headers.masstransit_address).and_then(last_segment).or_else(by_name),
        failed_at: bytes(headers.masstransit_time).and_then(time),
        error: text::exception(bytes(headers.masstransit_class), bytes(headers.masstransit_message)),
        trace: trace(headers.masstransit_trace),
        retried: is_above(headers.masstransit_retries, 0) || is_above(headers.masstransit_redeliveries, 0),
        subject: is_skipped.then(|| "skipped: no consumer takes its type".into()),
        ..moved_by(Framework::MassTransit)
    })
}
