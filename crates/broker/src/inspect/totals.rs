//! Sums over the whole broker, for metrics. No counter falls when a queue or a virtual host is deleted.

use restante_amqp::delay::Lateness;

use crate::broker::Broker;
use crate::message::Reason;
use crate::queue::{Depth, Queue, QueueKind};
use crate::traffic::{Churn, Traffic};

/// What the broker counts as it happens, or takes over from what is deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// Of clients.
    pub traffic: Traffic,
    /// By [`QueueKind`].
    pub(crate) queue_traffic: [Traffic; 2],
    /// By [`QueueKind`], by whether the queue had a dead-letter exchange, and by [`Reason`].
    deaths: [[[u64; 4]; 2]; 2],
    /// Dead letters and due messages that had no route.
    pub unrouted: u64,
    pub releases: Lateness,
    pub expiries: Lateness,
}

impl Counters {
    pub fn queue_traffic(&self, kind: QueueKind) -> &Traffic {
        &self.queue_traffic[kind as usize]
    }

    pub fn deaths(&self, kind: QueueKind, has_exchange: bool, reason: Reason) -> u64 {
        self.deaths[kind as usize][usize::from(has_exchange)][reason as usize]
    }

    /// Here and in the queue.
    #[inline]
    pub(crate) fn count_death(&mut self, queue: &mut Queue, reason: Reason) {
        let has_exchange = queue.settings.dead_letter_exchange.is_some();
        self.deaths[queue.kind as usize][usize::from(has_exchange)][reason as usize] += 1;
        queue.deaths[reason as usize] += 1;
        queue.dropped += u64::from(!has_exchange);
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub counters: Counters,
    pub churn: Churn,
    /// Publishes that asked for a confirm, and those that were answered with an ack.
    pub confirms_asked: u64,
    pub confirmed: u64,
    pub connections: usize,
    pub channels: usize,
    pub consumers: usize,
    pub queues: usize,
    pub depth: Depth,
    /// The bytes of messages in memory, and the budget for them.
    pub memory: usize,
    pub memory_budget: usize,
}

impl Broker {
    /// Copies no name and allocates nothing, so it is quick with many queues.
    pub fn totals(&self) -> Totals {
        let (mut counters, mut depth) = (self.meter.counters, Depth::default());
        self.topology.vhosts.values().for_each(|vhost| counters.traffic.add(&vhost.traffic));
        self.sessions.channels.values().for_each(|channel| counters.traffic.add(&channel.traffic));
        for queue in self.topology.queues.values() {
            counters.queue_traffic[queue.kind as usize].add(&queue.traffic);
            depth.add(&queue.lanes.depth(&self.store));
        }
        let [connections, channels, consumers] = self.count_clients(None);
        Totals {
            counters,
            churn: self.meter.churn,
            confirms_asked: self.sessions.confirms_asked,
            confirmed: self.sessions.confirmed,
            connections,
            channels,
            consumers,
            queues: self.topology.queues.len(),
            depth,
            memory: self.store.memory(),
            memory_budget: self.config.store.memory_budget,
        }
    }

    pub fn is_compacting(&self) -> bool {
        self.store.is_compacting()
    }

    /// How late scheduled messages have been released.
    pub fn release_lateness(&self) -> Lateness {
        self.meter.counters.releases
    }
}
