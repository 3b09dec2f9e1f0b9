//! Restante's desk: takes, retries, keeps and replays the dead letters of any AMQP 0-9-1 broker.

mod access;
pub mod alerts;
mod audit;
pub mod backup;
pub mod cause;
mod connections;
mod desk;
mod dispatch;
pub mod doctor;
mod error;
mod glob;
mod health;
mod intake;
mod letters;
pub mod link;
mod lock;
pub mod migration;
pub mod notify;
mod own;
mod paging;
mod pause;
pub mod portable;
pub mod protect;
pub mod queues;
mod republish;
mod retention;
mod rules;
pub mod scheduled;
pub mod send;
pub mod settings;
mod status;
mod survey;
mod tasks;
mod topology;
mod topology_cache;
pub mod wording;

pub use access::{Caller, Tag};
pub use desk::Desk;
pub use error::{Error, Result};
pub use glob::Glob;
pub use health::{Concern, Problem};
pub use intake::TakenQueue;
pub use letters::{Batch, Edit, Filter, Group, LetterDetail, NewReplay, Plan, Removed, ReplayOptions, Share, Verb};
pub use paging::{Page, Paging};
pub use restante_amqp::Message;
pub use restante_ledger::{
    Activity, AuditEntry, Control, Counts, Entry, Event, Happening, Letter, LetterId, Order, Reason, Replay,
    ReplayState, SendKind, State,
};
pub use settings::Settings;
pub use status::{LedgerStatus, Status};
