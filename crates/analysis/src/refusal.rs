//! Why a request cannot be carried out.

/// Each text can be shown as it is.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The request is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Things are not as the request assumes.
    #[error("{0}")]
    Conflict(String),
}
