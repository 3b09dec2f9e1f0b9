//! How one message differs from another.

use askama::Template;
use askama::filters::HtmlSafe;
use restante_analysis::message::{DiffLine, Difference, differences};
use restante_desk::{Entry, Message};

use super::Visit;

#[derive(Template)]
#[template(path = "parts/diff.html")]
pub struct Diff {
    pub parts: Vec<Difference>,
}

impl HtmlSafe for Diff {}

impl Diff {
    /// Both are messages of the letter `entry`.
    pub fn between(old: &Message, new: &Message, entry: &Entry, visit: &Visit) -> Self {
        Self { parts: differences(old, new, &visit.desk.settings().decoding, entry.cause.queue.as_deref()) }
    }
}
