//! PATH: a JSONPath (RFC 9535) into the document, without its `$.`.
//!
//! Names, indexes and wildcards are followed here, in the text. That is quick, and it allows any name after a dot, such
//! as `x-tenant`. From the first selector of another kind on, the path is `serde_json_path`'s.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::{self, Write};
use std::str::FromStr;

use serde_json::Value;
use serde_json_path::JsonPath;

use super::document::{Document, Part};
use crate::json::{self, Json, Kind};
use crate::message::PropertiesView;

const PATH_BYTES: usize = 1000;
/// Each of `?`, `(` and `,` can multiply the work.
const OPERATORS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step<'a> {
    Name(Cow<'a, str>),
    /// A negative one counts from the end.
    Index(i64),
    /// Every item or member.
    All,
}

#[derive(Clone, Debug)]
pub struct Path {
    text: String,
    /// `None` if a filter refers to the whole document, for which `rest` is then all of the path.
    pub(crate) part: Option<Part>,
    pub(crate) steps: Vec<Step<'static>>,
    rest: Option<JsonPath>,
}

impl FromStr for Path {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.len() > PATH_BYTES {
            return Err(format!("a path may have at most {PATH_BYTES} bytes"));
        }
        let plain = text.strip_prefix("$.").unwrap_or(text);
        let (first, mut rest) = plain.split_at(plain.find(['.', '[']).unwrap_or(plain.len()));
        let part: Part = first.parse().map_err(|_| {
            let guess = if first.is_empty() { "body.customer.country".into() } else { format!("body.{plain}") };
            format!("a path starts with body, headers, properties, routing_key or exchange, as in {guess}")
        })?;
        let mut steps = Vec::new();
        while let Some((step, after)) = next_step(rest) {
            steps.push(step);
            rest = after;
        }
        match (part, steps.first()) {
            (Part::RoutingKey | Part::Exchange, Some(_)) => return Err(format!("{part} is text, and has no fields")),
            (Part::Properties, Some(Step::Name(name))) if !PropertiesView::NAMES.contains(&&**name) => {
                return Err(format!("there is no property '{name}'; there are {}", PropertiesView::NAMES.join(", ")));
            }
            _ if rest.is_empty() => return Ok(Self { text: text.into(), part: Some(part), steps, rest: None }),
            _ => {}
        }

        let bare = String::from_iter(outside_quotes(rest).map(|(_, letter)| letter));
        if bare.matches(['?', '(', ',']).count() > OPERATORS || bare.matches("..").count() > 1 {
            return Err(format!("a path may have one `..`, and {OPERATORS} of `?`, `(` and `,` together"));
        }
        let advice = "write it like body.items[0].sku, body.items[*].sku or body['first name']";
        let invalid = |_| format!("'{text}' is not a valid path, from '{rest}' on; {advice}");
        let query = |start: &str| JsonPath::parse(&format!("{start}{rest}")).map(Some).map_err(invalid);
        if !bare.contains('$') {
            return Ok(Self { text: text.into(), part: Some(part), steps, rest: query("$")? });
        }
        let start = steps.iter().fold(format!("$.{part}"), |start, step| start + &step.in_brackets());
        Ok(Self { text: text.into(), part: None, steps: Vec::new(), rest: query(&start)? })
    }
}

/// `None` at the end, and before anything that is not one name, one index or a wildcard.
fn next_step(text: &str) -> Option<(Step<'static>, &str)> {
    if let Some(text) = text.strip_prefix('.') {
        let (name, rest) = text.split_at(text.find(['.', '[']).unwrap_or(text.len()));
        let is_name = !name.is_empty() && !name.contains(|it: char| it.is_whitespace() || "]*?()'\"=<>!".contains(it));
        return if name == "*" {
            Some((Step::All, rest))
        } else {
            is_name.then(|| (Step::Name(name.to_owned().into()), rest))
        };
    }
    let text = text.strip_prefix('[')?;
    let (end, _) = outside_quotes(text).find(|(_, letter)| *letter == ']')?;
    let step = match text[..end].trim() {
        "*" => Step::All,
        inner if inner.starts_with('"') => Step::Name(serde_json::from_str::<String>(inner).ok()?.into()),
        inner if inner.starts_with('\'') && outside_quotes(inner).next().is_none() => {
            Step::Name(single_quoted(inner)?.into())
        }
        inner => Step::Index(inner.parse().ok()?),
    };
    Some((step, &text[end + 1..]))
}

/// Its escapes are JSON's, but for the quotes.
fn single_quoted(text: &str) -> Option<String> {
    let (mut letters, mut json) = (text.strip_prefix('\'')?.strip_suffix('\'')?.chars(), String::from('"'));
    while let Some(letter) = letters.next() {
        match (letter, if letter == '\\' { letters.next() } else { None }) {
            ('"', _) => json.push_str("\\\""),
            (_, Some('\'')) => json.push('\''),
            (letter, escaped) => json.extend([letter].into_iter().chain(escaped)),
        }
    }
    serde_json::from_str(&(json + "\"")).ok()
}

fn outside_quotes(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut quote, mut is_escaped) = (None, false);
    text.char_indices().filter(move |&(_, letter)| {
        let was_outside = quote.is_none();
        match quote {
            None => quote = matches!(letter, '"' | '\'').then_some(letter),
            Some(_) if std::mem::take(&mut is_escaped) => {}
            Some(open) if letter == open => quote = None,
            Some(_) => is_escaped = letter == '\\',
        }
        was_outside && quote.is_none()
    })
}

/// Splits at the first `separator` that is not within the path's brackets.
pub(super) fn split_after_path(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut depth = 0_usize;
    let (at, _) = outside_quotes(text).find(|&(_, letter)| {
        depth = (depth + usize::from(letter == '[')).saturating_sub(usize::from(letter == ']'));
        depth == 0 && letter == separator
    })?;
    Some((&text[..at], &text[at + separator.len_utf8()..]))
}

