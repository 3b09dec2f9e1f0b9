//! Read-only views for the management API.

use restante_amqp::TableBuf;

use crate::broker::Broker;
use crate::name::Name;
use crate::queue::{Depth, QueueKind};
use crate::traffic::Traffic;

#[derive(Clone, Debug)]
pub struct QueueSummary {
    pub name: Name,
    pub vhost: Name,
    pub kind: QueueKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
    pub arguments: TableBuf,
    pub depth: Depth,
    pub consumers: usize,
    pub traffic: Traffic,
}

impl Broker {
    pub fn queue_summary(&self, vhost: &[u8], name: &[u8]) -> Option<QueueSummary> {
        let vhost = &self.topology.vhosts[*self.topology.vhost_names.get(vhost)?];
        let queue = &self.topology.queues[*vhost.queues.get(name)?];
        Some(QueueSummary {
            name: queue.name.clone(),
            vhost: vhost.name.clone(),
            kind: queue.kind,
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.owner.is_some(),
            arguments: queue.arguments.clone(),
            depth: queue.lanes.depth(&self.store),
            consumers: queue.consumers.all.len(),
            traffic: queue.traffic,
        })
    }
}
