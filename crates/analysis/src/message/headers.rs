//! A field table as JSON, with the AMQP type of each value.

use std::collections::HashSet;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Table, Value};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;

/// Deeper tables and arrays stay encoded, for JSON parsers have a limit of their own.
const READABLE_DEPTH: usize = 16;

/// An object whose members are in wire order.
#[derive(Clone, Debug, Default, PartialEq, ToSchema)]
#[schema(value_type = HashMap<String, HeaderValue>)]
pub struct HeadersView(pub Vec<(String, HeaderValue)>);

/// One value of a header, at any depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HeaderValue {
    /// AMQP's tag: `S` text, `x` bytes, `t` boolean, `b` `s` `I` `l` signed integers, `B` `u` `i` unsigned ones,
    /// `f` `d` floats, `D` decimal, `T` seconds since 1970, `A` array, `F` table, `V` void.
    #[serde(rename = "type")]
    #[schema(value_type = String)]
    pub tag: char,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub value: Option<HeaderContent>,
    /// In place of `value`: bytes, text that is not UTF-8, and what is nested too deep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base64: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a header's value, whose items each look like {\"type\": \"S\", \"value\": \"text\"}")]
pub enum HeaderContent {
    /// Also `NaN`, `inf` and `-inf`, for which JSON has no number.
    Text(String),
    Flag(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Array(Vec<HeaderValue>),
    Decimal {
        scale: u8,
        digits: u32,
    },
    Table(HeadersView),
}

impl HeadersView {
    /// Of a repeated name it has the first value, as a lookup would.
    pub(super) fn of(table: Table, depth: usize) -> Self {
        let mut seen = HashSet::new();
        let entries = table.iter().map(|(name, value)| (String::from_utf8_lossy(name), value));
        let firsts = entries.filter(|(name, _)| seen.insert(name.clone()));
        Self(firsts.map(|(name, value)| (name.into(), HeaderValue::of(value, depth))).collect())
    }

    pub fn get(&self, name: &str) -> Option<&HeaderValue> {
        self.0.iter().find(|(found, _)| found == name).map(|(_, value)| value)
    }

    /// Appends the entries of the table. The error starts with the header's name.
    pub(super) fn write(&self, out: &mut Vec<u8>) -> Result<(), String> {
        for (name, value) in &self.0 {
            if name.len() > 255 {
                return Err(format!("{name:.40}…: a name may have at most 255 bytes"));
            }
            out.put_short(name.as_bytes());
            value.write(out).map_err(|problem| format!("{name}: {problem}"))?;
        }
        Ok(())
    }
}

impl HeaderValue {
    fn of(value: Value, depth: usize) -> Self {
        use HeaderContent::{Decimal, Flag, Float, Signed, Text, Unsigned};
        let plain = |tag, content| Self { tag, value: Some(content), base64: None };
        let encoded = |tag, bytes: &[u8]| Self { tag, value: None, base64: Some(BASE64_STANDARD.encode(bytes)) };
        let float = |number: f64| if number.is_finite() { Float(number) } else { Text(number.to_string()) };
        match value {
            Value::Void => Self { tag: 'V', value: None, base64: None },
            Value::Bool(flag) => plain('t', Flag(flag)),
            Value::I8(number) => plain('b', Signed(number.into())),
            Value::U8(number) => plain('B', Signed(number.into())),
            Value::I16(number) => plain('s', Signed(number.into())),
            Value::U16(number) => plain('u', Signed(number.into())),
            Value::I32(number) => plain('I', Signed(number.into())),
            Value::U32(number) => plain('i', Signed(number.into())),
            Value::I64(number) => plain('l', Signed(number)),
            // By way of its shortest spelling, so that 0.1 does not become 0.10000000149.
            Value::F32(number) => plain('f', float(number.to_string().parse().unwrap_or(number.into()))),
            Value::F64(number) => plain('d', float(number)),
            Value::Decimal { scale, digits } => plain('D', Decimal { scale, digits }),
            Value::Timestamp(seconds) => plain('T', seconds.try_into().map_or(Unsigned(seconds), Signed)),
            Value::Text(bytes) => {
                str::from_utf8(bytes).map_or_else(|_| encoded('S', bytes), |text| plain('S', Text(text.into())))
            }
            Value::Bytes(bytes) => encoded('x', bytes),
            Value::Array(array) if depth >= READABLE_DEPTH => encoded('A', array.as_bytes()),
            Value::Table(table) if depth >= READABLE_DEPTH => encoded('F', table.as_bytes()),
            Value::Array(array) => {
                plain('A', HeaderContent::Array(array.iter().map(|item| Self::of(item, depth + 1)).collect()))
            }
            Value::Table(table) => plain('F', HeaderContent::Table(HeadersView::of(table, depth + 1))),
        }
    }

