//! A small client, on Tokio.
//!
//! It never looks inside what it is delivered, so no message can end a connection. It does not reconnect: delivery
//! tags die with their channel, and only the caller knows what to do about that.

mod budget;
mod channel;
mod confirms;
mod connection;
mod consumer;
mod handshake;
mod input;
mod socket;
mod state;

use tokio::io::{AsyncRead, AsyncWrite};

pub use budget::{Budget, Charge};
pub use channel::{Channel, QueueCounts};
pub use confirms::{Confirmation, ID_HEADER, Outcome};
pub use connection::Connection;
pub use consumer::{Consumer, Delivery};
pub use handshake::Options;

use crate::{DecodeError, ReplyCode};

/// A stream to a broker.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The broker closed the channel. Also, with 406 and the channel still open, what could not be put in a frame.
    #[error("{text}")]
    Channel { code: u16, text: String },
    /// The broker closed the connection.
    #[error("{text}")]
    Connection { code: u16, text: String },
    /// The stream failed, fell silent or made no sense, or this side closed it.
    #[error("{0}")]
    Lost(String),
    /// The broker is of a kind that this client must not be used with.
    #[error("{0}")]
    Unsupported(String),
}

impl Error {
    /// Whether the broker refused with this code.
    pub fn is(&self, reply: ReplyCode) -> bool {
        matches!(self, Self::Channel { code, .. } | Self::Connection { code, .. } if *code == reply as u16)
    }

    fn unsendable(text: String) -> Self {
        Self::Channel { code: ReplyCode::PreconditionFailed as u16, text }
    }

    fn read_only() -> Self {
        Self::Channel { code: ReplyCode::AccessRefused as u16, text: "this connection only looks".into() }
    }

    fn unexpected(what: &str) -> Self {
        Self::Lost(format!("the broker sent an unexpected {what}"))
    }

    fn hung_up() -> Self {
        Self::Lost("the broker closed the connection without a reason".into())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Lost(error.to_string())
    }
}

impl From<DecodeError> for Error {
    fn from(error: DecodeError) -> Self {
        Self::Lost(format!("the broker sent what is not AMQP 0-9-1: {error}"))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// A longer name would be cut, and so mean something else.
fn short(name: &(impl AsRef<[u8]> + ?Sized)) -> Result<&[u8], Error> {
    match name.as_ref() {
        name if name.len() <= 255 => Ok(name),
        name => Err(Error::unsendable(format!("a name or routing key has {} bytes; AMQP allows 255", name.len()))),
    }
}
