//! Outside bytes as bounded text that is safe to store and to print.

use std::borrow::Cow;

use restante_amqp::Value;

use super::bytes_of;

pub const MAX_ERROR_CHARS: usize = 1000;
pub const MAX_LINE_CHARS: usize = 200;
const MAX_TRACE_BYTES: usize = 64 << 10;
/// Enough for the longest error, in any script.
const WINDOW: usize = 4 * MAX_ERROR_CHARS + 4;

/// A queue's name is taken whole or not at all: a mended one would name another queue.
pub fn as_name(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|name| (1..=255).contains(&name.len()) && !name.contains('\0'))
}

pub fn name(value: Value) -> Option<String> {
    bytes_of(value).and_then(as_name).map(Into::into)
}

pub fn head(bytes: &[u8], limit: usize) -> &[u8] {
    bytes.get(..limit).unwrap_or(bytes)
}

pub fn tail(bytes: &[u8], limit: usize) -> &[u8] {
    &bytes[bytes.len().saturating_sub(limit)..]
}

/// The first line.
pub fn line(bytes: &[u8]) -> Option<String> {
    let text = printable(head(bytes.trim_ascii_start(), WINDOW));
    cut(&text.lines().next()?.replace('\t', " "), MAX_LINE_CHARS)
}

pub fn trace(bytes: &[u8]) -> Option<String> {
    cut(&printable(head(bytes, MAX_TRACE_BYTES)), MAX_TRACE_BYTES)
}

/// For parsing, and not for printing.
pub fn readable_trace(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if text.len() <= MAX_TRACE_BYTES && memchr::memchr2(b'\x1b', b'\r', bytes).is_none() => text.into(),
        _ => both_ends(bytes, MAX_TRACE_BYTES).into(),
    }
}

/// A long trace loses its middle, because either end may have the root exception.
pub fn both_ends(bytes: &[u8], limit: usize) -> String {
    if bytes.len() <= limit {
        return printable(bytes);
    }
    printable(&[head(bytes, limit / 2), tail(bytes, limit / 2)].join(&b'\n'))
}

/// What went wrong, out of a text that may hold a whole stack trace.
pub fn summary(bytes: &[u8]) -> Option<String> {
    let bytes = bytes.trim_ascii();
    if bytes.starts_with(b"Traceback (most recent call last)") {
        // Python names the exception last, after the indented frames.
        let end = tail(bytes, MAX_TRACE_BYTES);
        let last_frame = memchr::memmem::rfind(end, b"\n  File \"").map_or(end, |at| &end[at + 1..]);
        let text = printable(last_frame);
        let lines: Vec<_> =
            text.lines().skip_while(|line| line.starts_with([' ', '\t']) || line.starts_with("Traceback (")).collect();
        if let Some(summary) = cut(&lines.join("\n"), MAX_ERROR_CHARS) {
            return Some(summary);
        }
    }
    let text = printable(head(bytes, WINDOW));
    let is_frame = |line: &str| line.starts_with([' ', '\t']) && line.trim_start().starts_with("at ");
    let length = text.split_inclusive('\n').take_while(|line| !is_frame(line)).map(str::len).sum();
    cut(&text[..length], MAX_ERROR_CHARS)
}

/// A summary of a header of any type: applications also put a code or a table there.
pub fn summary_of(value: Value) -> Option<String> {
    match value {
        Value::Text(bytes) | Value::Bytes(bytes) => summary(bytes),
        Value::Table(table) => {
            let text = |name| table.get(name).and_then(bytes_of);
            exception(text("type").or(text("name")), text("message"))
        }
        _ => value.as_integer().map(|code| code.to_string()),
    }
}

/// As in `TimeoutException: no answer`, with whichever of the two is known.
pub fn exception(class: Option<&[u8]>, message: Option<&[u8]>) -> Option<String> {
    match (class.and_then(line), message.and_then(summary)) {
        (Some(class), Some(message)) if !message.starts_with(&class) => {
            cut(&format!("{class}: {message}"), MAX_ERROR_CHARS)
        }
        (class, message) => message.or(class),
    }
}

/// Trims, and ends a text of more than `limit` characters with an ellipsis. Nothing gives `None`.
pub fn cut(text: &str, limit: usize) -> Option<String> {
    let text = text.trim();
    if text.len() > limit
        && let mut starts = text.char_indices().skip(limit - 1)
        && let (Some((end, _)), Some(_)) = (starts.next(), starts.next())
    {
        return Some(format!("{}…", &text[..end]));
    }
    (!text.is_empty()).then(|| text.into())
}

/// Keeps line ends and tabs. Drops colour codes, and whatever else would act on a terminal or turn the text around.
fn printable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if bytes.iter().all(|byte| matches!(byte, b' '..=b'~' | b'\n')) {
        return text.into_owned();
    }
    let mut clean = String::with_capacity(text.len());
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' if characters.next_if_eq(&'[').is_some() => {
                while characters.next_if(|next| next.is_ascii_digit() || *next == ';').is_some() {}
                characters.next_if(char::is_ascii_alphabetic);
            }
            '\r' if characters.peek() == Some(&'\n') => {}
            '\n' | '\t' => clean.push(character),
            _ => clean.push(if is_unprintable(character) { ' ' } else { character }),
        }
    }
    clean
}

pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
