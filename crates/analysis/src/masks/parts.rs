//! Taking a message apart for masking, and putting it together again.

use bytes::Bytes;
use restante_amqp::table::write_table_value;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Message, Properties, Table, Value};

use super::fields::{gather, hide_copies, hide_fields};
use super::{HIDDEN, Values, names};
use crate::body::{Body, Decoding};
use crate::field::{Document, Part, Path, Source};
use crate::json::{Json, Kind};

const WITHHELD: &str = "(withheld: a mask applies to this body, and it cannot be decoded)";
/// The shortest word of a withheld body that is masked where something quotes it.
const WORD_BYTES: usize = 4;

/// A message after the first pass.
pub struct Draft<'a> {
    message: &'a Message,
    exchange: Bytes,
    routing_key: Bytes,
    /// As JSON: each as it was, and as it is now if that differs.
    headers: (String, Option<String>),
    properties: (String, Option<String>),
    body: Content,
    /// Whether the stored body is compressed or binary.
    is_encoded: bool,
    has_body_mask: bool,
}

enum Content {
    /// And whether a field of it was masked.
    Json(String, bool),
    Text(String),
    Withheld,
}

impl<'a> Draft<'a> {
    pub fn of(
        message: &'a Message,
        queue: Option<&str>,
        paths: &[&Path],
        decoding: &Decoding,
        found: &mut Vec<String>,
    ) -> Self {
        let document = Document::of(message, Source { queue, ..Source::default() }, decoding);
        let [headers, properties] = [Part::Headers, Part::Properties].map(|part| {
            let json = document.part(part).unwrap_or(Json::trusted("{}"));
            (json.raw().to_owned(), hide_fields(json, part, paths, found))
        });
        let has_body_mask = paths.iter().any(|path| path.part == Some(Part::Body));
        Self {
            message,
            exchange: name(&message.exchange, Part::Exchange, paths, found),
            routing_key: name(&message.routing_key, Part::RoutingKey, paths, found),
            headers,
            properties,
            body: Content::of(document.body(), has_body_mask, paths, found),
            is_encoded: document.body().encoding().is_some(),
            has_body_mask,
        }
    }

    /// The second pass.
    pub fn finish(self, values: &Values) -> Message {
        let (message, old) = (self.message, self.message.properties());
        // A binary format may hold more than its JSON shows, such as Protobuf's unknown fields.
        let must_be_decoded = self.is_encoded && (self.has_body_mask || !values.is_empty());
        let (body, content_type) = match self.body {
            Content::Json(json, is_changed) => {
                let masked = hide_copies(Json::trusted(&json), values);
                (
                    masked.or((is_changed || must_be_decoded).then_some(json)),
                    self.is_encoded.then_some("application/json"),
                )
            }
            Content::Text(text) => (values.hide_in_field(&text).or(must_be_decoded.then_some(text)), None),
            Content::Withheld => (Some(WITHHELD.into()), Some("text/plain")),
        };
        let is_unpacked = body.is_some() && self.is_encoded;
        let [headers, new] = [&self.headers, &self.properties].map(|(old, new)| {
            let json = new.as_ref().unwrap_or(old);
            hide_copies(Json::trusted(json), values).unwrap_or_else(|| json.clone())
        });

        let (before, new) = (Json::trusted(&self.properties.0), Json::trusted(&new));
        // By their places, because a name may have been masked too.
        let changes = before.entries().zip(new.entries()).filter(|(old, new)| old.value != new.value);
        let changes = Vec::from_iter(changes.map(|(old, new)| (old.name(), new.value.text())));
        let change = |name: &str| changes.iter().find(|(changed, _)| changed == name).map(|(_, text)| short(text));
        let mut properties = Properties {
            content_type: change("content_type").or(old.content_type),
            content_encoding: change("content_encoding").or(old.content_encoding).filter(|_| !is_unpacked),
            headers: None,
            delivery_mode: old.delivery_mode.filter(|_| change("delivery_mode").is_none()),
            priority: old.priority.filter(|_| change("priority").is_none()),
            correlation_id: change("correlation_id").or(old.correlation_id),
            reply_to: change("reply_to").or(old.reply_to),
            expiration: change("expiration").or(old.expiration),
            message_id: change("message_id").or(old.message_id),
            timestamp: old.timestamp.filter(|_| change("timestamp").is_none()),
            kind: change("type").or(old.kind),
            user_id: change("user_id").or(old.user_id),
            app_id: change("app_id").or(old.app_id),
            cluster_id: change("cluster_id").or(old.cluster_id),
        };
        if let Some(content_type) = content_type.filter(|_| body.is_some()) {
            properties.content_type = Some(content_type.as_bytes());
        }
        let (mut entries, mut encoded) = (Vec::new(), Vec::new());
        let (before, after) = (Json::trusted(&self.headers.0), Json::trusted(&headers));
        let is_kept = |name: &[u8]| !is_unpacked || name != b"compression";
        write_entries(old.headers.unwrap_or_default(), before, after, &is_kept, &mut entries);
        Properties { headers: old.headers.map(|_| Table::trusted(&entries)), ..properties }.write(&mut encoded);
        Message {
            exchange: values.hide_in_name(&self.exchange),
            routing_key: values.hide_in_name(&self.routing_key),
            properties: encoded.into(),
            body: body.map_or_else(|| message.body.clone(), Into::into),
        }
    }
}

