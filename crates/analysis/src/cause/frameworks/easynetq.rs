//! EasyNetQ, which wraps a failed message, with its properties, in a JSON body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use jiff::Timestamp;
use restante_amqp::table::write_table_value;
use restante_amqp::{Message, Properties, Table, TableBuf, Value};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};

use super::{BODY_WINDOW, Framework, Letter, time};
use crate::cause::rewrite::{self, short_text, write_entries, write_value};
use crate::cause::{Report, json, short_string, text};

pub(super) static FRAMEWORK: Framework = Framework {
    shared_queue: Some("EasyNetQ_Default_Error_Queue"),
    rerun,
    wrapped_headers,
    ..Framework::new("easynetq", report)
};

const FIELDS: [&str; 7] = ["RoutingKey", "Exchange", "Queue", "Exception", "Message", "DateTime", "BasicProperties"];
/// Many times what the headers of one frame take as JSON.
const MAX_PROPERTIES_BYTES: usize = 4 << 20;

fn looks_wrapped(letter: &Letter) -> bool {
    letter.properties.kind.is_some_and(|kind| kind.starts_with(b"EasyNetQ.SystemMessages.Error"))
        || letter.first_member.is_some_and(|name| FIELDS.iter().any(|field| field.as_bytes() == name))
}

/// A wrapper is published afresh. One that has died since was some queue's own message, and goes back there whole.
fn has_died(letter: &Letter) -> bool {
    letter.headers.get("x-death").is_some()
}

fn report<'a>(letter: &Letter<'a>) -> Option<Report<'a>> {
    if !looks_wrapped(letter) {
        return None;
    }
    let (mut report, mut exception) = (Report { moves: !has_died(letter), ..FRAMEWORK.recognised() }, None);
    // All but the time come before the wrapped body.
    json::members(text::head(&letter.message.body, BODY_WINDOW), |name, value| {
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

/// The wrapper's `BasicProperties`, and through `other` its other members. `None` if it is not to be unwrapped.
fn open(letter: &Letter, mut other: impl FnMut(&str, &RawValue)) -> Option<Json> {
    if !looks_wrapped(letter) || has_died(letter) {
        return None;
    }
    let (mut properties, mut has_exception) = ("null", false);
    json::members(&letter.message.body, |name, value| match name {
        "Exception" => has_exception = true,
        "BasicProperties" => properties = value.get(),
        _ => other(name, value),
    });
    (has_exception && properties.len() <= MAX_PROPERTIES_BYTES).then(|| serde_json::from_str(properties).ok())?
}

fn wrapped_headers(letter: &Letter) -> Option<TableBuf> {
    Some(Table::trusted(&headers(&open(letter, |_, _| {})?)).to_buf())
}

/// Sends what was wrapped, as EasyNetQ's Hosepipe does.
fn rerun(letter: &Letter) -> Option<Message> {
    let (mut exchange, mut key, mut body) = (None, None, None);
    let original = open(letter, |name, value| match name {
        "Exchange" => exchange = json::string(value),
        "RoutingKey" => key = json::string(value),
        "Message" => body = json::string(value),
        _ => {}
    })?;
    Some(Message {
        exchange: short_string(exchange?.as_bytes())?,
        routing_key: short_string(key.unwrap_or_default().as_bytes())?,
        body: decoded(body?, original["ContentType"].as_str()).into(),
        properties: properties(&original, letter.properties.headers.unwrap_or_default()),
    })
}

/// The wrapper does not say whether the application chose Base64, so text is decoded only when it cannot be the body.
fn decoded(body: String, content_type: Option<&str>) -> Vec<u8> {
    let is_binary = content_type.is_some_and(|kind| !kind.starts_with("text/") && !kind.contains("json"));
    let is_json =
        |bytes: &[u8]| matches!(bytes, [b'{' | b'[', ..]) && serde_json::from_slice::<IgnoredAny>(bytes).is_ok();
    BASE64_STANDARD.decode(&body).ok().filter(|bytes| is_binary || is_json(bytes)).unwrap_or_else(|| body.into_bytes())
}

fn properties(original: &Json, wrapper: Table) -> Bytes {
    let text = |name: &str| short_text(&original[name]);
    // .NET writes 0 for a number that is absent.
    let number = |name: &str| original[name].as_u64().filter(|number| *number > 0);
    let (headers, expiration) = (headers(original), original["Expiration"].as_str().and_then(milliseconds));
    let expiration = expiration.map(|milliseconds| milliseconds.to_string());
    let kept = Properties {
        content_type: text("ContentType"),
        content_encoding: text("ContentEncoding"),
        headers: Some(Table::trusted(&headers)),
        delivery_mode: number("DeliveryMode").and_then(|mode| mode.try_into().ok()),
        priority: number("Priority").and_then(|priority| priority.try_into().ok()),
        correlation_id: text("CorrelationId"),
        reply_to: text("ReplyTo"),
        expiration: expiration.as_deref().map(str::as_bytes),
        message_id: text("MessageId"),
        timestamp: number("Timestamp"),
        kind: text("Type"),
        user_id: text("UserId"),
        app_id: text("AppId"),
        cluster_id: text("ClusterId"),
    };
    rewrite::unwrapped_properties(kept, wrapper, None)
}

/// Old versions write milliseconds, and later ones a time span, as in `2.03:00:00.5`.
fn milliseconds(expiration: &str) -> Option<u64> {
    let Some((start, seconds)) = expiration.rsplit_once(':') else { return expiration.parse().ok() };
    let (hours, minutes) = start.split_once(':')?;
    let (days, hours) = hours.split_once('.').unwrap_or(("0", hours));
    let parts = [(days, 86_400.0), (hours, 3600.0), (minutes, 60.0), (seconds, 1.0)];
    let seconds: f64 = parts.iter().map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit)).sum::<Option<_>>()?;
    (seconds > 0.0).then(|| (seconds * 1000.0).round() as u64)
}

