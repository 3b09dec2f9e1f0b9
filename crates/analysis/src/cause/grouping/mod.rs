//! Which errors are one cause.
//!
//! Each letter gets a [`signature`], which depends on that letter alone. [`group`] then joins the signatures of one
//! queue that differ only in words which vary. It looks at all of them at once, so their order does not matter.

mod absorbing;
mod callers;
mod chain;
mod frames;
mod recent;
mod template;
mod tokens;
mod varying;

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

pub use self::template::Template;
use super::mask::{mask_error, quotes_start, without_body};
use super::text::{MAX_LINE_CHARS, readable_trace};

/// The masked message and the application's frames, as the ledger stores them.
///
/// The text has three lines: `root` or `error`, the frames from the innermost with tabs between them, and the message.
#[derive(Clone, Copy)]
struct Signature<'a> {
    is_root: bool,
    frames: &'a str,
    message: &'a str,
}

impl<'a> Signature<'a> {
    fn read(text: &'a str) -> Self {
        let mut lines = text.splitn(3, '\n');
        let mut next = || lines.next().unwrap_or_default();
        Self { is_root: next() == "root", frames: next(), message: next() }
    }

    fn write(self) -> String {
        [if self.is_root { "root" } else { "error" }, self.frames, self.message].join("\n")
    }

    fn frames(self) -> impl Iterator<Item = &'a str> {
        self.frames.split('\t').filter(|frame| !frame.is_empty())
    }

    /// The innermost frame, or nothing.
    fn place(self) -> &'a str {
        self.frames().next().unwrap_or_default()
    }
}

/// What a letter is grouped by. It has at most about 6 KB and no NUL, and is empty if the error has no text.
pub fn signature(error: &str, trace: Option<&[u8]>, body: &[u8]) -> String {
    match trace {
        Some(trace) if !quotes_start(body, error.as_bytes()) && !quotes_start(body, trace) => {
            recent::or_else(error, trace, || sign(error, trace, b""))
        }
        _ => sign(error, trace.unwrap_or_default(), body),
    }
}

fn sign(error: &str, trace: &[u8], body: &[u8]) -> String {
    let trace = readable_trace(trace);
    let found = chain::read(error, &trace);
    let message = mask_error(&without_body(&found.message, body));
    if message.is_empty() {
        return message;
    }
    Signature { is_root: found.is_root, frames: &found.frames.join("\t"), message: &message }.write()
}

/// The message of a signature, in at most 200 characters.
pub fn text_of(signature: &str) -> String {
    shortened(Signature::read(signature).message, "")
}

/// What the letters of a group have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct MadeBy {
    pub basis: Basis,
    /// The application's own stack frames that they share, from the innermost.
    pub frames: Vec<String>,
    /// Whether their messages also differ in words that the desk has seen vary. The cause has `*` for those too.
    pub learned: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// The innermost exception of a chain.
    RootException,
    /// The whole error.
    Error,
    /// The cause's text alone. For letters with no error, that is the task's name, the type or the routing key.
    #[default]
    Text,
}

impl std::fmt::Display for MadeBy {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self.basis {
            Basis::RootException => "the root exception and its message",
            Basis::Error => "the error's message",
            Basis::Text => {
                return formatter.write_str("this text alone; the letters have no error from their consumer");
            }
        })?;
        formatter.write_str(", without ids and numbers")?;
        if self.learned {
            formatter.write_str(" or the words that vary between these letters")?;
        }
        match self.frames.as_slice() {
            [] => Ok(()),
            frames => write!(formatter, ", and by where it was raised: {}", frames.join(", called by ")),
        }
    }
}

/// Signatures that are one cause.
#[derive(Clone, Debug)]
pub struct Found {
    /// Places in what [`group`] was given.
    pub members: Vec<usize>,
    /// At most 200 characters. Groups with the same message also name their frames.
    pub text: String,
    pub made_by: MadeBy,
    /// If words vary.
    pub template: Option<Template>,
}

/// [`group`] sees each count of letters only as this, so it need not run again until this changes.
pub fn weight(letters: u64) -> u64 {
    let letters = letters.clamp(1, 1024);
    let dropped_bits = if letters < 8 { 0 } else { letters.ilog2() - 1 };
    letters >> dropped_bits << dropped_bits
}

/// Takes each signature with the number of its letters. The same one may be there twice.
pub fn group(signatures: &[(&str, u64)]) -> Vec<Found> {
    let read: Vec<_> = signatures.iter().map(|(text, _)| Signature::read(text)).collect();
    let mut places = BTreeMap::<&str, BTreeMap<&str, Vec<usize>>>::new();
    for (index, signature) in read.iter().enumerate() {
        places.entry(signature.place()).or_default().entry(signature.message).or_default().push(index);
    }
    let (plumbing, mut fuel, mut groups) = (callers::plumbing(&read), varying::FUEL, Vec::new());
    let mut absorbing_fuel = varying::FUEL;
    for (place, messages) in places {
        let letters = |members: &[usize]| members.iter().map(|&index| weight(signatures[index].1)).sum();
        let weighed: Vec<_> = messages.iter().map(|(message, members)| (*message, letters(members))).collect();
        for alike in absorbing::absorb(varying::cluster(&weighed, &mut fuel), &weighed, &mut absorbing_fuel) {
            let members = alike.members.iter().flat_map(|&index| &messages[weighed[index].0]).copied();
            for (frames, members) in callers::split(members, &read, &plumbing) {
                let is_root = members.iter().any(|&index| read[index].is_root);
                let basis = if is_root { Basis::RootException } else { Basis::Error };
                let template = alike.parts.clone().map(|parts| Template::new(place, &alike.text, parts));
                let made_by = MadeBy { basis, frames, learned: template.is_some() };
                groups.push(Found { members, text: alike.text.clone(), made_by, template });
            }
        }
    }
    name(&mut groups);
    groups
}

/// Cuts each text, and adds the frames to those that would be the same.
fn name(groups: &mut [Found]) {
    let mut uses = HashMap::<String, usize>::new();
    groups.iter().for_each(|group| *uses.entry(shortened(&group.text, "")).or_default() += 1);
    for Found { text, made_by: MadeBy { frames, .. }, .. } in groups {
        let is_clear = uses[&shortened(text, "")] == 1 || frames.is_empty();
        let place = if is_clear { String::new() } else { format!(" (in {})", frames.join(" < ")) };
        *text = shortened(text, &place);
    }
}

/// `text` and `ending` in at most 200 characters. The middle goes, because a long error often ends with its reason.
pub fn shortened(text: &str, ending: &str) -> String {
    const END_CHARS: usize = 90;
    let whole = [text, ending].concat();
    if whole.len() <= MAX_LINE_CHARS || whole.chars().count() <= MAX_LINE_CHARS {
        return whole;
    }
    let start: String = whole.chars().take(MAX_LINE_CHARS - END_CHARS - 1).collect();
    let end = whole.char_indices().rev().nth(END_CHARS - 1).map_or(0, |(at, _)| at);
    format!("{start}…{}", &whole[end..])
}
