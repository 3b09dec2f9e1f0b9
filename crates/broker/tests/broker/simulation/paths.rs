//! The ways that a message can take. Each has queues of its own: one to publish to, and one for its dead letters.

use fastrand::Rng;
use restante_broker::UNROUTED_QUEUE;

use crate::rig::{Arguments, Client, MILLISECOND, arguments, declare_exchange, declare_queue};

pub const QUEUE_TTL: u64 = 150 * MILLISECOND;
pub const RETRY_WAIT: u64 = 120 * MILLISECOND;
/// No TTL and no delay is longer.
pub const LONGEST_WAIT: u64 = 3000 * MILLISECOND;
pub const MAX_LENGTH: u64 = 6;

/// On each of them a consumer may also reject or requeue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Plain,
    Priorities,
    FanOut,
    QueueTtl,
    MessageTtl,
    DropHead,
    RejectPublish,
    RejectPublishDlx,
    /// Its letters expire into a queue that is full.
    Waiting,
    Delayed,
    DeliveryTime,
    DeliveryLimit,
    Retry,
    /// Its letters expire into an exchange that is not there.
    Unrouted,
}

impl Shape {
    pub const ALL: [Self; 14] = [
        Self::Plain,
        Self::Priorities,
        Self::FanOut,
        Self::QueueTtl,
        Self::MessageTtl,
        Self::DropHead,
        Self::RejectPublish,
        Self::RejectPublishDlx,
        Self::Waiting,
        Self::Delayed,
        Self::DeliveryTime,
        Self::DeliveryLimit,
        Self::Retry,
        Self::Unrouted,
    ];

    pub fn has_queue_ttl(self) -> bool {
        matches!(self, Self::QueueTtl | Self::Waiting | Self::Unrouted)
    }

    pub fn refuses_publishes(self) -> bool {
        matches!(self, Self::RejectPublish | Self::RejectPublishDlx)
    }

    /// Whether a message waits somewhere else before it reaches its queue.
    pub fn holds_back(self) -> bool {
        matches!(self, Self::Delayed | Self::DeliveryTime)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub shape: Shape,
    pub is_quorum: bool,
    /// A quorum queue with no delivery limit puts what is requeued at its back.
    pub requeues_to_back: bool,
}

#[derive(Clone, Debug)]
pub struct Queue {
    pub name: String,
    pub path: Path,
    /// Which of a fan-out's copies it gets.
    pub branch: usize,
    pub is_for_letters: bool,
}

impl Path {
    pub fn new(shape: Shape, random: &mut Rng) -> Self {
        let is_quorum = shape == Shape::DeliveryLimit || (shape != Shape::RejectPublishDlx && random.bool());
        Self { shape, is_quorum, requeues_to_back: is_quorum && shape != Shape::DeliveryLimit && random.u8(..3) == 0 }
    }

    pub fn branches(self) -> usize {
        if self.shape == Shape::FanOut { 2 } else { 1 }
    }

    pub fn source(self, branch: usize) -> String {
        format!("{:?}.{branch}", self.shape)
    }

    fn letters(self, branch: usize) -> String {
        if self.shape == Shape::Unrouted { UNROUTED_QUEUE.into() } else { format!("{}.dead", self.source(branch)) }
    }

    /// The exchange and the key to publish with.
    pub fn address(self) -> (&'static str, String) {
        match self.shape {
            Shape::FanOut => ("amq.fanout", String::new()),
            Shape::Delayed => ("later", "soon".into()),
            _ => ("", self.source(0)),
        }
    }

    pub fn queues(self) -> impl Iterator<Item = Queue> {
        (0..self.branches()).flat_map(move |branch| {
            [(self.source(branch), false), (self.letters(branch), true)].map(|(name, is_for_letters)| Queue {
                name,
                path: self,
                branch,
                is_for_letters,
            })
        })
    }

    pub fn declare(self, client: &Client) {
        if self.shape == Shape::Delayed {
            client.send(declare_exchange("later", "x-delayed-message", &arguments().text("x-delayed-type", "direct")));
        }
        for queue in self.queues().filter(|queue| queue.name != UNROUTED_QUEUE) {
            client.send(declare_queue(&queue.name, &queue.arguments()));
            let (exchange, key) = self.address();
            if !exchange.is_empty() && !queue.is_for_letters {
                client.bind(&queue.name, exchange, &key);
            }
        }
    }
}

impl Queue {
    fn arguments(&self) -> Arguments {
        let (Path { shape, is_quorum, requeues_to_back }, length) = (self.path, MAX_LENGTH as i64);
        let limit = match shape {
            Shape::DeliveryLimit if !self.is_for_letters => 1,
            _ if requeues_to_back => -1,
            _ => 1_000_000,
        };
        let mut all = if is_quorum { arguments().quorum().number("x-delivery-limit", limit) } else { arguments() };
        if self.is_for_letters {
            return if shape == Shape::Waiting { all.max_length(length, "reject-publish") } else { all };
        }
        all = match shape {
            Shape::Unrouted => all.dead_letter_exchange("nowhere"),
            _ => all.dead_letters_to(&self.path.letters(self.branch)),
        };
        match shape {
            _ if shape.has_queue_ttl() => all.ttl(QUEUE_TTL),
            Shape::Priorities if !is_quorum => all.number("x-max-priority", 9),
            Shape::DropHead => all.max_length(length, "drop-head"),
            Shape::RejectPublish => all.max_length(length, "reject-publish"),
            Shape::RejectPublishDlx => all.max_length(length, "reject-publish-dlx"),
            Shape::Retry => all.retry_after(RETRY_WAIT),
            _ => all,
        }
    }
}
