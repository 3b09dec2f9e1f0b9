//! `{body, headers, properties, routing_key, exchange}`.

use std::cell::OnceCell;

use restante_amqp::{Message, Properties, Value};

use super::path::{Step, each_place};
use crate::Origin;
use crate::body::{Body, Decoding};
use crate::json::{self, Json};
use crate::message::PropertiesView;

/// Deeper values of a header read as null.
const HEADER_DEPTH: usize = 32;

crate::words! {
    /// A member of the document.
    Part {
        Body = "body",
        Headers = "headers",
        Properties = "properties",
        RoutingKey = "routing_key",
        Exchange = "exchange",
    }
}

/// How a message came to the queue that it was published to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Source<'a> {
    pub queue: Option<&'a str>,
    pub exchange: Option<&'a [u8]>,
    pub routing_key: &'a [u8],
}

impl<'a> Source<'a> {
    pub fn of(queue: Option<&'a str>, origin: &'a Origin) -> Self {
        Self { queue, exchange: origin.exchange.as_deref(), routing_key: &origin.routing_key }
    }
}

/// What paths point into. Each part is made when it is first asked for, so a test of a header decodes no body.
pub struct Document<'a> {
    pub(super) decoding: &'a Decoding,
    pub source: Source<'a>,
    /// As they are stored.
    pub properties: &'a [u8],
    pub stored_body: &'a [u8],
    body: OnceCell<Body<'a>>,
    parts: [OnceCell<Option<String>>; 5],
    whole: OnceCell<String>,
}

impl<'a> Document<'a> {
    pub fn of(message: &'a Message, source: Source<'a>, decoding: &'a Decoding) -> Self {
        Self::new(&message.properties, &message.body, source, decoding)
    }

    pub fn new(properties: &'a [u8], stored_body: &'a [u8], source: Source<'a>, decoding: &'a Decoding) -> Self {
        let (body, parts, whole) = Default::default();
        Self { decoding, source, properties, stored_body, body, parts, whole }
    }

    pub fn body(&self) -> &Body<'a> {
        let read = || self.decoding.read(&Properties::trusted(self.properties), self.stored_body, self.source.queue);
        self.body.get_or_init(read)
    }

    /// A body of plain text is one string. One that is binary or does not decode is absent, as is an unknown exchange.
    pub fn part(&self, part: Part) -> Option<Json<'_>> {
        if let Some(json) = (part == Part::Body).then(|| self.body().json()).flatten() {
            return Some(json);
        }
        let (properties, text) =
            (|| Properties::trusted(self.properties), |bytes| json::quoted(&String::from_utf8_lossy(bytes)));
        let make = || match part {
            Part::Body => self.body().text().map(json::quoted),
            Part::Headers => Some(header_as_json(Value::Table(properties().headers.unwrap_or_default()))),
            Part::Properties => serde_json::to_string(&PropertiesView::of(&properties())).ok(),
            Part::RoutingKey => Some(text(self.source.routing_key)),
            Part::Exchange => self.source.exchange.map(text),
        };
        self.parts[part as usize].get_or_init(make).as_deref().map(Json::trusted)
    }

    /// All of it, as one object.
    pub fn json(&self) -> Json<'_> {
        let parts = Part::ALL.iter().filter_map(|&part| Some((part.as_str(), self.part(part)?.raw())));
        Json::trusted(self.whole.get_or_init(|| json::object(parts)))
    }

    /// Calls `each` for every value with its place, a container before what is in it, and that only if it returns true.
    pub fn each_place<'b>(&'b self, mut each: impl FnMut(&[Step<'b>], Json<'b>) -> bool) {
        for (part, json) in Part::ALL.iter().filter_map(|&part| Some((part, self.part(part)?))) {
            each_place(json, &mut vec![Step::Name(part.as_str().into())], &mut each);
        }
    }

    /// In bytes, what has been read so far.
    pub fn cost(&self) -> usize {
        self.properties.len() + self.body.get().map_or(self.stored_body.len(), Body::cost)
    }
}

pub(super) fn header_as_json(value: Value) -> String {
    fn nested(value: Value, depth: usize) -> String {
        match value {
            Value::Bool(flag) => flag.to_string(),
            Value::F32(number) => json::float(number),
            Value::F64(number) => json::float(number),
            Value::Timestamp(seconds) => seconds.to_string(),
            Value::Text(text) | Value::Bytes(text) => json::quoted(&String::from_utf8_lossy(text)),
            Value::Array(_) | Value::Table(_) if depth > HEADER_DEPTH => "null".into(),
            Value::Array(items) => {
                format!("[{}]", Vec::from_iter(items.iter().map(|it| nested(it, depth + 1))).join(","))
            }
            Value::Table(table) => {
                json::object(table.iter().map(|(name, it)| (String::from_utf8_lossy(name), nested(it, depth + 1))))
            }
            _ => crate::message::spelled(value, 0),
        }
    }
    nested(value, 0)
}
