//! A configuration that cannot be used.

use std::fmt::Display;

/// How many problems fit in one line.
const IN_A_LINE: usize = 3;

/// All that is wrong with a configuration, ready to print.
#[derive(Debug, thiserror::Error)]
#[error("{}", Vec::from_iter(.0.iter().map(|problem| problem.full.as_str())).join("\n\n"))]
pub struct Problems(pub(super) Vec<Problem>);

#[derive(Debug)]
pub struct Problem {
    /// For a terminal, with the line of the file.
    pub full: String,
    pub brief: String,
}

impl Problem {
    pub fn new(problem: impl Display) -> Self {
        Self { full: format!("error: {problem}"), brief: problem.to_string() }
    }
}

impl Problems {
    pub fn one(problem: impl Display) -> Self {
        Self(vec![Problem::new(problem)])
    }

    /// For the log and the pages.
    pub fn in_one_line(&self) -> String {
        let shown = self.0.iter().take(IN_A_LINE).map(|problem| problem.brief.clone());
        let more = (self.0.len() > IN_A_LINE).then(|| "`restante config check` lists the rest".into());
        Vec::from_iter(shown.chain(more)).join("; ")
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
