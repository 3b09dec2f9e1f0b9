//! `[[link]]`: addresses in the user's own tools, made from a letter's fields.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use restante_amqp::{Properties, Value};
use serde::{Deserialize, Serialize};

use super::document::Document;
use super::path::{Path, split_after_path};
use crate::masks::HIDDEN;

const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const VALUE_BYTES: usize = 1000;

#[derive(Clone, Debug)]
pub struct LinkTemplate {
    name: String,
    pieces: Vec<Piece>,
}

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    TraceId,
    Field(Path),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Link {
    pub name: String,
    pub url: String,
}

impl LinkTemplate {
    /// A brace that no letter follows is text, as in the JSON of Grafana's addresses.
    pub fn new(name: String, url: &str) -> Result<Self, String> {
        let scheme = url.split_once("://").filter(|(_, rest)| !rest.is_empty()).map(|(scheme, _)| scheme);
        if !scheme.is_some_and(|scheme| ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(scheme))) {
            return Err("write a URL that starts with https:// or http://".into());
        }
        let (mut pieces, mut rest) = (Vec::new(), url);
        let opens = |text: &str, at: usize| text[at + 1..].starts_with(|letter: char| letter.is_alphabetic());
        while let Some(at) = rest.match_indices('{').map(|(at, _)| at).find(|&at| opens(rest, at)) {
            let (inner, after) = split_after_path(&rest[at + 1..], '}').ok_or("a `{` has no `}`")?;
            let unknown = |advice| format!("{{{inner}}} is neither {{trace_id}} nor a path: {advice}");
            let piece =
                if inner == "trace_id" { Piece::TraceId } else { Piece::Field(inner.parse().map_err(unknown)?) };
            pieces.extend([Piece::Text(rest[..at].into()), piece]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(Self { name, pieces })
    }

    /// `None` if the letter lacks one of the values.
    pub fn fill(&self, document: &Document) -> Option<Link> {
        let text = |piece: &Piece| match piece {
            Piece::Text(text) => Some(text.clone()),
            Piece::TraceId => trace_id(document.properties).map(Into::into),
            Piece::Field(path) => {
                let value = path.find(document).first().filter(|value| value.raw() != "null")?.text();
                // A browser takes `..` for a step up, however it is encoded.
                let is_usable = !["", ".", "..", HIDDEN].contains(&&*value) && value.len() <= VALUE_BYTES;
                is_usable.then(|| utf8_percent_encode(&value, ENCODED).to_string())
            }
        };
        Some(Link { name: self.name.clone(), url: self.pieces.iter().map(text).collect::<Option<_>>()? })
    }
}

/// From W3C's `traceparent`, or from either form of Zipkin's B3.
fn trace_id(properties: &[u8]) -> Option<&str> {
    let headers = Properties::trusted(properties).headers?;
    [("traceparent", 1), ("b3", 0), ("x-b3-traceid", 0)].into_iter().find_map(|(wanted, place)| {
        let (_, value) = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes()))?;
        let (Value::Text(text) | Value::Bytes(text)) = value else { return None };
        let id = str::from_utf8(text).ok()?.trim().split('-').nth(place)?;
        let is_id = matches!(id.len(), 16 | 32) && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        (is_id && id.contains(|digit| digit != '0')).then_some(id)
    })
}
