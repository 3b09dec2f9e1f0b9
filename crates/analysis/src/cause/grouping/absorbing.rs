//! Joining groups that differ only in the shape of a value.
//!
//! Masking leaves the versions `1.2` and `1.2+beta-3` as `*` and `*+beta-*`, so their messages part. A group that has
//! seen many different values takes in those that have another partly masked word in the place of one.

use std::collections::BTreeSet;

use super::template::Part;
use super::tokens::{self, Token};
use super::varying::{Alike, VALUE_TOKENS, is_exception};
use crate::cause::codes::is_status;

/// The different messages that a group needs to take in others.
const MANY_MESSAGES: usize = 8;
/// With so few letters, any word in the place of a value is one more value.
const FEW_LETTERS: u64 = 3;

/// `messages` are those that the groups were made from.
pub fn absorb(mut groups: Vec<Alike>, messages: &[(&str, u64)], fuel: &mut usize) -> Vec<Alike> {
    let is_wide = |group: &Alike| group.parts.is_some() && group.members.len() >= MANY_MESSAGES;
    if !groups.iter().any(is_wide) {
        return groups;
    }
    // The most general has the shortest text.
    groups.sort_by(|a, b| (!is_wide(a), a.text.len(), &a.text).cmp(&(!is_wide(b), b.text.len(), &b.text)));
    let (mut wide, mut rest) = (Vec::<Alike>::new(), Vec::new());
    for group in groups {
        let tokens = read(&group.text);
        let is_rare = group.members.iter().map(|&index| messages[index].1).sum::<u64>() <= FEW_LETTERS;
        match wide.iter_mut().find(|it| covers(it.parts.as_deref().unwrap_or_default(), &tokens, is_rare, fuel)) {
            Some(taker) => taker.members.extend(group.members),
            None if is_wide(&group) => wide.push(group),
            None => rest.push(group),
        }
    }
    wide.extend(rest);
    wide
}

/// `* (*)` is one token elsewhere. Here it may stand for two values.
fn read(text: &str) -> Vec<Token<'_>> {
    let mut all = Vec::new();
    for token in tokens::read(text) {
        let is_pair = token.key == "*" && text[..token.end].ends_with(')');
        all.push(token);
        all.extend(if is_pair { tokens::read(" (*)") } else { Vec::new() });
    }
    all
}

fn covers(parts: &[Part], tokens: &[Token], is_rare: bool, fuel: &mut usize) -> bool {
    let mut places = BTreeSet::from([0]);
    for part in parts {
        *fuel = fuel.saturating_sub(places.len());
        if *fuel == 0 || places.is_empty() {
            return false;
        }
        let after = |at: usize| match part {
            Part::Varying(_) => value_ends(tokens, at, is_rare),
            Part::Token(key) if key == "*" => value_ends(tokens, at, false),
            Part::Token(key) => Vec::from_iter(tokens.get(at).filter(|token| token.key == key).map(|_| at + 1)),
        };
        places = places.into_iter().flat_map(after).collect();
    }
    places.contains(&tokens.len())
}

/// Where a value that begins at `start` could end. Each stretch between spaces has a `*`, unless the first `may_be_plain`.
fn value_ends(tokens: &[Token], start: usize, may_be_plain: bool) -> Vec<usize> {
    let (mut ends, mut depth, mut is_value) = (Vec::new(), 0, may_be_plain);
    for (at, token) in tokens.iter().enumerate().skip(start).take(VALUE_TOKENS) {
        let is_next_word = at > start && token.follows_space;
        depth += token.nesting;
        if depth < 0 || (is_next_word && !is_value) || is_status(token.key) || is_exception(token.key) {
            break;
        }
        is_value = (is_value && !is_next_word) || token.key.contains('*');
        ends.extend((is_value && depth == 0).then_some(at + 1));
    }
    ends
}
