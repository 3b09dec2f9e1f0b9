//! A decoded body, as the API gives it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::as_text;
use crate::body::Body;

/// With neither `body` nor `body_base64`, the stored bytes are all that there is to read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct DecodedView {
    /// How the message says that it is stored, such as `gzip, Protobuf shop.Order`.
    pub encoding: Option<String>,
    /// Why it could not be decoded.
    pub problem: Option<String>,
    /// Whether `body` is JSON that was made from a binary format.
    #[serde(rename = "converted")]
    pub is_converted: bool,
    /// Unpacked, and as JSON if it is stored in a binary format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// If that is not text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

impl DecodedView {
    /// `None` if the body is stored as people read it. It has at most `limit` bytes of the body.
    pub fn of(body: &Body, limit: usize) -> Option<Self> {
        let (encoding, problem) = (body.encoding(), body.problem().map(String::from));
        let readable = Some(body.readable()).filter(|_| body.is_decoded());
        let text = readable.and_then(as_text).map(|text| text[..text.floor_char_boundary(limit)].to_owned());
        let binary = readable.filter(|_| text.is_none()).map(|bytes| &bytes[..bytes.len().min(limit)]);
        let body_base64 = binary.map(|bytes| BASE64_STANDARD.encode(bytes));
        (encoding.is_some() || problem.is_some()).then_some(Self {
            encoding,
            problem,
            is_converted: body.is_converted(),
            body: text,
            body_base64,
        })
    }

    /// The body as people read it.
    pub fn readable(view: Option<&Self>, stored: &[u8]) -> Vec<u8> {
        let text = view.and_then(|view| view.body.clone()).map(String::into_bytes);
        text.or_else(|| BASE64_STANDARD.decode(view?.body_base64.as_ref()?).ok()).unwrap_or_else(|| stored.into())
    }

    /// A sentence for above the body.
    pub fn note(&self) -> String {
        match (&self.problem, &self.encoding) {
            (Some(problem), _) => format!("The body is not decoded, because {problem}."),
            (None, encoding) => format!("Decoded from {}.", encoding.as_deref().unwrap_or_default()),
        }
    }
}
