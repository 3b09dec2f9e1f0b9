//! Hiding what differs between like failures.
//!
//! Every hidden part becomes the same `*`, because one id may look like a number and the next like a word.

use std::borrow::Cow;

use memchr::memmem;

use super::codes;
use super::text::{MAX_ERROR_CHARS, MAX_LINE_CHARS, cut, head, is_unprintable};

/// Names with a digit that tell failures apart.
const TERMS: &[&str] = &[
    "base64", "boto3", "ec2", "float32", "float64", "http2", "int16", "int32", "int64", "ipv4", "ipv6", "k8s",
    "latin1", "log4j", "md5", "mysql2", "neo4j", "oauth2", "psycopg2", "s3", "sha1", "sha256", "sha512", "sqlite3",
    "urllib3", "utf16", "utf8", "x509",
];
const CALENDAR: &[&str] = &[
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
    "AM",
    "PM",
    "UTC",
    "GMT",
];
/// The longest e-mail address, quoted id or network address that is seen as one.
const MAX_PART: usize = 128;
/// An error that repeats this many bytes from the start of the body is quoting it.
const QUOTE_BYTES: usize = 12;

fn find_quote(body: &[u8], text: &[u8]) -> Option<usize> {
    memmem::find(text, body.trim_ascii().get(..QUOTE_BYTES)?)
}

pub(super) fn quotes_start(body: &[u8], text: &[u8]) -> bool {
    find_quote(body, text).is_some()
}

/// `error` with `*` where it quotes `body`. A cause is shown in the log, in alerts and in the audit trail.
pub(super) fn without_body<'a>(error: &'a str, body: &[u8]) -> Cow<'a, str> {
    let body = body.trim_ascii();
    let Some(at) = find_quote(body, error.as_bytes()) else { return error.into() };
    let (before, quote) = error.split_at(error.floor_char_boundary(at));
    // There is no telling where a quote ends that was cut or escaped.
    let after = quote.as_bytes().strip_prefix(body).unwrap_or_default();
    format!("{before}*{}", without_body(&String::from_utf8_lossy(after), body)).into()
}

/// The first line of `text`, with its numbers, ids, addresses and times hidden, in at most 200 characters.
pub fn mask(text: &str) -> String {
    masked(text.trim_start().lines().next().unwrap_or_default(), MAX_LINE_CHARS, false)
}

/// Like [`mask`] for all of an error, in one line. It keeps status codes and names, and hides quoted records.
pub(super) fn mask_error(text: &str) -> String {
    let masked = masked(text, MAX_ERROR_CHARS, true);
    if masked.contains(['(', '{']) { without_records(&masked) } else { masked }
}

/// Hides a row of values in parentheses, and an object that was cut short. Both come from the letter's data.
fn without_records(text: &str) -> String {
    let (mut out, mut opened) = (String::with_capacity(text.len()), Vec::new());
    for character in text.chars() {
        if let Some(start) = matches!(character, ')' | '}').then(|| opened.pop()).flatten() {
            let inside: &str = &out[start..];
            let is_row = || {
                let are_short = inside.split(',').all(|value| value.split_whitespace().count() <= 5);
                inside.matches(',').count() >= 3 && inside.contains('*') && !inside.contains('=') && are_short
            };
            if if character == ')' { is_row() } else { inside.contains("...") } {
                out.replace_range(start.., "*");
            }
        }
        out.push(character);
        opened.extend(matches!(character, '(' | '{').then_some(out.len()));
    }
    out
}

fn masked(text: &str, limit: usize, keeps_codes: bool) -> String {
    let has_address = text.contains('@');
    let (mut out, mut rest) = (String::with_capacity(text.len().min(limit)), text);
    while let Some(first) = rest.chars().next().filter(|_| out.len() <= 4 * limit) {
        let word = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
        if let Some(length) = (keeps_codes && word > 0).then(|| codes::kept(&out, rest, word)).flatten() {
            out.push_str(&rest[..length]);
            rest = &rest[length..];
            continue;
        }
        let hidden = (has_address.then(|| email(rest)).flatten())
            .or_else(|| quoted_id(&out, rest))
            .or_else(|| query(&out, rest))
            .or_else(|| hex_groups(rest))
            .or_else(|| (word > 0 && varies(&out, &rest[..word], &rest[word..])).then_some(word))
            .or_else(|| (word == 0 && first.is_numeric()).then_some(first.len_utf8()));
        let length = hidden.unwrap_or(word.max(first.len_utf8()));
        if hidden.is_some() {
            hide(&mut out);
        } else if !first.is_whitespace() && !is_unprintable(first) {
            out.push_str(&rest[..length]);
        } else if !out.ends_with(' ') {
            out.push(' ');
        }
        rest = &rest[length..];
    }
    cut(&out, limit).unwrap_or_default()
}

/// The parts of a date, an address or a list become one `*`, and so does a number with its sign.
fn hide(out: &mut String) {
    let before = out.trim_end_matches(['-', '.', ':', '/', ',', '_', '+', ' ']);
    if before.ends_with('*') && out.len() - before.len() <= 2 {
        return out.truncate(before.len());
    }
    if out.strip_suffix(['-', '+']).is_some_and(|before| !before.ends_with(char::is_alphanumeric)) {
        out.pop();
    }
    out.push('*');
}

