//! Gives plain JSON headers their AMQP types again, as far as those can be known.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use restante_analysis::message::{HeaderContent, HeaderValue, HeadersView};
use restante_ledger::DELIVERY_COUNTERS;
use serde_json::{Map, Value};

use super::tools::decoded;

/// How the management API begins a value that is not UTF-8.
const BINARY_PREFIX: &str = "Not UTF-8, base64 is: ";

/// The language of the tool, which decides how it writes what JSON lacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Erlang,
    Go,
}

/// Where a value stands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Headers,
    Deaths,
    Other,
}

pub fn typed(headers: Map<String, Value>, writer: Writer) -> HeadersView {
    writer.table(headers, Within::Headers)
}

fn plain(tag: char, content: HeaderContent) -> HeaderValue {
    HeaderValue { tag, value: Some(content), base64: None }
}

impl Writer {
    fn table(self, entries: Map<String, Value>, within: Within) -> HeadersView {
        let typed = entries.into_iter().map(|(name, value)| {
            let seconds = || value.as_i64().or_else(|| Some(value.as_str()?.parse::<Timestamp>().ok()?.as_second()));
            let known = match (within, name.as_str()) {
                (Within::Deaths, "time") => seconds().filter(|&seconds| seconds >= 0).map(|seconds| ('T', seconds)),
                (Within::Deaths, "count") => value.as_i64().map(|count| ('l', count)),
                (Within::Headers, name) if DELIVERY_COUNTERS.contains(&name) => {
                    value.as_i64().map(|count| ('l', count))
                }
                _ => None,
            };
            let inner = if within == Within::Headers && name == "x-death" { Within::Deaths } else { Within::Other };
            let value = match known {
                Some((tag, number)) => plain(tag, HeaderContent::Signed(number)),
                None => self.value(value, inner),
            };
            (name, value)
        });
        HeadersView(typed.collect())
    }

    /// The JSON reader limits the depth.
    fn value(self, json: Value, within: Within) -> HeaderValue {
        let void = HeaderValue { tag: 'V', value: None, base64: None };
        match json {
            Value::Null => void,
            // Celery has several empty headers, and fails on this word in their place.
            Value::String(text) if self == Self::Erlang && text == "undefined" => void,
            Value::String(text) => {
                match text.strip_prefix(BINARY_PREFIX).filter(|_| self == Self::Erlang).and_then(decoded) {
                    Some(bytes) => HeaderValue { tag: 'x', value: None, base64: Some(BASE64_STANDARD.encode(bytes)) },
                    None => plain('S', HeaderContent::Text(text)),
                }
            }
            Value::Bool(flag) => plain('t', HeaderContent::Flag(flag)),
            Value::Number(number) => match number.as_i64() {
                // Most clients send an integer in 32 bits if it fits, and typed consumers expect that.
                Some(whole) => {
                    plain(if i32::try_from(whole).is_ok() { 'I' } else { 'l' }, HeaderContent::Signed(whole))
                }
                None => plain('d', HeaderContent::Float(number.as_f64().unwrap_or_default())),
            },
            Value::Array(items) => {
                plain('A', HeaderContent::Array(items.into_iter().map(|item| self.value(item, within)).collect()))
            }
            Value::Object(entries) => match go_decimal(&entries).filter(|_| self == Self::Go) {
                Some(decimal) => plain('D', decimal),
                None => plain('F', HeaderContent::Table(self.table(entries, within))),
            },
        }
    }
}

fn go_decimal(entries: &Map<String, Value>) -> Option<HeaderContent> {
    let number = |name| entries.get(name).filter(|_| entries.len() == 2)?.as_i64();
    let (scale, digits) = (number("Scale")?.try_into().ok()?, i32::try_from(number("Value")?).ok()?);
    Some(HeaderContent::Decimal { scale, digits: digits.cast_unsigned() })
}
