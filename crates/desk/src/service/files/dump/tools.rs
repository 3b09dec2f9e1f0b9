//! One message, as each tool writes it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use jiff::fmt::strtime;
use restante_analysis::message::{MessageView, PropertiesView};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::Dumped;
use super::headers::{self, Writer};

type Object = Map<String, Value>;

/// rabtap's names in lower case, and ours.
const RABTAP_PROPERTIES: [(&str, &str); 12] = [
    ("contenttype", "content_type"),
    ("contentencoding", "content_encoding"),
    ("deliverymode", "delivery_mode"),
    ("priority", "priority"),
    ("correlationid", "correlation_id"),
    ("replyto", "reply_to"),
    ("expiration", "expiration"),
    ("messageid", "message_id"),
    ("timestamp", "timestamp"),
    ("type", "type"),
    ("userid", "user_id"),
    ("appid", "app_id"),
];
/// After this long the calendar repeats.
const CYCLE_YEARS: i64 = 400;
const CYCLE_SECONDS: i64 = 146_097 * 86_400;

/// `None` if no known tool wrote it.
pub fn read(object: Object) -> Option<Result<Dumped, String>> {
    let has = |names: &[&str]| names.iter().all(|name| object.contains_key(*name));
    if has(&["payload", "payload_encoding"]) {
        Some(management(object))
    } else if has(&["Body", "RoutingKey"]) {
        Some(rabtap(object))
    } else if has(&["headers", "properties"]) && object.keys().all(|name| DUMP_QUEUE_FIELDS.contains(&name.as_str())) {
        Some(dump_queue(object))
    } else {
        None
    }
}

fn management(mut object: Object) -> Result<Dumped, String> {
    let payload = text(&mut object, "payload")?;
    let body = match text(&mut object, "payload_encoding")?.as_str() {
        "string" => payload.into_bytes(),
        "base64" => decoded(&payload).ok_or("`payload` is not Base64")?,
        _ => return Err("`payload_encoding` must be string or base64".into()),
    };
    let (found, whole) = (body.len() as u64, field::<u64>(&mut object, "payload_bytes")?);
    if found < whole {
        return Err(format!(
            "its body is cut short, to {found} of its {whole} bytes (`payload_bytes`); get the messages again without \
             `truncate`"
        ));
    } else if found > whole {
        return Err(format!(
            "its body has {found} bytes, and `payload_bytes` says {whole}, so the text was changed or recoded; get the \
             messages again with the encoding base64"
        ));
    }
    let route = (text(&mut object, "exchange")?, text(&mut object, "routing_key")?);
    let mut properties = table(&mut object, "properties")?.ok_or("it has no `properties`")?;
    let headers = table(&mut properties, "headers")?;
    assemble(Some(route), properties, headers, Writer::Erlang, &body)
}

fn rabtap(object: Object) -> Result<Dumped, String> {
    // Go reads a field's name in any case, so files that were written for `rabtap pub` vary.
    let mut object: Object = object.into_iter().map(|(name, value)| (name.to_ascii_lowercase(), value)).collect();
    let properties = RABTAP_PROPERTIES.iter().filter_map(|(its, ours)| Some(((*ours).into(), object.remove(*its)?)));
    let properties = only_those_set(properties.collect())?;
    let route = (optional_text(&mut object, "exchange")?.unwrap_or_default(), text(&mut object, "routingkey")?);
    let body = decoded(&optional_text(&mut object, "body")?.unwrap_or_default()).ok_or("`Body` is not Base64")?;
    assemble(Some(route), properties, table(&mut object, "headers")?, Writer::Go, &body)
}

/// The last two are added by `letters import`, for the tool saves the body in a file of its own.
const DUMP_QUEUE_FIELDS: [&str; 4] = ["headers", "properties", "body_base64", "file"];

