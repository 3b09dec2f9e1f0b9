//! Who is calling, and what they may do. `docs/rights.md` describes it for users.

mod caller;
mod person;
mod publishing;
mod rights;
mod sign_in;

pub use caller::Caller;
pub(crate) use publishing::Publish;
pub use rights::{Right, Tag, require_served};
pub use sign_in::SignIn;
