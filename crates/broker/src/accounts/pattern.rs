//! Perl-style regular expressions over names.

use std::cell::RefCell;

use fancy_regex::{Regex, RegexBuilder};
use foldhash::HashMap;

use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};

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

    /// The expression that matches just this text.
    pub fn literal(text: &str) -> String {
        fancy_regex::escape(text).into()
    }

    /// `expression` is what is matched, and `source` what the user wrote.
    pub fn new(source: &str, expression: &str) -> Result<Self, Error> {
        let invalid = |why: String| {
            refusal!(PreconditionFailed, "invalid pattern '{}': {}", Shown(source.as_bytes()), Shown(why.as_bytes()))
        };
        if source.len() > limits::PATTERN_BYTES {
            return Err(invalid(format!("it is longer than {} bytes", limits::PATTERN_BYTES)));
        }
        let regex = match expression {
            ".*" => None,
            _ => {
                let mut builder = RegexBuilder::new(&from_perl(expression));
                builder.backtrack_limit(BACKTRACK_LIMIT).delegate_size_limit(COMPILED_BYTES);
                Some(builder.build().map_err(|error| invalid(error.to_string()))?)
            }
        };
        Ok(Self { source: source.into(), regex, answers: RefCell::default() })
    }

    /// Whether the pattern is found anywhere in `name`.
    pub fn search(&self, name: &[u8]) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_match(String::from_utf8_lossy(name).as_ref()).unwrap_or(false))
    }

    /// Like [`Self::search`], and remembers the answer.
    #[inline]
    pub fn matches(&self, name: &[u8]) -> bool {
        if self.regex.is_none() {
            return true;
        }
        let mut answers = self.answers.borrow_mut();
        if let Some(&answer) = answers.get(name) {
            return answer;
        }
        if answers.len() >= REMEMBERED_NAMES {
            answers.clear();
        }
        let answer = self.search(name);
        answers.insert(name.into(), answer);
        answer
    }
}

/// Spells out `\w`, `\d` and `\s` as ASCII, which they are on RabbitMQ. Over all of Unicode, `\w{32}` would exceed
/// [`COMPILED_BYTES`]. It also makes a hyphen beside one, as in `[\w-.]`, stand for itself, and escapes what
/// is between `\Q` and `\E`.
fn from_perl(expression: &str) -> String {
    let (mut out, mut characters) = (String::new(), expression.chars());
    let mut follows_hyphen = false;
    while let Some(character) = characters.next() {
        let escaped = if character == '\\' { characters.next() } else { None };
        let class = match escaped {
            Some('Q') => {
                let (quoted, rest) = characters.as_str().split_once(r"\E").unwrap_or((characters.as_str(), ""));
                out.push_str(&Pattern::literal(quoted));
                (characters, follows_hyphen) = (rest.chars(), false);
                continue;
            }
            Some('w') => Some("[0-9A-Za-z_]"),
            Some('W') => Some("[^0-9A-Za-z_]"),
            Some('d') => Some("[0-9]"),
            Some('D') => Some("[^0-9]"),
            Some('s') => Some(r"[\t-\r ]"),
            Some('S') => Some(r"[^\t-\r ]"),
            _ => None,
        };
        match class {
            Some(class) => {
                if follows_hyphen {
                    out.insert(out.len() - 1, '\\');
                }
                out.push_str(class);
            }
            None => out.extend([character].into_iter().chain(escaped)),
        }
        follows_hyphen = character == '-';
    }
    out
}