fn varies(before: &str, word: &str, after: &str) -> bool {
    let is_hex = word.bytes().all(|byte| byte.is_ascii_hexdigit());
    if word.bytes().any(|byte| byte.is_ascii_digit()) {
        let is_term = TERMS.iter().any(|term| term.eq_ignore_ascii_case(word))
            || (matches!(word, "8" | "16") && (before.ends_with("utf-") || before.ends_with("UTF-")));
        return !is_term && !names_an_error(word) && (word.len() < 12 || is_hex || spoken_share(word) < 80);
    }
    if is_calendar(word) {
        let next = after.trim_start_matches([' ', ',', '-', '/']);
        let next_word = &next[..next.bytes().take_while(u8::is_ascii_alphabetic).count()];
        let follows_number = before.trim_end_matches([' ', '-', '/']).ends_with('*');
        return follows_number || next.starts_with(char::is_numeric) || is_calendar(next_word);
    }
    // Among many ids, some happen to have no digit.
    let capitals = word.bytes().filter(u8::is_ascii_uppercase).count();
    let is_mixed = capitals >= 2 && capitals < word.len() && !names_an_error(word);
    (is_hex && word.len() >= 6 && !word.eq_ignore_ascii_case("facade"))
        || (is_mixed && word.len() >= 8 && before.ends_with('_') && (capitals >= 4 || spoken_share(word) < 80))
        || (is_mixed && word.len() >= 12 && spoken_share(word) < 45)
        || (before.ends_with("*-") && word.len() >= 4 && !word.bytes().any(is_vowel))
}

fn names_an_error(word: &str) -> bool {
    word.ends_with("Error") || word.ends_with("Exception")
}

fn is_calendar(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_uppercase())
        && CALENDAR.iter().any(|name| *name == word || (word.len() == 3 && name.starts_with(word)))
}

/// The percentage of a CamelCase word that lies in parts which could be spoken.
fn spoken_share(word: &str) -> usize {
    let parts = word.as_bytes().chunk_by(|left, right| left.is_ascii_alphabetic() && right.is_ascii_lowercase());
    let is_spoken = |part: &&[u8]| {
        part.len() >= 3
            && part.iter().copied().any(is_vowel)
            && part.split(|byte| is_vowel(*byte)).all(|run| run.len() <= 3)
    };
    parts.filter(is_spoken).map(<[u8]>::len).sum::<usize>() * 100 / word.len()
}

fn is_vowel(byte: u8) -> bool {
    b"aeiouy".contains(&byte.to_ascii_lowercase())
}

/// The length of the e-mail address that `text` starts with.
fn email(text: &str) -> Option<usize> {
    // Thai, Chinese and Japanese put no space around an address.
    let is_letter = |letter: char| letter.is_alphanumeric() && !matches!(letter, '\u{e00}'..='\u{eff}' | '\u{2e80}'..);
    let run = |text: &str, marks: &str| -> usize {
        text.chars()
            .take(MAX_PART)
            .take_while(|next| is_letter(*next) || marks.contains(*next))
            .map(char::len_utf8)
            .sum()
    };
    let local = text.starts_with(is_letter).then(|| run(text, "._%+-"))?;
    let domain = text[local..].strip_prefix('@')?;
    let domain = domain[..run(domain, ".-")].trim_end_matches(['.', '-']);
    domain.contains('.').then_some(local + 1 + domain.len())
}

/// The length of a quoted word with a digit, such as `'INV/2026/xq'`. Others are mostly names of fields.
fn quoted_id(before: &str, text: &str) -> Option<usize> {
    let mut earlier = before.chars().rev();
    let closing = match earlier.next()? {
        quote @ ('\'' | '"' | '`') => quote,
        '«' => '»',
        '“' => '”',
        '‘' => '’',
        '「' => '」',
        _ => return None,
    };
    if earlier.next().is_some_and(|letter| letter.is_ascii_alphanumeric() || letter == '*') {
        return None;
    }
    let (end, _) = text.char_indices().take(MAX_PART).find(|(_, next)| *next == closing)?;
    let id = &text[..end];
    let is_id = id.starts_with(char::is_alphanumeric)
        && id.contains(char::is_numeric)
        && id.chars().all(|next| next.is_alphanumeric() || "-_/#=+|:".contains(next))
        && !id.contains("://")
        && !TERMS
            .iter()
            .any(|term| term.bytes().eq(id.bytes().filter(|byte| *byte != b'-').map(|byte| byte.to_ascii_lowercase())));
    is_id.then_some(end)
}

/// The length of a URL's query, which `text` starts with.
fn query(before: &str, text: &str) -> Option<usize> {
    let url = before.strip_suffix('?')?.rsplit(' ').next()?;
    let length = text.bytes().take_while(|byte| byte.is_ascii_graphic() && !b"\"'<>)".contains(byte)).count();
    (url.contains('/') && text[..length].contains('=')).then_some(length)
}

/// The length of a UUID, or of an IPv6 or hardware address, some of whose groups may have no digit.
fn hex_groups(text: &str) -> Option<usize> {
    let start = head(text.as_bytes(), MAX_PART);
    let run = start.iter().take_while(|byte| byte.is_ascii_hexdigit() || matches!(byte, b'-' | b':')).count();
    let groups = text[..run].trim_end_matches(['-', ':']);
    let is_whole = groups.starts_with(|first: char| first.is_ascii_hexdigit())
        && !text[groups.len()..].starts_with(|next: char| next.is_ascii_alphanumeric());
    let has_groups =
        || groups.matches(['-', ':']).count() >= 2 && groups.contains(|digit: char| digit.is_ascii_digit());
    (is_whole && has_groups()).then_some(groups.len())
}
