//! Learning which words vary.
//!
//! The messages are read side by side. Where they part, it looks for a *slot*: many different values, each in few
//! letters, after which the messages go on alike. A value varies from letter to letter, and the name of a missing key
//! repeats. Messages that fit a slot stay together, and the others part by their next token.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::template::Part;
use super::tokens::{self, Token};
use crate::cause::codes::{is_among, is_status};

/// The values that one grouping may try. After that, only equal messages are joined.
pub const FUEL: usize = 1_000_000;
pub const VALUE_TOKENS: usize = 48;
const PHRASE_WORDS: usize = 8;
/// The word next to one of these is a name or a code, and seldom data.
#[rustfmt::skip]
const NAMING_WORDS: &[&str] = &[
    "key", "keyerror", "column", "constraint", "field", "fields", "property", "properties", "attribute", "method",
    "function", "table", "relation", "index", "parameter", "argument", "variable", "class", "module", "header",
    "required", "missing", "undefined",
];
const PERSON_WORDS: &[&str] = &["user", "username", "customer", "tenant"];
const CODE_WORDS: &[&str] = &["code", "status", "error", "errno", "sqlstate", "reason", "message", "type"];

/// Messages that differ only in slots.
pub struct Alike {
    /// Places in what [`cluster`] was given.
    pub members: Vec<usize>,
    /// With `*` where they differ.
    pub text: String,
    /// If they differ in a slot.
    pub parts: Option<Vec<Part>>,
}

pub fn is_exception(word: &str) -> bool {
    word.ends_with("Error") || word.ends_with("Exception")
}

/// One message, and how far it has been read.
struct Reader<'a> {
    index: usize,
    message: &'a str,
    letters: u64,
    tokens: Vec<Token<'a>>,
    at: usize,
    slots: Vec<Range<usize>>,
}

impl<'a> Reader<'a> {
    fn next(&self) -> Option<&'a str> {
        self.tokens.get(self.at).map(|token| token.key)
    }

    fn keys(&self, range: Range<usize>) -> Vec<&'a str> {
        self.tokens[range].iter().map(|token| token.key).collect()
    }

    /// The value that would end at `end`, by its first word that is not masked.
    fn value(&self, end: usize) -> &'a str {
        let words = self.tokens[self.at..end].iter().filter(|token| token.is_word());
        words.min_by_key(|token| token.key == "*").map_or("", |token| token.key)
    }

    /// The tokens from `end` to the next word. An empty one stands for the end of the message.
    fn sequel(&self, end: usize) -> [&'a str; 4] {
        let mut sequel = [""; 4];
        for (key, token) in sequel.iter_mut().zip(&self.tokens[end..]) {
            *key = token.key;
            if token.is_word() {
                break;
            }
        }
        sequel
    }

    fn closes_quote(&self, at: usize) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is_quoted() && token.nesting < 0)
    }

    /// Where a value that starts here could end, and whether it would be a phrase of plain words.
    fn ends(&self) -> Vec<(usize, bool)> {
        let rest = &self.tokens[self.at..];
        let Some(first) = rest.first().filter(|it| !is_exception(it.key)) else {
            return Vec::new();
        };
        let is_capital = |token: &Token| token.key.starts_with(char::is_uppercase);
        let (mut ends, mut depth, mut words) = (Vec::new(), 0, 1);
        ends.extend((first.nesting < 0).then_some((self.at, false)));
        for (offset, token) in rest.iter().enumerate().take(VALUE_TOKENS) {
            words += usize::from(offset > 0 && depth == 0 && token.follows_space);
            depth += token.nesting;
            if depth < 0 || (words > PHRASE_WORDS && !first.is_quoted()) {
                break;
            }
            let next = rest.get(offset + 1);
            let is_enclosed = first.is_quoted() || next.is_some_and(|next| next.nesting < 0 && words <= 4);
            let is_name =
                words <= 4 && is_capital(first) && is_capital(token) && rest[..offset].iter().all(Token::is_word);
            ends.extend((depth == 0).then_some((self.at + offset + 1, words > 1 && !is_enclosed && !is_name)));
        }
        ends
    }
}

