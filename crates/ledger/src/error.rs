//! Why the ledger could not do something.

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// It may pass: a lost connection, a lock.
    #[error("the ledger cannot be used: {0}")]
    Unavailable(String),
    #[error("the ledger cannot be used: its disk is full")]
    Full,
    #[error("the ledger has format version {found}, and this Restante reads up to {known}; use a newer Restante")]
    Newer { found: i64, known: i64 },
    #[error("the ledger is damaged: {0}")]
    Damaged(String),
    /// What was handed in is at fault, and nothing was stored.
    #[error("{0}")]
    Refused(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a stored document cannot be read: {error}"))
    }
}

impl From<restante_amqp::search::TooLong> for Error {
    fn from(error: restante_amqp::search::TooLong) -> Self {
        Self::Refused(error.to_string())
    }
}
