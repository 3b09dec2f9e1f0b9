//! Protobuf of a known type, in its JSON mapping.

use std::io;

use prost_reflect::prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor, ReflectMessage, SerializeOptions, Value};
use restante_amqp::Properties;

use super::{MAX_BYTES, counterparts, too_large};
use crate::json::{Json, MAX_DEPTH, too_deep};

/// In memory a message can take fifty times its size.
pub const MAX_PROTOBUF_BYTES: usize = 4 << 20;
const ANY_DEPTH: usize = 8;
/// Headers, and parameters of the content type, with `-` and `_` taken out.
const TYPE_NAMES: [&str; 7] = ["type", "messagetype", "xmessagetype", "proto", "prototype", "protobuftype", "typeid"];

/// The type that the content type, the property `type` or a header names.
pub fn named_type(schemas: &DescriptorPool, properties: &Properties) -> Option<MessageDescriptor> {
    let names_a_type = |name: &[u8]| {
        let letters = || name.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase);
        TYPE_NAMES.iter().any(|known| letters().eq(known.bytes()))
    };
    let parameters = properties.content_type.unwrap_or_default().split(|byte| *byte == b';').filter_map(|parameter| {
        let (name, value) = parameter.split_at(parameter.iter().position(|byte| *byte == b'=')?);
        names_a_type(name).then_some(&value[1..])
    });
    let headers = properties.headers.unwrap_or_default().iter().filter(|(name, _)| names_a_type(name));
    let mut names = parameters.chain(properties.kind).chain(headers.filter_map(|(_, value)| value.as_text()));
    names.find_map(|name| find(schemas, str::from_utf8(name).ok()?))
}

pub fn find(schemas: &DescriptorPool, name: &str) -> Option<MessageDescriptor> {
    let name = name.rsplit('/').next()?.trim_matches([' ', '"', '.']);
    schemas.get_message_by_name(name).or_else(|| {
        let is_namesake = |known: &MessageDescriptor| known.name() == name && known.package_name() != "google.protobuf";
        let mut namesakes = schemas.all_messages().filter(is_namesake);
        namesakes.next().filter(|_| namesakes.next().is_none())
    })
}

pub fn check_size(bytes: &[u8]) -> Result<(), String> {
    match bytes.len() > MAX_PROTOBUF_BYTES {
        true => Err(format!("it is Protobuf of more than {} MiB", MAX_PROTOBUF_BYTES >> 20)),
        false => Ok(()),
    }
}

fn read(message_type: &MessageDescriptor, bytes: &[u8]) -> Result<DynamicMessage, String> {
    check_size(bytes)?;
    let invalid = |error| format!("it is not a valid {}: {error}", message_type.full_name());
    DynamicMessage::decode(message_type.clone(), bytes).map_err(invalid)
}

/// A field at its default is shown too, for that is the value which the consumer sees.
pub fn decode(message_type: &MessageDescriptor, bytes: &[u8]) -> Result<String, String> {
    as_json(&read(message_type, bytes)?)
}

fn as_json(message: &DynamicMessage) -> Result<String, String> {
    let options =
        SerializeOptions::new().use_proto_field_name(true).stringify_64_bit_integers(false).skip_default_fields(false);
    let mut text = Bounded(Vec::new());
    let mut serializer = serde_json::Serializer::with_formatter(&mut text, Nesting::default());
    message.serialize_with_options(&mut serializer, &options).map_err(|error| match error.io_error_kind() {
        Some(io::ErrorKind::WriteZero) => too_large(),
        Some(_) => io::Error::from(error).to_string(),
        None => "it holds an Any of an unknown type, or a time out of range".into(),
    })?;
    let mut out = String::with_capacity(text.0.len());
    sorted(Json::parse(&text.0)?, &mut out);
    Ok(out)
}

/// The entries of a map come in another order each time, and a diff would be full of that.
fn sorted(json: Json, out: &mut String) {
    if !json.is_container() {
        return out.push_str(json.raw());
    }
    let (raw, mut entries) = (json.raw(), Vec::from_iter(json.entries()));
    entries.sort_by_key(|entry| entry.key.map(Json::raw));
    out.push_str(&raw[..1]);
    for (index, entry) in entries.into_iter().enumerate() {
        out.extend((index > 0).then_some(","));
        out.extend(entry.key.into_iter().flat_map(|key| [key.raw(), ":"]));
        sorted(entry.value, out);
    }
    out.push_str(&raw[raw.len() - 1..]);
}

