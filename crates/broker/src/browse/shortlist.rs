//! The first few of many things that come in any order.

use std::collections::BTreeMap;

use crate::config::limits;

/// Keeps the lowest keys, up to a number and to [`limits::GET_BYTES`]. The very lowest stays whatever its size.
pub struct Shortlist<K, T> {
    kept: BTreeMap<K, (T, usize)>,
    most: usize,
    bytes: usize,
    /// The lowest key for which there was no room.
    cutoff: Option<K>,
}

impl<K: Copy + Ord, T> Shortlist<K, T> {
    pub fn new(most: usize) -> Self {
        Self { kept: BTreeMap::new(), most, bytes: 0, cutoff: None }
    }

    pub fn cutoff(&self) -> Option<K> {
        self.cutoff
    }

    pub fn admits(&self, key: K) -> bool {
        self.cutoff.is_none_or(|cutoff| key < cutoff)
    }

    /// For a key that it admits.
    pub fn insert(&mut self, key: K, thing: T, bytes: usize) {
        self.kept.insert(key, (thing, bytes));
        self.bytes += bytes;
        while self.kept.len() > self.most || (self.bytes > limits::GET_BYTES && self.kept.len() > 1) {
            let Some((key, (_, bytes))) = self.kept.pop_last() else { break };
            (self.cutoff, self.bytes) = (Some(key), self.bytes - bytes);
        }
    }

    pub fn into_sorted(self) -> Vec<T> {
        self.kept.into_values().map(|(thing, _)| thing).collect()
    }
}
