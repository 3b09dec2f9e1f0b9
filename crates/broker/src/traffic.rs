//! Counters since the broker started.

use crate::queue::Depth;

/// What has passed through one queue or one channel. The names are those of RabbitMQ's `message_stats`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub publish: u64,
    pub deliver: u64,
    pub deliver_no_ack: u64,
    pub get: u64,
    pub get_no_ack: u64,
    pub get_empty: u64,
    pub redeliver: u64,
    pub ack: u64,
    pub drop_unroutable: u64,
    pub return_unroutable: u64,
}

impl Traffic {
    pub fn deliver_get(&self) -> u64 {
        self.deliver + self.deliver_no_ack + self.get + self.get_no_ack
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.publish += other.publish;
        self.deliver += other.deliver;
        self.deliver_no_ack += other.deliver_no_ack;
        self.get += other.get;
        self.get_no_ack += other.get_no_ack;
        self.get_empty += other.get_empty;
        self.redeliver += other.redeliver;
        self.ack += other.ack;
        self.drop_unroutable += other.drop_unroutable;
        self.return_unroutable += other.return_unroutable;
    }

    #[inline]
    pub(crate) fn count_publish(&mut self, is_routed: bool, mandatory: bool) {
        self.publish += 1;
        if !is_routed {
            *if mandatory { &mut self.return_unroutable } else { &mut self.drop_unroutable } += 1;
        }
    }

    #[inline]
    pub(crate) fn count_delivery(&mut self, by_get: bool, no_ack: bool, redelivered: bool) {
        *match (by_get, no_ack) {
            (false, false) => &mut self.deliver,
            (false, true) => &mut self.deliver_no_ack,
            (true, false) => &mut self.get,
            (true, true) => &mut self.get_no_ack,
        } += 1;
        self.redeliver += u64::from(redelivered);
    }
}

/// The traffic and the messages of a queue or a virtual host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub traffic: Traffic,
    pub messages: u64,
    pub ready: u64,
    pub unacknowledged: u64,
}

impl Activity {
    pub(crate) fn new(traffic: Traffic, depth: &Depth) -> Self {
        Self { traffic, messages: depth.total(), ready: depth.ready, unacknowledged: depth.unacknowledged }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.traffic.add(&other.traffic);
        self.messages += other.messages;
        self.ready += other.ready;
        self.unacknowledged += other.unacknowledged;
    }
}

/// The messages that clients have published to an exchange, and the places that those reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Routed {
    pub publish_in: u64,
    pub publish_out: u64,
}

/// The names are those of RabbitMQ's `churn_rates`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Churn {
    pub connection_created: u64,
    pub connection_closed: u64,
    pub channel_created: u64,
    pub channel_closed: u64,
    pub queue_declared: u64,
    pub queue_created: u64,
    pub queue_deleted: u64,
}
