//! The masked values of one message, and finding them where other text quotes them.

use std::fmt::Write;
use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::HIDDEN;
use super::parts::short;
use crate::cause;
use crate::json::quoted;

/// A value of this length is found anywhere. A shorter one counts only as a whole word.
const LONG_BYTES: usize = 6;
/// A field that equals a shorter value than this does so by chance, and hiding it would give the value away.
const COPY_BYTES: usize = 3;
/// A longer value is looked for in pieces of this size.
const PIECE_BYTES: usize = 1000;
const ALL_BYTES: usize = 2 << 20;
/// How many ellipses of a text are checked for a quote that was cut short.
const ELLIPSES: usize = 16;
const IN_A_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default)]
pub struct Values {
    /// Each value in each spelling, sorted, with ASCII in lower case.
    spellings: Vec<String>,
    /// `None` although there are spellings, if those are too many to look for. Then every text is hidden whole.
    finder: Option<AhoCorasick>,
}

impl Values {
    pub(super) const MOST: usize = 100_000;

    pub fn of(mut found: Vec<String>) -> Self {
        let mut is_too_much = found.len() > Self::MOST;
        found.sort_unstable();
        found.dedup();
        let (mut spellings, mut bytes) = (Vec::new(), 0);
        let is_telling = |value: &&str| value.len() >= LONG_BYTES || value.contains(char::is_alphanumeric);
        for value in found.iter().map(|value| value.trim()).filter(is_telling) {
            bytes += value.len();
            is_too_much |= bytes > ALL_BYTES;
            if is_too_much {
                return Self { spellings: vec![HIDDEN.into()], finder: None };
            }
            spell(value, &mut spellings);
        }
        spellings.iter_mut().for_each(|spelling| spelling.make_ascii_lowercase());
        spellings.sort_unstable();
        spellings.dedup();
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::NoncontiguousNFA)).prefilter(false);
        let finder = (!spellings.is_empty()).then(|| builder.build(&spellings).ok()).flatten();
        Self { spellings, finder }
    }

    pub fn is_empty(&self) -> bool {
        self.spellings.is_empty()
    }

    /// An error or any other text about the message.
    pub fn hide(&self, text: &str) -> String {
        self.replace(text, 1, HIDDEN).unwrap_or_else(|| text.into())
    }

    /// With the `*` that a cause has for whatever varies. `None` if the text has no masked value.
    pub fn hide_in_cause(&self, text: &str) -> Option<String> {
        self.replace(text, 1, "*")
    }

    /// What is left of the values in the stored text of a cause, which has lost their numbers and perhaps some words.
    pub fn traces_in(&self, text: &str) -> Vec<String> {
        let traces = self.spellings.iter().flat_map(|value| {
            let rest = cause::mask(value);
            let words = rest.split([' ', '*']).map(|word| word.trim_matches(|it: char| !it.is_alphanumeric()));
            Vec::from_iter(words.filter(|word| word.len() >= COPY_BYTES).map(String::from).chain([value.clone()]))
        });
        let traces = Self::of(traces.collect());
        let places = if self.finder.is_some() { traces.find(text, 1) } else { self.find(text, 1) };
        places.into_iter().map(|place| text[place].into()).collect()
    }

    pub(super) fn hide_in_field(&self, text: &str) -> Option<String> {
        self.replace(text, 1, HIDDEN).filter(|_| text.len() >= COPY_BYTES)
    }

    pub(super) fn hide_in_key(&self, name: &str) -> Option<String> {
        self.replace(name, LONG_BYTES, HIDDEN)
    }

    /// In an exchange or a routing key.
    pub fn hide_in_name(&self, name: &Bytes) -> Bytes {
        let hidden = self.hide_in_field(&String::from_utf8_lossy(name));
        hidden.map_or_else(|| name.clone(), |text| Bytes::copy_from_slice(short(&text)))
    }

    fn replace(&self, text: &str, shortest: usize, with: &str) -> Option<String> {
        let (mut out, mut done) = (String::new(), 0);
        for place in self.find(text, shortest) {
            out.extend([&text[done..place.start], with]);
            done = place.end;
        }
        (done > 0).then(|| out + &text[done..])
    }

    /// In order, and apart from each other.
    fn find(&self, text: &str, shortest: usize) -> Vec<Range<usize>> {
        let whole = || Vec::from_iter(Some(0..text.len()));
        let Some(finder) = &self.finder else { return if self.is_empty() { Vec::new() } else { whole() } };
        let mut places: Vec<Range<usize>> = Vec::new();
        for (count, place) in finder.find_overlapping_iter(text).map(|found| found.range()).enumerate() {
            // Values that hold each other could make the work quadratic.
            if count > 4 * text.len() {
                return whole();
            }
            if place.len() >= shortest && (place.len() >= LONG_BYTES || is_a_word(text, &place)) {
                places.push(place);
            }
        }
        let ellipses = text.match_indices("...").take(ELLIPSES).chain(text.rmatch_indices('…').take(ELLIPSES));
        places.extend(ellipses.filter_map(|(end, _)| self.cut_quote(text, end)));
        places.sort_unstable_by_key(|place| place.start);
        places.dedup_by(|next, last| {
            let is_joined = next.start <= last.end;
            last.end = if is_joined { last.end.max(next.end) } else { last.end };
            is_joined
        });
        places
    }

    /// The start of a value, if that is what stands before `end`.
    fn cut_quote(&self, text: &str, end: usize) -> Option<Range<usize>> {
        let from = text.ceil_char_boundary(end.saturating_sub(PIECE_BYTES));
        let before = text[from..end].to_ascii_lowercase();
        let begins_a_value = |start: &str| {
            let place = self.spellings.partition_point(|spelling| spelling.as_str() < start);
            self.spellings.get(place).is_some_and(|spelling| spelling.starts_with(start))
        };
        let mut starts = before.char_indices().map(|(at, _)| at).take_while(|at| before.len() - at >= LONG_BYTES);
        starts.find(|&at| begins_a_value(&before[at..])).map(|at| from + at..end)
    }
}

