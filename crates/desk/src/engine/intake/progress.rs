//! How far the desk has come with one queue.

use restante_amqp::client::Channel;
use restante_analysis::topology::Unfit;

#[derive(Clone, Default)]
pub enum Phase {
    /// It has not been tried yet.
    #[default]
    Starting,
    Consuming(Channel),
    /// It cannot be taken now, and will be tried again.
    Failing,
    /// There is no such queue, or the desk only looks, or has let go of it.
    Idle,
    /// Another desk reads this twin's queue, and this one takes over when it stops.
    Standby,
    Unfit(Unfit),
}

impl Phase {
    /// What is in the queue will be in the ledger in a moment.
    pub fn is_at_work(&self) -> bool {
        matches!(self, Self::Starting | Self::Consuming(_))
    }

    pub fn is_consuming(&self) -> bool {
        matches!(self, Self::Consuming(_))
    }
}

#[derive(Clone, Default)]
pub struct Progress {
    pub phase: Phase,
    /// Deliveries that have come and are not yet acknowledged.
    pub in_hand: u64,
    /// What the queue held before this desk's first consumer.
    pub first_depth: Option<u64>,
    /// Letters that it found waiting, and that had died too long ago to count in a rate.
    pub old: u64,
    /// Of those that the latest consumer found waiting.
    pub(super) left: u64,
    /// Counts the consumers, each of which has delivery tags of its own.
    pub(super) subscriptions: u64,
    pub(super) acknowledged: u64,
}
