//! Symfony Messenger, whose stamps are JSON in headers, or serialized PHP in the body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use memchr::memmem;
use restante_amqp::Message;
use serde_json::value::RawValue;

use super::{BODY_WINDOW, Framework, Letter, time};
use crate::Reason;
use crate::cause::deaths::Deaths;
use crate::cause::headers::Headers;
use crate::cause::{Report, json, php, rewrite, text};

pub(super) static FRAMEWORK: Framework =
    Framework { shared_queue: Some("failed"), rerun, needs_dead_letter_exchange, ..Framework::new("symfony", report) };

const ENVELOPE: &[u8] = br#"O:36:\"Symfony\\Component\\Messenger\\Envelope\""#;
/// The same, as Symfony writes a body that is not UTF-8.
const ENVELOPE_IN_BASE64: &[u8] = b"TzozNjpcIlN5bWZvbnlcXENvbXBvbmVudFxcTWVzc2VuZ2VyXFxFbnZlbG9wZVwi";

/// A stamp's header is this and its class.
const STAMP: &str = "X-Message-Stamp-";
const BUS: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\BusNameStamp";
const DELAY: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\DelayStamp";
const ERROR: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\ErrorDetailsStamp";
const REDELIVERY: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\RedeliveryStamp";
/// A worker rejects a failed message that has this one, and does not send it to the failure transport again.
const FAILURE: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\SentToFailureTransportStamp";
const STAMPS_OF_FAILING: [&str; 4] = [DELAY, ERROR, REDELIVERY, FAILURE];

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let mut report = from_headers(&letter.headers).or_else(|| from_body(&letter.message.body))?;
    if report.moves {
        report.queue = source(letter.message, &letter.deaths(), letter.taken_from);
        let suffix = report.queue.as_ref().and_then(|queue| letter.taken_from.strip_prefix(queue));
        report.is_named = matches!(suffix, Some("_failed" | ".failed" | "-failed"));
        // Its retries come through the default exchange.
        report.exchange = report.retried.then(Bytes::new);
        report.routing_key = report.queue.clone().map(Bytes::from);
    } else {
        // A worker rejects every failed attempt, also one that it has sent on for a retry of its own.
        report.retried = true;
    }
    Some(report)
}

/// Without these stamps the message is retried and sent to the failure transport as it was the first time.
fn rerun(letter: &Letter) -> Option<Message> {
    // The signature covers the body, and in later versions the stamps in headers too.
    if letter.headers.get("Body-Sign").is_some() {
        return None;
    }
    if letter.headers.any(&STAMPS_OF_FAILING).is_some() {
        return rewrite::without_headers(letter.message, |name| STAMPS_OF_FAILING.contains(&name));
    }
    let body = &letter.message.body;
    let old = serialized(body)?;
    let is_removed = |class: &[u8]| STAMPS_OF_FAILING.iter().any(|stamp| &stamp.as_bytes()[STAMP.len()..] == class);
    let new = php::without_entries(&old, b"\0Symfony\\Component\\Messenger\\Envelope\0stamps", is_removed)?;
    let escaped = (new != old).then(|| php::with_slashes(&new))?;
    let body = if body.starts_with(ENVELOPE) { escaped } else { BASE64_STANDARD.encode(escaped).into() };
    Some(Message { body: body.into(), ..letter.message.clone() })
}

fn needs_dead_letter_exchange(letter: &Letter) -> Option<&'static str> {
    let stamp = &FAILURE.as_bytes()[STAMP.len()..];
    let is_stamped = letter.headers.get(FAILURE).is_some()
        || serialized(&letter.message.body).is_some_and(|php| memmem::find(&php, stamp).is_some());
    (is_stamped && FRAMEWORK.renewed(letter).is_none()).then_some(
        "Symfony does not send a message to its failure transport twice, and this one's SentToFailureTransportStamp \
         cannot be removed, as when the message is signed",
    )
}

/// What `serialize` wrote, if the PHP serializer made this body.
fn serialized(body: &[u8]) -> Option<Vec<u8>> {
    if body.starts_with(ENVELOPE_IN_BASE64) {
        return Some(php::without_slashes(&BASE64_STANDARD.decode(body).ok()?));
    }
    body.starts_with(ENVELOPE).then(|| php::without_slashes(body))
}

