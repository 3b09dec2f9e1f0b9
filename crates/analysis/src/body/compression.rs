//! gzip, zlib, deflate and zstd, as `content_encoding` or Celery's header `compression` names them.

use std::fmt;
use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, DeflateEncoder, GzDecoder, GzEncoder, ZlibDecoder, ZlibEncoder};
use restante_amqp::{Properties, Value};
use ruzstd::decoding::StreamingDecoder;
use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::MAX_BYTES;
use crate::message::as_text;

/// Of gzip or zstd, one after another. Each takes a new decoder, however little it holds.
const FRAMES: usize = 1000;

/// They are recognised, so that no edit leaves plain text under their name.
const OTHERS: [&str; 10] = ["br", "brotli", "bz2", "bzip2", "compress", "lz4", "lzma", "snappy", "xz", "zip"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Zlib,
    Deflate,
    Zstd,
    Other(&'static str),
}

impl Compression {
    pub fn of(properties: &Properties, body: &[u8]) -> Option<Self> {
        let by_celery = || match properties.headers?.get("compression")? {
            // What Celery calls gzip is zlib.
            Value::Text(b"application/x-gzip") => Some(Self::Zlib),
            Value::Text(name) => Self::named(name.strip_prefix(b"application/").unwrap_or(name)),
            _ => None,
        };
        // Spring writes `gzip:UTF-8` or `gzip, UTF-8`.
        let first = properties.content_encoding.and_then(|names| names.split(|byte| b":,;".contains(byte)).next());
        let named = first.and_then(Self::named).or_else(by_celery)?;
        // Producers mix up the names of these three, and their first bytes tell them apart.
        let is_zlib = |method: u8, flags| method & 0x8f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31);
        Some(match (named, body) {
            (Self::Zstd | Self::Other(_), _) => named,
            (_, [0x1f, 0x8b, ..]) => Self::Gzip,
            (_, &[method, flags, ..]) if is_zlib(method, flags) => Self::Zlib,
            _ => named,
        })
    }

    fn named(name: &[u8]) -> Option<Self> {
        let name = name.trim_ascii();
        let is = |known: &&str| name.strip_prefix(b"x-").unwrap_or(name).eq_ignore_ascii_case(known.as_bytes());
        let known = [("gzip", Self::Gzip), ("zlib", Self::Zlib), ("deflate", Self::Deflate), ("zstd", Self::Zstd)];
        let found = known.into_iter().find(|(name, _)| is(name)).map(|(_, compression)| compression);
        found.or_else(|| OTHERS.into_iter().find(is).map(Self::Other))
    }

    /// After a failure, `out` has what was unpacked until then.
    pub fn unpack(self, mut packed: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), String> {
        out.reserve(packed.len().saturating_mul(4).min(limit));
        let mut read = |from: &mut dyn Read| from.take((limit + 1 - out.len()) as u64).read_to_end(out);
        let mut frames = |read_frame: &mut dyn FnMut(&mut &[u8]) -> io::Result<usize>| {
            let mut length = 0;
            for _ in 0..FRAMES {
                length += read_frame(&mut packed)?;
                if packed.is_empty() || length > limit {
                    return Ok(length);
                }
            }
            Err(io::Error::other(format!("it has more than {FRAMES} frames")))
        };
        let outcome = match self {
            Self::Gzip => frames(&mut |rest| read(&mut GzDecoder::new(rest))),
            Self::Zlib => read(&mut ZlibDecoder::new(packed)),
            Self::Deflate => read(&mut DeflateDecoder::new(packed)),
            Self::Zstd => frames(&mut |rest| {
                // The decoder fills its window before it yields a byte.
                let frame = StreamingDecoder::new_with_max_window_size(rest, MAX_BYTES as u64);
                read(&mut frame.map_err(io::Error::other)?)
            }),
            Self::Other(name) => return Err(format!("it is compressed with {name}, which the desk cannot unpack")),
        };
        match outcome {
            Ok(length) if length > limit => Err(format!("it unpacks to more than {} MiB", limit >> 20)),
            Ok(_) => Ok(()),
            Err(error) => Err(format!("it does not unpack as {self}: {error}")),
        }
    }

    /// Whether someone has compressed a new body already. It fails if they had to, and have not.
    pub fn has_packed(self, body: &[u8]) -> Result<bool, String> {
        let is_gzip_or_zstd = matches!(body, [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..]);
        let mut plain = Vec::new();
        match self {
            Self::Other(name) if as_text(body).is_some() => {
                Err(format!("the message says that it is compressed with {name}, which the desk cannot do"))
            }
            Self::Other(_) => Ok(true),
            _ if as_text(body).is_some() => Ok(false),
            _ => match self.unpack(body, MAX_BYTES, &mut plain) {
                Err(_) if plain.len() > MAX_BYTES => Ok(true),
                // Packed a second time, no consumer could read it.
                Err(why) if is_gzip_or_zstd => Err(why),
                outcome => Ok(outcome.is_ok()),
            },
        }
    }

    pub fn pack(self, plain: &[u8]) -> Vec<u8> {
        let (mut out, level) = (Vec::new(), flate2::Compression::default());
        // From memory to memory, nothing can fail.
        _ = match self {
            Self::Gzip => GzEncoder::new(plain, level).read_to_end(&mut out),
            Self::Zlib => ZlibEncoder::new(plain, level).read_to_end(&mut out),
            Self::Deflate => DeflateEncoder::new(plain, level).read_to_end(&mut out),
            Self::Zstd => return with_size(compress_to_vec(plain, CompressionLevel::Fastest), plain.len()),
            Self::Other(_) => return plain.into(),
        };
        out
    }
}

/// Adds the size of the content to a zstd frame's header. The library leaves it out, and decoders that work in one
/// call, such as Python's `zstandard.decompress`, refuse a frame without it.
fn with_size(mut frame: Vec<u8>, size: usize) -> Vec<u8> {
    // After the magic number come the descriptor and the window's size (RFC 8878, 3.1.1.1).
    if let (Some(descriptor @ (0 | 4)), Ok(size)) = (frame.get_mut(4), u32::try_from(size)) {
        *descriptor |= 0x80;
        frame.splice(6..6, size.to_le_bytes());
    }
    frame
}

impl fmt::Display for Compression {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Other(name) => name,
        })
    }
}
