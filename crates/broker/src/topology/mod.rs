//! Virtual hosts, exchanges, queues and the bindings between them.

mod binding;
mod equivalence;
mod exchange;
mod headers;
mod index;
mod routing;
mod steps;
mod topic;
mod vhost;

use std::collections::BTreeMap;

pub use binding::{Binding, BindingSpec, Destination};
pub use equivalence::{same_argument, same_flag, same_word};
pub use exchange::{Exchange, ExchangeId, ExchangeSpec};
pub use headers::HeaderMatch;
use restante_store::LaneId;
pub use routing::{Delays, Route, Routes};
use slotmap::{SecondaryMap, SlotMap};
pub use vhost::{STANDARD_EXCHANGES, Vhost, VhostId, VhostSpec, standard_exchange_kind};

use crate::agenda::Owner;
use crate::name::Name;
use crate::queue::{Queue, QueueId};

/// Clients may not create names that start with this.
pub const RESERVED_PREFIX: &[u8] = b"amq.";

#[derive(Default)]
pub struct Topology {
    pub vhost_names: BTreeMap<Name, VhostId>,
    pub vhosts: SlotMap<VhostId, Vhost>,
    pub exchanges: SlotMap<ExchangeId, Exchange>,
    pub queues: SlotMap<QueueId, Queue>,
    pub owners: SecondaryMap<LaneId, Owner>,
    /// How often an exchange, a binding or a consumer has come or gone.
    pub changes: u64,
    large_bindings_bytes: usize,
}
