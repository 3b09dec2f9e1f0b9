//! The headers that applications commonly write themselves, and those that the settings name.

use super::{bytes, is_above, trace};
use crate::cause::headers::Headers;
use crate::cause::{Report, short_string, text};

pub(super) fn add_to<'a>(report: &mut Report<'a>, headers: &Headers<'a>) {
    let common = || {
        let message = headers.error.and_then(text::summary_of).or_else(|| text::summary_of(headers.error_reason?));
        text::exception(bytes(headers.error_class), message.as_deref().map(str::as_bytes))
            .or_else(|| text::summary_of(headers.trace?))
    };
    let named = headers.named_error.and_then(|(_, value)| text::summary_of(value));
    report.error = named.or(report.error.take()).or_else(common);
    if report.trace.is_none() {
        report.trace = trace(headers.trace).or_else(|| trace(headers.error).filter(|error| error.contains(&b'\n')));
    }
    report.retried |= is_above(headers.retries, 0);
    if report.subject.is_none() {
        report.subject = bytes(headers.spring_class).and_then(text::line);
    }

    let named = headers.named_source.and_then(|(_, value)| text::name(value));
    if let Some(queue) = named.or_else(|| text::name(headers.source.filter(|_| report.queue.is_none())?)) {
        (report.queue, report.moves) = (Some(queue), true);
    }
    if report.exchange.is_none() {
        report.exchange = bytes(headers.original_exchange).and_then(short_string);
    }
    if report.routing_key.is_none() {
        report.routing_key = bytes(headers.original_key).and_then(short_string);
    }
}
