//! The settings for sign-in by OpenID Connect. `docs/sign-in.md` describes them for users.

use std::fmt;
use std::path::PathBuf;

#[derive(Clone, PartialEq, Eq)]
pub struct Oidc {
    /// As it was written, since tokens must spell it the same.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub groups_claim: String,
    pub user_claim: Option<String>,
    pub scopes: Option<Vec<String>>,
    /// Authorities that are trusted besides the system's.
    pub ca: Option<PathBuf>,
}

impl fmt::Debug for Oidc {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Oidc").field("issuer", &self.issuer).finish_non_exhaustive()
    }
}
