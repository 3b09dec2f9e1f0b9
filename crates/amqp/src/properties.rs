//! The properties of a message.

use crate::table::Table;
use crate::wire::{DecodeError, Put, Reader};

/// The `delivery_mode` of a message that must survive a restart.
pub const PERSISTENT: u8 = 2;
const HEADERS_FLAG: u16 = 0x2000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Table<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

impl<'a> Properties<'a> {
    /// Reads the flags and the fields, and checks the headers in depth.
    #[inline(always)]
    pub fn parse(encoded: &'a [u8]) -> Result<Self, DecodeError> {
        let properties = Self::read(encoded)?;
        if let Some(headers) = properties.headers {
            Table::parse(headers.as_bytes())?;
        }
        Ok(properties)
    }

    /// For bytes that have passed [`Self::parse`] before. Others give no properties.
    #[inline]
    pub fn trusted(encoded: &'a [u8]) -> Self {
        Self::read(encoded).unwrap_or_default()
    }

    #[inline(always)]
    fn read(encoded: &'a [u8]) -> Result<Self, DecodeError> {
        let mut fields = Reader(encoded);
        let flags = fields.u16()?;
        macro_rules! field {
            ($bit:literal, $read:ident) => {
                if flags & 1 << $bit == 0 { None } else { Some(fields.$read()?) }
            };
        }
        let properties = Self {
            content_type: field!(15, short),
            content_encoding: field!(14, short),
            headers: field!(13, long).map(Table::trusted),
            delivery_mode: field!(12, u8),
            priority: field!(11, u8),
            correlation_id: field!(10, short),
            reply_to: field!(9, short),
            expiration: field!(8, short),
            message_id: field!(7, short),
            timestamp: field!(6, u64),
            kind: field!(5, short),
            user_id: field!(4, short),
            app_id: field!(3, short),
            cluster_id: field!(2, short),
        };
        fields.finish()?;
        Ok(properties)
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let headers = self.headers.map(|table| move |out: &mut Vec<u8>| out.extend_from_slice(table.as_bytes()));
        self.write_fields(out, headers);
    }

    /// Like [`Self::write`], with the entries that `headers` appends in place of `self.headers`.
    #[inline]
    pub fn write_with_headers(&self, out: &mut Vec<u8>, headers: impl FnOnce(&mut Vec<u8>)) {
        self.write_fields(out, Some(headers));
    }

    #[inline]
    fn write_fields(&self, out: &mut Vec<u8>, headers: Option<impl FnOnce(&mut Vec<u8>)>) {
        let (flags_at, mut flags) = (out.len(), 0u16);
        out.put_u16(0);
        macro_rules! field {
            ($bit:literal, $name:ident, $write:ident) => {
                if let Some(value) = self.$name {
                    flags |= 1 << $bit;
                    out.$write(value);
                }
            };
        }
        field!(15, content_type, put_short);
        field!(14, content_encoding, put_short);
        if let Some(headers) = headers {
            flags |= HEADERS_FLAG;
            out.put_sized(headers);
        }
        field!(12, delivery_mode, push);
        field!(11, priority, push);
        field!(10, correlation_id, put_short);
        field!(9, reply_to, put_short);
        field!(8, expiration, put_short);
        field!(7, message_id, put_short);
        field!(6, timestamp, put_u64);
        field!(5, kind, put_short);
        field!(4, user_id, put_short);
        field!(3, app_id, put_short);
        field!(2, cluster_id, put_short);
        out[flags_at..flags_at + 2].copy_from_slice(&flags.to_be_bytes());
    }
}
