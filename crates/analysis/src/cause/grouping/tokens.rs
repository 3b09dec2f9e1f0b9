//! A masked message as words and marks.

use crate::cause::codes::{is_status, is_unit};

/// The longest run of tokens that is seen to repeat.
const LONGEST_REPEAT: usize = 96;

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// What is compared.
    pub key: &'a str,
    /// Its bytes in the message.
    pub start: usize,
    pub end: usize,
    pub follows_space: bool,
    /// 1 if it opens a quotation or a bracket, and -1 if it closes one.
    pub nesting: i32,
    /// The innermost quotation mark or bracket that is open before it.
    pub within: Option<char>,
}

impl Token<'_> {
    pub fn is_word(&self) -> bool {
        self.key.starts_with(is_letter)
    }

    pub fn is_quoted(&self) -> bool {
        self.within.is_some_and(|mark| !"([{<".contains(mark))
    }
}

fn is_letter(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '*' | '_')
}

/// Scripts with no spaces have a token for each character.
fn stands_alone(character: char) -> bool {
    !is_letter(character) || matches!(character, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}')
}

pub fn read(message: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut open, mut start) = (Vec::<Token>::new(), Vec::new(), 0);
    while let Some(first) = message[start..].chars().next() {
        if first == ' ' {
            start += 1;
            continue;
        }
        let end = start + if stands_alone(first) { first.len_utf8() } else { word_length(&message[start..]) };
        let (mut key, within) = (&message[start..end], open.last().copied());
        let follows_space = message[..start].ends_with(' ');
        let nesting = match first {
            _ if within.is_some_and(|opener| closes(opener, first)) => -1,
            '(' | '[' | '{' | '"' | '\'' | '`' | '«' | '“' | '‘' | '「' => 1,
            _ => 0,
        };
        match nesting {
            1 => open.push(first),
            -1 => _ = open.pop(),
            _ => {}
        }
        let follows_number = tokens.last().is_some_and(|last| last.key == "*" || is_status(last.key));
        key = match key {
            "true" | "false" | "True" | "False" => "*",
            _ => key.strip_suffix('s').filter(|stem| follows_number && stem.len() > 2).unwrap_or(key),
        };
        tokens.push(Token { key, start, end, follows_space, nesting, within });
        fold(&mut tokens);
        start = end;
    }
    without_repeats(tokens)
}

/// Makes one token of the last few, if they are one value that may be written in several ways.
fn fold(tokens: &mut Vec<Token>) {
    let key = |back: usize| tokens.len().checked_sub(back).map_or("", |at| tokens[at].key);
    let last = tokens[tokens.len() - 1];
    let is_currency = last.key.len() == 3 && last.key.bytes().all(|byte| byte.is_ascii_uppercase());
    let (count, folded) = match [key(5), key(4), key(3), key(2), key(1)] {
        [.., "*", unit] if is_unit(unit) || is_currency => (2, "*"),
        [.., "<" | "~" | "$" | "€" | "£", "*"] => (2, "*"),
        // The same number in other units.
        [_, "*", "(", "*", ")"] => (4, "*"),
        // An address and its port.
        ["[", "*", "]", ":", "*"] => (5, "*"),
        [.., host, ":", "*"] if host.starts_with(is_letter) && !last.follows_space => (3, host),
        _ => return,
    };
    let at = tokens.len() - count;
    tokens[at] = Token { key: folded, end: last.end, nesting: 0, ..tokens[at] };
    tokens.truncate(at + 1);
}

fn closes(opener: char, mark: char) -> bool {
    let pairs = [('(', ')'), ('[', ']'), ('{', '}'), ('`', '\''), ('«', '»'), ('“', '”'), ('‘', '’'), ('「', '」')];
    pairs.contains(&(opener, mark)) || (opener == mark && matches!(mark, '"' | '\'' | '`'))
}

/// A host, a dotted name and a word with a hyphen or an apostrophe are each one word.
fn word_length(text: &str) -> usize {
    let mut characters = text.char_indices().peekable();
    while let Some((at, character)) = characters.next() {
        let goes_on = characters.peek().is_some_and(|&(_, next)| !stands_alone(next));
        if stands_alone(character) && !(goes_on && matches!(character, '.' | '-' | '\'')) {
            return at;
        }
    }
    text.len()
}

/// A list of like items counts as one item, however long it is.
fn without_repeats(tokens: Vec<Token>) -> Vec<Token> {
    let mut kept: Vec<Token> = Vec::with_capacity(tokens.len());
    let (mut at, mut last_masked) = (0, None);
    while at < tokens.len() {
        let next = &tokens[at + usize::from(matches!(tokens[at].key, "," | ";"))..];
        // An item has a masked value. That is compared first, so that a text of equal words costs little.
        let repeat = last_masked.and_then(|masked: usize| {
            (kept.len() - masked..=LONGEST_REPEAT.min(kept.len()).min(next.len())).find(|&length| {
                let start = kept.len() - length;
                next[masked - start].key == kept[masked].key
                    && kept[start..].iter().zip(next).all(|(last, next)| last.key == next.key)
            })
        });
        match repeat {
            Some(length) => at = tokens.len() - next.len() + length,
            None => {
                last_masked = tokens[at].key.contains('*').then_some(kept.len()).or(last_masked);
                kept.push(tokens[at]);
                at += 1;
            }
        }
    }
    kept
}