/// The stamps name only a transport. But a failed message is sent on with its queue's name as the routing key, and
/// has waited for each retry in `delay_<exchange>_<queue>_<milliseconds>_retry`.
fn source(message: &Message, deaths: &Deaths, taken_from: &str) -> Option<String> {
    let key = text::as_name(&message.routing_key).filter(|key| *key != taken_from);
    let wait = deaths.latest.filter(|death| death.reason == Reason::Expired);
    let route = wait.and_then(|wait| wait.queue.strip_prefix("delay_")?.strip_suffix("_retry")?.rsplit_once('_'));
    let Some((route, _milliseconds)) = route else { return key.map(Into::into) };
    let splits = || route.match_indices('_').map(|(at, _)| (&route[..at], &route[at + 1..]));
    let (_, queue) = (splits().find(|(_, queue)| Some(*queue) == key))
        .or_else(|| splits().find(|(exchange, queue)| exchange == queue))
        .or_else(|| splits().next().filter(|_| splits().count() == 1))?;
    text::as_name(queue.as_bytes()).map(Into::into)
}

fn from_headers<'a>(headers: &Headers) -> Option<Report<'a>> {
    headers.any(&[ERROR, FAILURE, REDELIVERY, BUS])?;
    let stamps = |header| -> Vec<&RawValue> {
        headers.bytes(header).and_then(|list| serde_json::from_slice(list).ok()).unwrap_or_default()
    };
    let (mut class, mut message, mut trace) = (None, None, None);
    if let Some(latest) = stamps(ERROR).last() {
        json::members(latest.get().as_bytes(), |name, value| match name {
            "exceptionClass" => class = json::string(value),
            "exceptionMessage" => message = json::string(value),
            "flattenException" => json::members(value.get().as_bytes(), |name, value| {
                if matches!(name, "trace_as_string" | "traceAsString") {
                    trace = json::string(value);
                }
            }),
            _ => {}
        });
    }
    // The last of these has a count of 0, and the `exceptionMessage` of any may hold a date.
    let (mut retried, mut failed_at) = (false, None);
    for stamp in stamps(REDELIVERY) {
        json::members(stamp.get().as_bytes(), |name, value| match name {
            "retryCount" => retried |= value.get().parse().is_ok_and(|count: i64| count > 0),
            "redeliveredAt" => failed_at = json::string(value).and_then(|at| time(at.as_bytes())),
            _ => {}
        });
    }
    Some(Report {
        moves: headers.bytes(FAILURE).is_some(),
        failed_at,
        error: text::exception(class.as_deref().map(str::as_bytes), message.as_deref().map(str::as_bytes)),
        trace: trace.map(|trace| trace.into_bytes().into()),
        retried,
        subject: headers.bytes("type").and_then(text::line),
        ..FRAMEWORK.recognised()
    })
}

/// The stamps come before the message, so the start of the body has them.
fn from_body<'a>(body: &[u8]) -> Option<Report<'a>> {
    let start = serialized(text::head(body, BODY_WINDOW))?;
    let after_last = |name: &[u8]| memmem::rfind(&start, name).map(|at| &start[at + name.len()..]);
    let string = |name: &[u8]| php::sized(after_last(name)?);
    let count = b"RedeliveryStamp\0retryCount\";i:";
    Some(Report {
        moves: after_last(b"SentToFailureTransportStamp\0originalReceiverName\";").is_some(),
        error: text::exception(
            string(b"ErrorDetailsStamp\0exceptionClass\";s:"),
            string(b"ErrorDetailsStamp\0exceptionMessage\";s:"),
        ),
        trace: string(b"FlattenException\0traceAsString\";s:").map(|trace| trace.to_vec().into()),
        retried: memmem::find_iter(&start, count).any(|at| matches!(start.get(at + count.len()), Some(b'1'..=b'9'))),
        subject: string(b"Envelope\0message\";O:").and_then(text::line),
        ..FRAMEWORK.recognised()
    })
}
