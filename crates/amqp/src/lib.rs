//! AMQP 0-9-1 as RabbitMQ speaks it.
//!
//! Everything is read in place: decoding borrows from the frame and allocates nothing. Names are bytes, not `str`,
//! because RabbitMQ delivers routing keys, header names and properties that are not UTF-8.

#[cfg(feature = "client")]
pub mod client;
pub mod delay;
pub mod frame;
mod message;
pub mod method;
pub mod pattern;
pub mod properties;
pub mod queue_settings;
mod reply;
pub mod search;
pub mod table;
pub mod wire;

pub use frame::Frame;
pub use message::Message;
pub use method::Method;
pub use properties::Properties;
pub use reply::ReplyCode;
pub use table::{Array, Table, TableBuf, Value};
pub use wire::DecodeError;
