//! The first hundred bytes of a ledger's file. SQLite reads nothing without them, and they are much the same in all.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::file::beside;
use super::{PAGE_BYTES, create_private};

const HEADER_BYTES: usize = 100;
const WRITE_VERSION_AT: u64 = 18;
const PAGE_COUNT_AT: usize = 28;
/// Zeros here say that the file does not vacuum itself. Any file can be read so.
const AUTO_VACUUM_AT: usize = 52;
const INCREMENTAL_VACUUM_AT: usize = 64;

/// By offset, as in <https://sqlite.org/fileformat.html#the_database_header>.
const CONSTANTS: [(usize, &[u8]); 5] = [
    (0, b"SQLite format 3\0"),
    (16, &PAGE_BYTES.to_be_bytes()),
    // It has a log, reserves no bytes in a page, and fills pages in the usual way.
    (18, &[2, 2, 0, 64, 32, 32]),
    // The schema's format.
    (44, &[0, 0, 0, 4]),
    // It is in UTF-8.
    (56, &[0, 0, 0, 1]),
];

/// SQLite reads such a file without complaint.
pub(super) fn forbids_writing(file: &File) -> bool {
    let mut version = [0];
    file.read_exact_at(&mut version, WRITE_VERSION_AT).is_ok() && version[0] > 2
}

/// If the header is not a ledger's, copies the file and its log with one that is. Says whether it did.
pub(super) fn copy_if_damaged(path: &Path, to: &Path) -> io::Result<bool> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        file => file?,
    };
    let pages = file.metadata()?.len().div_ceil(PAGE_BYTES.into()).max(1);
    let mut found = [0; HEADER_BYTES];
    file.read_at(&mut found, 0).ok();
    let mut header = found;
    for (offset, bytes) in CONSTANTS {
        header[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    let count = &mut header[PAGE_COUNT_AT..][..4];
    if *count < (pages as u32).to_be_bytes()[..] {
        count.copy_from_slice(&(pages as u32).to_be_bytes());
    }
    if header != found || found[INCREMENTAL_VACUUM_AT..][..4] != [0, 0, 0, 1] {
        header[AUTO_VACUUM_AT..][..4].fill(0);
        header[INCREMENTAL_VACUUM_AT..][..4].fill(0);
    }
    if header == found {
        return Ok(false);
    }

    create_private(to)?;
    let copy = File::options().write(true).open(to)?;
    for offset in (0..pages).map(|page| page * u64::from(PAGE_BYTES)) {
        // What the disk cannot read stays zeros.
        let mut page = [0; PAGE_BYTES as usize];
        file.read_at(&mut page, offset).ok();
        copy.write_all_at(&page, offset)?;
    }
    copy.write_all_at(&header, 0)?;
    if beside(path, "-wal").exists() {
        fs::copy(beside(path, "-wal"), beside(to, "-wal"))?;
    }
    Ok(true)
}