impl Content {
    fn of(body: &Body, has_body_mask: bool, paths: &[&Path], found: &mut Vec<String>) -> Self {
        if body.unpacked().is_empty() && body.json().is_none() {
            return Self::Text(String::new());
        }
        if let Some(json) = body.json().filter(|_| body.has_names()) {
            let masked = hide_fields(json, Part::Body, paths, found);
            let is_changed = masked.is_some();
            return Self::Json(masked.unwrap_or_else(|| json.raw().into()), is_changed);
        }
        let lossy = String::from_utf8_lossy(body.readable());
        names::find_assigned(&lossy, true, found);
        if has_body_mask {
            // Any part of it may be the masked field.
            match body.json() {
                Some(json) => gather(json, found, 0),
                None => {
                    let words = lossy.split(|it: char| !it.is_alphanumeric() && !"@.-_+".contains(it));
                    let words = words.map(|word| word.trim_matches('.')).filter(|word| word.len() >= WORD_BYTES);
                    found.extend(words.take(Values::MOST + 1).map(Into::into));
                }
            }
            return Self::Withheld;
        }
        let is_broken_json = |text: &str| {
            let start = text.trim_start_matches(|it: char| it.is_whitespace() || ['\u{feff}', '['].contains(&it));
            start.starts_with('{') || body.problem().is_some()
        };
        body.text().filter(|text| !is_broken_json(text)).map_or(Self::Withheld, |text| Self::Text(text.into()))
    }
}

/// An exchange or a routing key after the first pass.
pub fn name(name: &Bytes, part: Part, paths: &[&Path], found: &mut Vec<String>) -> Bytes {
    if name.is_empty() || !paths.iter().any(|path| path.part == Some(part)) {
        return name.clone();
    }
    found.push(String::from_utf8_lossy(name).into());
    HIDDEN.into()
}

/// As much as a short string holds.
pub fn short(text: &str) -> &[u8] {
    &text.as_bytes()[..text.floor_char_boundary(255)]
}

/// Writes a table with the changes that were made to its JSON, so that all else keeps its type and its bytes.
fn write_entries(table: Table, before: Json, after: Json, is_kept: &dyn Fn(&[u8]) -> bool, out: &mut Vec<u8>) {
    for ((name, value), (old, new)) in table.iter().zip(before.entries().zip(after.entries())) {
        if is_kept(name) {
            let new_name = new.name();
            out.put_short(if old.key == new.key { name } else { short(&new_name) });
            write_value(value, old.value, new.value, out);
        }
    }
}

fn write_value(value: Value, before: Json, after: Json, out: &mut Vec<u8>) {
    match (value, after.kind()) {
        (Value::Table(table), Kind::Object) => {
            write_table_value(out, |out| write_entries(table, before, after, &|_| true, out));
        }
        (Value::Array(items), Kind::Array) => {
            let mut values = Vec::new();
            for (item, (old, new)) in items.iter().zip(before.entries().zip(after.entries())) {
                write_value(item, old.value, new.value, &mut values);
            }
            Value::Array(Array::trusted(&values)).write(out);
        }
        // It is masked, or nests too deep to have been looked at.
        (Value::Table(_) | Value::Array(_), _) => Value::text(HIDDEN).write(out),
        _ if before == after => value.write(out),
        _ => Value::text(&after.text()).write(out),
    }
}
