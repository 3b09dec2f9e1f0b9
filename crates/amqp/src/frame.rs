//! Frames, and the content header and body that follow a method.

use crate::wire::{DecodeError, Put, Reader};

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\x00\x00\x09\x01";
/// The bytes of a frame that are not its payload.
pub const OVERHEAD: usize = 8;
/// The class of every content header.
pub const BASIC_CLASS: u16 = 60;
const BASIC_PUBLISH: [u8; 4] = [0, 60, 0, 40];
const END: u8 = 0xce;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: Kind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the front of `input`, or `None` until all of it is there.
    /// A payload above `max` bytes is refused as soon as its size is known.
    #[inline]
    pub fn parse(input: &'a [u8], max: u32) -> Result<Option<Self>, DecodeError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => Kind::Method,
            2 => Kind::Header,
            3 => Kind::Body,
            8 => Kind::Heartbeat,
            other => return Err(DecodeError::FrameType(other)),
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]);
        if size > max {
            return Err(DecodeError::FrameSize { size: u64::from(size) + OVERHEAD as u64, max });
        }
        match rest.get(size as usize) {
            None => Ok(None),
            Some(&END) => {
                Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload: &rest[..size as usize] }))
            }
            Some(&other) => Err(DecodeError::FrameEnd(other)),
        }
    }

    /// The frame's size on the wire.
    #[inline]
    pub fn size(&self) -> usize {
        self.payload.len() + OVERHEAD
    }
}

/// The payload of a header frame. `properties` is not checked yet: see [`crate::Properties::parse`].
#[derive(Clone, Copy, Debug)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut fields = Reader(payload);
        let (class, _weight, body_size) = (fields.u16()?, fields.u16()?, fields.u64()?);
        Ok(Self { class, body_size, properties: fields.0 })
    }
}

/// The three frames of a `basic.publish` whose body is one frame.
pub struct WholePublish<'a> {
    /// The method's payload, which is the same for the same exchange, key and flags.
    pub method: &'a [u8],
    pub exchange: &'a [u8],
    pub key: &'a [u8],
    pub mandatory: bool,
    /// Not checked yet, as in [`ContentHeader`].
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// On the wire.
    pub size: usize,
}

impl<'a> WholePublish<'a> {
    /// The one at the front of `input`, if all of it is there, on `channel`, well-formed and not `immediate`.
    #[inline(always)]
    pub fn parse(input: &'a [u8], channel: u16, max: u32) -> Option<Self> {
        let mut rest = Reader(input);
        let method = payload_of(Kind::Method, channel, max, &mut rest)?;
        let mut fields = Reader(method.strip_prefix(&BASIC_PUBLISH)?);
        let (_reserved, exchange, key) = (fields.u16().ok()?, fields.short().ok()?, fields.short().ok()?);
        let &[flags @ (0 | 1)] = fields.0 else { return None };
        let header = ContentHeader::parse(payload_of(Kind::Header, channel, max, &mut rest)?).ok()?;
        let body = payload_of(Kind::Body, channel, max, &mut rest).filter(|body| !body.is_empty())?;
        let (properties, size) = (header.properties, input.len() - rest.0.len());
        (header.class == BASIC_CLASS && header.body_size == body.len() as u64).then_some(Self {
            method,
            exchange,
            key,
            mandatory: flags == 1,
            properties,
            body,
            size,
        })
    }
}

#[inline(always)]
fn payload_of<'a>(kind: Kind, channel: u16, max: u32, from: &mut Reader<'a>) -> Option<&'a [u8]> {
    let (&[found, c0, c1, s0, s1, s2, s3], rest) = from.0.split_first_chunk()?;
    let size = u32::from_be_bytes([s0, s1, s2, s3]);
    let (payload, [END, rest @ ..]) = rest.split_at_checked(size as usize)? else { return None };
    from.0 = rest;
    (found == kind as u8 && u16::from_be_bytes([c0, c1]) == channel && size <= max).then_some(payload)
}

/// Appends a frame whose payload is what `fill` appends.
#[inline(always)]
pub fn write(out: &mut Vec<u8>, kind: Kind, channel: u16, fill: impl FnOnce(&mut Vec<u8>)) {
    let ([high, low], start) = (channel.to_be_bytes(), out.len());
    out.extend_from_slice(&[kind as u8, high, low, 0, 0, 0, 0]);
    fill(out);
    out.push(END);
    let size = (out.len() - start - OVERHEAD) as u32;
    out[start + 3..start + 7].copy_from_slice(&size.to_be_bytes());
}

pub fn write_heartbeat(out: &mut Vec<u8>) {
    write(out, Kind::Heartbeat, 0, |_| {});
}

/// Appends a header frame with the encoded `properties`, then `body` in frames of at most `frame_max` bytes.
/// The header is never split, because the protocol has no way to.
#[inline(always)]
pub fn write_content(
    out: &mut Vec<u8>,
    channel: u16,
    frame_max: u32,
    properties: impl FnOnce(&mut Vec<u8>),
    body: &[u8],
) {
    write(out, Kind::Header, channel, |out| {
        out.put_u32(u32::from(BASIC_CLASS) << 16);
        out.put_u64(body.len() as u64);
        properties(out);
    });
    for part in body.chunks(frame_max as usize - OVERHEAD) {
        write(out, Kind::Body, channel, |out| out.extend_from_slice(part));
    }
}
