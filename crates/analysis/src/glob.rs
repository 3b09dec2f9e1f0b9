//! Names with wildcards.

use std::fmt;

use wildmatch::WildMatch;

/// `*` stands for any text and `?` for one character. All else stands for itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob(String, WildMatch);

impl Glob {
    pub fn new(pattern: impl Into<String>) -> Self {
        let pattern = pattern.into();
        let compiled = WildMatch::new(&pattern);
        Self(pattern, compiled)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The one name that it matches, if it has no wildcard.
    pub fn literal(&self) -> Option<&str> {
        (!self.0.contains(['*', '?'])).then_some(&self.0)
    }

    pub fn matches(&self, name: &str) -> bool {
        self.1.matches(name)
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::Glob;

    #[test]
    fn wildcards_match_and_all_else_is_literal() {
        for (pattern, name, expected) in [
            ("orders", "orders", true),
            ("orders", "orders.dlq", false),
            ("*.dlq", "a.dlq.dlq", true),
            ("*.dlq", "a.dlq.x", false),
            ("a*b*c", "abbcbc", true),
            ("?", "ж", true),
            ("?", "", false),
            ("*", "", true),
            ("a.[b]", "a.[b]", true),
            ("a.b", "axb", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(name), expected, "{pattern} on {name}");
        }
    }
}