fn dump_queue(mut object: Object) -> Result<Dumped, String> {
    let body = optional_text(&mut object, "body_base64")?
        .ok_or("rabbitmq-dump-queue keeps its body in another file; give the directory to `restante letters import`")?;
    let body = decoded(&body).ok_or("`body_base64` is not Base64")?;
    let mut properties = table(&mut object, "properties")?.unwrap_or_default();
    // It leaves out whichever is empty, and older releases leave out both.
    let route = match (optional_text(&mut properties, "exchange")?, optional_text(&mut properties, "routing_key")?) {
        (None, None) => None,
        (exchange, key) => Some((exchange.unwrap_or_default(), key.unwrap_or_default())),
    };
    assemble(route, only_those_set(properties)?, table(&mut object, "headers")?, Writer::Go, &body)
}

fn assemble(
    route: Option<(String, String)>,
    properties: Object,
    headers: Option<Object>,
    writer: Writer,
    body: &[u8],
) -> Result<Dumped, String> {
    let properties: PropertiesView = serde_path_to_error::deserialize(Value::Object(properties)).map_err(|error| {
        format!("its property `{:.100}` is unknown, or has a wrong value", error.path().to_string())
    })?;
    let (has_route, (exchange, routing_key)) = (route.is_some(), route.unwrap_or_default());
    let headers = headers.map(|headers| headers::typed(headers, writer));
    let body_base64 = Some(BASE64_STANDARD.encode(body));
    let message = MessageView { exchange, routing_key, properties, headers, body_base64, ..MessageView::default() };
    Ok(Dumped { message, has_route })
}

/// Go's client gives a property that is not set as `""`, 0 or a time in the year 1.
fn only_those_set(mut properties: Object) -> Result<Object, String> {
    properties.retain(|_, value| !(value.is_null() || *value == "" || *value == 0));
    if let Some(time) = properties.get("timestamp").and_then(Value::as_str) {
        match go_seconds(time).ok_or("its `timestamp` is not a time as Go writes it")? {
            seconds @ 0.. => properties.insert("timestamp".into(), seconds.into()),
            _ => properties.remove("timestamp"),
        };
    }
    Ok(properties)
}

/// RFC 3339, or `2026-01-31 10:30:00 +0100 CET`. Publishers that count in milliseconds make years of five digits.
fn go_seconds(time: &str) -> Option<i64> {
    if let Ok(time) = time.parse::<Timestamp>() {
        return Some(time.as_second());
    }
    let (year, rest) = time.rsplit_once(' ')?.0.split_once('-')?;
    let year: i64 = year.parse::<u32>().ok()?.into();
    let cycles = (year - 2000).div_euclid(CYCLE_YEARS);
    let near = strtime::parse("%Y-%m-%d %H:%M:%S%.f %z", format!("{}-{rest}", year - cycles * CYCLE_YEARS)).ok()?;
    Some(near.to_timestamp().ok()?.as_second() + cycles * CYCLE_SECONDS)
}

/// RabbitMQ breaks some Base64 into lines.
pub(super) fn decoded(base64: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(base64.split_ascii_whitespace().collect::<String>()).ok()
}

/// The error does not quote the value, which may be a body.
fn field<T: DeserializeOwned>(object: &mut Object, name: &str) -> Result<T, String> {
    T::deserialize(object.remove(name).unwrap_or_default())
        .map_err(|_| format!("`{name}` is missing, or has the wrong type"))
}

fn text(object: &mut Object, name: &str) -> Result<String, String> {
    field(object, name)
}

fn optional_text(object: &mut Object, name: &str) -> Result<Option<String>, String> {
    field(object, name)
}

/// Erlang does not tell an empty table from an empty list.
fn table(object: &mut Object, name: &str) -> Result<Option<Object>, String> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Table {
        Filled(Object),
        Empty([(); 0]),
    }
    Ok(field::<Option<Table>>(object, name)?.map(|table| match table {
        Table::Filled(entries) => entries,
        Table::Empty([]) => Object::new(),
    }))
}
