//! EasyNetQ, which wraps a failed message, with its properties, in a JSON body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Message, Properties, Table, Value, table};
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::{BODY_WINDOW, Framework, moved_by, time};
use crate::cause::{Report, json, short_string, text};

const FIELDS: [&str; 7] = ["RoutingKey", "Exchange", "Queue", "Exception", "Message", "DateTime", "BasicProperties"];

fn looks_wrapped(message: &Message, properties: &Properties) -> bool {
    properties.kind.is_some_and(|kind| kind.starts_with(b"EasyNetQ.SystemMessages.Error"))
        || json::first_name(&message.body).is_some_and(|name| FIELDS.iter().any(|field| field.as_bytes() == name))
}

/// A wrapper is published afresh. One that has died since was some queue's own message, and goes back there whole.
fn has_died(properties: &Properties) -> bool {
    properties.headers.is_some_and(|headers| headers.get("x-death").is_some())
}

pub(super) fn report<'a>(message: &Message, properties: &Properties) -> Option<Report<'a>> {
    if !looks_wrapped(message, properties) {
        return None;
    }
    let (mut report, mut exception) = (Report { moves: !has_died(properties), ..moved_by(Framework::EasyNetQ) }, None);
    // All but the time come before the wrapped body.
    json::members(text::head(&message.body, BODY_WINDOW), |name, value| {
        let short = || short_string(json::string(value)?.as_bytes());
        match name {
            "Queue" => report.queue = json::string(value).filter(|name| text::as_name(name.as_bytes()).is_some()),
            "Exchange" => report.exchange = short(),
            "RoutingKey" => report.routing_key = short(),
            "Exception" => exception = json::string(value),
            "DateTime" => report.failed_at = json::string(value).and_then(|text| date(&text)),
            _ => {}
        }
    });
    let exception = exception.filter(|_| report.queue.is_some() || report.exchange.is_some())?;
    // Its dispatcher wraps the handler's exception in one that says nothing.
    let inner = exception.strip_prefix("System.AggregateException").and_then(|rest| rest.split_once("---> "));
    report.error = text::summary(inner.map_or(exception.as_str(), |(_, inner)| inner).as_bytes());
    report.trace = Some(exception.into_bytes().into());
    Some(report)
}

/// RFC 3339, or from old versions `/Date(1312196313848+0100)/`.
fn date(text: &str) -> Option<Timestamp> {
    let Some(number) = text.strip_prefix("/Date(") else { return time(text.as_bytes()) };
    Timestamp::from_millisecond(number.split(['+', '-', ')']).next()?.parse().ok()?).ok()
}

/// The message that EasyNetQ wrapped, which is what its consumer can read. `None` for any other letter.
pub fn unwrapped(message: &Message) -> Option<Message> {
    let own = message.properties();
    if !looks_wrapped(message, &own) || has_died(&own) {
        return None;
    }
    let (mut exchange, mut key, mut body, mut original, mut has_exception) = (None, None, None, Json::Null, false);
    json::members(&message.body, |name, value| match name {
        "Exchange" => exchange = json::string(value),
        "RoutingKey" => key = json::string(value),
        "Message" => body = json::string(value),
        "Exception" => has_exception = true,
        "BasicProperties" if value.get().len() <= BODY_WINDOW => {
            original = serde_json::from_str(value.get()).unwrap_or_default();
        }
        _ => {}
    });
    Some(Message {
        exchange: short_string(exchange.filter(|_| has_exception)?.as_bytes())?,
        routing_key: short_string(key.unwrap_or_default().as_bytes())?,
        body: decoded(body?, original["ContentType"].as_str()).into(),
        properties: properties(&original).into(),
    })
}

/// The wrapper does not say whether the application chose Base64, so text is decoded only when it cannot be the body.
fn decoded(body: String, content_type: Option<&str>) -> Vec<u8> {
    let is_binary = content_type.is_some_and(|kind| !kind.starts_with("text/") && !kind.contains("json"));
    let is_json =
        |bytes: &[u8]| matches!(bytes, [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    BASE64_STANDARD.decode(&body).ok().filter(|bytes| is_binary || is_json(bytes)).unwrap_or_else(|| body.into_bytes())
}

fn properties(original: &Json) -> Vec<u8> {
    let text = |name: &str| original[name].as_str().map(str::as_bytes);
    // .NET writes 0 for a number that is absent.
    let number = |name: &str| original[name].as_u64().filter(|number| *number > 0);
    let mut headers = Vec::new();
    write_entries(&mut headers, &original["Headers"]);
    let mut encoded = Vec::new();
    Properties {
        content_type: text("ContentType"),
        content_encoding: text("ContentEncoding"),
        headers: (!headers.is_empty()).then(|| Table::trusted(&headers)),
        delivery_mode: number("DeliveryMode").and_then(|mode| mode.try_into().ok()),
        priority: number("Priority").and_then(|priority| priority.try_into().ok()),
        correlation_id: text("CorrelationId"),
        reply_to: text("ReplyTo"),
        // Later versions write a time span, which the broker would refuse.
        expiration: text("Expiration").filter(|digits| !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)),
        message_id: text("MessageId"),
        timestamp: number("Timestamp"),
        kind: text("Type"),
        user_id: text("UserId"),
        app_id: text("AppId"),
        cluster_id: text("ClusterId"),
    }
    .write(&mut encoded);
    encoded
}

fn write_entries(out: &mut Vec<u8>, object: &Json) {
    for (name, value) in object.as_object().into_iter().flatten() {
        out.put_short(name.as_bytes());
        write_value(out, value);
    }
}

/// The JSON parser bounds the depth.
fn write_value(out: &mut Vec<u8>, value: &Json) {
    match value {
        Json::Null => Value::Void.write(out),
        Json::Bool(flag) => Value::Bool(*flag).write(out),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(whole), _) => whole.try_into().map_or(Value::I64(whole), Value::I32).write(out),
            (None, other) => other.map_or(Value::Void, Value::F64).write(out),
        },
        Json::String(text) => Value::text(text).write(out),
        Json::Array(items) => {
            let mut values = Vec::new();
            items.iter().for_each(|item| write_value(&mut values, item));
            Value::Array(Array::trusted(&values)).write(out);
        }
        Json::Object(_) => table::write_table_value(out, |out| write_entries(out, value)),
    }
}
