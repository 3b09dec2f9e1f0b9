//! Topic patterns in a trie.
//!
//! All the nodes that the words so far can have reached advance together, so no pattern makes matching backtrack.

use std::cell::Cell;

use foldhash::HashMap;
use slotmap::SlotMap;

use super::binding::Destination;
use super::index::Destinations;
use super::steps::Steps;
use crate::name::Name;

slotmap::new_key_type! {
    pub struct NodeId;
}

#[derive(Default)]
struct Node {
    words: HashMap<Name, NodeId>,
    /// Where `*` and `#` lead.
    one: Option<NodeId>,
    many: Option<NodeId>,
    /// Whether `#` led here, so that any further word stays here.
    loops: bool,
    destinations: Destinations,
    /// The latest round that reached it.
    reached: Cell<u64>,
}

impl Node {
    fn child(&self, word: &[u8]) -> Option<NodeId> {
        match word {
            b"*" => self.one,
            b"#" => self.many,
            _ => self.words.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<NodeId>) {
        match (word, child) {
            (b"*", _) => self.one = child,
            (b"#", _) => self.many = child,
            (_, Some(child)) => _ = self.words.insert(word.into(), child),
            (_, None) => _ = self.words.remove(word),
        }
    }

    fn is_unused(&self) -> bool {
        self.destinations.is_empty() && self.words.is_empty() && self.one.is_none() && self.many.is_none()
    }
}

pub struct Topics {
    nodes: SlotMap<NodeId, Node>,
    root: NodeId,
    rounds: Cell<u64>,
}

/// The nodes reached before and after a word. Kept between messages, to save allocating them.
#[derive(Default)]
pub struct Frontier(Vec<NodeId>, Vec<NodeId>);

/// The empty key has no words, but either side of a dot is a word even when it is empty.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == b'.').skip(key.is_empty().into())
}

/// The words of a pattern that matches the same keys, with each run of wildcards as its stars and then one `#` at most.
fn plain_words(pattern: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut words, mut owes_hash) = (words(pattern).peekable(), false);
    std::iter::from_fn(move || {
        while words.next_if(|word| *word == b"#").is_some() {
            owes_hash = true;
        }
        if words.peek().is_none_or(|word| *word != b"*") && std::mem::take(&mut owes_hash) {
            return Some(&b"#"[..]);
        }
        words.next()
    })
}

impl Default for Topics {
    fn default() -> Self {
        let mut nodes = SlotMap::default();
        Self { root: nodes.insert(Node::default()), nodes, rounds: Cell::new(0) }
    }
}

impl Topics {
    /// The most memory that a pattern adds: for each word a node, and a small map that leads to it.
    pub fn bytes_for(pattern: &[u8]) -> usize {
        plain_words(pattern).count() * 256
    }

    pub fn add(&mut self, pattern: &[u8], destination: Destination) {
        let mut at = self.root;
        for word in plain_words(pattern) {
            at = self.nodes[at].child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node { loops: word == b"#", ..Node::default() });
                self.nodes[at].set_child(word, Some(child));
                child
            });
        }
        self.nodes[at].destinations.add(destination);
    }

    pub fn remove(&mut self, pattern: &[u8], destination: Destination) {
        let (mut at, mut path) = (self.root, Vec::new());
        for word in plain_words(pattern) {
            let Some(child) = self.nodes[at].child(word) else { return };
            path.push((at, word));
            at = child;
        }
        self.nodes[at].destinations.remove(destination);
        while let Some((parent, word)) = path.pop().filter(|_| self.nodes[at].is_unused()) {
            self.nodes.remove(at);
            self.nodes[parent].set_child(word, None);
            at = parent;
        }
    }

    /// Finds nothing once the steps are spent.
    pub fn find(
        &self,
        key: &[u8],
        Frontier(before, after): &mut Frontier,
        steps: &Steps,
        mut found: impl FnMut(Destination),
    ) {
        if !steps.are_left() {
            return;
        }
        after.clear();
        steps.spend(2);
        self.rounds.update(|round| round + 1);
        self.reach(Some(self.root), after);
        for word in words(key) {
            steps.spend(after.len() * (4 + word.len() / 64));
            if !steps.are_left() {
                return;
            }
            std::mem::swap(before, after);
            after.clear();
            self.rounds.update(|round| round + 1);
            for &id in before.iter() {
                let node = &self.nodes[id];
                self.reach(node.words.get(word).copied(), after);
                self.reach(node.one, after);
                self.reach(node.loops.then_some(id), after);
            }
            if after.is_empty() {
                return;
            }
        }
        after.iter().flat_map(|&id| self.nodes[id].destinations.iter()).for_each(&mut found);
    }

    /// Adds a node, and those behind it that `#` reaches with no word.
    #[inline]
    fn reach(&self, mut next: Option<NodeId>, reached: &mut Vec<NodeId>) {
        let round = self.rounds.get();
        while let Some(id) = next.filter(|&id| self.nodes[id].reached.replace(round) != round) {
            reached.push(id);
            next = self.nodes[id].many;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::queue::QueueId;

    fn matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            (["#", rest @ ..], _) => (0..=key.len()).any(|skipped| matches(rest, &key[skipped..])),
            ([wanted, rest @ ..], [word, later @ ..]) => (*wanted == "*" || wanted == word) && matches(rest, later),
            _ => pattern.is_empty() && key.is_empty(),
        }
    }

    fn phrase(vocabulary: &'static [&'static str]) -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(vocabulary), 0..7)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_trie_agrees_with_backtracking_and_empties_again(
            patterns in prop::collection::vec(phrase(&["a", "b", "*", "#"]), 1..12),
            key in phrase(&["a", "b", "*"]),
        ) {
            let mut queues = SlotMap::<QueueId, ()>::default();
            let bound: Vec<_> = patterns.iter().map(|pattern| (pattern, Destination::Queue(queues.insert(())))).collect();
            let mut topics = Topics::default();
            bound.iter().for_each(|(pattern, queue)| topics.add(pattern.join(".").as_bytes(), *queue));

            let mut found = Vec::new();
            topics.find(key.join(".").as_bytes(), &mut Frontier::default(), &Steps::default(), |queue| found.push(queue));
            found.sort();
            let expected = bound.iter().filter(|(pattern, _)| matches(pattern, &key)).map(|(_, queue)| *queue);
            prop_assert_eq!(found, expected.collect::<Vec<_>>());

            bound.iter().for_each(|(pattern, queue)| topics.remove(pattern.join(".").as_bytes(), *queue));
            prop_assert_eq!(topics.nodes.len(), 1);
        }
    }
}
