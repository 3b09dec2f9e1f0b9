//! A virtual host, and what each one starts with.

use foldhash::HashMap;
use restante_amqp::{Table, TableBuf};

use super::{ExchangeId, ExchangeSpec, Topology};
use crate::broker::Broker;
use crate::catalog::Definition;
use crate::name::Name;
use crate::queue::{QueueId, QueueKind, QueueSpec, UNROUTED_QUEUE};
use crate::session::ChannelId;

/// Each one's name, its type, and whether it is internal.
const STANDARD_EXCHANGES: [(&str, &str, bool); 7] = [
    ("", "direct", false),
    ("amq.direct", "direct", false),
    ("amq.fanout", "fanout", false),
    ("amq.topic", "topic", false),
    ("amq.headers", "headers", false),
    ("amq.match", "headers", false),
    ("amq.rabbitmq.trace", "topic", true),
];

slotmap::new_key_type! {
    pub struct VhostId;
}

pub struct Vhost {
    pub key: u64,
    pub name: Name,
    pub metadata: TableBuf,
    pub exchanges: HashMap<Name, ExchangeId>,
    pub queues: HashMap<Name, QueueId>,
    /// The channel behind each direct reply-to address.
    pub reply_addresses: HashMap<Name, ChannelId>,
    /// Both are set as soon as the standard objects are there.
    pub default_exchange: ExchangeId,
    pub unrouted: QueueId,
    /// The letters with no route that were not kept, because the configuration says so.
    pub unrouted_dropped: u64,
}

impl Vhost {
    #[inline]
    pub fn exchange(&self, name: &[u8]) -> Option<ExchangeId> {
        if name.is_empty() { Some(self.default_exchange) } else { self.exchanges.get(name).copied() }
    }

    pub fn default_queue_kind(&self) -> QueueKind {
        let named = self.metadata.as_table().get("default_queue_type").and_then(|kind| kind.as_text());
        named.and_then(QueueKind::named).unwrap_or(QueueKind::Classic)
    }
}

impl Topology {
    pub fn add_vhost(&mut self, key: u64, name: Name, metadata: TableBuf) -> VhostId {
        let id = self.vhosts.insert(Vhost {
            key,
            name: name.clone(),
            metadata,
            exchanges: HashMap::default(),
            queues: HashMap::default(),
            reply_addresses: HashMap::default(),
            default_exchange: ExchangeId::default(),
            unrouted: QueueId::default(),
            unrouted_dropped: 0,
        });
        self.vhost_names.insert(name, id);
        id
    }
}

impl Broker {
    pub(crate) fn create_vhost(&mut self, name: Name, metadata: TableBuf) -> VhostId {
        let key = self.store.new_key();
        self.catalog.define(&mut self.store, key, Definition::Vhost { name: &name, metadata: metadata.as_table() });
        let id = self.topology.add_vhost(key, name, metadata);
        let arguments = Table::default();
        for (name, kind, internal) in STANDARD_EXCHANGES {
            let (name, kind) = (name.as_bytes(), kind.as_bytes());
            let spec = ExchangeSpec { name, kind, durable: true, auto_delete: false, internal, arguments };
            self.create_exchange(id, &spec).expect("the standard exchanges are valid");
        }
        let name = UNROUTED_QUEUE.as_bytes();
        let spec = QueueSpec { name, durable: true, exclusive: false, auto_delete: false, arguments };
        self.create_queue(id, &spec, QueueKind::Classic, None);
        id
    }
}
