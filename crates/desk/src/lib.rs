//! Restante's desk: takes, retries, keeps and replays the dead letters of any AMQP 0-9-1 broker.

pub mod access;
pub mod cause;
mod glob;
pub mod link;
pub mod portable;
pub mod settings;
pub mod spelling;
pub mod topology;

pub use access::{Caller, SignIn, SignInError};
pub use glob::Glob;
pub use restante_ledger::{Reason, State};
pub use settings::Settings;
