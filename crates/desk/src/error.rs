//! Why the desk did not do what a caller asked.

use restante_amqp::{ReplyCode, client};
use restante_analysis::Refusal;

use crate::link::ApiError;

pub type Result<T> = std::result::Result<T, Error>;

/// Each text can be shown as it is, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The caller is not signed in.
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// Things are not as the request assumes, perhaps because someone else was quicker.
    #[error("{0}")]
    Conflict(String),
    /// The broker or the ledger is away. It may go better later.
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    /// For a field of a request that cannot be read.
    pub fn invalid(field: &str, advice: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("invalid {field}: {advice}"))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(why) => Self::Invalid(why),
            Refusal::Conflict(why) => Self::Conflict(why),
        }
    }
}

impl From<restante_ledger::Error> for Error {
    fn from(error: restante_ledger::Error) -> Self {
        match error {
            restante_ledger::Error::Refused(why) => Self::Conflict(why),
            _ => Self::Unavailable(error.to_string()),
        }
    }
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Unreachable(why) => Self::Unavailable(why),
            ApiError::Unauthorized(why) | ApiError::Forbidden(why) => Self::Forbidden(why),
            ApiError::NotFound(why) => Self::NotFound(why),
            ApiError::Refused(why) => Self::Conflict(why),
        }
    }
}

impl From<client::Error> for Error {
    fn from(error: client::Error) -> Self {
        match error {
            _ if error.is(ReplyCode::AccessRefused) || error.is(ReplyCode::NotAllowed) => {
                Self::Forbidden(error.to_string())
            }
            _ if error.is(ReplyCode::NotFound) => Self::NotFound(error.to_string()),
            client::Error::Channel { text, .. } => Self::Conflict(text),
            _ => Self::Unavailable(format!("the broker cannot be reached: {error}")),
        }
    }
}