/// A digit next to a letter ends a word too, as in `pin1234`.
fn is_a_word(text: &str, place: &Range<usize>) -> bool {
    let joins = |inner: Option<char>, outer: Option<char>| {
        inner.zip(outer).is_some_and(|(inner, outer)| {
            (inner.is_ascii_digit() && outer.is_ascii_digit())
                || (inner.is_alphabetic() && outer.is_ascii_alphabetic())
                || (place.len() < COPY_BYTES && outer.is_alphanumeric())
        })
    };
    let (before, word, after) = (&text[..place.start], &text[place.clone()], &text[place.end..]);
    !joins(word.chars().next(), before.chars().next_back()) && !joins(word.chars().next_back(), after.chars().next())
}

/// Adds the ways in which programs write a value.
fn spell(value: &str, out: &mut Vec<String>) {
    if value.len() > PIECE_BYTES {
        let mut rest = value;
        while rest.len() >= LONG_BYTES {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
            spell(piece, out);
        }
        return;
    }
    out.push(value.into());
    if value.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return;
    }
    let escaped = |text: &str| {
        let json = quoted(text);
        json[1..json.len() - 1].to_owned()
    };
    let in_ascii = escaped(value).encode_utf16().fold(String::new(), |mut text, unit| {
        _ = match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => text.write_char(byte.into()),
            None => write!(text, "\\u{unit:04x}"),
        };
        text
    });
    let in_url = utf8_percent_encode(value, IN_A_URL).to_string();
    out.extend([escaped(value), escaped(&escaped(value)), escaped(&in_ascii), in_ascii.replace('/', "\\/"), in_ascii]);
    out.extend([value.replace('\\', "\\\\").replace('\'', "\\'"), value.to_lowercase(), value.to_uppercase()]);
    out.extend([in_url.replace("%20", "+"), in_url, percent_decode_str(value).decode_utf8_lossy().into()]);

    let is_scheme = |word: &str| ["bearer", "basic", "token"].iter().any(|it| it.eq_ignore_ascii_case(word));
    let credentials = value.split_once(' ').filter(|(scheme, _)| is_scheme(scheme)).map(|(_, rest)| rest.into());
    let digits = Some(value.replace([' ', '-'], "")).filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
    let lines = value.split(char::is_control).map(|line| line.trim().to_owned());
    out.extend(credentials.into_iter().chain(lines.chain(digits).filter(|part| part.len() >= LONG_BYTES)));
}
