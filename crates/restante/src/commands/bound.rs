//! The value of `--since` and `--older-than`: a duration or a time.

use std::time::Duration;

use restante_input::spelling::{self, Time};

use crate::terminal::text;

#[derive(Clone)]
pub enum Bound {
    /// It is counted back by the desk's clock. With it, how it was typed.
    Age(Duration, String),
    /// It is read in the zone of whoever typed it.
    At(Time),
}

impl Bound {
    pub fn parse(text: &str) -> Result<Self, String> {
        spelling::duration(text).map(|age| Self::Age(age, text.into())).or_else(|_| spelling::since(text).map(Self::At))
    }

    /// For the API. Says how a time without a zone was understood.
    pub fn spell(&self, flag: &str) -> String {
        match self {
            Self::Age(_, typed) => typed.clone(),
            Self::At(time) => text::echoed(flag, time).to_string(),
        }
    }

    /// To follow "older than".
    pub fn describe(&self) -> String {
        match self {
            Self::Age(age, _) => text::duration(*age),
            Self::At(time) => text::time(time.at),
        }
    }
}
