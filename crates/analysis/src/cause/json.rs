//! Reading the start of a JSON object without paying for the rest.

use std::borrow::Cow;
use std::fmt;

use serde::Deserializer;
use serde::de::{MapAccess, Visitor};
use serde_json::value::RawValue;

/// The name of an object's first member, for a cheap look at a body.
pub fn first_name(json: &[u8]) -> Option<&[u8]> {
    let start = super::text::head(json, 64).trim_ascii_start();
    let name = start.strip_prefix(b"{")?.trim_ascii_start().strip_prefix(b"\"")?;
    name.split(|byte| *byte == b'"').next()
}

/// Calls `found` for each member up to the first fault, so `json` may be cut short.
pub fn members<'a>(json: &'a [u8], found: impl FnMut(&str, &'a RawValue)) {
    struct Members<F>(F);

    impl<'a, F: FnMut(&str, &'a RawValue)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<A: MapAccess<'a>>(mut self, mut object: A) -> Result<(), A::Error> {
            while let Some((name, value)) = object.next_entry::<Cow<str>, _>()? {
                self.0(&name, value);
            }
            Ok(())
        }
    }

    // What came before a fault has been handed over, and is all that there is to have.
    let _ = serde_json::Deserializer::from_slice(json).deserialize_map(Members(found));
}

pub fn string(value: &RawValue) -> Option<String> {
    serde_json::from_str(value.get()).ok()
}

/// The value that `path` leads to through nested objects.
pub fn at<'a>(json: &'a [u8], path: &[&str]) -> Option<&'a [u8]> {
    path.iter().try_fold(json, |object, wanted| {
        let mut found = None;
        members(object, |name, value| found = if name == *wanted { Some(value.get().as_bytes()) } else { found });
        found
    })
}

/// `json` with `new` in place of the number at `path`, and every other byte as it was. `None` unless that is above 0.
pub fn replace_number(json: &[u8], path: &[&str], new: &str) -> Option<Vec<u8>> {
    let old = at(json, path).filter(|old| matches!(old, [b'1'..=b'9', ..]))?;
    let start = old.as_ptr().addr() - json.as_ptr().addr();
    Some([&json[..start], new.as_bytes(), &json[start + old.len()..]].concat())
}
