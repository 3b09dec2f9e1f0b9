//! The keys and patterns of an exchange's bindings, word by word.

use std::collections::{BTreeMap, HashSet};

use super::key::{Key, Word};

#[derive(Debug, Default)]
struct Node {
    words: BTreeMap<Box<str>, usize>,
    /// Where `*` and `#` lead.
    one: Option<usize>,
    many: Option<usize>,
    /// Whether `#` led here, so that any further word may stay here.
    loops: bool,
    bindings: Vec<usize>,
}

/// The first node is the root.
#[derive(Debug, Default)]
pub struct Trie(Vec<Node>);

impl Trie {
    pub fn add(&mut self, key: &Key, binding: usize) {
        if self.0.is_empty() {
            self.0.push(Node::default());
        }
        let mut at = 0;
        for word in key.words() {
            let (new, node) = (self.0.len(), &mut self.0[at]);
            at = match word {
                Word::Literal(word) => *node.words.entry(word.into()).or_insert(new),
                Word::One => *node.one.get_or_insert(new),
                Word::Many => *node.many.get_or_insert(new),
            };
            if at == new {
                self.0.push(Node { loops: word == Word::Many, ..Node::default() });
            }
        }
        self.0[at].bindings.push(binding);
    }

    /// The bindings that match some key of the set. Each pair of a node and a word is visited once, so no pattern
    /// makes it backtrack.
    pub fn find(&self, key: &Key) -> Vec<usize> {
        let words: Vec<_> = key.words().collect();
        let (mut found, mut seen) = (Vec::new(), HashSet::new());
        let mut pending = if self.0.is_empty() { Vec::new() } else { vec![(0, 0)] };
        while let Some((at, position)) = pending.pop() {
            if !seen.insert((at, position)) {
                continue;
            }
            let node = &self.0[at];
            pending.extend(node.many.map(|next| (next, position)));
            let Some(&word) = words.get(position) else {
                found.extend(&node.bindings);
                continue;
            };
            let after = if word == Word::Many { position } else { position + 1 };
            match word {
                Word::Literal(word) => pending.extend(node.words.get(word).map(|&next| (next, after))),
                Word::One | Word::Many => pending.extend(node.words.values().map(|&next| (next, after))),
            }
            pending.extend(node.one.map(|next| (next, after)));
            if node.loops || word == Word::Many {
                pending.push((at, position + 1));
            }
        }
        found.sort_unstable();
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Whether some key matches both patterns.
    fn overlap(one: &[&str], other: &[&str]) -> bool {
        match (one, other) {
            (["#", rest @ ..], other) | (other, ["#", rest @ ..]) => {
                (0..=other.len()).any(|taken| overlap(rest, &other[taken..]))
                    || (other.first() == Some(&"#") && overlap(&other[1..], &[&["#"], rest].concat()))
            }
            ([a, rest @ ..], [b, later @ ..]) => (a == b || *a == "*" || *b == "*") && overlap(rest, later),
            _ => one.is_empty() && other.is_empty(),
        }
    }

    fn phrase() -> impl Strategy<Value = Vec<&'static str>> {
        prop::collection::vec(prop::sample::select(&["a", "b", "a", "b", "*", "#"][..]), 0..5)
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_trie_agrees_with_backtracking(patterns in prop::collection::vec(phrase(), 1..12), key in phrase()) {
            let mut trie = Trie::default();
            patterns.iter().enumerate().for_each(|(at, pattern)| trie.add(&Key::topic(&pattern.join(".")), at));

            let expected: Vec<_> = (0..patterns.len()).filter(|&at| overlap(&patterns[at], &key)).collect();
            prop_assert_eq!(trie.find(&Key::topic(&key.join("."))), expected);
        }
    }

    #[test]
    fn a_pattern_of_many_wildcards_does_not_backtrack() {
        let mut trie = Trie::default();
        trie.add(&Key::topic(&format!("{}z", "#.a.".repeat(60))), 0);
        assert!(trie.find(&Key::exact(&["a"; 120].join("."))).is_empty());
        assert_eq!(trie.find(&Key::exact(&format!("{}z", "a.".repeat(120)))), [0]);
    }
}
