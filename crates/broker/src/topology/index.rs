//! An exchange's bindings, arranged for routing by its type.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::binding::{Binding, Destination};
use super::topic::Topics;
use crate::config::limits;
use crate::name::Name;

/// Destinations, each with the number of bindings that lead to it.
#[derive(Default)]
pub struct Destinations(BTreeMap<Destination, u32>);

impl Destinations {
    pub fn add(&mut self, destination: Destination) {
        *self.0.entry(destination).or_default() += 1;
    }

    pub fn remove(&mut self, destination: Destination) {
        if let Some(count) = self.0.remove(&destination).filter(|&count| count > 1) {
            self.0.insert(destination, count - 1);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Destination> {
        self.0.keys().copied()
    }
}

pub enum Index {
    Direct(HashMap<Name, Destinations>),
    Fanout(Destinations),
    Topic(Topics),
    /// Each binding must be tried, so the exchange's own list serves.
    Headers,
}

impl Index {
    pub fn of_kind(kind: &[u8]) -> Option<Self> {
        Some(match kind {
            b"direct" => Self::Direct(HashMap::default()),
            b"fanout" => Self::Fanout(Destinations::default()),
            b"topic" => Self::Topic(Topics::default()),
            b"headers" => Self::Headers,
            _ => return None,
        })
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Direct(_) => "direct",
            Self::Fanout(_) => "fanout",
            Self::Topic(_) => "topic",
            Self::Headers => "headers",
        }
    }

    /// Roughly the memory that a binding takes, if it is a large one, and otherwise zero.
    pub fn large_bytes(&self, binding: &Binding) -> usize {
        let in_index = if let Self::Topic(_) = self { Topics::bytes_for(&binding.key) } else { 0 };
        Some(in_index + binding.arguments.as_table().as_bytes().len())
            .filter(|&bytes| bytes > limits::LARGE_BINDING_BYTES)
            .unwrap_or(0)
    }

    pub fn add(&mut self, Binding { destination, key, .. }: &Binding) {
        match self {
            Self::Direct(by_key) => by_key.entry(key.clone()).or_default().add(*destination),
            Self::Fanout(all) => all.add(*destination),
            Self::Topic(topics) => topics.add(key, *destination),
            Self::Headers => {}
        }
    }

    pub fn remove(&mut self, Binding { destination, key, .. }: &Binding) {
        match self {
            Self::Direct(by_key) => {
                if let Some(destinations) = by_key.get_mut(key) {
                    destinations.remove(*destination);
                    if destinations.is_empty() {
                        by_key.remove(key);
                    }
                }
            }
            Self::Fanout(all) => all.remove(*destination),
            Self::Topic(topics) => topics.remove(key, *destination),
            Self::Headers => {}
        }
    }
}
