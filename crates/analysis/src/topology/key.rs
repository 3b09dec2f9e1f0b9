//! A routing key, or a set of them.

use std::sync::Arc;

/// Stands for a word that no binding names.
const OTHER_WORD: &str = "\u{1}";
/// How many words a `#` stands for, in turn, in the examples of a pattern.
const EXAMPLE_LENGTHS: [usize; 4] = [1, 2, 3, 0];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Exact(Arc<str>),
    /// Every key that this topic pattern matches. It has a wildcard.
    Pattern(Arc<str>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Word<'a> {
    Literal(&'a str),
    One,
    Many,
}

impl Key {
    pub fn exact(key: &str) -> Self {
        Self::Exact(key.into())
    }

    pub fn any() -> Self {
        Self::Pattern("#".into())
    }

    pub fn topic(pattern: &str) -> Self {
        let has_wildcard = pattern.split('.').any(|word| word == "*" || word == "#");
        if has_wildcard { Self::Pattern(pattern.into()) } else { Self::exact(pattern) }
    }

    pub fn as_str(&self) -> &str {
        let (Self::Exact(text) | Self::Pattern(text)) = self;
        text
    }

    pub fn is_exact(&self) -> bool {
        matches!(self, Self::Exact(_))
    }

    /// The empty key has no words, but either side of a dot is a word even when it is empty.
    pub(super) fn words(&self) -> impl Iterator<Item = Word<'_>> {
        let text = self.as_str();
        text.split('.').skip(text.is_empty().into()).map(move |word| match (self, word) {
            (Self::Pattern(_), "*") => Word::One,
            (Self::Pattern(_), "#") => Word::Many,
            _ => Word::Literal(word),
        })
    }

    /// Keys of the set that only wildcards can match. Bindings that take all of them are held to take the whole set.
    pub(super) fn examples(&self) -> Vec<Self> {
        let lengths = if self.words().any(|word| word == Word::Many) { EXAMPLE_LENGTHS.len() } else { 1 };
        let example = |&length: &usize| {
            let words = self.words().flat_map(|word| match word {
                Word::Literal(word) => std::iter::repeat_n(word, 1),
                Word::One => std::iter::repeat_n(OTHER_WORD, 1),
                Word::Many => std::iter::repeat_n(OTHER_WORD, length),
            });
            Self::exact(&words.collect::<Vec<_>>().join("."))
        };
        EXAMPLE_LENGTHS[..lengths].iter().map(example).collect()
    }
}
