//! Where each framework keeps the error and the source.

use std::borrow::Cow;

use jiff::Timestamp;
use memchr::memmem;
use percent_encoding::percent_decode;
use restante_amqp::{Message, Properties, Value};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::deaths::Deaths;
use super::headers::Headers;
use super::{Report, bytes_of, easynetq, integer_of, json, short_string, symfony, text};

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

/// On quorum queues Celery spells a delay as 28 binary digits before the routing key.
pub fn without_celery_delay(key: &[u8]) -> Option<&[u8]> {
    let (digits, plain) = key.split_at_checked(2 * 28)?;
    digits.chunks(2).all(|word| matches!(word, b"0." | b"1.")).then_some(plain)
}

pub(super) fn report<'a>(
    message: &'a Message,
    properties: &Properties,
    headers: &Headers<'a>,
    deaths: &Deaths,
    taken_from: &str,
) -> Report<'a> {
    let mut report = masstransit(headers, taken_from)
        .or_else(|| nservicebus(headers))
        .or_else(|| rebus(headers))
        .or_else(|| spring(message, headers, taken_from))
        .or_else(|| wolverine(headers, taken_from))
        .or_else(|| kicks(headers, taken_from))
        .or_else(|| symfony::report(message, headers, deaths, taken_from))
        .or_else(|| celery(headers))
        .or_else(|| dramatiq(&message.body, taken_from))
        .or_else(|| easynetq::report(message, properties))
        .unwrap_or_default();
    add_the_applications_own(&mut report, headers);
    report
}

fn add_the_applications_own<'a>(report: &mut Report<'a>, headers: &Headers<'a>) {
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

fn spring<'a>(message: &Message, headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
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

fn masstransit<'a>(headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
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

fn nservicebus<'a>(headers: &Headers<'a>) -> Option<Report<'a>> {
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

/// Its details start with a count, as in `5 unhandled exceptions`, and then list each attempt's exception.
fn rebus<'a>(headers: &Headers<'a>) -> Option<Report<'a>> {
    headers.rebus_details.or(headers.rebus_queue)?;
    let details = bytes(headers.rebus_details).unwrap_or_default();
    let word_before = |at: usize| details[..at].iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let count = memmem::find(details, b" unhandled exception");
    let attempts = count.and_then(|at| integer_of(Value::Text(&details[word_before(at)..at])));
    let first = count.and_then(|at| Some(word_before(at + memmem::find(&details[at..], b"Exception: ")?)));
    Some(Report {
        queue: headers.rebus_queue.and_then(text::name),
        error: text::summary(&details[first.unwrap_or(0)..]),
        trace: trace(headers.rebus_details),
        retried: attempts.is_some_and(|attempts| attempts > 1),
        ..moved_by(Framework::Rebus)
    })
}

fn wolverine<'a>(headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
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

fn kicks<'a>(headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
    let info: Json = serde_json::from_slice(bytes(headers.kicks_info)?).ok()?;
    // After a replay it is a list, the latest first.
    let info = info.get(0).unwrap_or(&info);
    info.get("error").or(info.get("error_message")).or(info.get("num_attempts"))?;
    let field = |name| info[name].as_str().map(str::as_bytes);
    let backtrace = match &info["backtrace"] {
        Json::Array(frames) => Some(frames.iter().filter_map(Json::as_str).collect::<Vec<_>>().join("\n")),
        other => other.as_str().map(Into::into),
    };
    Some(Report {
        queue: taken_from.strip_suffix("-error").and_then(|queue| text::as_name(queue.as_bytes())).map(Into::into),
        failed_at: field("failed_at").and_then(time),
        error: text::exception(field("error_class"), field("error_message").or(field("error"))),
        trace: backtrace.map(|trace| trace.into_bytes().into()),
        retried: info["num_attempts"].as_i64().is_some_and(|attempts| attempts > 1),
        ..moved_by(Framework::Kicks)
    })
}

/// Kicks drops a message's headers, and keeps them in its report.
pub fn headers_kept_by_kicks(message: &Message) -> Option<Json> {
    let info: Json = serde_json::from_slice(bytes(message.header("retry_info"))?).ok()?;
    info.get(0).unwrap_or(&info).pointer("/properties/headers").cloned()
}

fn celery<'a>(headers: &Headers<'a>) -> Option<Report<'a>> {
    let task = bytes(headers.celery_task)?;
    Some(Report {
        framework: headers.celery_id.or(headers.celery_retries).map(|_| Framework::Celery),
        retried: is_above(headers.celery_retries, 0),
        subject: text::line(task),
        ..Report::default()
    })
}

fn dramatiq<'a>(body: &[u8], taken_from: &str) -> Option<Report<'a>> {
    if !taken_from.ends_with(".XQ") && !matches!(json::first_name(body)?, b"queue_name" | b"actor_name") {
        return None;
    }
    let (mut queue, mut actor, mut options) = (None, None, None);
    json::members(text::head(body, BODY_WINDOW), |name, value| match name {
        "queue_name" => queue = json::string(value),
        "actor_name" => actor = json::string(value),
        "options" => options = Some(value.get().as_bytes()),
        _ => {}
    });
    let actor = actor?;
    // They follow the arguments, which may be huge.
    let at_the_end = || {
        let end = text::tail(body, BODY_WINDOW);
        memmem::rfind(end, b"\"options\":").map(|at| &end[at + "\"options\":".len()..])
    };
    let (mut traceback, mut retried) = (None, false);
    json::members(options.or_else(at_the_end).unwrap_or_default(), |name, value: &RawValue| match name {
        "traceback" => traceback = json::string(value),
        "retries" => retried = value.get().parse().is_ok_and(|retries: i64| retries > 0),
        _ => {}
    });
    Some(Report {
        framework: Some(Framework::Dramatiq),
        queue: queue.filter(|queue| text::as_name(queue.as_bytes()).is_some()),
        error: traceback.as_ref().and_then(|traceback| text::summary(traceback.as_bytes())),
        trace: traceback.map(|traceback| traceback.into_bytes().into()),
        retried,
        subject: text::line(actor.as_bytes()),
        ..Report::default()
    })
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
