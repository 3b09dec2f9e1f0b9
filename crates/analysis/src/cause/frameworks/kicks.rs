//! Kicks, formerly Sneakers. It publishes a failed message's body alone, and keeps the error and the properties as
//! JSON in a header.

use jiff::Timestamp;
use restante_amqp::{Message, Properties, Table, TableBuf};
use serde_json::Value as Json;

use super::{Framework, Letter, queue_name, time};
use crate::cause::rewrite::{self, short_text};
use crate::cause::{Report, text};

pub(super) static FRAMEWORK: Framework =
    Framework { suffixes: &[SUFFIX], rerun, wrapped_headers, ..Framework::new("kicks", report) };

const SUFFIX: &str = "-error";
const REPORT: &str = "retry_info";

/// Its reports, the latest first. There are several if the message was sent back with the header.
fn reports(letter: &Letter) -> Option<Vec<Json>> {
    let reports = match serde_json::from_slice(letter.headers.bytes(REPORT)?).ok()? {
        Json::Array(reports) => reports,
        only => vec![only],
    };
    let latest = reports.first()?;
    latest.get("error").or(latest.get("error_message")).or(latest.get("num_attempts"))?;
    Some(reports)
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    let info = &reports(letter)?[0];
    let field = |name| info[name].as_str().map(str::as_bytes);
    let backtrace = match &info["backtrace"] {
        Json::Array(frames) => Some(frames.iter().filter_map(Json::as_str).collect::<Vec<_>>().join("\n")),
        other => other.as_str().map(Into::into),
    };
    Some(Report {
        queue: letter.taken_from.strip_suffix(SUFFIX).and_then(|queue| queue_name(queue.as_bytes())),
        failed_at: field("failed_at").and_then(time),
        error: text::exception(field("error_class"), field("error_message").or(field("error"))),
        trace: backtrace.map(|trace| trace.into_bytes().into()),
        retried: info["num_attempts"].as_i64().is_some_and(|attempts| attempts > 1),
        ..FRAMEWORK.moved()
    })
}

fn wrapped_headers(letter: &Letter) -> Option<TableBuf> {
    Some(Table::trusted(&headers(&reports(letter)?[0]["properties"])).to_buf())
}

/// Without `x-death`, from which Kicks counts attempts.
fn headers(properties: &Json) -> Vec<u8> {
    let (members, mut headers) = (properties["headers"].as_object().into_iter().flatten(), Vec::new());
    rewrite::write_entries(&mut headers, members.filter(|(name, _)| *name != "x-death"), |_, _| None);
    headers
}

fn rerun(letter: &Letter) -> Option<Message> {
    let reports = reports(letter)?;
    // Only the oldest report has the publisher's properties. Kicks turns it into pairs when it adds a second.
    let original = reports.iter().rev().find_map(|report| {
        let properties = if report[0] == "properties" { &report[1] } else { &report["properties"] };
        properties.is_object().then_some(properties)
    })?;
    let text = |name: &str| short_text(&original[name]);
    let small = |name: &str| original[name].as_u64()?.try_into().ok();
    let headers = headers(original);
    let kept = Properties {
        content_type: text("content_type"),
        content_encoding: text("content_encoding"),
        headers: Some(Table::trusted(&headers)),
        delivery_mode: small("delivery_mode"),
        priority: small("priority"),
        correlation_id: text("correlation_id"),
        reply_to: text("reply_to"),
        expiration: text("expiration"),
        message_id: text("message_id"),
        timestamp: original["timestamp"].as_u64().or_else(|| seconds(text("timestamp")?)),
        kind: text("type"),
        user_id: text("user_id"),
        app_id: text("app_id"),
        cluster_id: text("cluster_id"),
    };
    let properties = rewrite::unwrapped_properties(kept, letter.message.headers(), Some(REPORT));
    Some(Message { properties, ..letter.message.clone() })
}

/// Ruby writes `2026-01-31 09:30:00 +0000`, and under Rails RFC 3339.
fn seconds(text: &[u8]) -> Option<u64> {
    let in_ruby =
        || Timestamp::strptime("%Y-%m-%d %H:%M:%S %z", str::from_utf8(text).ok()?.replace("UTC", "+0000")).ok();
    time(text).or_else(in_ruby)?.as_second().try_into().ok()
}
