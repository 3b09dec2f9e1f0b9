//! An AMQP 0-9-1 broker as a deterministic state machine.
//!
//! [`Broker`] opens no socket, starts no thread and reads no clock. It is handed bytes, disk completions and the time,
//! and answers with bytes, disk requests and its next deadline.

mod accounts;
mod agenda;
mod broker;
mod catalog;
mod clock;
mod config;
mod dead_letter;
mod delay;
mod error;
mod inspect;
mod message;
mod name;
mod queue;
mod restore;
mod session;
mod timers;
mod tokens;
mod topology;
mod traffic;

pub use accounts::{Caller, SignInError};
pub use broker::Broker;
pub use clock::Time;
pub use config::{Config, Credentials, limits};
pub use error::{Error, OpenError};
pub use inspect::QueueSummary;
pub use name::Name;
pub use queue::{Depth, QueueKind, UNROUTED_QUEUE};
pub use session::{ClientCertificate, ConnectionId, Peer, Tls};
pub use traffic::Traffic;
