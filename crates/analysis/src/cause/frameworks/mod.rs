//! Where each framework keeps the error and the source.
//!
//! A framework is a file here, a variant of [`Framework`], a line in [`report`], and its headers in `../headers.rs`.

mod application;
mod celery;
mod dramatiq;
mod easynetq;
mod kicks;
mod masstransit;
mod nservicebus;
mod rebus;
mod spring;
mod symfony;
mod wolverine;

use std::borrow::Cow;

use jiff::Timestamp;
use percent_encoding::percent_decode;
use restante_amqp::{Message, Properties, Value};

pub use self::celery::without_celery_delay;
pub use self::easynetq::unwrapped;
pub use self::kicks::headers_kept_by_kicks;
use super::deaths::Deaths;
use super::headers::Headers;
use super::{Report, bytes_of, integer_of, text};

/// The most of a body that is read for a diagnosis, at either end.
pub const BODY_WINDOW: usize = 256 << 10;
/// MassTransit's, Dramatiq's and Kicks', after the name of the queue that they serve.
pub const ERROR_QUEUE_SUFFIXES: [&str; 4] = ["_error", "_skipped", ".XQ", "-error"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framework {
    Spring,
    MassTransit,
    NServiceBus,
    EasyNetQ,
    Rebus,
    Wolverine,
    Celery,
    Dramatiq,
    Symfony,
    Kicks,
}

impl Framework {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Spring => "spring",
            Self::MassTransit => "masstransit",
            Self::NServiceBus => "nservicebus",
            Self::EasyNetQ => "easynetq",
            Self::Rebus => "rebus",
            Self::Wolverine => "wolverine",
            Self::Celery => "celery",
            Self::Dramatiq => "dramatiq",
            Self::Symfony => "symfony",
            Self::Kicks => "kicks",
        }
    }

    /// Where by convention it puts the failures of all its queues.
    pub(super) fn shared_queue(self) -> Option<&'static str> {
        match self {
            Self::NServiceBus | Self::Rebus => Some("error"),
            Self::EasyNetQ => Some("EasyNetQ_Default_Error_Queue"),
            Self::Wolverine => Some("wolverine-dead-letter-queue"),
            Self::Symfony => Some("failed"),
            _ => None,
        }
    }
}

/// Whether `taken_from` is what a framework calls the error queue of `source`.
pub fn is_named_after(taken_from: &str, source: &str, framework: Option<Framework>) -> bool {
    match taken_from.strip_prefix(source) {
        Some(suffix) if ERROR_QUEUE_SUFFIXES.contains(&suffix) => true,
        Some("_failed" | ".failed" | "-failed") => framework == Some(Framework::Symfony),
        Some(".dlq") => framework == Some(Framework::Spring),
        _ => false,
    }
}

pub(super) fn report<'a>(
    message: &'a Message,
    properties: &Properties,
    headers: &Headers<'a>,
    deaths: &Deaths,
    taken_from: &str,
) -> Report<'a> {
    let mut report = masstransit::report(headers, taken_from)
        .or_else(|| nservicebus::report(headers))
        .or_else(|| rebus::report(headers))
        .or_else(|| spring::report(message, headers, taken_from))
        .or_else(|| wolverine::report(headers, taken_from))
        .or_else(|| kicks::report(headers, taken_from))
        .or_else(|| symfony::report(message, headers, deaths, taken_from))
        .or_else(|| celery::report(headers))
        .or_else(|| dramatiq::report(&message.body, taken_from))
        .or_else(|| easynetq::report(message, properties))
        .unwrap_or_default();
    application::add_to(&mut report, headers);
    report
}

pub(super) fn moved_by<'a>(framework: Framework) -> Report<'a> {
    Report { framework: Some(framework), moves: true, ..Report::default() }
}

pub fn time(rfc_3339: &[u8]) -> Option<Timestamp> {
    str::from_utf8(text::head(rfc_3339, 64)).ok()?.parse().ok()
}

/// The queue in `rabbitmq://host/vhost/orders?bind=true`, or in `queue:orders`.
fn last_segment(uri: &[u8]) -> Option<String> {
    let path = uri.split(|byte| *byte == b'?').next()?;
    let path = path.strip_suffix(b"/").unwrap_or(path);
    let segment = path.strip_prefix(b"queue:").or_else(|| path.rsplit(|byte| *byte == b'/').next())?;
    text::as_name(&Cow::from(percent_decode(segment))).map(Into::into)
}

fn bytes(header: Option<Value<'_>>) -> Option<&[u8]> {
    header.and_then(bytes_of)
}

fn trace(header: Option<Value<'_>>) -> Option<Cow<'_, [u8]>> {
    bytes(header).map(Cow::Borrowed)
}

fn is_above(counter: Option<Value>, floor: i64) -> bool {
    counter.and_then(integer_of).is_some_and(|count| count > floor)
}
