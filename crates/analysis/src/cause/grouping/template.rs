//! What a group has learned, in a form that can be held against one more letter.

use serde::{Deserialize, Serialize};

use super::{Signature, tokens};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    /// The innermost frame.
    place: String,
    /// The message, with `*` for what varies.
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Part {
    Token(String),
    /// At most this many tokens.
    Varying(usize),
}

impl Template {
    pub(super) fn new(place: &str, text: &str, parts: Vec<Part>) -> Self {
        Self { place: place.into(), text: text.into(), parts }
    }

    /// `signature` with `*` for what varies, by the first of `templates` that it fits.
    pub fn generalise(templates: &[Self], signature: &str) -> Option<String> {
        let signature = Signature::read(signature);
        let keys: Vec<_> = tokens::read(signature.message).iter().map(|token| token.key).collect();
        let fitting = templates.iter().find(|template| template.place == signature.place() && template.fits(&keys))?;
        Some(Signature { message: &fitting.text, ..signature }.write())
    }

    /// A varying part ends at the first place where the tokens after it follow, so nothing is tried twice.
    fn fits(&self, mut keys: &[&str]) -> bool {
        let is = |part: &Part, key: &&str| matches!(part, Part::Token(token) if token == key);
        let mut runs = self.parts.chunk_by(|_, next| matches!(next, Part::Token(_))).peekable();
        while let Some(run) = runs.next() {
            let (most, fixed) = if let [Part::Varying(most), fixed @ ..] = run { (*most, fixed) } else { (0, run) };
            let follows = |rest: &&[&str]| {
                let has_length =
                    if runs.peek().is_some() { rest.len() >= fixed.len() } else { rest.len() == fixed.len() };
                has_length && fixed.iter().zip(*rest).all(|(part, key)| is(part, key))
            };
            let Some(rest) = (0..=most).map_while(|skipped| keys.get(skipped..)).find(follows) else { return false };
            keys = &rest[fixed.len()..];
        }
        keys.is_empty()
    }
}
