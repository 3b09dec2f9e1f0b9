//! A message's body, headers and properties, cut to a size that a browser can show.

use std::collections::HashMap;

use askama::Template;
use askama::filters::HtmlSafe;
use restante_analysis::field::{Document, Part};
use restante_analysis::message::{MessageView, PropertiesView, ShownHeader, escaped, show_headers};
use restante_desk::Message;

use super::link::Link;
use super::text::{Number, Sentence};
use super::values::sharing_member;

pub const BODY_BYTES: usize = 64 << 10;
pub const HEADERS: usize = 200;
const HEADER_CHARACTERS: usize = 2000;
/// A longer value is folded.
const SHORT_CHARACTERS: usize = 240;

#[derive(Template)]
#[template(path = "parts/header_table.html")]
pub struct HeaderTable {
    pub headers: Vec<ShownHeader>,
    /// For a letter: by a header's name, the letters that share its value.
    links: HashMap<String, Link>,
    left_out: u64,
}

impl HtmlSafe for HeaderTable {}

impl HeaderTable {
    pub fn of(message: &Message) -> Self {
        let mut headers = show_headers(message);
        let left_out = headers.len().saturating_sub(HEADERS) as u64;
        headers.truncate(HEADERS);
        headers.iter_mut().for_each(|header| header.text = header.text.cut(HEADER_CHARACTERS));
        Self { headers, links: HashMap::new(), left_out }
    }

    pub fn linked(self, document: &Document) -> Self {
        let link = |header: &ShownHeader| sharing_member(Part::Headers, document.part(Part::Headers), &header.name);
        Self {
            links: self.headers.iter().filter_map(|header| Some((header.name.clone(), link(header)?))).collect(),
            ..self
        }
    }

    fn link(&self, header: &ShownHeader) -> Option<&Link> {
        self.links.get(&header.name)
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
    let pairs = PropertiesView::of(&message.properties()).pairs();
    pairs.into_iter().map(|(name, value)| (name.into(), escaped(value.as_bytes()))).collect()
}
