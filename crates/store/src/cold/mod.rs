//! The two workers for cold files.

mod reader;
mod writer;

pub use reader::{ColdReader, read_directory, read_entries};
pub use writer::ColdWriter;
