//! The words with digits that tell failures apart: status codes, error codes and the names in a schema.

/// A number that follows one of these is a code.
const CODE_WORDS: &[&str] = &["code", "status", "errno", "sqlstate", "state", "http", "signal", "exit", "error", "rc"];
/// A quoted word that follows one of these is a name.
const SCHEMA_WORDS: &[&str] =
    &["column", "constraint", "field", "property", "attribute", "table", "relation", "index", "method"];
/// A number that follows one of these is no status.
const MEASURES: &[&str] = &["line", "column", "position", "offset", "index", "length", "size", "port", "id", "limit"];
const UNITS: &[&str] = &[
    "ns",
    "us",
    "ms",
    "s",
    "sec",
    "secs",
    "second",
    "seconds",
    "millis",
    "milliseconds",
    "min",
    "minute",
    "minutes",
    "hour",
    "hours",
    "day",
    "days",
    "b",
    "byte",
    "bytes",
    "kb",
    "mb",
    "gb",
    "tb",
    "kib",
    "mib",
    "gib",
];

pub fn is_unit(word: &str) -> bool {
    is_among(word, UNITS)
}

pub fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|known| known.eq_ignore_ascii_case(word))
}

/// Of HTTP or SMTP.
pub fn is_status(word: &str) -> bool {
    word.len() == 3
        && matches!(word.parse(), Ok(200..=204 | 301..=308 | 400..=431 | 450..=452 | 499..=511 | 520..=530 | 550..=554))
}

/// The length of the code or the name that `text` starts with. Its first `word` bytes are letters and digits.
pub fn kept(before: &str, text: &str, word: usize) -> Option<usize> {
    let (first, after) = text.split_at(word);
    if before.ends_with(['"', '\'', '`']) && text.starts_with(char::is_alphabetic) {
        let length = text.bytes().take(64).take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count();
        let is_numbered = length >= 6 && text[..length].find(char::is_numeric) == Some(length - 1);
        if text[length..].starts_with(['"', '\'', '`']) && (is_numbered || is_among(last_word(before).0, SCHEMA_WORDS))
        {
            return Some(length);
        }
    }
    if text.starts_with(|letter: char| letter.is_ascii_uppercase())
        && let Some(length) = prefixed(before, text)
    {
        return Some(length);
    }
    if word > 10 || !first.bytes().any(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let goes_on = match after.as_bytes() {
        [b'%' | b'@' | b'_', ..] => true,
        [b'.' | b':' | b',' | b'/' | b'-', next, ..] => next.is_ascii_alphanumeric(),
        _ => false,
    };
    let next = after.trim_start_matches(' ');
    if goes_on || is_unit(&next[..next.bytes().take(16).take_while(u8::is_ascii_alphabetic).count()]) {
        return None;
    }
    let (last, between) = last_word(before);
    // After `ValueError: ` comes any sentence.
    let is_named =
        is_among(last, CODE_WORDS) && last != "state" && !(last.eq_ignore_ascii_case("error") && between.contains(':'));
    let is_part = || before.ends_with(['/', '-', '_', '.', '#', '$']) || before.ends_with("*:");
    let is_listed = || {
        let next = after.trim_start_matches([',', ' ']).as_bytes();
        let has_next = next.first().is_some_and(u8::is_ascii_digit) && next.get(1) != Some(&b'.');
        has_next || before.ends_with("*, ") || before.ends_with(" * ")
    };
    (is_named || (is_status(first) && !is_part() && !is_listed() && !is_among(last, MEASURES))).then_some(word)
}

/// As in `ORA-00942: …` or `[E1042]`, where an id seldom stands.
fn prefixed(before: &str, text: &str) -> Option<usize> {
    let letters = text.bytes().take(6).take_while(u8::is_ascii_uppercase).count();
    let start = letters + usize::from(text[letters..].starts_with(['-', '_']));
    let end = start + text[start..].bytes().take(7).take_while(u8::is_ascii_digit).count();
    if !(3..=6).contains(&(end - start)) {
        return None;
    }
    let begins_clause = before.is_empty() || before.ends_with(": ");
    let stands_alone = match text.as_bytes().get(end) {
        Some(b':') => begins_clause,
        Some(b']') => before.ends_with('['),
        Some(b')') => before.ends_with('(') && start == letters,
        Some(b' ') | None => begins_clause && letters == 1 && start == letters,
        _ => false,
    };
    let ends = !text[end..].starts_with(|next: char| next.is_ascii_alphanumeric() || next == '-');
    (stands_alone || (ends && is_among(last_word(before).0, &["code", "error"]))).then_some(end)
}

/// The last word, or the last part of one in camel case, and the punctuation that follows it.
fn last_word(text: &str) -> (&str, &str) {
    let is_between = |byte: &u8| b" :=#[(\"'`\\>-".contains(byte);
    let (text, between) = text.split_at(text.len() - text.bytes().rev().take(6).take_while(is_between).count());
    let small = text.bytes().rev().take(16).take_while(u8::is_ascii_lowercase).count();
    let capitals = text.bytes().rev().skip(small).take(if small > 0 { 1 } else { 16 });
    (&text[text.len() - small - capitals.take_while(u8::is_ascii_uppercase).count()..], between)
}
