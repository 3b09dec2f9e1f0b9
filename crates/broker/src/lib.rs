//! An AMQP 0-9-1 broker as a deterministic state machine.
//!
//! [`Broker`] opens no socket, starts no thread and reads no clock. It is handed bytes, disk completions and the time,
//! and answers with bytes, disk requests and its next deadline.

mod accounts;
mod agenda;
mod alarms;
mod assessment;
mod broker;
mod browse;
mod catalog;
mod clock;
mod config;
mod dead_letter;
mod definitions;
mod delay;
mod error;
mod inspect;
mod message;
mod name;
mod pattern;
mod policy;
mod queue;
mod rates;
mod restore;
mod scheduled;
mod session;
mod timers;
mod tokens;
mod topology;
mod traffic;

pub use accounts::{Algorithm, Caller, DESK_USER, Password, PermissionSpec, SignInError, UserSpec};
pub use alarms::{Alarms, Pressure, Readings};
pub use assessment::{Assessment, Holding};
pub use broker::Broker;
pub use browse::{Content, Cursor, LaneScan, Page, Peeked, Preview, Progress, QueuedId, ScheduledQuery, Visitor};
pub use clock::Time;
pub use config::{Config, Credentials, limits};
pub use definitions::{BindingDefinition, Definitions, ExchangeDefinition, QueueDefinition, Skipped};
pub use error::{Error, OpenError};
pub use inspect::{
    ChannelSummary, Client, ConnectionSummary, ConsumerSummary, ExchangeSummary, NodeSummary, QueueSummary, Scope,
    Totals, VhostSummary,
};
pub use message::{MESSAGE_CHECK, Reason};
pub use name::{Name, Shown};
pub use pattern::Pattern;
pub use policy::{InForce, PolicyKind, PolicySpec};
pub use queue::{Depth, QueueKind, QueueSpec, UNROUTED_QUEUE};
pub use rates::Measured;
pub use scheduled::{Change, Changed, Holder, Scheduled, ScheduledId};
pub use session::{Afterwards, ClientCertificate, ConnectionId, Get, Got, Load, Peer, Publication, Tls};
pub use topology::{BindingSpec, ExchangeSpec, VhostSpec};
pub use traffic::{Activity, Churn, Routed, Traffic};
