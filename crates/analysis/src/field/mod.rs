//! The fields of a message: one JSON document, paths into it, conditions on them, and changes to them.

mod condition;
mod document;
mod link;
mod mend;
mod path;
mod splice;

pub use condition::{Condition, escape_pattern};
pub use document::{Document, Part, Source};
pub use link::{Link, LinkTemplate};
pub use mend::{Draft, Mend};
pub use path::{Path, Step, each_place, write_path};
