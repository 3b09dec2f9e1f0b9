//! A message's body, headers and properties, cut to a size that a browser can show.

use askama::Template;
use askama::filters::HtmlSafe;
use restante_analysis::message::{MessageView, ShownHeader, escaped, show_headers};
use restante_desk::Message;

use super::text::{Number, Sentence};

pub const BODY_BYTES: usize = 64 << 10;
pub const HEADERS: usize = 200;
const HEADER_CHARACTERS: usize = 2000;
/// A longer value is folded.
const SHORT_CHARACTERS: usize = 240;

#[derive(Template)]
#[template(path = "parts/header_table.html")]
pub struct HeaderTable {
    pub headers: Vec<ShownHeader>,
    left_out: u64,
}

impl HtmlSafe for HeaderTable {}

impl HeaderTable {
    pub fn of(message: &Message) -> Self {
        let mut headers = show_headers(message);
        let left_out = headers.len().saturating_sub(HEADERS) as u64;
        headers.truncate(HEADERS);
        headers.iter_mut().for_each(|header| header.text = header.text.cut(HEADER_CHARACTERS));
        Self { headers, left_out }
    }

    fn is_long(text: &str) -> bool {
        text.len() > SHORT_CHARACTERS || text.contains('\n')
    }
}

/// The body may be large, and a view would copy it.
pub fn without_body(message: &Message) -> MessageView {
    MessageView::from(&Message { body: Default::default(), ..message.clone() })
}

/// Those that it has, by name.
pub fn properties(message: &Message) -> Vec<(String, String)> {
    let Ok(serde_json::Value::Object(properties)) = serde_json::to_value(without_body(message).properties) else {
        return Vec::new();
    };
    let text = |value: serde_json::Value| value.as_str().map_or_else(|| value.to_string(), |it| escaped(it.as_bytes()));
    properties.into_iter().map(|(name, value)| (name, text(value))).collect()
}
