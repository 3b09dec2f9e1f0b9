//! Messages that are held until their time.
//!
//! They wait in one of two places: in the built-in broker, or, if they were published to the twin that
//! `restante delay enable` gives an exchange, in the ledger. Callers see one list. `docs/scheduled.md` is the manual.

mod browse;
mod built_in;
mod change;
mod cursor;
mod intake;
mod release;
mod trouble;
mod twin;
mod view;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

pub use browse::{HistogramQuery, ScheduledFilter};
pub use change::{NamedMessages, ScheduledChange};
use restante_amqp::delay::Lateness;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
pub use twin::{DelayingExchange, Twin, TwinRequest};
pub(crate) use twin::{declare_twin, twin_problem};
pub use view::{
    ID_PREFIX, ScheduledBucket, ScheduledDetail, ScheduledFigures, ScheduledHistogram, ScheduledHolder,
    ScheduledMessage,
};

use crate::Glob;
use crate::lock::Lock;

/// Becomes a message's `expiration` when it is due. The property itself would run while it waits in the twin's queue.
pub(crate) const EXPIRATION_HEADER: &str = "x-restante-expiration";

#[derive(Clone, Debug)]
pub struct ScheduledSettings {
    /// The queues that `x-delay-target` may name. The desk publishes with its own rights, so by default none.
    pub targets: Vec<Glob>,
    /// The most that a desk releases in a second, in each virtual host.
    pub max_rate: u32,
}

impl Default for ScheduledSettings {
    fn default() -> Self {
        Self { targets: Vec::new(), max_rate: 50_000 }
    }
}

#[derive(Default)]
pub(crate) struct Scheduler {
    /// The task that empties each twin's queue, and when it began, by virtual host and exchange.
    intakes: Lock<HashMap<(String, String), (AbortHandle, Instant)>>,
    /// What wakes the task that releases a virtual host's messages.
    releasers: Lock<HashMap<String, Arc<Notify>>>,
    lateness: Lock<Lateness>,
    /// Whether the broker has scheduled messages of its own, once it has said so.
    is_built_in: OnceLock<bool>,
}