impl Step<'_> {
    fn in_brackets(&self) -> String {
        match self {
            Self::Name(name) if name.contains(|it: char| it.is_control() || "'\\".contains(it)) => {
                format!("[{}]", json::quoted(name))
            }
            Self::Name(name) => format!("['{name}']"),
            Self::Index(index) => format!("[{index}]"),
            Self::All => "[*]".into(),
        }
    }

    pub fn into_owned(self) -> Step<'static> {
        match self {
            Self::Name(name) => Step::Name(name.into_owned().into()),
            Self::Index(index) => Step::Index(index),
            Self::All => Step::All,
        }
    }

    pub(super) fn name(&self) -> Option<&str> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    /// What it selects in a value.
    pub(super) fn select<'a>(&self, json: Json<'a>) -> impl Iterator<Item = Json<'a>> {
        let wanted = match *self {
            Self::Index(index) if index < 0 => index + json.entries().count() as i64,
            Self::Index(index) => index,
            _ => 0,
        };
        let is_selected = move |(index, entry): &(i64, json::Entry)| match self {
            Self::Name(name) => entry.is_named(name),
            Self::Index(_) => entry.key.is_none() && *index == wanted,
            Self::All => true,
        };
        (0..).zip(json.entries()).filter(is_selected).map(|(_, entry)| entry.value)
    }
}

/// The PATH of a place, whose first step names a [`Part`].
pub fn write_path(steps: &[Step]) -> String {
    let is_plain = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "_-".contains(it));
    steps.iter().fold(String::new(), |mut path, step| {
        _ = match step.name().filter(|name| is_plain(name)) {
            Some(name) => write!(path, "{}{name}", if path.is_empty() { "" } else { "." }),
            None => path.write_str(&step.in_brackets()),
        };
        path
    })
}

/// Calls `each` for a value at the place `steps`, and then, if it returns true, for all that is in it.
pub fn each_place<'a>(json: Json<'a>, steps: &mut Vec<Step<'a>>, each: &mut impl FnMut(&[Step<'a>], Json<'a>) -> bool) {
    if !each(steps, json) {
        return;
    }
    for (index, entry) in (0..).zip(json.entries()) {
        steps.push(entry.key.map_or(Step::Index(index), |key| Step::Name(key.text())));
        each_place(entry.value, steps, each);
        steps.pop();
    }
}

impl Path {
    /// In the order of the document.
    pub fn find<'a>(&self, document: &'a Document) -> Vec<Json<'a>> {
        let mut found = Vec::new();
        self.any(document, |json| {
            found.push(json);
            false
        });
        found
    }

    /// Whether it selects a value that passes the test.
    pub fn any<'a>(&self, document: &'a Document, mut test: impl FnMut(Json<'a>) -> bool) -> bool {
        let start = self.part.map_or_else(|| Some(document.json()), |part| document.part(part));
        start.is_some_and(|start| self.follow(start, &self.steps_in(start), &mut test))
    }

    /// Whether it has more than names, indexes and wildcards.
    pub(crate) fn has_query(&self) -> bool {
        self.rest.is_some()
    }

    /// A header's name may have dots, as in `headers.NServiceBus.MessageId`. So the names that the path begins with
    /// are joined: as many as name a header that is there, or else all.
    pub(super) fn steps_in(&self, start: Json) -> Cow<'_, [Step<'static>]> {
        if self.part != Some(Part::Headers) || self.steps.len() < 2 {
            return self.steps.as_slice().into();
        }
        let names = Vec::from_iter(self.steps.iter().map_while(Step::name));
        let is_there = |&count: &usize| {
            let header = start.member(&names[..count].join("."));
            header.is_some_and(|header| count == names.len() || header.kind() == Kind::Object)
        };
        let count = (1..=names.len()).rev().find(is_there).unwrap_or(names.len());
        let joined = (count > 0).then(|| Step::Name(names[..count].join(".").into()));
        joined.into_iter().chain(self.steps[count..].iter().cloned()).collect()
    }

    pub(crate) fn follow<'a>(&self, json: Json<'a>, steps: &[Step], test: &mut dyn FnMut(Json<'a>) -> bool) -> bool {
        match (steps.split_first(), &self.rest) {
            (Some((step, steps)), _) => step.select(json).any(|inner| self.follow(inner, steps, test)),
            (None, None) => test(json),
            (None, Some(query)) => serde_json::from_str(json.raw()).is_ok_and(|tree: Value| {
                let selected: HashSet<_> = query.query(&tree).into_iter().map(std::ptr::from_ref).collect();
                !selected.is_empty() && any_selected(&tree, json, &selected, test)
            }),
        }
    }

    /// Without its filters, which may hold values.
    pub fn without_values(&self) -> String {
        let filter = outside_quotes(&self.text).find(|(_, letter)| *letter == '?');
        filter.map_or_else(|| self.text.clone(), |(at, _)| format!("{}?…]", &self.text[..at]))
    }
}

/// Goes through the tree and its text side by side, for only the text has the values exactly.
fn any_selected<'a>(
    tree: &Value,
    json: Json<'a>,
    selected: &HashSet<*const Value>,
    test: &mut dyn FnMut(Json<'a>) -> bool,
) -> bool {
    (selected.contains(&std::ptr::from_ref(tree)) && test(json))
        || json.entries().enumerate().any(|(index, entry)| {
            let inner = if entry.key.is_some() { tree.get(&*entry.name()) } else { tree.get(index) };
            inner.is_some_and(|inner| any_selected(inner, entry.value, selected, test))
        })
}

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}