    /// Appends the tag and the value.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), String> {
        let mut bytes = Vec::new();
        let value = match (self.tag, &self.value, &self.base64) {
            ('V', None, None) => Value::Void,
            (tag @ ('S' | 'x' | 'A' | 'F'), None, Some(encoded)) => {
                bytes = BASE64_STANDARD.decode(encoded).map_err(|error| format!("`base64` is not Base64: {error}"))?;
                out.push(tag as u8);
                out.put_long(&bytes);
                return Ok(());
            }
            ('A', Some(HeaderContent::Array(items)), None) => {
                items.iter().try_for_each(|item| item.write(&mut bytes))?;
                Value::Array(Array::trusted(&bytes))
            }
            ('F', Some(HeaderContent::Table(entries)), None) => {
                entries.write(&mut bytes)?;
                Value::Table(Table::trusted(&bytes))
            }
            (tag, content, encoded) => (content.as_ref().filter(|_| encoded.is_none()))
                .and_then(|content| content.as_scalar(tag))
                .ok_or_else(|| format!("its value is not one of the AMQP type {tag:?}"))?,
        };
        value.write(out);
        Ok(())
    }
}

impl HeaderContent {
    fn as_scalar(&self, tag: char) -> Option<Value<'_>> {
        let float = || match self {
            Self::Float(number) => Some(*number),
            Self::Signed(number) => Some(*number as f64),
            Self::Unsigned(number) => Some(*number as f64),
            Self::Text(text) => text.parse().ok(),
            _ => None,
        };
        Some(match (tag, self) {
            ('S', Self::Text(text)) => Value::text(text),
            ('x', Self::Text(text)) => Value::Bytes(text.as_bytes()),
            ('t', Self::Flag(flag)) => Value::Bool(*flag),
            ('b', &Self::Signed(number)) => Value::I8(number.try_into().ok()?),
            ('B', &Self::Signed(number)) => Value::U8(number.try_into().ok()?),
            ('s', &Self::Signed(number)) => Value::I16(number.try_into().ok()?),
            ('u', &Self::Signed(number)) => Value::U16(number.try_into().ok()?),
            ('I', &Self::Signed(number)) => Value::I32(number.try_into().ok()?),
            ('i', &Self::Signed(number)) => Value::U32(number.try_into().ok()?),
            ('l' | 'L', &Self::Signed(number)) => Value::I64(number),
            ('T', &Self::Signed(seconds)) => Value::Timestamp(seconds.try_into().ok()?),
            ('T', &Self::Unsigned(seconds)) => Value::Timestamp(seconds),
            ('D', &Self::Decimal { scale, digits }) => Value::Decimal { scale, digits },
            ('f', _) => Value::F32(float()? as f32),
            ('d', _) => Value::F64(float()?),
            _ => return None,
        })
    }
}

impl Serialize for HeadersView {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de> Deserialize<'de> for HeadersView {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder;

        impl<'de> Visitor<'de> for InOrder {
            type Value = HeadersView;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object of headers")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<HeadersView, A::Error> {
                std::iter::from_fn(|| object.next_entry().transpose()).collect::<Result<_, _>>().map(HeadersView)
            }
        }

        deserializer.deserialize_map(InOrder)
    }
}
