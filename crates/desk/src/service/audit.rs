//! The audit trail.

use restante_ledger::{Act, AuditEntry, Ledger};

use crate::{Caller, Page, Paging, Result};

#[derive(Clone)]
pub struct Audit {
    pub(crate) ledger: Ledger,
}

impl Audit {
    /// For a change that the broker has made already, and which a ledger that is away must not turn into a failure.
    pub(crate) async fn record_done(&self, act: Act, count: u64) {
        let Act { user, action, subject } = act.clone();
        if let Err(error) = self.ledger.audit(act, count).await {
            tracing::warn!(?user, action, ?subject, count, "cannot add to the audit trail: {error}");
        }
    }

    /// Newest first. An administrator sees everyone's changes, and others their own.
    pub async fn trail(&self, caller: &Caller, paging: &Paging) -> Result<Page<AuditEntry>> {
        let rows = paging.rows()?;
        let entries = self.ledger.audit_trail(caller.sees_acts_of().as_deref(), paging.after()?, rows + 1).await?;
        Ok(Page::of(entries, rows, |entry| entry.id.clone()))
    }
}
