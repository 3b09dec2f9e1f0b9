//! Reading a segment's batches, at a start or for a repair.

use super::{BATCH_HEADER_BYTES, PAGE, SEGMENT_HEADER_BYTES, SegmentId};
use crate::codec::{Decoder, Malformed};
use crate::disk::{OpenFile, Volume};
use crate::error::StoreError;
use crate::format::Kind;

pub struct SegmentReader {
    id: SegmentId,
    pub file: OpenFile,
    pub size: u64,
    /// Where the segment before this one ended, when this one was started.
    pub previous_end: u64,
    /// Where the next batch starts.
    pub offset: u64,
    /// Whether a batch was begun there, and is not whole.
    pub is_torn: bool,
}

impl SegmentReader {
    pub fn open(volume: &Volume, id: SegmentId) -> Result<Self, StoreError> {
        let name = Kind::Journal.file_name(id.number);
        let file = volume.open(&name)?;
        let header = file.read(0, SEGMENT_HEADER_BYTES)?;
        let mut fields = Decoder(Kind::Journal.check_preamble(volume, &name, &header)?);
        let previous_end = fields.array::<16>().and_then(|_| fields.array()).map(u64::from_le_bytes);
        match previous_end {
            Ok(previous_end) if header == id.header(previous_end) => {
                Ok(Self { id, size: file.size()?, file, previous_end, offset: PAGE as u64, is_torn: false })
            }
            Ok(_) | Err(Malformed) => Err(file.damaged(0, "its header is wrong, or is that of another store")),
        }
    }

    /// For a segment whose header is damaged. Each batch still proves where it belongs.
    pub fn without_header(file: OpenFile, id: SegmentId) -> Result<Self, StoreError> {
        Ok(Self { id, size: file.size()?, file, previous_end: 0, offset: PAGE as u64, is_torn: false })
    }

    /// The next batch's records, or `None` at the first place that holds no whole batch.
    pub fn next_batch(&mut self) -> Result<Option<Vec<u8>>, StoreError> {
        let start = self.offset + BATCH_HEADER_BYTES as u64;
        if start > self.size {
            return Ok(None);
        }
        let header = self.file.read(self.offset, BATCH_HEADER_BYTES)?;
        let Some((length, crc)) = self.id.parse_batch_header(self.offset, &header) else { return Ok(None) };
        let end = start + u64::from(length);
        let records = if end <= self.size { self.file.read(start, length as usize)? } else { Vec::new() };
        if records.is_empty() || crc32fast::hash(&records) != crc {
            self.is_torn = true;
            return Ok(None);
        }
        self.offset = end.next_multiple_of(PAGE as u64);
        Ok(Some(records))
    }

    /// Whether a batch was begun after the one at `offset`. If so, that one had been synced: it is not a torn tail.
    pub fn has_later_batch(&self) -> Result<bool, StoreError> {
        const STEP: usize = 256 * PAGE;
        for start in (self.offset + PAGE as u64..self.size).step_by(STEP) {
            let bytes = self.file.read(start, STEP.min((self.size - start) as usize))?;
            let mut pages = (start..).step_by(PAGE).zip(bytes.chunks(PAGE));
            if pages.any(|(offset, page)| self.id.parse_batch_header(offset, page).is_some()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
