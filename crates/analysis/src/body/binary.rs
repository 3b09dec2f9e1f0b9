//! MessagePack and CBOR to JSON, and back.
//!
//! JSON cannot say all that they can, so the way back copies the bytes of each value that an edit has left alone.

use std::collections::{HashMap, VecDeque};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::{MAX_BYTES, counterparts, too_large};
use crate::json::{self, Json, Kind, MAX_DEPTH, too_deep};

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    Null,
    Flag(bool),
    Integer(i128),
    Single(f32),
    Double(f64),
    Text(String),
    Bytes(Vec<u8>),
    Extension(i8, Vec<u8>),
    /// It applies to the value that follows.
    Tag(u64),
    /// With no length, it ends with [`Self::End`].
    Array(Option<usize>),
    Map(Option<usize>),
    End,
}

pub trait Codec {
    const NAME: &str;

    fn read(rest: &mut &[u8]) -> Option<Token>;

    /// `None` if the format cannot hold it.
    fn write(token: Token, out: &mut Vec<u8>) -> Option<()>;
}

pub fn decode<C: Codec>(mut rest: &[u8]) -> Result<String, String> {
    let mut out = String::new();
    convert::<C>(&mut rest, &mut out, 0)?;
    if rest.is_empty() { Ok(out) } else { Err(format!("{}: more follows its first value", invalid::<C>())) }
}

fn invalid<C: Codec>() -> String {
    format!("it is not valid {}", C::NAME)
}

/// Reads one value, and appends it as JSON.
fn convert<C: Codec>(rest: &mut &[u8], out: &mut String, depth: usize) -> Result<(), String> {
    let base64 = |bytes| format!("\"{}\"", BASE64_STANDARD.encode(bytes));
    match C::read(rest).ok_or_else(invalid::<C>)? {
        Token::Null => out.push_str("null"),
        Token::Flag(flag) => out.push_str(&flag.to_string()),
        Token::Integer(number) => out.push_str(&number.to_string()),
        Token::Single(number) => out.push_str(&json::float(number)),
        Token::Double(number) => out.push_str(&json::float(number)),
        Token::Text(text) => out.push_str(&json::quoted(&text)),
        Token::Bytes(bytes) => out.push_str(&base64(bytes)),
        Token::End => return Err(invalid::<C>()),
        _ if depth >= MAX_DEPTH => return Err(too_deep()),
        Token::Extension(kind, bytes) => {
            out.push_str(&json::object([("extension", kind.to_string()), ("base64", base64(bytes))]));
        }
        Token::Tag(_) => convert::<C>(rest, out, depth + 1)?,
        token @ (Token::Array(mut left) | Token::Map(mut left)) => {
            let is_map = matches!(token, Token::Map(_));
            out.push(if is_map { '{' } else { '[' });
            let start = out.len();
            while has_next::<C>(rest, &mut left) {
                out.extend((out.len() > start).then_some(','));
                if is_map {
                    let key = out.len();
                    convert::<C>(rest, out, depth + 1)?;
                    if !out[key..].starts_with('"') {
                        out.replace_range(key.., &json::quoted(&out[key..]));
                    }
                    out.push(':');
                }
                convert::<C>(rest, out, depth + 1)?;
            }
            out.push(if is_map { '}' } else { ']' });
        }
    }
    if out.len() > MAX_BYTES { Err(too_large()) } else { Ok(()) }
}

fn has_next<C: Codec>(rest: &mut &[u8], left: &mut Option<usize>) -> bool {
    if let Some(left) = left {
        return left.checked_sub(1).map(|fewer| *left = fewer).is_some();
    }
    let mut after = *rest;
    let is_end = C::read(&mut after) == Some(Token::End);
    if is_end {
        *rest = after;
    }
    !is_end
}

/// A value of the body that is being edited.
struct Old<'a> {
    bytes: &'a [u8],
    json: String,
}

impl<'a> Old<'a> {
    fn read<C: Codec>(rest: &mut &'a [u8]) -> Result<Self, String> {
        let (start, mut json) = (*rest, String::new());
        convert::<C>(rest, &mut json, 0)?;
        Ok(Self { bytes: &start[..start.len() - rest.len()], json })
    }
}

pub fn encode<C: Codec>(old: Option<&[u8]>, new: Json) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    merge::<C>(old.map(|mut old| Old::read::<C>(&mut old)).transpose()?.as_ref(), new, &mut out)?;
    Ok(out)
}

