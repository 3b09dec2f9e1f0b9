//! Expressions that leave out any number of names, and are each short enough for one policy.
//!
//! The names are written as a tree of their prefixes. Where that is too long, the first expression leaves out a whole
//! prefix, and another covers that prefix less its own names. So each other name passes exactly one of them.

use std::collections::BTreeMap;

use restante_amqp::pattern::literal;

/// Of `(?=`, `(?!` and their ends.
const FRAME_BYTES: usize = 8;
/// Compilers of expressions limit how deep groups may nest.
const DEPTH: usize = 24;

/// Look-aheads for the start of a name, of at most `room` bytes each. `None` if a name alone needs more.
/// `names` must be sorted.
pub fn all_but(names: &[&str], room: usize) -> Option<Vec<String>> {
    if names.is_empty() {
        return Some(vec![String::new()]);
    }
    let mut splitter = Splitter { room: room.checked_sub(FRAME_BYTES)?, handed_over: Vec::new() };
    let first = splitter.rests(names, 0)?.expression;
    let mut others: Vec<String> = Vec::new();
    for prefix in splitter.handed_over {
        match others.last_mut().filter(|last| last.len() + 1 + prefix.len() <= splitter.room + FRAME_BYTES / 2) {
            Some(last) => last.extend(["|", &prefix]),
            None => others.push(prefix),
        }
    }
    Some([format!("(?!{first})")].into_iter().chain(others.iter().map(|it| format!("(?={it})"))).collect())
}

struct Splitter {
    room: usize,
    /// For each prefix that was left out as a whole, what passes it but for its names.
    handed_over: Vec<String>,
}

/// What follows a prefix in the names that have it. An empty one stands for anything.
#[derive(Default)]
struct Rests {
    expression: String,
    depth: usize,
}

impl Splitter {
    /// The names have their first `at` bytes in common.
    fn rests(&mut self, names: &[&str], at: usize) -> Option<Rests> {
        let (prefix, next) = (literal(&names[0][..at]), |name: &str| name[at..].chars().next());
        let mut branches = Vec::new();
        for names in names.chunk_by(|one, other| next(one) == next(other)) {
            branches.push(match next(names[0]) {
                Some(next) => (literal(next.encode_utf8(&mut [0; 4])), self.rests(names, at + next.len_utf8())?),
                None => ("$".into(), Rests::default()),
            });
        }
        loop {
            let joined = join(&branches);
            if prefix.len() + joined.expression.len() <= self.room && joined.depth <= DEPTH {
                return Some(joined);
            }
            let left = branches.iter_mut().filter(|(_, rests)| !rests.expression.is_empty());
            let (head, longest) = left.max_by_key(|(_, rests)| rests.expression.len())?;
            self.handed_over.push(format!("{prefix}{head}(?!{})", std::mem::take(longest).expression));
        }
    }
}

/// Branches that go on alike share their end, which keeps numbered names short.
fn join(branches: &[(String, Rests)]) -> Rests {
    let mut heads = BTreeMap::<&str, Vec<String>>::new();
    branches.iter().for_each(|(head, rests)| heads.entry(&rests.expression).or_default().push(head.clone()));
    let choices: Vec<_> = heads.iter().map(|(rest, heads)| either(heads) + rest).collect();
    let deepest = branches.iter().map(|(_, rests)| rests.depth).max().unwrap_or_default();
    Rests { expression: either(&choices), depth: deepest + usize::from(choices.len() > 1) }
}

fn either(choices: &[String]) -> String {
    if let [only] = choices { only.clone() } else { format!("(?:{})", choices.join("|")) }
}
