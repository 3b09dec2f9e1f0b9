//! Looking at letters, as far as the caller may.

mod detail;
mod edit;
mod filter;
mod groups;
mod plan;
mod removal;
mod replay;

use restante_ledger::{Activity, Cause, Counts, Entry, Letter, LetterId, Order};

pub use self::detail::LetterDetail;
pub use self::filter::Filter;
pub use self::groups::Group;
pub use self::plan::{Batch, Plan, Share, Verb};
pub use self::removal::Removed;
pub use self::replay::{NewReplay, ReplayOptions};
use crate::access::Right;
use crate::{Caller, Desk, Error, Page, Paging, Result, State};

impl Desk {
    /// In every state, unless the filter names some.
    pub async fn letters(
        &self,
        caller: &Caller,
        filter: &Filter,
        order: Order,
        paging: &Paging,
    ) -> Result<Page<Letter>> {
        let (selected, rows) = (self.select(caller, filter, State::ALL).await?, paging.rows()?);
        let letters = self.ledger().list(selected.selection, order, paging.after()?, rows + 1).await?;
        Ok(Page::of(letters, rows, |letter| letter.id.to_string()))
    }

    /// Of what [`Self::letters`] would list.
    pub async fn count_letters(&self, caller: &Caller, filter: &Filter) -> Result<Counts> {
        let (selected, mut total) = (self.select(caller, filter, State::ALL).await?, Counts::default());
        self.ledger().count(selected.selection, None).await?.into_values().for_each(|counts| total += counts);
        Ok(total)
    }

    /// One that the caller may not read does not exist.
    pub async fn letter(&self, caller: &Caller, id: &str) -> Result<Entry> {
        let entry = self.ledger().entry(parse_id(id)?).await?;
        entry.filter(|entry| caller.may_read(&entry.cause.vhost, entry.cause.guard())).ok_or_else(|| no_letter(id))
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
        let since = self.ledger().now().await?.checked_sub(span).unwrap_or(jiff::Timestamp::UNIX_EPOCH);
        Ok(self.ledger().activity(causes, since, step_minutes).await?)
    }

    pub(crate) async fn visible_causes(&self, caller: &Caller) -> Result<Vec<Cause>> {
        let mut causes = self.ledger().causes().await?;
        causes.retain(|cause| caller.may_read(&cause.key.vhost, cause.key.guard()));
        Ok(causes)
    }
}

fn parse_id(id: &str) -> Result<LetterId> {
    id.parse().map_err(|advice| Error::NotFound(format!("{}; {advice}", no_letter(id))))
}

fn no_letter(id: &str) -> Error {
    Error::NotFound(format!("there is no letter '{}'", id.chars().take(40).collect::<String>()))
}

fn may_change(caller: &Caller, vhost: &str, queue: &str) -> Result<()> {
    caller.require(Right::Write, vhost, "queue", queue)
}
