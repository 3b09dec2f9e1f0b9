//! Small text files, as editors on any system save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const LIMIT_BYTES: u64 = 1 << 20;

/// UTF-8, or UTF-16 with a byte order mark.
pub fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    if File::open(path)?.take(LIMIT_BYTES + 1).read_to_end(&mut bytes)? as u64 > LIMIT_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", LIMIT_BYTES >> 20)));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        let line = text.split(['\0', char::REPLACEMENT_CHARACTER]).next().unwrap_or_default().split('\n').count();
        return Err(io::Error::other(format!("line {line} is not UTF-8 text; save the file as UTF-8")));
    }
    Ok(text.into_owned())
}
