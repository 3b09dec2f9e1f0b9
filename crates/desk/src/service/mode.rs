//! Refusing a change while the desk only looks, or has left the broker.

use std::sync::Arc;

use restante_ledger::{Leaving, Ledger};

use crate::engine::Leave;
use crate::{Current, Error, Result, Settings};

#[derive(Clone)]
pub struct ModeCheck {
    pub(crate) ledger: Ledger,
    pub(crate) settings: Current<Settings>,
    pub(crate) leave: Arc<Leave>,
}

impl ModeCheck {
    /// `action` completes "does not".
    pub(crate) fn require_not_looking(&self, action: &str) -> Result<()> {
        let refusal =
            || Error::Conflict(format!("this desk only looks, and does not {action}; start it without --look-only"));
        (!self.settings.get().look_only).then_some(()).ok_or_else(refusal)
    }

    /// For what would declare again what `leave` has removed.
    pub(crate) async fn require_at_work(&self, action: &str) -> Result<()> {
        self.require_not_looking(action)?;
        // A ledger that is away must not keep anyone from protecting a queue.
        let stored = self.ledger.holds().await.ok().and_then(|holds| holds.leaving);
        let advice = match self.leave.state(stored) {
            None => return Ok(()),
            Some(Leaving::Begun) => {
                "is leaving the broker; finish that with `restante leave`, or give it up with `restante resume`"
            }
            Some(Leaving::Finished) => "has left the broker; restart it to take up its work again",
        };
        Err(Error::Conflict(format!("the desk does not {action}, because it {advice}")))
    }
}
