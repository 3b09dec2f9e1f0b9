//! A configuration that cannot be used.

use std::fmt::Display;

/// All that is wrong with a configuration, ready to print.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("\n\n"))]
pub struct Problems(pub(super) Vec<String>);

impl Problems {
    pub fn one(problem: impl Display) -> Self {
        Self(vec![format!("error: {problem}")])
    }

    /// Reads a flag that may hold a password, which the command line's own parser would repeat in its error.
    pub fn in_flag<T>(
        flag: &str,
        text: Option<&str>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Self> {
        text.map(parse).transpose().map_err(|advice| Self::one(format!("invalid value for {flag}: {advice}")))
    }
}
