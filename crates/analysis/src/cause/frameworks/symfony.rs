//! Symfony Messenger, whose stamps are JSON in headers, or serialized PHP in the body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use memchr::memmem;
use restante_amqp::Message;
use serde_json::value::RawValue;

use super::{BODY_WINDOW, Framework, moved_by, time};
use crate::Reason;
use crate::cause::deaths::Deaths;
use crate::cause::headers::Headers;
use crate::cause::{Report, bytes_of, json, text};

const ENVELOPE: &[u8] = br#"O:36:\"Symfony\\Component\\Messenger\\Envelope\""#;
/// The same, as Symfony writes a body that is not UTF-8.
const ENVELOPE_IN_BASE64: &[u8] = b"TzozNjpcIlN5bWZvbnlcXENvbXBvbmVudFxcTWVzc2VuZ2VyXFxFbnZlbG9wZVwi";

pub(super) fn report<'a>(
    message: &Message,
    headers: &Headers,
    deaths: &Deaths,
    taken_from: &str,
) -> Option<Report<'a>> {
    let mut report = from_headers(headers).or_else(|| from_body(&message.body))?;
    if report.moves {
        report.queue = source(message, deaths, taken_from);
        // Its retries come through the default exchange.
        report.exchange = report.retried.then(Bytes::new);
        report.routing_key = report.queue.clone().map(Bytes::from);
    }
    Some(report)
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
    headers.symfony_error.or(headers.symfony_failure).or(headers.symfony_redelivery)?;
    let stamps = |header: Option<_>| -> Vec<&RawValue> {
        header.and_then(bytes_of).and_then(|list| serde_json::from_slice(list).ok()).unwrap_or_default()
    };
    let (mut class, mut message, mut trace) = (None, None, None);
    if let Some(latest) = stamps(headers.symfony_error).last() {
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
    for stamp in stamps(headers.symfony_redelivery) {
        json::members(stamp.get().as_bytes(), |name, value| match name {
            "retryCount" => retried |= value.get().parse().is_ok_and(|count: i64| count > 0),
            "redeliveredAt" => failed_at = json::string(value).and_then(|at| time(at.as_bytes())),
            _ => {}
        });
    }
    Some(Report {
        moves: headers.symfony_failure.is_some(),
        failed_at,
        error: text::exception(class.as_deref().map(str::as_bytes), message.as_deref().map(str::as_bytes)),
        trace: trace.map(|trace| trace.into_bytes().into()),
        retried,
        subject: headers.symfony_class.and_then(bytes_of).and_then(text::line),
        ..moved_by(Framework::Symfony)
    })
}

/// The stamps come before the message, so the start of the body has them.
fn from_body<'a>(body: &[u8]) -> Option<Report<'a>> {
    let start = text::head(body, BODY_WINDOW);
    let php = if body.starts_with(ENVELOPE) {
        without_slashes(start)
    } else if body.starts_with(ENVELOPE_IN_BASE64) {
        without_slashes(&BASE64_STANDARD.decode(start).ok()?)
    } else {
        return None;
    };
    let after_last = |name: &[u8]| memmem::rfind(&php, name).map(|at| &php[at + name.len()..]);
    let string = |name: &[u8]| sized(after_last(name)?);
    let count = b"RedeliveryStamp\0retryCount\";i:";
    Some(Report {
        moves: after_last(b"SentToFailureTransportStamp\0originalReceiverName\";").is_some(),
        error: text::exception(
            string(b"ErrorDetailsStamp\0exceptionClass\";s:"),
            string(b"ErrorDetailsStamp\0exceptionMessage\";s:"),
        ),
        trace: string(b"FlattenException\0traceAsString\";s:").map(|trace| trace.to_vec().into()),
        retried: memmem::find_iter(&php, count).any(|at| matches!(php.get(at + count.len()), Some(b'1'..=b'9'))),
        subject: string(b"Envelope\0message\";O:").and_then(text::line),
        ..moved_by(Framework::Symfony)
    })
}

/// The text at the start of `5:"async"`.
fn sized(php: &[u8]) -> Option<&[u8]> {
    let (length, rest) = php.split_at(php.iter().position(|byte| !byte.is_ascii_digit())?);
    rest.strip_prefix(b":\"")?.get(..str::from_utf8(length).ok()?.parse().ok()?)
}

/// Undoes PHP's `addslashes`.
fn without_slashes(escaped: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        plain.extend(if byte == b'\\' {
            bytes.next().map(|next| if next == b'0' { 0 } else { next })
        } else {
            Some(byte)
        });
    }
    plain
}
