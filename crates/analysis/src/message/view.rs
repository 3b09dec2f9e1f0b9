//! A message as JSON, from which its exact bytes can be had again.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use restante_amqp::{Message, Properties, Table};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::display::as_text;
use super::headers::HeadersView;
use crate::Refusal;
use crate::json::{Json, Kind};

/// Each `_base64` field is there only when the readable ones would lose something.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct MessageView {
    pub exchange: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exchange_base64: Option<String>,
    pub routing_key: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing_key_base64: Option<String>,
    #[serde(default)]
    pub properties: PropertiesView,
    /// Null if the message has no table of headers.
    #[serde(default)]
    pub headers: Option<HeadersView>,
    /// The properties with the headers, as they are on the wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub properties_base64: Option<String>,
    /// If it is text. Otherwise there is `body_base64`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// Names the field that does not describe a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadMessage(String);

// A name is a `tt`, because the schema's derive does not see a `rename` that was passed as a `literal`.
macro_rules! properties {
    (texts: $($text:ident = $text_name:tt),*; numbers: $($number:ident: $kind:ty),*) => {
        /// Those that the message has, but for its headers.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct PropertiesView {
            $(
                #[serde(rename = $text_name, default, skip_serializing_if = "Option::is_none")]
                pub $text: Option<String>,
            )*
            $(
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $number: Option<$kind>,
            )*
        }

        impl PropertiesView {
            pub const NAMES: &[&str] = &[$($text_name,)* $(stringify!($number),)*];

            /// Those that it has, by name.
            pub fn pairs(self) -> Vec<(&'static str, String)> {
                let values = [$(self.$text,)* $(self.$number.map(|number| number.to_string()),)*];
                let mut pairs = Vec::from_iter(Self::NAMES.iter().zip(values).filter_map(|(name, it)| Some((*name, it?))));
                pairs.sort();
                pairs
            }

            /// Writes `old` with the values of the object `new`. `None` if a property cannot hold its value.
            pub(crate) fn change(old: Properties, new: Json, out: &mut Vec<u8>) -> Option<()> {
                let value = |name| new.member(name).filter(|value| value.kind() != Kind::Null).map(Json::text);
                $(let $text = value($text_name);)*
                let changed = Properties {
                    $($text: match &$text {
                        // It need not be UTF-8.
                        Some(text) if old.$text.is_some_and(|old| lossy(old) == *text) => old.$text,
                        Some(text) => Some(short(text.as_bytes(), $text_name).ok()?),
                        None => None,
                    },)*
                    $($number: value(stringify!($number)).map(|text| text.parse()).transpose().ok()?,)*
                    headers: old.headers,
                };
                // A broker closes the channel over any other.
                let is_number = |text: &[u8]| !text.is_empty() && text.iter().all(u8::is_ascii_digit);
                let has_ttl = changed.expiration == old.expiration || changed.expiration.is_none_or(is_number);
                let is_known = new.entries().all(|entry| Self::NAMES.contains(&&*entry.name()));
                (has_ttl && is_known).then(|| changed.write(out))
            }

            pub fn of(properties: &Properties) -> Self {
                Self { $($text: properties.$text.map(lossy),)* $($number: properties.$number,)* }
            }

            fn with_headers<'a>(&'a self, headers: Option<Table<'a>>) -> Result<Properties<'a>, BadMessage> {
                Ok(Properties {
                    $($text: self.$text.as_ref().map(|text| short(text.as_bytes(), $text_name)).transpose()?,)*
                    $($number: self.$number,)*
                    headers,
                })
            }
        }
    };
}

properties! {
    texts: content_type = "content_type", content_encoding = "content_encoding", message_id = "message_id",
        correlation_id = "correlation_id", reply_to = "reply_to", expiration = "expiration", kind = "type",
        user_id = "user_id", app_id = "app_id", cluster_id = "cluster_id";
    numbers: delivery_mode: u8, priority: u8, timestamp: u64
}

