//! Kicks, formerly Sneakers, which writes its report as JSON in a header.

use restante_amqp::Message;
use serde_json::Value as Json;

use super::{Framework, bytes, moved_by, time};
use crate::cause::headers::Headers;
use crate::cause::{Report, text};

pub(super) fn report<'a>(headers: &Headers<'a>, taken_from: &str) -> Option<Report<'a>> {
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
