//! The changes that a framework's message needs before it is sent again.

use bytes::Bytes;
use restante_amqp::table::write_table_value;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Message, Properties, Table, Value};
use serde_json::{Map, Value as Json};

/// `message` with the entries that `write` appends as its headers.
pub fn with_headers(message: &Message, write: impl FnOnce(&mut Vec<u8>)) -> Message {
    let mut properties = Vec::with_capacity(message.properties.len());
    message.properties().write_with_headers(&mut properties, write);
    Message { properties: properties.into(), ..message.clone() }
}

/// `None` if it has no such header.
pub fn without_headers(message: &Message, is_removed: impl Fn(&str) -> bool) -> Option<Message> {
    let (headers, is_removed) = (message.headers(), |name: &[u8]| str::from_utf8(name).is_ok_and(&is_removed));
    let has_any = headers.iter().any(|(name, _)| is_removed(name));
    has_any.then(|| with_headers(message, |out| headers.copy_entries(out, |name| !is_removed(name))))
}

/// `message` with `value` in place of the value of its header `name`.
pub fn with_header(message: &Message, name: &str, value: Value) -> Message {
    with_headers(message, |out| {
        for (found, old) in message.headers().iter() {
            out.put_short(found);
            if found == name.as_bytes() { value } else { old }.write(out);
        }
    })
}

/// Encodes the properties that a wrapper has kept. The wrapper's own headers, such as those that a person has set, are
/// added to them, apart from the one named `report`.
pub fn unwrapped_properties(kept: Properties, wrapper: Table, report: Option<&str>) -> Bytes {
    let is_added = |name: &[u8]| Some(name) != report.map(str::as_bytes);
    let added: std::collections::HashSet<_> = wrapper.iter().map(|(name, _)| name).collect();
    let (mut headers, mut encoded) = (Vec::new(), Vec::new());
    kept.headers.unwrap_or_default().copy_entries(&mut headers, |name| !added.contains(name));
    wrapper.copy_entries(&mut headers, is_added);
    Properties { headers: (!headers.is_empty()).then(|| Table::trusted(&headers)), ..kept }.write(&mut encoded);
    encoded.into()
}

/// A property that a wrapper has kept as JSON, if it fits a short string.
pub fn short_text(json: &Json) -> Option<&[u8]> {
    json.as_str().map(str::as_bytes).filter(|text| text.len() <= 255)
}

/// Writes an object that stands for one value of some type, and otherwise returns `None`.
pub type Typed = fn(&mut Vec<u8>, &Map<String, Json>) -> Option<()>;

/// Appends a JSON object's members as the entries of a table.
pub fn write_entries<'a>(out: &mut Vec<u8>, members: impl IntoIterator<Item = (&'a String, &'a Json)>, typed: Typed) {
    for (name, value) in members.into_iter().filter(|(name, _)| name.len() <= 255) {
        out.put_short(name.as_bytes());
        write_value(out, value, typed);
    }
}

/// The JSON parser bounds the depth.
pub fn write_value(out: &mut Vec<u8>, value: &Json, typed: Typed) {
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
            items.iter().for_each(|item| write_value(&mut values, item, typed));
            Value::Array(Array::trusted(&values)).write(out);
        }
        Json::Object(members) => {
            typed(out, members).unwrap_or_else(|| write_table_value(out, |out| write_entries(out, members, typed)));
        }
    }
}