/// How much it takes to believe that a slot varies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// As in `for user ada`.
    Person,
    /// Quoted, or shaped like data.
    Value,
    Word,
    /// Near a word such as `column`.
    NearName,
    /// Right beside such a word, or a code.
    Name,
    Phrase,
}

impl Kind {
    fn varies(self, values: u64, letters: u64) -> bool {
        match self {
            Self::Person => values >= 3,
            Self::Value => values >= 12 || (values >= 3 && letters <= values * values.min(5) + 1),
            Self::Word => values >= 12 || (values >= 4 && letters <= 3 * values),
            Self::NearName => values >= 24 || (values >= 4 && 2 * letters <= 5 * values),
            Self::Name | Self::Phrase => values >= 40 || (values >= 5 && letters < 2 * values),
        }
    }
}

/// A reader's place in its set, and the end of its value.
type Member = (usize, usize);

/// `messages` are sorted and distinct, each with its number of letters.
pub fn cluster(messages: &[(&str, u64)], fuel: &mut usize) -> Vec<Alike> {
    let reader = |(index, &(message, letters))| Reader {
        index,
        message,
        letters,
        tokens: tokens::read(message),
        at: 0,
        slots: Vec::new(),
    };
    let (mut sets, mut found) = (vec![Vec::from_iter(messages.iter().enumerate().map(reader))], Vec::new());
    while let Some(mut set) = sets.pop() {
        while set[0].next().is_some() && set.iter().all(|reader| reader.next() == set[0].next()) {
            set.iter_mut().for_each(|reader| reader.at += 1);
        }
        if set.iter().all(|reader| reader.next().is_none()) {
            finish(set, &mut found);
            continue;
        }
        let slots = find_slots(&set, fuel);
        let mut branches = BTreeMap::<_, Vec<_>>::new();
        for (mut reader, slot) in set.into_iter().zip(slots) {
            let branch = slot.map(|(slot, _)| slot).ok_or(reader.next());
            if let Some((_, end)) = slot {
                reader.slots.push(reader.at..end);
                reader.at = end;
            }
            branches.entry(branch).or_default().push(reader);
        }
        sets.extend(branches.into_values());
    }
    found
}

/// For each reader that fits one, the slot's number and the end of its value.
fn find_slots(set: &[Reader], fuel: &mut usize) -> Vec<Option<(usize, usize)>> {
    // By sequel: the readers whose value is no phrase, and all of them.
    let mut candidates = BTreeMap::<_, [Vec<Member>; 2]>::new();
    for (place, reader) in set.iter().enumerate().take(if *fuel > 0 { set.len() } else { 0 }) {
        for (end, is_phrase) in reader.ends() {
            *fuel = fuel.saturating_sub(1);
            for members in &mut candidates.entry(reader.sequel(end)).or_default()[is_phrase.into()..] {
                members.extend(members.last().is_none_or(|last| last.0 != place).then_some((place, end)));
            }
        }
    }
    // Phrases come last, because one can swallow the words that tell two messages apart.
    let choose = |[compact, all]: &[Vec<Member>; 2]| {
        let (compact, all) = (fitting(set, compact, false), fitting(set, all, true));
        (compact.is_empty(), if all.len() > compact.len() { all } else { compact })
    };
    let mut ranked = Vec::new();
    for candidate in candidates.into_values().filter(|[_, all]| all.len() > 1) {
        let (is_phrase, members) = choose(&candidate);
        let length: usize = members.iter().map(|&(place, end)| end - set[place].at).sum();
        ranked.extend((!members.is_empty()).then_some(((is_phrase, Reverse(members.len()), length), candidate)));
    }
    ranked.sort_by_key(|(rank, _)| *rank);

    let mut slots = vec![None; set.len()];
    for (slot, (_, mut candidate)) in ranked.into_iter().enumerate() {
        candidate.iter_mut().for_each(|members| members.retain(|&(place, _)| slots[place].is_none()));
        choose(&candidate).1.into_iter().for_each(|(place, end)| slots[place] = Some((slot, end)));
    }
    slots
}

