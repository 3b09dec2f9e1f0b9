//! Celery, whose letters name their task and carry no error.

use super::{Framework, bytes, is_above};
use crate::cause::headers::Headers;
use crate::cause::{Report, text};

pub(super) fn report<'a>(headers: &Headers<'a>) -> Option<Report<'a>> {
    let task = bytes(headers.celery_task)?;
    Some(Report {
        framework: headers.celery_id.or(headers.celery_retries).map(|_| Framework::Celery),
        retried: is_above(headers.celery_retries, 0),
        subject: text::line(task),
        ..Report::default()
    })
}

/// On quorum queues Celery spells a delay as 28 binary digits before the routing key.
pub fn without_celery_delay(key: &[u8]) -> Option<&[u8]> {
    let (digits, plain) = key.split_at_checked(2 * 28)?;
    digits.chunks(2).all(|word| matches!(word, b"0." | b"1.")).then_some(plain)
}
