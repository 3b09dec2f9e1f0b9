//! Looking at letters, as far as the caller may.

mod detail;
mod edit;
mod filter;
mod groups;
mod mend;
mod plan;
mod removal;
mod values;

use std::sync::Arc;

use restante_ledger::{Act, Activity, Cause, Counts, Entry, Ledger, Letter, LetterId, Order};

pub use self::detail::LetterDetail;
pub use self::filter::Filter;
pub use self::groups::Group;
pub use self::mend::{LetterBody, MendExample, MendPlan, MendRequest, Mended, Skipped, Skips, Through};
pub use self::plan::{Batch, Hindrance, Plan, Share, Verb};
pub use self::removal::Removed;
pub use self::values::ValueGroup;
use crate::engine::{Tasks, Wakeups};
use crate::link::off_thread;
use crate::service::{Audit, masking};
use crate::{Caller, Current, Error, Page, Paging, Result, Settings, State};

#[derive(Clone)]
pub struct Letters {
    pub(crate) ledger: Ledger,
    pub(crate) settings: Current<Settings>,
    pub(crate) wakeups: Arc<Wakeups>,
    pub(crate) tasks: Tasks,
}

impl Letters {
    /// In every state, unless the filter names some.
    pub async fn list(&self, caller: &Caller, filter: &Filter, order: Order, paging: &Paging) -> Result<Page<Letter>> {
        let (selected, rows) = (self.select(caller, filter, State::ALL).await?, paging.rows()?);
        let letters = self.ledger.list(selected.selection, order, paging.after()?, rows + 1).await?;
        Ok(Page::of(letters, rows, |letter| letter.id.to_string()))
    }

    /// Of what [`Self::list`] would list.
    pub async fn count(&self, caller: &Caller, filter: &Filter) -> Result<Counts> {
        let (selected, mut total) = (self.select(caller, filter, State::ALL).await?, Counts::default());
        self.ledger.count(selected.selection, None).await?.into_values().for_each(|counts| total += counts);
        Ok(total)
    }

    /// The audit trail records the read.
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<Entry> {
        let entry = self.find(caller, id).await?;
        self.audit().record_done(read_of(caller, &entry), 1).await;
        Ok(entry)
    }

    /// For a page that refreshes itself, or takes several steps. A recent entry in the audit trail covers the read.
    pub async fn get_again(&self, caller: &Caller, id: &str) -> Result<Entry> {
        let entry = self.find(caller, id).await?;
        let (audit, act) = (self.audit(), read_of(caller, &entry));
        if audit.recent(&act).await.is_none() {
            audit.record_done(act, 1).await;
        }
        Ok(entry)
    }

    pub(crate) fn audit(&self) -> Audit {
        Audit { ledger: self.ledger.clone() }
    }

    /// One that the caller may not read does not exist.
    async fn find(&self, caller: &Caller, id: &str) -> Result<Entry> {
        let entry = self.ledger.entry(parse_id(id)?).await?;
        let mut entry = entry.filter(|entry| caller.may_read_letters(&entry.cause)).ok_or_else(|| no_letter(id))?;
        if masking::is_masked(caller, &entry.cause) {
            let viewer = masking::viewer(caller, &self.settings.get(), &self.visible_causes(caller, None).await?);
            entry = off_thread(move || {
                viewer.inspect(|viewer| viewer.mask(&mut entry));
                entry
            })
            .await;
        }
        Ok(entry)
    }

    /// Deaths, retries and replays of the filter's causes, over the last `steps` of `step_minutes` each.
    pub async fn activity(
        &self,
        caller: &Caller,
        filter: &Filter,
        step_minutes: u32,
        steps: u32,
    ) -> Result<Vec<Activity>> {
        let causes = self.select(caller, filter, State::ALL).await?.selection.causes;
        let span = std::time::Duration::from_secs(
            60 * u64::from(step_minutes).saturating_mul(steps.saturating_sub(1).into()).min(1 << 30),
        );
        let since = self.ledger.now().await?.checked_sub(span).unwrap_or(jiff::Timestamp::UNIX_EPOCH);
        Ok(self.ledger.activity(causes, since, step_minutes).await?)
    }

    /// In the groups that they had at a revision, or have now.
    pub(crate) async fn visible_causes(&self, caller: &Caller, revision: Option<i64>) -> Result<Vec<Cause>> {
        let mut causes = match revision {
            Some(revision) => self.ledger.causes_at(revision).await?,
            None => self.ledger.causes().await?,
        };
        causes.retain(|cause| caller.may_read_letters(&cause.key));
        if caller.is_viewer_anywhere() {
            self.ledger
                .mask_causes(&mut causes, &self.settings.get().masks, |it| masking::is_masked(caller, it))
                .await?;
        }
        Ok(causes)
    }
}

fn read_of(caller: &Caller, entry: &Entry) -> Act {
    caller.act("read", format!("letter {}", entry.letter.id)).at_sources([&entry.cause])
}

fn parse_id(id: &str) -> Result<LetterId> {
    id.parse().map_err(|advice| Error::NotFound(format!("{}; {advice}", no_letter(id))))
}

fn no_letter(id: &str) -> Error {
    Error::NotFound(format!("there is no letter '{}'", id.chars().take(40).collect::<String>()))
}