/// Those of `members` whose values vary.
fn fitting(set: &[Reader], members: &[Member], has_phrases: bool) -> Vec<Member> {
    let mut letters = BTreeMap::<&str, u64>::new();
    members.iter().for_each(|&(place, end)| *letters.entry(set[place].value(end)).or_default() += set[place].letters);
    if letters.len() < 2 || ends_too_late(set, members) || (has_phrases && share_a_word(set, members)) {
        return Vec::new();
    }
    let (first, end) = (&set[members[0].0], members[0].1);
    let fixed_words = first.tokens[..first.at].iter().chain(&first.tokens[end..]).filter(|token| token.is_word());
    if fixed_words.count() < if has_phrases { 3 } else { 1 } {
        return Vec::new();
    }
    // What masking has hidden was different in each letter, as far as is known.
    let hidden = letters.remove("*").unwrap_or(0);
    let is_number =
        |value: &str| hidden > 0 && (value.starts_with(|digit: char| digit.is_ascii_digit()) || value.contains('*'));
    letters.retain(|value, _| !is_number(value) && !is_status(value));
    let kind = if has_phrases { Kind::Phrase } else { kind(set, members, &letters) };

    let mut counts: Vec<_> = letters.values().copied().collect();
    counts.sort_unstable();
    // A value that is far more frequent than the rest is a cause of its own.
    let is_near = |less: &u64, more: &u64| *more < 2 * less + 3;
    let (mut most, mut hidden_values) = (0, if has_phrases { 0 } else { hidden });
    for run in counts.chunk_by(is_near) {
        let extra = if kind == Kind::Person || is_near(&1, &run[0]) { std::mem::take(&mut hidden_values) } else { 0 };
        if kind.varies(run.len() as u64 + extra, run.iter().sum::<u64>() + extra) {
            // But among many bare words a frequent one is just a busy user or host.
            let is_bare =
                matches!(kind, Kind::Value | Kind::Word) && !first.tokens.get(first.at).is_some_and(Token::is_quoted);
            most = if (is_bare && run.len() >= 6) || kind == Kind::Person {
                u64::MAX
            } else {
                most.max(run[run.len() - 1])
            };
        }
    }
    let fits = |&&(place, end): &&Member| match set[place].value(end) {
        value if is_number(value) => {
            (most > 0 && !has_phrases) || set[place].keys(set[place].at..end).into_iter().all(is_number)
        }
        value => letters.get(value).is_some_and(|&count| count <= most),
    };
    let fitting: Vec<_> = members.iter().filter(fits).copied().collect();
    let value = |&(place, end): &Member| set[place].value(end);
    if fitting.iter().any(|member| value(member) != value(&fitting[0])) { fitting } else { Vec::new() }
}

/// Whether many of the values end in the same word, which then belongs to the message.
fn ends_too_late(set: &[Reader], members: &[Member]) -> bool {
    let mut starts = BTreeMap::<&str, BTreeSet<&str>>::new();
    for &(place, end) in members.iter().filter(|&&(place, end)| !set[place].closes_quote(end)) {
        let mut words = set[place].tokens[set[place].at..end].iter().filter(|token| token.is_word());
        if let (Some(first), Some(last)) = (words.next(), words.next_back()) {
            starts.entry(last.key).or_default().insert(first.key);
        }
    }
    starts.values().any(|starts| starts.len() >= 4 && starts.len() * 10 >= members.len() * 3)
}

/// Whether nearly all the values of several words have one in common. Those are a longer message, with a short value.
fn share_a_word(set: &[Reader], members: &[Member]) -> bool {
    let (mut uses, mut phrases) = (BTreeMap::<&str, usize>::new(), 0);
    for &(place, end) in members.iter().filter(|&&(place, end)| !set[place].closes_quote(end)) {
        let later = set[place].tokens[set[place].at..end].iter().skip(1);
        let words = BTreeSet::from_iter(later.filter(|it| it.follows_space && it.is_word()).map(|it| it.key));
        phrases += usize::from(!words.is_empty());
        words.into_iter().for_each(|word| *uses.entry(word).or_default() += 1);
    }
    uses.values().any(|&uses| uses >= 4 && uses * 10 >= phrases * 8)
}

