//! What PHP's `serialize` and `addslashes` write.

use std::ops::Range;

use memchr::{memchr, memmem};

/// The text at the start of `5:"async"`.
pub fn sized(php: &[u8]) -> Option<&[u8]> {
    php.get(sized_at(php, 0, b'"')?)
}

/// Where the text of `5:"async"` lies, if that starts at `at`.
fn sized_at(php: &[u8], at: usize, quote: u8) -> Option<Range<usize>> {
    let (length, start) = number_at(php, at, b':')?;
    (php.get(start) == Some(&quote))
        .then_some(start + 1..(start + 1).checked_add(length).filter(|end| *end < php.len())?)
}

/// The number at `at`, and the position after the `end` that follows it.
fn number_at(php: &[u8], at: usize, end: u8) -> Option<(usize, usize)> {
    let digits = php.get(at..)?.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let number = str::from_utf8(&php[at..at + digits]).ok()?.parse().ok()?;
    (php.get(at + digits) == Some(&end)).then_some((number, at + digits + 1))
}

enum Token<'a> {
    Scalar,
    Text(&'a [u8]),
    /// The start of an array or an object, with its number of members.
    Open(usize),
    Close,
    /// Refers to an earlier value by its number. The values of a document are numbered from 1.
    Reference(usize),
    /// An object that has serialized itself, and may number values that cannot be seen.
    Custom(&'a [u8]),
}

/// The token at `at`, and the position after it.
fn token(php: &[u8], at: usize) -> Option<(Token<'_>, usize)> {
    let open = |at| {
        let (members, brace) = number_at(php, at, b':')?;
        (php.get(brace) == Some(&b'{')).then_some((Token::Open(members), brace + 1))
    };
    let text = || sized_at(php, at + 2, b'"');
    match php.get(at)? {
        b'}' => Some((Token::Close, at + 1)),
        b'N' | b'b' | b'i' | b'd' => Some((Token::Scalar, at + memchr(b';', &php[at..])? + 1)),
        b's' | b'E' => text().map(|text| (Token::Text(&php[text.clone()]), text.end + 2)),
        b'r' | b'R' => number_at(php, at + 2, b';').map(|(number, end)| (Token::Reference(number), end)),
        b'a' => open(at + 2),
        b'O' => open(text()?.end + 2),
        b'C' => sized_at(php, text()?.end + 2, b'{').map(|inner| (Token::Custom(&php[inner.clone()]), inner.end + 1)),
        _ => None,
    }
}

/// A serialized object without some entries of the array in its `property`, and with its references renumbered.
/// `None` if it is malformed, or if what remains could refer to what is removed.
pub fn without_entries(php: &[u8], property: &[u8], is_removed: impl Fn(&[u8]) -> bool) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(php.len());
    let (mut at, mut depth, mut is_key) = (0, 0_usize, false);
    let (mut in_property, mut is_removing, mut has_custom) = (false, false, false);
    // The array's count, and where it stands in `out`.
    let mut count = None;
    let (mut values, mut removed) = (0, Vec::new());
    loop {
        let (token, end) = token(php, at)?;
        let bytes = php.get(at..end)?;
        let is_value = !is_key;
        match token {
            Token::Close => depth = depth.checked_sub(1).filter(|_| is_key)?,
            Token::Text(key) if is_key && depth == 1 => in_property = key == property,
            Token::Text(key) if is_key && depth == 2 && in_property && is_removed(key) => {
                let (members, _): &mut (usize, _) = count.as_mut()?;
                (*members, is_removing) = (members.checked_sub(1)?, true);
            }
            Token::Scalar | Token::Text(_) => {}
            _ if is_key => return None,
            Token::Open(members) => {
                if depth == 1 && in_property && bytes[0] == b'a' {
                    count = Some((members, out.len()..out.len() + bytes.len()));
                }
                depth += 1;
            }
            Token::Custom(inner) if [b"r:", b"R:"].iter().any(|mark| memmem::find(inner, *mark).is_some()) => {
                return None;
            }
            Token::Custom(_) => has_custom = true,
            Token::Reference(_) => {}
        }
        // `R` is another name for a value, and gets no number of its own.
        if is_value && bytes[0] != b'R' {
            values += 1;
            removed.extend(is_removing.then_some(values));
        }
        match token {
            _ if is_removing => {}
            Token::Reference(number) => {
                let before = removed.binary_search(&number).err().filter(|_| !has_custom)?;
                out.extend(format!("{}:{};", char::from(bytes[0]), number - before).bytes());
            }
            _ => out.extend_from_slice(bytes),
        }
        (at, is_key) = (end, is_value || matches!(token, Token::Close));
        is_removing &= !(is_key && depth == 2);
        if depth == 0 {
            let (members, place) = count.filter(|_| at == php.len())?;
            out.splice(place, format!("a:{members}:{{").bytes());
            return Some(out);
        }
    }
}

/// Undoes `addslashes`.
pub fn without_slashes(escaped: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.iter().copied();
    while let Some(byte) = bytes.next() {
        plain.extend(if byte == b'\\' {
            bytes.next().map(|next| if next == b'0' { 0 } else { next })
        } else {
            Some(byte)
        });
    }
    plain
}

pub fn with_slashes(plain: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(plain.len() + plain.len() / 4);
    for &byte in plain {
        match byte {
            0 => escaped.extend(b"\\0"),
            b'\'' | b'"' | b'\\' => escaped.extend([b'\\', byte]),
            _ => escaped.push(byte),
        }
    }
    escaped
}
