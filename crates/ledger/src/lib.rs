//! The database of Restante's desk: letters, replays, scheduled messages and the audit trail.
//!
//! Each operation of [`Ledger`] is on disk when it returns, and is one transaction unless it may be long. The operations
//! are written once, over the few calls in `database.rs`, which each database implements.

mod activity;
mod audit;
mod causes;
mod changes;
mod checksum;
mod copies;
mod damage;
mod database;
mod erase;
mod error;
mod error_notes;
mod groups;
mod handling;
mod history;
mod holds;
mod id;
mod import;
mod intake;
mod ledger;
mod letters;
mod notes;
mod outbox;
mod postgres;
mod record;
mod redelivery;
mod replays;
mod room;
mod scheduled;
mod schema;
mod selection;
mod sends;
mod sessions;
pub mod simulated;
mod sqlite;
mod tokens;
mod transfer;
mod viewer;
mod walk;
mod watches;
mod words;

pub use activity::Activity;
pub use audit::{Act, Actor, AuditEntry, AuditPlace, AuditQuery};
pub use causes::{Cause, CauseId, Counts};
pub use damage::Checked;
pub use error::Error;
pub use error_notes::Noting;

pub use groups::{CauseChange, CauseEvent, CauseGroup, Marking, NOTE_CHARACTERS};
pub use handling::{Edited, Mending, Removal, Rewrite};
pub use history::{Event, Happening};
pub use holds::{Holds, Leaving, Pause};
pub use id::{LetterId, SCHEDULED_PREFIX, SendId};
pub use import::{Imported, Incoming};
pub use intake::{Arrival, Arrivals, Echo, Stored, Taken};
pub use ledger::{Ledger, Location, check_server};
pub use letters::{Entry, Letter};
pub use outbox::{Claim, Claimed, Claims, HeldBack, Limits, Next, Outcome, Row};
pub use record::LOAD_BYTES;
pub use redelivery::DELIVERY_COUNTERS;
pub use replays::{Authorised, CaughtUp, Control, Fed, Replay, ReplayOrder, SentWave};
pub use restante_analysis::retry_rules::{Facts, Fate};
pub use restante_analysis::{CauseKey, Origin, Reason, Target};
pub use scheduled::{
    Delaying, Due, Held, Keyed, Planning, Release, Scheduled, ScheduledChange, ScheduledQuery, Standing, TwinQueue,
};
pub use selection::{Order, Selection};
pub use sends::LetterSend;
pub use sessions::StoredSession;
pub use sqlite::file::{BLANK, Condition, Image, check_file, copy_file};
pub use sqlite::salvage::{Salvage, Salvaged, repair_file};
pub use tokens::StoredToken;
pub use viewer::Viewer;
pub use walk::Seen;
pub use watches::{Counted, Watched};
pub use words::{CauseStatus, ReplayState, SendKind, State};