fn kind(set: &[Reader], members: &[Member], values: &BTreeMap<&str, u64>) -> Kind {
    let (Reader { tokens, at, .. }, end) = (&set[members[0].0], members[0].1);
    let before: Vec<_> = tokens[..*at].iter().rev().filter(|token| token.is_word()).take(4).collect();
    let after: Vec<_> = tokens[end..].iter().filter(|token| token.is_word()).take(3).collect();
    if before.len() > 2 && is_among(before[0].key, PERSON_WORDS) {
        return Kind::Person;
    }
    let is_naming = |token: &&Token| is_among(token.key, NAMING_WORDS);
    let most = |is: fn(&str) -> bool| 2 * values.keys().filter(|value| is(value)).count() > values.len();
    let is_constant = |value: &str| value.len() > 3 && !value.contains(|it: char| it.is_lowercase() || it == '*');
    let names_code = |token: &&Token| token.key.rsplit(['_', '.']).next().is_some_and(|it| is_among(it, CODE_WORDS));
    if before.first().is_some_and(|it| is_naming(it) || names_code(it))
        || most(is_constant)
        || most(|value| value.starts_with(char::is_numeric))
    {
        return Kind::Name;
    }
    if before.iter().chain(&after).any(is_naming) {
        return Kind::NearName;
    }
    let is_marked =
        at.checked_sub(1).is_some_and(|last| tokens[last].nesting > 0 || matches!(tokens[last].key, "=" | "/"));
    let are_long = 2 * members.iter().filter(|&&(place, end)| end - set[place].at > 1).count() > members.len();
    let is_data =
        is_marked || are_long || tokens.get(*at).is_some_and(Token::is_quoted) || most(|it| it.contains(['.', '*']));
    if is_data { Kind::Value } else { Kind::Word }
}

/// Takes readers that have reached their ends together.
fn finish(set: Vec<Reader>, found: &mut Vec<Alike>) {
    let values = |slot: usize| BTreeSet::from_iter(set.iter().map(|reader| reader.keys(reader.slots[slot].clone())));
    let differing: Vec<_> = (0..set[0].slots.len()).filter(|&slot| values(slot).len() > 1).collect();
    // A slot may have varied only in messages that went on differently.
    let letters: u64 = set.iter().map(|reader| reader.letters).sum();
    let follows_person = |slot: usize| {
        let mut before = set[0].tokens[..set[0].slots[slot].start].iter().rev();
        before.find(|token| token.is_word()).is_some_and(|token| is_among(token.key, PERSON_WORDS))
    };
    let repeats = |&slot: &usize| {
        let values = values(slot);
        values.len() < 6 && letters > 6 * values.len() as u64 && !follows_person(slot) && !values.contains(&vec!["*"])
    };
    if let Some(slot) = differing.iter().copied().find(repeats) {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        set.into_iter()
            .for_each(|reader| parts.entry(reader.keys(reader.slots[slot].clone())).or_default().push(reader));
        return parts.into_values().for_each(|part| finish(part, found));
    }

    let first = &set[0];
    let (mut text, mut parts, mut copied, mut at) = (String::new(), Vec::new(), 0, 0);
    let fixed = |range| first.keys(range).into_iter().map(|key| Part::Token(key.into()));
    for &slot in &differing {
        let Range { start, end } = first.slots[slot];
        let from = first.tokens.get(start).map_or(first.message.len(), |token| token.start);
        text.extend([&first.message[copied..from], "*"]);
        let longest = set.iter().map(|reader| reader.slots[slot].len()).max().unwrap_or(1);
        parts.extend(fixed(at..start).chain([Part::Varying(longest)]));
        (copied, at) = (if end > start { first.tokens[end - 1].end } else { from }, end);
    }
    text.push_str(&first.message[copied..]);
    parts.extend(fixed(at..first.tokens.len()));
    let members = set.iter().map(|reader| reader.index).collect();
    found.push(Alike { members, text, parts: (!differing.is_empty()).then_some(parts) });
}
