//! The database of Restante's desk: letters, replays, scheduled messages and the audit trail.
//!
//! Each operation of [`Ledger`] is one transaction, on disk when it returns. The operations are written once, over
//! the few calls in `database.rs`, which each database implements.

mod activity;
mod audit;
mod causes;
mod changes;
mod checksum;
mod damage;
mod database;
mod error;
mod handling;
mod history;
mod id;
mod import;
mod intake;
mod ledger;
mod letters;
mod likeness;
mod notes;
mod postgres;
mod record;
mod replays;
mod scheduled;
mod schema;
mod search;
mod selection;
mod sends;
mod sqlite;
mod transfer;
mod words;

pub use activity::Activity;
pub use audit::{Act, Actor, AuditEntry};
pub use causes::{Cause, CauseId, CauseKey, Counts};
pub use damage::Checked;
pub use error::Error;
pub use handling::{Edited, Removal};
pub use history::{Event, Happening};
pub use id::{LetterId, SCHEDULED_PREFIX, SendId};
pub use import::Imported;
pub use intake::{Arrival, Arrivals, Echo, Fate, Taken};
pub use ledger::{Ledger, Location, check_server};
pub use letters::{Entry, Letter, Origin};
pub use likeness::DELIVERY_COUNTERS;
pub use replays::{Control, Replay, ReplayOrder};
pub use scheduled::{
    Delaying, Due, Release, ReleaseOutcome, Releases, Scheduled, ScheduledChange, ScheduledQuery, Standing, Taker,
};
pub use search::header_text;
pub use selection::{Order, Selection};
pub use sends::{Claim, SendOutcome, Target};
pub use sqlite::file::{BLANK, Condition, Image, check_file, copy_file};
pub use sqlite::salvage::{Salvage, Salvaged, repair_file};
pub use words::{Reason, ReplayState, SendKind, State};