impl From<&Message> for MessageView {
    fn from(message: &Message) -> Self {
        let (properties, headers) = readable(&message.properties);
        let is_exact = encoded(&properties, headers.as_ref()).is_ok_and(|bytes| bytes == message.properties);
        let body = as_text(&message.body);
        Self {
            exchange: lossy(&message.exchange),
            exchange_base64: base64_unless_text(&message.exchange),
            routing_key: lossy(&message.routing_key),
            routing_key_base64: base64_unless_text(&message.routing_key),
            properties,
            headers,
            properties_base64: (!is_exact).then(|| BASE64_STANDARD.encode(&message.properties)),
            body: body.map(Into::into),
            body_base64: body.is_none().then(|| BASE64_STANDARD.encode(&message.body)),
        }
    }
}

impl TryFrom<MessageView> for Message {
    type Error = BadMessage;

    fn try_from(view: MessageView) -> Result<Self, BadMessage> {
        let properties = match &view.properties_base64 {
            None => encoded(&view.properties, view.headers.as_ref())?,
            Some(exact) => {
                let bytes = decoded(exact, "properties_base64")?;
                // As JSON values, so that the order of members does not count.
                let shown = serde_json::to_value((&view.properties, &view.headers)).ok();
                if serde_json::to_value(readable(&bytes)).ok() != shown {
                    return Err(contradicts("properties", "`properties` or `headers`"));
                }
                bytes
            }
        };
        let body = match (view.body, view.body_base64) {
            (Some(text), None) => text.into_bytes(),
            (None, Some(binary)) => decoded(&binary, "body_base64")?,
            _ => return Err(BadMessage("a message needs either `body` or `body_base64`".into())),
        };
        Ok(Self {
            exchange: name(view.exchange, view.exchange_base64.as_deref(), "exchange")?,
            routing_key: name(view.routing_key, view.routing_key_base64.as_deref(), "routing_key")?,
            properties: properties.into(),
            body: body.into(),
        })
    }
}

/// The body that a request gives, as text or in Base64, if it gives one.
pub fn given_body(text: Option<&str>, base64: Option<&str>) -> Result<Option<Bytes>, Refusal> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(Refusal::Invalid("give body or body_base64, not both".into())),
        (None, Some(encoded)) => {
            let body = BASE64_STANDARD
                .decode(encoded)
                .map_err(|error| Refusal::Invalid(format!("invalid body_base64: {error}")))?;
            Ok(Some(body.into()))
        }
        (text, None) => Ok(text.map(|text| text.to_owned().into())),
    }
}

fn readable(encoded: &[u8]) -> (PropertiesView, Option<HeadersView>) {
    let properties = Properties::trusted(encoded);
    (PropertiesView::of(&properties), properties.headers.map(|headers| HeadersView::of(headers, 0)))
}

fn encoded(properties: &PropertiesView, headers: Option<&HeadersView>) -> Result<Vec<u8>, BadMessage> {
    let (mut entries, mut out) = (Vec::new(), Vec::new());
    if let Some(headers) = headers {
        headers.write(&mut entries).map_err(|problem| BadMessage(format!("header {problem}")))?;
    }
    properties.with_headers(headers.map(|_| Table::trusted(&entries)))?.write(&mut out);
    Ok(out)
}

/// An exchange or a routing key, out of its readable field and its exact one.
pub fn name(text: String, exact: Option<&str>, field: &str) -> Result<Bytes, BadMessage> {
    let bytes = match exact.map(|exact| decoded(exact, &format!("{field}_base64"))).transpose()? {
        Some(bytes) if lossy(&bytes) != text => return Err(contradicts(field, &format!("`{field}`"))),
        exact => exact.unwrap_or_else(|| text.into_bytes()),
    };
    short(&bytes, field)?;
    Ok(bytes.into())
}

pub fn base64_unless_text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).is_err().then(|| BASE64_STANDARD.encode(bytes))
}

fn contradicts(field: &str, changed: &str) -> BadMessage {
    BadMessage(format!("{changed} no longer agrees with `{field}_base64`; remove that field to keep the change"))
}

fn decoded(base64: &str, field: &str) -> Result<Vec<u8>, BadMessage> {
    BASE64_STANDARD.decode(base64).map_err(|error| BadMessage(format!("`{field}` is not Base64: {error}")))
}

fn short<'a>(bytes: &'a [u8], field: &str) -> Result<&'a [u8], BadMessage> {
    if bytes.len() <= 255 { Ok(bytes) } else { Err(BadMessage(format!("`{field}` may have at most 255 bytes"))) }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
