//! The database of Restante's desk: letters, replays and the audit trail.

mod words;

pub use words::{Reason, State};
