//! JSON that is read in place, as text.
//!
//! A tree of `serde_json::Value` would round large integers, turn `1.10` into `1.1` and sort the keys.

use std::borrow::Cow;
use std::fmt::Write;

use serde_json::value::RawValue;

/// The deepest nesting of a body that is decoded.
pub const MAX_DEPTH: usize = 100;

/// One value, with no white space around it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Json<'a>(&'a str);

crate::words! {
    Kind {
        Null = "null",
        Boolean = "boolean",
        Number = "number",
        Text = "string",
        Array = "array",
        Object = "object",
    }
}

/// A member of an object, or an item of an array.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: Option<Json<'a>>,
    pub value: Json<'a>,
}

impl<'a> Json<'a> {
    /// The error quotes nothing of the text.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let raw: &RawValue = serde_json::from_slice(bytes).map_err(|error| format!("it is not valid JSON: {error}"))?;
        let json = Self(raw.get());
        let may_be_deep = memchr::memchr2_iter(b'[', b'{', bytes).nth(MAX_DEPTH).is_some();
        if may_be_deep && extent(json.0).1 > MAX_DEPTH { Err(too_deep()) } else { Ok(json) }
    }

    /// For text that is known to be JSON, or the start of it. Other text gives nonsense, but no panic.
    pub fn trusted(text: &'a str) -> Self {
        Self(text)
    }

    pub fn raw(self) -> &'a str {
        self.0
    }

    pub fn kind(self) -> Kind {
        match self.0.as_bytes().first() {
            Some(b'{') => Kind::Object,
            Some(b'[') => Kind::Array,
            Some(b'"') => Kind::Text,
            Some(b't' | b'f') => Kind::Boolean,
            Some(b'n') | None => Kind::Null,
            Some(_) => Kind::Number,
        }
    }

    /// Also that of a string which holds only a number.
    pub fn number(self) -> Option<f64> {
        self.0.trim_matches('"').parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub fn is_container(self) -> bool {
        matches!(self.kind(), Kind::Array | Kind::Object)
    }

    /// What a pattern is held against: a string without its quotes and escapes, and anything else as compact JSON.
    pub fn text(self) -> Cow<'a, str> {
        if self.kind() != Kind::Text {
            return self.compact();
        }
        let inner = self.0[1..].strip_suffix('"').unwrap_or_default();
        // Half of a surrogate pair cannot be unescaped, and stays as it is written.
        let unescaped = inner.contains('\\').then(|| serde_json::from_str::<String>(self.0).ok()).flatten();
        unescaped.map_or(inner.into(), Cow::Owned)
    }

    /// With no white space between its tokens.
    pub fn compact(self) -> Cow<'a, str> {
        if !self.is_container() {
            return self.0.into();
        }
        let (mut out, mut rest) = (String::with_capacity(self.0.len()), self.0);
        while let Some(quote) = rest.find('"') {
            let end = quote + string_length(&rest[quote..]);
            out.extend(rest[..quote].split_ascii_whitespace().chain([&rest[quote..end]]));
            rest = &rest[end..];
        }
        out.extend(rest.split_ascii_whitespace());
        out.into()
    }

    /// In their order. A value that is neither an object nor an array has none.
    pub fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let (is_object, mut rest) = (self.kind() == Kind::Object, if self.is_container() { &self.0[1..] } else { "" });
        let mut next = move || {
            let start = rest.bytes().position(|byte| !matches!(byte, b',' | b':') && !byte.is_ascii_whitespace())?;
            let value;
            (value, rest) = rest[start..].split_at(extent(&rest[start..]).0);
            (!value.is_empty()).then_some(Self(value))
        };
        std::iter::from_fn(move || Some(Entry { key: if is_object { Some(next()?) } else { None }, value: next()? }))
    }

    pub fn member(self, name: &str) -> Option<Self> {
        self.entries().find(|entry| entry.is_named(name)).map(|entry| entry.value)
    }

    /// Where it begins in the text that it was read from.
    pub fn offset_in(self, whole: &str) -> usize {
        self.0.as_ptr().addr() - whole.as_ptr().addr()
    }
}

impl<'a> Entry<'a> {
    /// Empty for an item.
    pub fn name(self) -> Cow<'a, str> {
        self.key.map(Json::text).unwrap_or_default()
    }

    pub fn is_named(self, name: &str) -> bool {
        self.key.is_some_and(|key| key.0.len() >= name.len() + 2 && key.text() == name)
    }
}

pub(crate) fn too_deep() -> String {
    format!("it nests more than {MAX_DEPTH} deep")
}

/// The length of the value that the text starts with, and how deep it nests.
fn extent(text: &str) -> (usize, usize) {
    let bytes = text.as_bytes();
    match bytes.first() {
        Some(b'"') => return (string_length(text), 0),
        Some(b'{' | b'[') => {}
        _ => {
            let end = bytes.iter().position(|byte| matches!(byte, b',' | b']' | b'}') || byte.is_ascii_whitespace());
            return (end.unwrap_or(bytes.len()), 0);
        }
    }
    let (mut at, mut depth, mut deepest) = (0, 0, 0);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => at += string_length(&text[at..]) - 1,
            b'{' | b'[' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b'}' | b']' if depth == 1 => return (at + 1, deepest),
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    (bytes.len(), deepest)
}

/// Of the string that the text starts with, with its quotes.
pub(crate) fn string_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => return at + 1,
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
    bytes.len()
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

/// JSON has no number for NaN and the infinities, so they become strings.
pub(crate) fn float<F: Copy + Into<f64> + std::fmt::Debug>(number: F) -> String {
    if number.into().is_finite() { format!("{number:?}") } else { format!("\"{number:?}\"") }
}

/// Of names, and values that are JSON already.
pub(crate) fn object<N: AsRef<str>, V: AsRef<str>>(members: impl IntoIterator<Item = (N, V)>) -> String {
    let mut out = String::from("{");
    for (name, value) in members {
        _ = write!(out, "{}{}:{}", if out.len() > 1 { "," } else { "" }, quoted(name.as_ref()), value.as_ref());
    }
    out + "}"
}
