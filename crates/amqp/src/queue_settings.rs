//! The arguments of a queue and the keys of a policy: their values, the queues that they suit, and which value wins.

/// The longest TTL and `x-expires`: ten years, as on RabbitMQ.
pub const TTL_MS: u64 = 315_360_000_000;

#[derive(Clone, Copy)]
pub enum Rule {
    Integer(i64, i64),
    Flag,
    /// Text that must fit a short string.
    Name,
    OneOf(&'static [&'static str]),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Any,
    Classic,
    Quorum,
    Stream,
}

/// How two values for one key are settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Winner {
    /// A negative value means no limit, and so is not the lower.
    Lower,
    /// An argument beats a policy, and an operator policy beats a policy.
    Argument,
    /// The same, but on a quorum queue a policy beats an argument.
    Overflow,
}

const COUNT: Rule = Rule::Integer(0, i64::MAX);
const DURATION: Rule = Rule::Integer(0, TTL_MS as i64);
const LOCATORS: Rule = Rule::OneOf(&["client-local", "balanced", "random", "least-leaders", "min-masters"]);
const OVERFLOWS: Rule = Rule::OneOf(&["drop-head", "reject-publish", "reject-publish-dlx"]);
const RETRY_TYPES: Rule = Rule::OneOf(&["disabled", "all", "failed", "returned"]);
const STRATEGIES: Rule = Rule::OneOf(&["at-most-once", "at-least-once"]);

/// Each must be repeated when the queue is declared again. All other arguments are kept and not compared.
pub const QUEUE_ARGUMENTS: [(&str, Scope, Rule); 24] = [
    ("x-expires", Scope::Any, Rule::Integer(1, TTL_MS as i64)),
    ("x-message-ttl", Scope::Any, DURATION),
    ("x-dead-letter-exchange", Scope::Any, Rule::Name),
    ("x-dead-letter-routing-key", Scope::Any, Rule::Name),
    ("x-max-length", Scope::Any, COUNT),
    ("x-max-length-bytes", Scope::Any, COUNT),
    ("x-overflow", Scope::Any, OVERFLOWS),
    ("x-single-active-consumer", Scope::Any, Rule::Flag),
    ("x-queue-leader-locator", Scope::Any, LOCATORS),
    ("x-delayed-retry-type", Scope::Any, RETRY_TYPES),
    ("x-delayed-retry-min", Scope::Any, DURATION),
    ("x-delayed-retry-max", Scope::Any, DURATION),
    ("x-max-priority", Scope::Classic, Rule::Integer(0, 255)),
    ("x-queue-mode", Scope::Classic, Rule::OneOf(&["default", "lazy"])),
    ("x-queue-version", Scope::Classic, Rule::Integer(1, 2)),
    ("x-queue-master-locator", Scope::Classic, LOCATORS),
    ("x-delivery-limit", Scope::Quorum, Rule::Integer(i64::MIN, i64::MAX)),
    ("x-dead-letter-strategy", Scope::Quorum, STRATEGIES),
    ("x-quorum-initial-group-size", Scope::Quorum, Rule::Integer(1, i64::MAX)),
    ("x-max-in-memory-length", Scope::Quorum, COUNT),
    ("x-max-in-memory-bytes", Scope::Quorum, COUNT),
    ("x-max-age", Scope::Stream, Rule::Name),
    ("x-stream-max-segment-size-bytes", Scope::Stream, COUNT),
    ("x-initial-cluster-size", Scope::Stream, COUNT),
];

/// Each with whether an operator policy may have it. A policy with a key outside a queue's scope passes that queue by.
pub const POLICY_KEYS: [(&str, Scope, Rule, Winner, bool); 25] = [
    ("message-ttl", Scope::Any, DURATION, Winner::Lower, true),
    ("expires", Scope::Any, Rule::Integer(1, TTL_MS as i64), Winner::Lower, true),
    ("max-length", Scope::Any, COUNT, Winner::Lower, true),
    ("max-length-bytes", Scope::Any, COUNT, Winner::Lower, true),
    ("overflow", Scope::Any, OVERFLOWS, Winner::Overflow, true),
    ("dead-letter-exchange", Scope::Any, Rule::Name, Winner::Argument, false),
    ("dead-letter-routing-key", Scope::Any, Rule::Name, Winner::Argument, false),
    ("alternate-exchange", Scope::Any, Rule::Name, Winner::Argument, false),
    ("consumer-timeout", Scope::Any, DURATION, Winner::Lower, false),
    ("delayed-retry-type", Scope::Any, RETRY_TYPES, Winner::Argument, false),
    ("delayed-retry-min", Scope::Any, DURATION, Winner::Argument, false),
    ("delayed-retry-max", Scope::Any, DURATION, Winner::Argument, false),
    ("queue-version", Scope::Any, Rule::Integer(1, 2), Winner::Argument, true),
    ("queue-leader-locator", Scope::Any, LOCATORS, Winner::Argument, false),
    ("stream-filter-size-bytes", Scope::Any, Rule::Integer(16, 255), Winner::Argument, false),
    ("queue-mode", Scope::Classic, Rule::OneOf(&["default", "lazy"]), Winner::Argument, false),
    ("queue-master-locator", Scope::Classic, LOCATORS, Winner::Argument, false),
    ("delivery-limit", Scope::Quorum, Rule::Integer(i64::MIN, i64::MAX), Winner::Lower, true),
    ("dead-letter-strategy", Scope::Quorum, STRATEGIES, Winner::Argument, false),
    ("max-in-memory-length", Scope::Quorum, COUNT, Winner::Lower, true),
    ("max-in-memory-bytes", Scope::Quorum, COUNT, Winner::Lower, true),
    ("target-group-size", Scope::Quorum, Rule::Integer(1, i64::MAX), Winner::Argument, true),
    ("max-age", Scope::Stream, Rule::Name, Winner::Argument, false),
    ("stream-max-segment-size-bytes", Scope::Stream, COUNT, Winner::Argument, false),
    ("initial-cluster-size", Scope::Stream, COUNT, Winner::Argument, false),
];

/// Keys for classic queues that a policy on RabbitMQ 3 may have, and that the built-in broker refuses.
pub const OLD_CLASSIC_POLICY_KEYS: [&str; 7] = [
    "max-priority",
    "ha-mode",
    "ha-params",
    "ha-sync-mode",
    "ha-sync-batch-size",
    "ha-promote-on-shutdown",
    "ha-promote-on-failure",
];

impl Scope {
    /// `kind` is one type of queue.
    pub fn covers(self, kind: Self) -> bool {
        self == Self::Any || self == kind
    }
}
