//! Durations and times as people type them, read alike by the configuration, the commands, both APIs and the pages.
//!
//! An error is advice: it shows how to write the value, and never repeats it.

mod durations;
mod fields;
mod times;

pub use durations::{duration, spelled};
pub use fields::{optional_text_field, optional_time_field, time_field};
use regex::Regex;
pub use times::{Time, since, since_at, time, time_at, with_zone};

/// In lower case, with single spaces, though it was pasted from a page that has others.
fn plain(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is a constant")
}
