//! AMQP tables as JSON, and back.

use restante_amqp::{Array, Table, TableBuf, Value};
use restante_broker::limits;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value as Json;

use super::fields::short_name;

/// Bytes that are not UTF-8 become U+FFFD, which JSON has no way around.
pub struct Text<'a>(pub &'a [u8]);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&String::from_utf8_lossy(self.0))
    }
}

pub struct Field<'a>(Value<'a>);

pub fn table_json(table: Table<'_>) -> Field<'_> {
    Field(Value::Table(table))
}

impl Serialize for Field<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(flag) => flag.serialize(out),
            Value::Timestamp(seconds) => seconds.serialize(out),
            Value::Text(text) | Value::Bytes(text) => Text(text).serialize(out),
            Value::Array(values) => out.collect_seq(values.iter().map(Field)),
            Value::Table(table) => {
                // Of a repeated name the first counts here, and the last in most JSON readers.
                let mut entries: Vec<_> = table.iter().collect();
                entries.sort_by_key(|(name, _)| *name);
                entries.dedup_by_key(|(name, _)| *name);
                out.collect_map(entries.into_iter().map(|(name, value)| (Text(name), Field(value))))
            }
            other => match other.as_integer() {
                Some(integer) => integer.serialize(out),
                None => other.as_number().serialize(out),
            },
        }
    }
}

/// A table in a request.
#[derive(Default)]
pub struct Arguments(pub TableBuf);

impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let table = match &Json::deserialize(from)? {
            Json::Object(entries) => to_table(entries.iter().map(|(name, value)| (name.as_str(), value))),
            // RabbitMQ writes some tables, and in older releases every empty one, as a list of pairs.
            Json::Array(pairs) => {
                let pairs = pairs.iter().map(|pair| Some((pair.get(0)?.as_str()?, pair.get(1)?)));
                pairs.collect::<Option<Vec<_>>>().ok_or_else(|| "expected an object".into()).and_then(to_table)
            }
            _ => Err("expected an object".into()),
        };
        let table = table.map_err(D::Error::custom)?;
        if table.as_table().as_bytes().len() > limits::FRAME_MAX as usize {
            return Err(D::Error::custom(format_args!("it takes more than {} bytes", limits::FRAME_MAX)));
        }
        Ok(Self(table))
    }
}

fn to_table<'a>(entries: impl IntoIterator<Item = (&'a str, &'a Json)>) -> Result<TableBuf, String> {
    let mut table = TableBuf::new();
    for (name, json) in entries {
        let name = short_name(name)?;
        with_value(json, &mut |value| table.push(&*name, value))?;
    }
    Ok(table)
}

/// The JSON reader nests less deeply than a table may, which bounds the recursion.
fn with_value(json: &Json, take: &mut dyn FnMut(Value)) -> Result<(), String> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => match (number.as_i64(), number.as_f64()) {
            (Some(integer), _) => take(Value::I64(integer)),
            (None, Some(float)) if number.is_f64() => take(Value::F64(float)),
            _ => return Err(format!("{number} does not fit a signed 64-bit integer")),
        },
        Json::String(text) => take(Value::text(text)),
        Json::Array(items) => {
            let mut values = Vec::new();
            items.iter().try_for_each(|item| with_value(item, &mut |value| value.write(&mut values)))?;
            take(Value::Array(Array::trusted(&values)));
        }
        Json::Object(entries) => {
            take(Value::Table(to_table(entries.iter().map(|(name, value)| (name.as_str(), value)))?.as_table()));
        }
    }
    Ok(())
}
