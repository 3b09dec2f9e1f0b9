//! Changing a message's body and headers.

use std::collections::BTreeMap;

use restante_amqp::table::write_entry;
use restante_amqp::{Message, Properties, Value};
use serde::{Deserialize, Serialize};

use super::given_body;
use crate::Refusal;
use crate::body::Decoding;
use crate::json::Json;

pub(crate) const HEADER_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Edit {
    /// The letter's `version` when it was read. If it has changed since, nothing is done.
    pub version: Option<u32>,
    /// As people read it. It is encoded and compressed as the message says, unless it is so already.
    pub body: Option<String>,
    pub body_base64: Option<String>,
    /// A header that is there keeps its type if the text fits it. Any other becomes a string.
    pub headers: BTreeMap<String, String>,
    pub remove_headers: Vec<String>,
}

impl Edit {
    /// The message as it would be. `queue` is the one that it was published to.
    pub fn apply(&self, message: &Message, decoding: &Decoding, queue: Option<&str>) -> Result<Message, Refusal> {
        let mut edited = message.clone();
        if !self.headers.is_empty() || !self.remove_headers.is_empty() {
            edited.properties = self.apply_to_headers(&message.properties)?.into();
        }
        let given = given_body(self.body.as_deref(), self.body_base64.as_deref())?;
        let Some(new) = given.filter(|new| *new != message.body || edited.properties != message.properties) else {
            return Ok(edited);
        };
        let old = decoding.body(&edited, queue);
        let is_same = |json: Json| old.is_converted() && json.compact().as_bytes() == old.readable();
        if !(old.is_decoded() && (new == old.readable() || Json::parse(&new).is_ok_and(is_same))) {
            let unfit = |why| Refusal::Invalid(format!("the new body cannot be encoded as the message says: {why}"));
            edited.body = old.encode(&new).map_err(unfit)?.pack().into();
        }
        Ok(edited)
    }

    fn apply_to_headers(&self, encoded: &[u8]) -> Result<Vec<u8>, Refusal> {
        let properties = Properties::parse(encoded)
            .map_err(|error| Refusal::Conflict(format!("its properties are not valid AMQP: {error}")))?;
        let old = properties.headers.unwrap_or_default();
        if self.headers.keys().any(|name| !(1..=255).contains(&name.len())) {
            return Err(Refusal::Invalid("a header's name has 1 to 255 bytes".into()));
        }
        if self.headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > HEADER_BYTES {
            return Err(Refusal::Invalid(format!("an edit may set at most {} MiB of headers", HEADER_BYTES >> 20)));
        }
        let removed: std::collections::BTreeSet<&[u8]> = self.remove_headers.iter().map(String::as_bytes).collect();
        if let Some(name) = removed.iter().find(|name| old.get(name).is_none()) {
            return Err(Refusal::Conflict(format!(
                "the letter has no header '{}' to remove",
                String::from_utf8_lossy(name)
            )));
        }
        let is_set = |name: &[u8]| str::from_utf8(name).is_ok_and(|name| self.headers.contains_key(name));
        let mut out = Vec::new();
        properties.write_with_headers(&mut out, |out| {
            old.copy_entries(out, |name| !is_set(name) && !removed.contains(name));
            for (name, text) in &self.headers {
                write_entry(out, name, old.get(name).and_then(|old| like(old, text)).unwrap_or(Value::text(text)));
            }
        });
        Ok(out)
    }
}

/// A consumer that expects a number would fail on the same digits as text.
pub(crate) fn like<'a>(old: Value, text: &'a str) -> Option<Value<'a>> {
    let typed = match old {
        Value::Bool(_) => return text.parse().ok().map(Value::Bool),
        Value::F32(_) => return text.parse().ok().filter(|number: &f32| number.is_finite()).map(Value::F32),
        Value::F64(_) => return text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::F64),
        Value::Timestamp(_) => {
            let written = || text.parse::<jiff::Timestamp>().ok()?.as_second().try_into().ok();
            return text.parse().ok().or_else(written).map(Value::Timestamp);
        }
        Value::Decimal { .. } => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let digits: i32 = format!("{whole}{fraction}").parse().ok()?;
            return Some(Value::Decimal { scale: fraction.len().try_into().ok()?, digits: digits as u32 });
        }
        Value::Text(_) => return Some(Value::text(text)),
        Value::Bytes(_) => return Some(Value::Bytes(text.as_bytes())),
        Value::I8(_) => text.parse().map(Value::I8),
        Value::U8(_) => text.parse().map(Value::U8),
        Value::I16(_) => text.parse().map(Value::I16),
        Value::U16(_) => text.parse().map(Value::U16),
        Value::I32(_) => text.parse().map(Value::I32),
        Value::U32(_) => text.parse().map(Value::U32),
        Value::I64(_) => text.parse().map(Value::I64),
        _ => return None,
    };
    typed.or_else(|_| text.parse().map(Value::I64)).ok()
}
