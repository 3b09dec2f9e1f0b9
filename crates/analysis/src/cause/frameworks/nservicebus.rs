//! NServiceBus, which moves a failed message to a shared queue and names its source in a header.

use super::{Framework, bytes, is_above, moved_by, time, trace};
use crate::cause::headers::Headers;
use crate::cause::{Report, text};

pub(super) fn report<'a>(headers: &Headers<'a>) -> Option<Report<'a>> {
    headers.nservicebus_queue.or(headers.nservicebus_message).or(headers.nservicebus_class)?;
    // As in `2026-01-31 09:30:00:250000 Z`.
    let wire_time = |time: &[u8]| {
        let time = jiff::civil::DateTime::strptime("%Y-%m-%d %H:%M:%S:%f Z", time).ok()?;
        jiff::tz::Offset::UTC.to_timestamp(time).ok()
    };
    Some(Report {
        queue: headers.nservicebus_queue.and_then(text::name),
        failed_at: bytes(headers.nservicebus_time).and_then(|text| wire_time(text).or_else(|| time(text))),
        error: text::exception(bytes(headers.nservicebus_class), bytes(headers.nservicebus_message)),
        trace: trace(headers.nservicebus_trace),
        retried: is_above(headers.nservicebus_retries, 0),
        ..moved_by(Framework::NServiceBus)
    })
}