/// The library decodes an `Any` only as it writes it, each with a copy of its bytes and a new limit on depth.
#[derive(Default)]
struct Nesting {
    depth: usize,
    /// The depth of each `Any` that is open.
    anys: Vec<usize>,
}

impl serde_json::ser::Formatter for Nesting {
    fn begin_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { Err(io::Error::other(too_deep())) } else { out.write_all(b"{") }
    }

    fn end_object<W: ?Sized + io::Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.anys.retain(|&depth| depth < self.depth);
        self.depth -= 1;
        out.write_all(b"}")
    }

    fn write_string_fragment<W: ?Sized + io::Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        self.anys.extend((text == "@type" && self.anys.last() != Some(&self.depth)).then_some(self.depth));
        if self.anys.len() > ANY_DEPTH {
            return Err(io::Error::other(format!("it nests Any more than {ANY_DEPTH} deep")));
        }
        out.write_all(text.as_bytes())
    }
}

struct Bounded(Vec<u8>);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_BYTES { Ok(0) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn encode(message_type: &MessageDescriptor, old: Option<&[u8]>, new: Json) -> Result<Vec<u8>, String> {
    let new = from_json(message_type, new.raw())?;
    let Some(old) = old else { return Ok(new.encode_to_vec()) };
    let mut message = read(message_type, old)?;
    let shown = from_json(message_type, &as_json(&message)?)?;
    change_message(&mut message, &shown, &new);
    Ok(message.encode_to_vec())
}

fn from_json(message_type: &MessageDescriptor, json: &str) -> Result<DynamicMessage, String> {
    DynamicMessage::deserialize(message_type.clone(), &mut serde_json::Deserializer::from_str(json)).map_err(|error| {
        // Without its place in the text, like failures of many letters are counted as one.
        let text = error.to_string();
        format!("it does not fit {}: {}", message_type.full_name(), text.split(" at line ").next().unwrap_or_default())
    })
}

/// Makes in `message` the changes from `shown` to `new`. So it keeps what JSON does not show, such as unknown fields.
fn change_message(message: &mut DynamicMessage, shown: &DynamicMessage, new: &DynamicMessage) {
    for field in new.descriptor().fields() {
        match (shown.has_field(&field), new.has_field(&field)) {
            (true, true) if message.has_field(&field) => {
                change(message.get_field_mut(&field), &shown.get_field(&field), &new.get_field(&field));
            }
            (_, true) => message.set_field(&field, new.get_field(&field).into_owned()),
            (true, false) => message.clear_field(&field),
            (false, false) => {}
        }
    }
    shown.extensions().filter(|(it, _)| !new.has_extension(it)).for_each(|(it, _)| message.clear_extension(&it));
    for (extension, value) in new.extensions().filter(|(it, value)| *shown.get_extension(it) != **value) {
        message.set_extension(&extension, value.clone());
    }
}

fn change(value: &mut Value, shown: &Value, new: &Value) {
    match (value, shown, new) {
        _ if shown == new => {}
        (Value::Message(message), Value::Message(shown), Value::Message(new)) => change_message(message, shown, new),
        (Value::List(items), Value::List(shown), Value::List(new)) if items.len() == shown.len() => {
            let key = |item: &Value| item.as_message().and_then(|it| as_json(it).ok()).unwrap_or_default().into();
            let keys = |items: &[Value]| Vec::from_iter(items.iter().map(key));
            let changed = |(new, index): (&Value, Option<usize>)| {
                let Some(index) = index else { return new.clone() };
                let mut item = items[index].clone();
                change(&mut item, &shown[index], new);
                item
            };
            *items = new.iter().zip(counterparts(&keys(shown), &keys(new))).map(changed).collect();
        }
        (Value::Map(entries), Value::Map(shown), Value::Map(new)) => {
            entries.retain(|key, _| new.contains_key(key));
            for (key, new) in new {
                match entries.get_mut(key).zip(shown.get(key)) {
                    Some((value, shown)) => change(value, shown, new),
                    None => _ = entries.insert(key.clone(), new.clone()),
                }
            }
        }
        (value, ..) => *value = new.clone(),
    }
}
