//! Queues.

pub mod arguments;
mod consumers;
mod declare;
mod deliver;
mod enqueue;
mod lanes;
mod requeue;
mod serve;
mod settings;
mod unused;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use consumers::{Consumer, ConsumerId, Consumers};
pub use declare::QueueSpec;
pub use deliver::Fetched;
pub use enqueue::{Placement, Scratch};
pub use lanes::{Depth, Lanes, Orphans};
pub use requeue::Return;
use restante_amqp::TableBuf;
use restante_store::Timestamp;
pub use settings::Settings;

use crate::agenda::AgendaState;
use crate::message::Unrouted;
use crate::name::Name;
use crate::policy::InForce;
use crate::rates::Samples;
use crate::session::ConnectionId;
use crate::topology::{ExchangeId, VhostId};
use crate::traffic::{Activity, Traffic};

/// The queue in each virtual host that keeps what RabbitMQ would drop.
pub const UNROUTED_QUEUE: &str = "amq.restante.unrouted";

slotmap::new_key_type! {
    pub struct QueueId;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueKind {
    Classic,
    Quorum,
}

impl QueueKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
        }
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        [Self::Classic, Self::Quorum].into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

pub struct Queue {
    pub key: u64,
    pub vhost: VhostId,
    pub name: Name,
    pub kind: QueueKind,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive_to: Option<ConnectionId>,
    pub arguments: TableBuf,
    pub policy: Option<Arc<InForce>>,
    /// What the arguments and the policy come to.
    pub settings: Settings,
    pub is_unrouted: bool,
    pub lanes: Lanes,
    pub consumers: Consumers,
    /// The exchanges that have a binding to it.
    pub sources: BTreeSet<ExchangeId>,
    /// For `x-expires`.
    pub last_used: Timestamp,
    /// Its last consumer or its connection has gone, and only dead letters on their way out keep it.
    pub is_abandoned: bool,
    pub agenda_state: AgendaState,
    pub traffic: Traffic,
    pub samples: Box<Samples<Activity>>,
    /// By reason.
    pub deaths: [u64; 4],
    /// How many died while it had no dead-letter exchange.
    pub dropped: u64,
    /// How many of its dead letters had no route, and the latest cause.
    pub unrouted: u64,
    pub last_unrouted: Option<Unrouted>,
}

impl Queue {
    /// Whether it outlives a restart.
    pub fn is_stored(&self) -> bool {
        self.durable && self.exclusive_to.is_none()
    }

    /// Whether a message of this delivery mode outlives a restart here.
    #[inline]
    pub fn stores(&self, persistent: bool) -> bool {
        persistent || self.kind == QueueKind::Quorum || self.is_unrouted
    }
}
