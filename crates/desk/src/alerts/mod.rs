//! Measuring dead-letter queues, and alerts. `docs/alerts.md` describes both for users.
//!
//! Each round turns the broker and the ledger into [`Figures`], finds what is above its number, and lets the state of
//! the alerts say who must be told.

mod alert;
mod alert_store;
mod arrivals;
mod cached;
mod conditions;
mod depths;
mod figures;
mod measure;
mod monitor;
mod new_letters;
pub mod notify;
mod queue_meter;
mod settings;
mod shares;
mod state;
mod statistics;
mod summary;
mod vhost;

pub use alert::{Alert, AlertCause, AlertKind, AlertSeverity, AlertSubject};
pub use arrivals::Rate;
pub use figures::{Counted, Figures, LedgerFigures, QueueFigures};
pub(crate) use monitor::Monitor;
pub use monitor::Snapshot;
pub use settings::AlertSettings;
pub use summary::{LedgerSummary, Taken, Totals};
