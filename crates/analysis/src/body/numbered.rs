//! Protobuf with no schema: fields by their numbers, and a repeated one as an array.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};

use super::binary::from_base64;
use super::{MAX_BYTES, counterparts, protobuf, too_large};
use crate::json::{self, Json, Kind};

/// Deeper messages are shown as bytes.
const DEPTH: usize = 16;

#[derive(Clone, Copy)]
enum Field<'a> {
    Number(WireType, u64),
    Sized(&'a [u8]),
}

/// `None` unless the bytes are a message.
fn fields(mut rest: &[u8]) -> Option<BTreeMap<u32, Vec<Field<'_>>>> {
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    while !rest.is_empty() {
        let (number, wire_type) = decode_key(&mut rest).ok()?;
        let fixed = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        fields.entry(number).or_default().push(match wire_type {
            WireType::Varint => Field::Number(wire_type, decode_varint(&mut rest).ok()?),
            WireType::ThirtyTwoBit => Field::Number(wire_type, fixed(rest.split_off(..4)?)),
            WireType::SixtyFourBit => Field::Number(wire_type, fixed(rest.split_off(..8)?)),
            WireType::LengthDelimited => {
                let length = decode_varint(&mut rest).ok()?.try_into().ok()?;
                Field::Sized(rest.split_off(..length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        });
    }
    Some(fields)
}

pub fn decode(bytes: &[u8]) -> Result<String, String> {
    protobuf::check_size(bytes)?;
    let json = message_as_json(bytes, 0).ok_or("it is not valid Protobuf")?;
    if json.len() > MAX_BYTES { Err(too_large()) } else { Ok(json) }
}

fn message_as_json(bytes: &[u8], depth: usize) -> Option<String> {
    let member = |(number, values): (u32, Vec<Field>)| {
        let shown = Vec::from_iter(values.iter().map(|value| value.as_json(depth))).join(",");
        (number.to_string(), if values.len() > 1 { format!("[{shown}]") } else { shown })
    };
    (depth < DEPTH).then(|| Some(json::object(fields(bytes)?.into_iter().map(member))))?
}

impl<'a> Field<'a> {
    /// The wire does not tell text from a message, or from bytes. Nearly every message has a control character.
    fn text(self) -> Option<&'a str> {
        let Self::Sized(bytes) = self else { return None };
        let is_control = |letter: char| letter.is_control() && !letter.is_ascii_whitespace();
        let is_message = || bytes.starts_with(b"\n") && fields(bytes).is_some();
        str::from_utf8(bytes).ok().filter(|text| !text.contains(is_control) && !is_message())
    }

    fn as_json(self, depth: usize) -> String {
        match (self, self.text()) {
            (_, Some(text)) => json::quoted(text),
            (Self::Number(_, number), _) => (number as i64).to_string(),
            (Self::Sized(bytes), _) => {
                message_as_json(bytes, depth + 1).unwrap_or_else(|| json::quoted(&BASE64_STANDARD.encode(bytes)))
            }
        }
    }

    fn write(self, number: u32, out: &mut Vec<u8>) {
        encode_key(
            number,
            if let Self::Number(wire_type, _) = self { wire_type } else { WireType::LengthDelimited },
            out,
        );
        match self {
            Self::Number(WireType::ThirtyTwoBit, value) => out.extend((value as u32).to_le_bytes()),
            Self::Number(WireType::SixtyFourBit, value) => out.extend(value.to_le_bytes()),
            Self::Number(_, value) => encode_varint(value, out),
            Self::Sized(bytes) => {
                encode_varint(bytes.len() as u64, out);
                out.extend(bytes);
            }
        }
    }
}

pub fn encode(old: &[u8], new: Json) -> Result<Vec<u8>, String> {
    merge(old, new, 0)
}

fn merge(old: &[u8], new: Json, depth: usize) -> Result<Vec<u8>, String> {
    let unfit = "with no schema, its fields are named by numbers and hold integers, text or messages";
    let (old, mut out) = (fields(old).unwrap_or_default(), Vec::new());
    for member in Some(new).filter(|new| new.kind() == Kind::Object).ok_or(unfit)?.entries() {
        let number = member.name().parse().ok().filter(|number| (1..1 << 29).contains(number)).ok_or(unfit)?;
        let olds = old.get(&number).map_or(&[][..], Vec::as_slice);
        let news = match member.value.kind() {
            Kind::Array => member.value.entries().map(|item| item.value).collect(),
            _ => vec![member.value],
        };
        let shown = Vec::from_iter(olds.iter().map(|old| old.as_json(depth).into()));
        for (new, index) in news.iter().zip(counterparts(&shown, &Vec::from_iter(news.iter().map(|it| it.compact())))) {
            let was = index.map(|index| (olds[index], Json::trusted(&shown[index])));
            let integer = new.raw().parse().ok().or(new.raw().parse::<i64>().ok().map(|it| it as u64));
            let mut bytes = Vec::new();
            let field = match (new.kind(), was) {
                (kind, Some((old, shown))) if kind == shown.kind() && new.text() == shown.text() => old,
                (Kind::Number, Some((Field::Number(wire_type, _), _))) => {
                    let fits = |value: &u64| wire_type != WireType::ThirtyTwoBit || u32::try_from(*value).is_ok();
                    Field::Number(wire_type, integer.filter(fits).ok_or(unfit)?)
                }
                (Kind::Number, None) => Field::Number(WireType::Varint, integer.ok_or(unfit)?),
                (_, Some((Field::Number(..), _))) => return Err("a field that holds a number must keep one".into()),
                (Kind::Object, _) => {
                    let inner = if let Some((Field::Sized(inner), _)) = was { inner } else { &[] };
                    bytes.extend(merge(inner, *new, depth + 1)?);
                    Field::Sized(&bytes)
                }
                (Kind::Text, Some((old, shown))) if old.text().is_none() && shown.kind() == Kind::Text => {
                    bytes.extend(from_base64(*new)?);
                    Field::Sized(&bytes)
                }
                (Kind::Text | Kind::Number, _) => {
                    bytes.extend(new.text().bytes());
                    Field::Sized(&bytes)
                }
                _ => return Err(unfit.into()),
            };
            field.write(number, &mut out);
        }
    }
    Ok(out)
}
