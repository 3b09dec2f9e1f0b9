//! Text, as editors on any system save it.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

const LIMIT_BYTES: u64 = 1 << 20;

/// A small file, through [`decode`], with LF for each line's end.
pub fn read(path: &Path) -> io::Result<String> {
    let bytes = read_at_most(File::open(path)?, LIMIT_BYTES)?;
    Ok(decode(&bytes).map_err(io::Error::other)?.replace("\r\n", "\n").replace('\r', "\n"))
}

/// UTF-8, or UTF-16 with a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let line = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default().split('\n').count();
        return Err(format!("line {line} is not {} text, or is cut short; save the file as UTF-8", encoding.name()));
    }
    Ok(text)
}

/// All the bytes, up to a whole number of MiB. The error says what is wrong with "it", and the caller names the source.
pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if source.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

/// Like `read_until(b'\n', line)`, but a CR alone ends a line too.
pub fn read_line(stream: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    let start = line.len();
    loop {
        let available = stream.fill_buf()?;
        let end = available.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
        let taken = end.map_or(available.len(), |end| end + 1);
        line.extend_from_slice(&available[..taken]);
        stream.consume(taken);
        if end.is_some() || taken == 0 {
            break;
        }
    }
    if line[start..].ends_with(b"\r") && stream.fill_buf()?.starts_with(b"\n") {
        line.push(b'\n');
        stream.consume(1);
    }
    Ok(line.len() - start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_line_end_ends_one_line_wherever_the_buffer_ends() {
        let expected = ["one\r", "two\r\n", "\n", "\r", "\r\n", "last"];
        let text = expected.concat();
        for capacity in 1..=text.len() {
            let mut stream = io::BufReader::with_capacity(capacity, text.as_bytes());
            let lines = std::iter::from_fn(|| {
                let mut line = Vec::new();
                (read_line(&mut stream, &mut line).unwrap() > 0).then(|| String::from_utf8(line).unwrap())
            });
            assert_eq!(lines.collect::<Vec<_>>(), expected, "{capacity}");
        }
    }
}