fn headers(original: &Json) -> Vec<u8> {
    let mut headers = Vec::new();
    let members = original["Headers"].as_object().into_iter().flatten();
    write_entries(&mut headers, members.filter(|(name, _)| *name != "$type"), typed);
    headers
}

/// Each serializer has its own way to keep a header's type. The .NET client reads every string as bytes.
fn typed(out: &mut Vec<u8>, object: &Map<String, Json>) -> Option<()> {
    match (object.get("$type"), object.get("Type"), object.get("Value")) {
        (Some(class), ..) => from_newtonsoft(out, class.as_str()?, object),
        (None, Some(code), Some(value)) if object.len() == 2 => from_system_text_json(out, code.as_u64()?, value),
        _ => None,
    }
}

fn base64(json: &Json) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(json.as_str()?).ok()
}

fn from_newtonsoft(out: &mut Vec<u8>, class: &str, object: &Map<String, Json>) -> Option<()> {
    match class.split(',').next()? {
        "System.Byte[]" => Value::Text(&base64(object.get("$value")?)?).write(out),
        "RabbitMQ.Client.AmqpTimestamp" => Value::Timestamp(object.get("UnixTime")?.as_u64()?).write(out),
        "RabbitMQ.Client.BinaryTableValue" => {
            let bytes = object.get("Bytes")?;
            Value::Bytes(&base64(bytes.get("$value").unwrap_or(bytes))?).write(out);
        }
        _ => match object.get("$values") {
            Some(items) => write_value(out, items, typed),
            None => {
                write_table_value(out, |out| {
                    write_entries(out, object.iter().filter(|(name, _)| *name != "$type"), typed)
                });
            }
        },
    }
    Some(())
}

/// `code` is one of EasyNetQ's `JsonHeaderType`.
fn from_system_text_json(out: &mut Vec<u8>, code: u64, value: &Json) -> Option<()> {
    match code {
        1 | 2 | 13 | 15 => write_value(out, value, typed),
        3 => Value::U8(value.as_i64()?.try_into().ok()?).write(out),
        4 => Value::I8(value.as_i64()?.try_into().ok()?).write(out),
        5 => Value::I16(value.as_i64()?.try_into().ok()?).write(out),
        6 => Value::I32(value.as_i64()?.try_into().ok()?).write(out),
        7 => Value::U32(value.as_i64()?.try_into().ok()?).write(out),
        8 => Value::I64(value.as_i64()?).write(out),
        9 => Value::F32(Some(value.as_f64()? as f32).filter(|number| number.is_finite())?).write(out),
        10 => Value::F64(value.as_f64()?).write(out),
        11 => {
            let number = value.as_f64()?.to_string();
            let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
            let digits: i32 = format!("{whole}{fraction}").parse().ok()?;
            Value::Decimal { scale: fraction.len().try_into().ok()?, digits: digits.cast_unsigned() }.write(out);
        }
        12 => Value::Timestamp(value.as_u64()?).write(out),
        14 => Value::Text(&base64(value)?).write(out),
        16 => {
            let members = value.as_object()?;
            write_table_value(out, |out| write_entries(out, members, typed));
        }
        17 => Value::Bytes(&base64(value)?).write(out),
        _ => return None,
    }
    Some(())
}
