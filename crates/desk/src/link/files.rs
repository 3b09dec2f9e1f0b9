//! The files of a broker that runs in this process, for a backup.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct ListedFile {
    pub path: String,
    pub bytes: u64,
}

pub type Readers = Box<dyn Iterator<Item = io::Result<Box<dyn Read + Send>>> + Send>;

/// Files, and a reader for each in turn.
pub struct Files(pub Vec<ListedFile>, pub Readers);

/// A broker's files at a moment that has been fixed. Calling it blocks.
pub type Cut = Box<dyn FnOnce() -> io::Result<Files> + Send>;
