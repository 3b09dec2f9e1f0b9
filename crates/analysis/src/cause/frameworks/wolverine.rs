//! Wolverine, which rejects a failed message, or publishes a copy with the error in headers.

use jiff::Timestamp;
use memchr::memmem;

use super::{Framework, bytes, is_above, last_segment, moved_by, trace};
use crate::cause::headers::Headers;
use crate::cause::{Report, integer_of, text};

pub(super) fn report<'a>(headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
    // Only its enhanced mode publishes a copy with the error. The usual one rejects.
    let moves = headers.wolverine_class.or(headers.wolverine_message).or(headers.wolverine_destination).is_some();
    if !moves && Framework::Wolverine.shared_queue() != Some(taken_from) {
        return None;
    }
    let destination = bytes(headers.wolverine_destination).filter(|uri| memmem::find(uri, b"://queue/").is_some());
    let milliseconds = headers.wolverine_time.and_then(integer_of);
    Some(Report {
        moves,
        queue: destination.and_then(last_segment),
        failed_at: milliseconds.and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()),
        error: text::exception(bytes(headers.wolverine_class), bytes(headers.wolverine_message)),
        trace: trace(headers.wolverine_trace),
        retried: is_above(headers.wolverine_attempts, 1),
        ..moved_by(Framework::Wolverine)
    })
}
