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

pub use crate::engine::{ScheduledFigures, ScheduledHolder};
