//! Perl-style regular expressions over names.

use std::cell::RefCell;

use fancy_regex::{Regex, RegexBuilder};
use foldhash::HashMap;

use crate::name::Name;

/// A pattern that needs more steps than this for one name does not match it.
const BACKTRACK_LIMIT: usize = 100_000;
const COMPILED_BYTES: usize = 1 << 20;
const REMEMBERED_NAMES: usize = 256;

pub struct Pattern {
    pub source: String,
    /// `None` matches every name.
    regex: Option<Regex>,
    /// A publisher asks about the same few names for every message.
    answers: RefCell<HashMap<Name, bool>>,
}

impl Pattern {
    pub fn everything() -> Self {
        Self { source: ".*".into(), regex: None, answers: RefCell::default() }
    }

    /// `expression` is what is matched, and `source` what the user wrote.
    pub fn new(source: &str, expression: &str) -> Result<Self, String> {
        let regex = match expression {
            ".*" => None,
            _ => {
                let mut builder = RegexBuilder::new(expression);
                builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_BYTES);
                Some(builder.build().map_err(|error| error.to_string())?)
            }
        };
        Ok(Self { source: source.into(), regex, answers: RefCell::default() })
    }

    /// Whether the pattern is found anywhere in `name`.
    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        let Some(regex) = &self.regex else { return true };
        let mut answers = self.answers.borrow_mut();
        if let Some(&answer) = answers.get(name) {
            return answer;
        }
        if answers.len() >= REMEMBERED_NAMES {
            answers.clear();
        }
        let answer = regex.is_match(String::from_utf8_lossy(name).as_ref()).unwrap_or(false);
        answers.insert(name.into(), answer);
        answer
    }
}
