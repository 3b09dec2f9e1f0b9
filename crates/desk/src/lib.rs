//! Restante's desk: takes, retries, keeps and replays the dead letters of any AMQP 0-9-1 broker.

mod access;
pub mod alerts;
mod audit;
pub mod backup;
mod control;
mod desk;
pub mod engine;
mod error;
mod letters;
pub mod link;
mod lock;
pub mod migration;
pub mod notify;
mod paging;
pub mod portable;
mod protect;
pub mod queues;
mod routes;
pub mod scheduled;
pub mod send;
mod status;

pub use access::{Caller, Tag};
pub use control::{LeaveRequest, PauseRequest, Pauses};
pub use desk::Desk;
pub use engine::{
    Concern, Departure, LettersOf, Made, PassedOver, Problem, TakenQueue, count_panic, panics, replay_command,
};
pub use error::{Error, Result};
pub use letters::{Batch, Filter, Group, LetterDetail, NewReplay, Plan, Removed, ReplayOptions, Share, Verb};
pub use paging::{Page, Paging};
pub use restante_amqp::Message;
pub use restante_analysis::message::Edit;
pub use restante_analysis::{Glob, Settings};
pub use restante_ledger::{
    Activity, AuditEntry, Control, Counts, Entry, Event, Happening, Letter, LetterId, Order, Pause, Reason, Replay,
    ReplayState, SendKind, State,
};
pub use status::{LedgerStatus, Mode, Status};
