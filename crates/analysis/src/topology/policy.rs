//! Which policies a name falls under.

use std::cmp::Reverse;
use std::ops::{Deref, Range};
use std::sync::OnceLock;

use restante_amqp::pattern::Expression;
use restante_amqp::queue_settings::{OLD_CLASSIC_POLICY_KEYS, POLICY_KEYS, Scope};

use super::{ListedPolicy, QueueKind};

/// A policy's place in [`super::Topology::policies`]. The lower is the stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PolicyId(pub usize);

#[derive(Debug)]
pub struct Policy {
    listed: ListedPolicy,
    /// Compiled when a name first needs it. `None` if only RabbitMQ can read it.
    compiled: OnceLock<Option<Expression>>,
}

impl Deref for Policy {
    type Target = ListedPolicy;

    fn deref(&self) -> &ListedPolicy {
        &self.listed
    }
}

impl Policy {
    pub(super) fn ranked(mut listed: Vec<ListedPolicy>) -> Vec<Self> {
        listed.sort_by(|one, other| (Reverse(one.priority), &one.name).cmp(&(Reverse(other.priority), &other.name)));
        listed.into_iter().map(|listed| Self { listed, compiled: OnceLock::new() }).collect()
    }

    /// `None` if the pattern cannot be read.
    pub fn matches(&self, name: &str) -> Option<bool> {
        let pattern = self.compiled.get_or_init(|| Expression::new(&self.pattern).ok());
        pattern.as_ref().map(|pattern| pattern.is_found_in(name))
    }

    /// The part of a list, in the order of names, that the pattern may match. With a policy for each service, trying
    /// every pattern on every name would grow with the square of the topology.
    pub(super) fn candidates<T>(&self, sorted: &[T], name: impl Fn(&T) -> &str) -> Range<usize> {
        let prefix = literal_prefix(&self.pattern);
        let start = sorted.partition_point(|item| name(item) < prefix.as_str());
        start..start + sorted[start..].partition_point(|item| name(item).starts_with(&prefix))
    }

    pub fn is_for_exchanges(&self) -> bool {
        matches!(self.apply_to.as_str(), "all" | "exchanges")
    }

    pub fn is_for(&self, kind: QueueKind) -> bool {
        matches!(
            (self.apply_to.as_str(), kind),
            ("all" | "queues", _)
                | ("classic_queues", QueueKind::Classic)
                | ("quorum_queues", QueueKind::Quorum)
                | ("streams", QueueKind::Stream)
        )
    }

    /// A key that this type of queue lacks, for which the whole policy passes it by.
    pub fn foreign_key(&self, kind: QueueKind) -> Option<&'static str> {
        kind.foreign_keys().find(|key| self.definition.has(key))
    }
}

impl QueueKind {
    /// The keys of policies that only other types of queue have.
    pub fn foreign_keys(self) -> impl Iterator<Item = &'static str> {
        let scope = match self {
            Self::Classic => Scope::Classic,
            Self::Quorum => Scope::Quorum,
            Self::Stream => Scope::Stream,
        };
        let keys = POLICY_KEYS.iter().map(|&(key, scope, ..)| (key, scope));
        let keys = keys.chain(OLD_CLASSIC_POLICY_KEYS.map(|key| (key, Scope::Classic)));
        keys.filter(move |(_, its)| !its.covers(scope)).map(|(key, _)| key)
    }
}

/// What every name that the pattern matches must start with.
pub fn literal_prefix(pattern: &str) -> String {
    let mut prefix = String::new();
    let Some(anchored) = pattern.strip_prefix('^').filter(|rest| !rest.contains('|')) else { return prefix };
    let mut characters = anchored.chars().peekable();
    while let Some(character) = characters.next() {
        let literal = match character {
            '\\' => characters.next().filter(|escaped| matches!(escaped, '.' | '-' | '_' | '/' | ':')),
            '-' | '_' | '/' | ':' => Some(character),
            _ => Some(character).filter(char::is_ascii_alphanumeric),
        };
        match literal {
            Some(literal) if !matches!(characters.peek(), Some('?' | '*' | '{')) => prefix.push(literal),
            _ => break,
        }
    }
    prefix
}

#[cfg(test)]
mod tests {
    use super::literal_prefix;

    #[test]
    fn a_prefix_holds_only_what_every_match_starts_with() {
        for (pattern, prefix) in [
            (r"^orders\.eu-1\..*", "orders.eu-1."),
            ("^orders?", "order"),
            (r"^a\.*b", "a"),
            ("^ab{0,2}", "a"),
            ("^a.b", "a"),
            (r"^a\d", "a"),
            ("^a|b", ""),
            ("^(?i)a", ""),
            ("orders", ""),
        ] {
            assert_eq!(literal_prefix(pattern), prefix, "{pattern}");
        }
    }
}
