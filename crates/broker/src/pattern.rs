//! The patterns of permissions and policies.

use std::cell::RefCell;

use foldhash::HashMap;
use restante_amqp::pattern::Expression;

use crate::config::limits;
use crate::error::{Error, refusal};
use crate::name::{Name, Shown};

const REMEMBERED_NAMES: usize = 256;

pub struct Pattern {
    pub source: String,
    /// `None` matches every name.
    regex: Option<Expression>,
    /// A publisher asks about the same few names for every message.
    answers: RefCell<HashMap<Name, bool>>,
}

impl Pattern {
    pub fn everything() -> Self {
        Self { source: ".*".into(), regex: None, answers: RefCell::default() }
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
            _ => Some(Expression::new(expression).map_err(invalid)?),
        };
        Ok(Self { source: source.into(), regex, answers: RefCell::default() })
    }

    /// Whether the pattern is found anywhere in `name`.
    pub fn search(&self, name: &[u8]) -> bool {
        self.regex.as_ref().is_none_or(|regex| regex.is_found_in(&String::from_utf8_lossy(name)))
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
