//! Messages that are held until their time.
//!
//! They wait in one of two places: in the built-in broker, or, if they were published to the twin that
//! `restante delay enable` gives an exchange, in the ledger. Callers see one list. `docs/scheduled.md` is the manual.

mod browse;
mod change;
mod cursor;
mod twin;
mod view;

pub use browse::{HistogramQuery, ScheduledFilter};
pub use change::{NamedMessages, ScheduledChange};
pub use twin::{DelayingExchange, Twin, TwinRequest};
pub use view::{ID_PREFIX, ScheduledBucket, ScheduledDetail, ScheduledHistogram, ScheduledMessage};

use crate::Glob;
pub use crate::engine::{ScheduledFigures, ScheduledHolder};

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
