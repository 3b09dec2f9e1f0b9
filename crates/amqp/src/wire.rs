//! The protocol's integers and strings.

use crate::table::MAX_DEPTH;

/// Why bytes are not valid AMQP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field runs past the end of its frame")]
    Truncated,
    #[error("bytes are left over after the last field")]
    TrailingBytes,
    #[error("unknown frame type {0}")]
    FrameType(u8),
    #[error("a frame ends with {0:#04x} and not 0xce")]
    FrameEnd(u8),
    #[error("a frame of {size} bytes is larger than frame_max, {max}")]
    FrameSize { size: u64, max: u32 },
    #[error("unknown method {0}.{1}")]
    Method(u16, u16),
    #[error("unknown field type {0:#04x} in a table")]
    FieldType(u8),
    #[error("tables and arrays are nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

/// Reads fields from the front of a slice.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        let (head, rest) = self.0.split_at_checked(count).ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(head)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u8()?;
        self.take(length.into())
    }

    #[inline]
    pub fn long(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.0.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }
}

/// Appends fields to a buffer.
pub trait Put {
    fn put_u16(&mut self, value: u16);
    fn put_u32(&mut self, value: u32);
    fn put_u64(&mut self, value: u64);
    /// Cuts `text` at 255 bytes, the most that a short string holds.
    fn put_short(&mut self, text: &[u8]);
    fn put_long(&mut self, text: &[u8]);
    /// Writes what `fill` appends, behind its length in four bytes.
    fn put_sized(&mut self, fill: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    #[inline(always)]
    fn put_u16(&mut self, value: u16) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline(always)]
    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline(always)]
    fn put_u64(&mut self, value: u64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline(always)]
    fn put_short(&mut self, text: &[u8]) {
        let length = text.len().min(255);
        self.push(length as u8);
        if length > 0 {
            self.extend_from_slice(&text[..length]);
        }
    }

    #[inline(always)]
    fn put_long(&mut self, text: &[u8]) {
        self.put_u32(text.len() as u32);
        self.extend_from_slice(text);
    }

    #[inline(always)]
    fn put_sized(&mut self, fill: impl FnOnce(&mut Self)) {
        let at = self.len();
        self.put_u32(0);
        fill(self);
        let length = (self.len() - at - 4) as u32;
        self[at..at + 4].copy_from_slice(&length.to_be_bytes());
    }
}
