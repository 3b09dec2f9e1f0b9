//! Telling failures apart by who called the function that raised them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Signature;

/// Callers further out than this tell how the message was delivered, and not what failed.
const COMPARED: usize = 3;
/// Of one message in one function. Further callers are taken as one.
const MOST_CALLERS: usize = 32;

/// The frames that lead to failures in several functions, such as a dispatcher or a consumer's loop.
pub fn plumbing<'a>(signatures: &[Signature<'a>]) -> HashSet<&'a str> {
    let (mut leads_to, mut found) = (HashMap::new(), HashSet::new());
    for signature in signatures {
        for caller in signature.frames().skip(1) {
            if *leads_to.entry(caller).or_insert(signature.place()) != signature.place() {
                found.insert(caller);
            }
        }
    }
    found
}

/// `members` have the same innermost frame. Each part comes with the frames that set it apart.
pub fn split(
    members: impl Iterator<Item = usize>,
    signatures: &[Signature],
    plumbing: &HashSet<&str>,
) -> Vec<(Vec<String>, Vec<usize>)> {
    let mut paths = BTreeMap::<Vec<&str>, Vec<usize>>::new();
    for index in members {
        let mut frames = signatures[index].frames();
        let path = frames.next().into_iter().chain(frames.filter(|frame| !plumbing.contains(frame)));
        paths.entry(path.collect()).or_default().push(index);
    }
    let mut paths = Vec::from_iter(paths);
    paths.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));

    let mut parts: Vec<(Vec<&str>, Vec<usize>)> = Vec::new();
    for (path, members) in paths {
        let is_full = parts.len() == MOST_CALLERS;
        match parts.iter().position(|(known, _)| fork(known, &path).is_none()).or(is_full.then_some(0)) {
            Some(at) => parts[at].1.extend(members),
            None => parts.push((path, members)),
        }
    }
    let shown = |path: &Vec<&str>| {
        let depth = parts.iter().filter_map(|(other, _)| fork(path, other)).max().unwrap_or(0);
        path.iter().take(depth + 1).map(|&frame| frame.into()).collect()
    };
    parts.iter().map(|(path, members)| (shown(path), members.clone())).collect()
}

/// Where two paths have different callers. A frame that only one of them has in between, as a wrapper for retries or
/// batches adds it, is no difference.
fn fork(one: &[&str], other: &[&str]) -> Option<usize> {
    let at = one.iter().zip(other).take(COMPARED + 1).position(|(one, other)| one != other)?;
    (!one[at..].contains(&other[at]) && !other[at..].contains(&one[at])).then_some(at)
}
