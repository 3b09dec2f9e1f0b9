//! MessagePack, token by token.

use rmp::Marker;
use rmpv::{Value, ValueRef};

use super::binary::{Codec, Token};

pub struct MessagePack;

impl Codec for MessagePack {
    const NAME: &str = "MessagePack";

    fn read(rest: &mut &[u8]) -> Option<Token> {
        Some(match Marker::from_u8(*rest.first()?) {
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                Token::Array(Some(rmp::decode::read_array_len(rest).ok()? as usize))
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                Token::Map(Some(rmp::decode::read_map_len(rest).ok()? as usize))
            }
            Marker::Reserved => return None,
            _ => match rmpv::decode::read_value_ref(rest).ok()? {
                ValueRef::Nil => Token::Null,
                ValueRef::Boolean(flag) => Token::Flag(flag),
                ValueRef::Integer(number) => {
                    Token::Integer(number.as_i64().map(i128::from).or(number.as_u64().map(i128::from))?)
                }
                ValueRef::F32(number) => Token::Single(number),
                ValueRef::F64(number) => Token::Double(number),
                ValueRef::String(text) => Token::Text(String::from_utf8_lossy(text.as_bytes()).into()),
                ValueRef::Binary(bytes) => Token::Bytes(bytes.into()),
                ValueRef::Ext(kind, bytes) => Token::Extension(kind, bytes.into()),
                ValueRef::Array(_) | ValueRef::Map(_) => return None,
            },
        })
    }

    fn write(token: Token, out: &mut Vec<u8>) -> Option<()> {
        let value = match token {
            Token::Array(length) => return rmp::encode::write_array_len(out, length?.try_into().ok()?).ok().map(drop),
            Token::Map(length) => return rmp::encode::write_map_len(out, length?.try_into().ok()?).ok().map(drop),
            Token::Tag(_) | Token::End => return None,
            Token::Null => Value::Nil,
            Token::Flag(flag) => flag.into(),
            Token::Integer(number) if number < 0 => i64::try_from(number).ok()?.into(),
            Token::Integer(number) => u64::try_from(number).ok()?.into(),
            Token::Single(number) => number.into(),
            Token::Double(number) => number.into(),
            Token::Text(text) => text.into(),
            Token::Bytes(bytes) => Value::Binary(bytes),
            Token::Extension(kind, bytes) => Value::Ext(kind, bytes),
        };
        rmpv::encode::write_value(out, &value).ok()
    }
}