fn merge<C: Codec>(old: Option<&Old>, new: Json, out: &mut Vec<u8>) -> Result<(), String> {
    let write = |token, out: &mut Vec<u8>| C::write(token, out).ok_or(format!("{} cannot hold a value in it", C::NAME));
    let before = old.map(|old| Json::trusted(&old.json));
    let is_same_kind = before.is_some_and(|before| before.kind() == new.kind());
    if let Some(old) = old.filter(|_| is_same_kind && before.map(Json::text) == Some(new.text())) {
        out.extend_from_slice(old.bytes);
        return Ok(());
    }
    let mut rest = old.map_or(&[][..], |old| old.bytes);
    let mut was = C::read(&mut rest);
    while let Some(Token::Tag(tag)) = was {
        if is_same_kind {
            write(Token::Tag(tag), out)?;
        }
        was = C::read(&mut rest);
    }
    if let Some(token) = scalar(new, was.as_ref())? {
        return write(token, out);
    }

    let (mut parts, entries) = (Vec::new(), Vec::from_iter(new.entries()));
    if let Some(Token::Array(mut left) | Token::Map(mut left)) = was.filter(|_| is_same_kind) {
        while has_next::<C>(&mut rest, &mut left) {
            let key = (new.kind() == Kind::Object).then(|| Old::read::<C>(&mut rest)).transpose()?;
            parts.push((key, Old::read::<C>(&mut rest)?));
        }
    }
    if new.kind() == Kind::Array {
        write(Token::Array(Some(entries.len())), out)?;
        let olds = Vec::from_iter(parts.iter().map(|(_, value)| value.json.as_str().into()));
        let found = counterparts(&olds, &Vec::from_iter(entries.iter().map(|entry| entry.value.compact())));
        let mut items = entries.iter().zip(found);
        return items.try_for_each(|(entry, index)| merge::<C>(index.map(|index| &parts[index].1), entry.value, out));
    }
    write(Token::Map(Some(entries.len())), out)?;
    // The keys 1 and "1" have one name in JSON.
    let mut named = HashMap::<_, VecDeque<_>>::new();
    for (key, value) in parts.iter().filter_map(|(key, value)| Some((key.as_ref()?, value))) {
        named.entry(Json::trusted(&key.json).text()).or_default().push_back((key, value));
    }
    for entry in entries {
        let old = named.get_mut(&entry.name()).and_then(VecDeque::pop_front);
        match old {
            Some((key, _)) => out.extend_from_slice(key.bytes),
            None => write(Token::Text(entry.name().into()), out)?,
        }
        merge::<C>(old.map(|(_, value)| value), entry.value, out)?;
    }
    Ok(())
}

/// `None` for an array or a map. A value keeps the type that it `was`, if JSON cannot tell the two apart.
fn scalar(new: Json, was: Option<&Token>) -> Result<Option<Token>, String> {
    let (text, too_large) = (new.raw(), "a number in it is too large");
    let float = || text.parse().ok().filter(|number: &f64| number.is_finite()).ok_or(too_large);
    Ok(Some(match (new.kind(), was) {
        (Kind::Object, Some(Token::Extension(..))) => {
            let kind = new.member("extension").and_then(|kind| kind.raw().parse().ok());
            let Some((kind, bytes)) = kind.zip(new.member("base64")) else { return Ok(None) };
            Token::Extension(kind, from_base64(bytes)?)
        }
        (Kind::Array | Kind::Object, _) => return Ok(None),
        (Kind::Null, _) => Token::Null,
        (Kind::Boolean, _) => Token::Flag(text == "true"),
        (Kind::Text, Some(Token::Bytes(_))) => Token::Bytes(from_base64(new)?),
        (Kind::Text, _) => Token::Text(new.text().into()),
        (Kind::Number, Some(Token::Single(_))) if (float()? as f32).is_finite() => Token::Single(float()? as f32),
        (Kind::Number, Some(Token::Double(_))) => Token::Double(float()?),
        (Kind::Number, _) if text.contains(['.', 'e', 'E']) => Token::Double(float()?),
        (Kind::Number, _) => Token::Integer(text.parse().map_err(|_| too_large)?),
    }))
}

pub fn from_base64(text: Json) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(&*text.text()).map_err(|_| "a binary value in it must be given in Base64".into())
}
