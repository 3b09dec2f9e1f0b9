//! The worker that reads cold files.

use crate::block::{self, Block};
use crate::disk::{OpenFile, Volume};
use crate::error::StoreError;
use crate::format::{Kind, PREAMBLE_BYTES};
use crate::io::{Completion, Done, ReadRequest};

pub struct ColdReader {
    pub(crate) volume: Volume,
}

impl ColdReader {
    pub fn execute(&mut self, request: ReadRequest) -> Completion {
        let file = self.volume.open_block(request.block);
        let records = file.and_then(|file| read_entries(&file, request.block, request.window));
        Completion(Done::Read(request, records))
    }

    /// Checks a file that the checkpoint names, and returns its size.
    pub(crate) fn inspect(&self, number: u64) -> Result<u64, StoreError> {
        let name = Kind::Cold.file_name(number);
        let file = self.volume.open(&name)?;
        Kind::Cold.check_preamble(&self.volume, &name, &file.read(0, PREAMBLE_BYTES)?)?;
        file.size()
    }
}

/// Returns whole, checked entries: all of the block, or at least one from where the window starts.
pub fn read_entries(file: &OpenFile, block: Block, window: Option<(u32, u32)>) -> Result<Vec<u8>, StoreError> {
    let (skipped, wanted) = window.unwrap_or((0, block.length));
    let (start, left) = (block.offset + u64::from(skipped), block.length.saturating_sub(skipped) as usize);
    let mut records = file.read(start, left.min(wanted as usize))?;
    if let Some(length) = block::first_length(&records).filter(|&length| length > records.len()) {
        records = file.read(start, left.min(length))?;
    }
    let intact = block::intact_length(&records);
    if intact == 0 || (window.is_none() && intact < records.len()) {
        return Err(file.damaged(start + intact as u64, "a message fails its checksum"));
    }
    records.truncate(intact);
    let readable = file.check.passing_length(&records);
    if readable < intact {
        return Err(file.damaged(start + readable as u64, "a message cannot be read"));
    }
    Ok(records)
}

/// Returns it checked, and without its checksum.
pub fn read_directory(file: &OpenFile, block: Block) -> Result<Vec<u8>, StoreError> {
    let start = block.offset + u64::from(block.length);
    let mut directory = file.read(start, block.directory as usize)?;
    let intact = directory.split_last_chunk().filter(|(listed, crc)| **crc == crc32fast::hash(listed).to_le_bytes());
    let length = intact.ok_or_else(|| file.damaged(start, "a directory fails its checksum"))?.0.len();
    directory.truncate(length);
    Ok(directory)
}
