//! Zeroes the old copies of rows that SQLite leaves in its pages.
//!
//! With `secure_delete` SQLite zeroes a row that it deletes, and a page that it frees. But when it packs a page anew, it
//! leaves what was there in the page's *unallocated region*, between the cell pointers and the cells. A row that is
//! deleted later lives on in such a copy. Only a `VACUUM` of the whole file would remove it, so the region is zeroed
//! here, in the file. SQLite never reads it, so a crash in the middle does no harm.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::file::{at, beside_target, has_bytes};
use super::{PAGE_BYTES, Sqlite, lock, reserve, run};
use crate::error::Result;

const PAGE: u64 = PAGE_BYTES as u64;
static ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];
/// The pointer map gives the kind of each page in five bytes. Its own pages start at 2, each before those that it maps.
const MAP_STEP: u64 = PAGE / 5 + 1;
/// The kinds of a b-tree's root, and of its other pages.
const TREE_KINDS: [u8; 2] = [1, 5];

impl Sqlite {
    /// The pages that have something in their unallocated region. It takes no lock.
    pub fn pages_to_zero(&self) -> Result<Vec<u64>> {
        let mut header = [0; 56];
        self.file.read_exact_at(&mut header, 0).map_err(at(&self.path))?;
        // The file of an earlier release has no pointer map until it has been rewritten.
        let is_mapped = header[16..18] == PAGE_BYTES.to_be_bytes() && header[20] == 0 && header[52..] != [0; 4];
        let (mut pages, mut buffer) = (Vec::new(), ZEROS);
        for page in (3..=reserve::length(self.file) / PAGE).take_while(|_| is_mapped) {
            pages.extend(region_to_zero(self.file, page, &mut buffer).map_err(at(&self.path))?.map(|_| page));
        }
        Ok(pages)
    }

    /// Empties the log, and then zeroes those regions. Returns false if a reader is in the way.
    pub fn zero(&self, pages: &[u64]) -> Result<bool> {
        let (writer, mut is_done) = (lock(&self.writer), self.checkpointer.run("TRUNCATE"));
        self.reserve.as_ref().map(reserve::Reserve::fill);
        if !is_done || pages.is_empty() {
            return Ok(is_done);
        }
        // While the log is empty and locked, the file has every page as it is now, and no process can change one.
        run(&writer, "BEGIN IMMEDIATE", &mut |_| {
            is_done = !has_bytes(&beside_target(&self.path, "-wal"));
            if is_done { zero_regions(self.file, pages).map_err(at(&self.path)) } else { Ok(()) }
        })?;
        // Or the writer's cache would put the old bytes back.
        writer.execute_batch("PRAGMA shrink_memory")?;
        Ok(is_done)
    }
}

fn zero_regions(file: &File, pages: &[u64]) -> io::Result<()> {
    let mut buffer = ZEROS;
    for &page in pages {
        if let Some(region) = region_to_zero(file, page, &mut buffer)? {
            file.write_all_at(&ZEROS[region.clone()], (page - 1) * PAGE + region.start as u64)?;
        }
    }
    file.sync_data()
}

/// Pages count from 1.
fn region_to_zero(file: &File, page: u64, bytes: &mut [u8; PAGE as usize]) -> io::Result<Option<Range<usize>>> {
    let (map, mut kind) = ((page - 2) / MAP_STEP * MAP_STEP + 2, [0]);
    if page == map {
        return Ok(None);
    }
    file.read_at(&mut kind, (map - 1) * PAGE + 5 * (page - map - 1))?;
    if !TREE_KINDS.contains(&kind[0]) || file.read_at(bytes, (page - 1) * PAGE)? < bytes.len() {
        return Ok(None);
    }
    let header = match bytes[0] {
        2 | 5 => 12,
        10 | 13 => 8,
        _ => return Ok(None),
    };
    let number = |at: usize| usize::from(u16::from_be_bytes([bytes[at], bytes[at + 1]]));
    let (cells, content) = (number(3), number(5));
    let region = header + 2 * cells..content;
    // In a damaged page the region may cover cells, which a repair could still read.
    let is_unused = || (0..cells).all(|cell| number(header + 2 * cell) >= content);
    let is_stale = bytes.get(region.clone()).is_some_and(|found| found != &ZEROS[..found.len()]) && is_unused();
    Ok(is_stale.then_some(region))
}
