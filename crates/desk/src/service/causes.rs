//! Causes with their statuses, notes and histories.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use restante_input::spelling;
use restante_ledger::{Cause, CauseChange, CauseEvent, CauseStatus, Ledger, NOTE_CHARACTERS};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Letters, ModeCheck, masking, shared_now};
use crate::{Caller, Error, Filter, Group, Letter, Order, Page, Paging, Result, State};

const MOST_MERGED: usize = 1000;

pub struct Causes {
    pub(crate) letters: Letters,
    pub(crate) ledger: Ledger,
    pub(crate) mode: ModeCheck,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CauseSummary {
    pub id: String,
    /// `count` is of its letters that are waiting or in review.
    #[serde(flatten)]
    pub group: Group,
    /// Null if it has been open from the start, or since a mute ran out.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub status_since: Option<Timestamp>,
    /// When a mute for a time ends.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub muted_until: Option<Timestamp>,
    /// Any other mute ends once an hour has brought this many letters.
    pub muted_below: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CauseDetail {
    #[serde(flatten)]
    pub summary: CauseSummary,
    /// Of those that are still kept.
    pub first_letter: Option<Letter>,
    pub last_letter: Option<Letter>,
    /// The latest 100 changes, oldest first.
    pub history: Vec<CauseEvent>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NoteRequest {
    /// At most 2,000 characters. An empty one removes the note.
    pub note: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MuteRequest {
    /// A duration, such as `2h`. Without it, the mute lasts until the cause grows tenfold.
    #[serde(rename = "for", deserialize_with = "spelling::optional_text_field")]
    pub period: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MergeRequest {
    /// The ids of causes with the same queue and reason.
    pub causes: Vec<String>,
}

impl Causes {
    /// The largest first, and also those that have no letter left.
    pub async fn all(&self, caller: &Caller, status: Option<CauseStatus>) -> Result<Vec<CauseSummary>> {
        let (mut groups, now) = (BTreeMap::<_, Vec<_>>::new(), shared_now(&self.ledger).await?);
        for cause in self.letters.visible_causes(caller, None).await? {
            groups.entry(cause.group.id).or_default().push(cause);
        }
        // An import makes its causes before it shows its letters.
        let is_real = |row: &Cause| row.deaths + row.letters.total() > 0 || row.marking.is_some() || row.note.is_some();
        let causes = groups.values().filter(|rows| rows.iter().any(is_real)).map(|rows| summary(rows, now));
        let mut causes = Vec::from_iter(causes.filter(|it| status.is_none_or(|status| it.group.status == status)));
        causes.sort_by_key(|cause| Reverse(cause.group.count));
        Ok(causes)
    }

    /// The oldest first, since that order holds from page to page.
    pub async fn list(
        &self,
        caller: &Caller,
        status: Option<CauseStatus>,
        paging: &Paging,
    ) -> Result<Page<CauseSummary>> {
        let (rows, after) = (paging.rows()?, paging.after::<i64>()?);
        let number = |cause: &CauseSummary| cause.id.parse::<i64>().ok();
        let mut causes = self.all(caller, status).await?;
        causes.retain(|cause| number(cause) > after);
        causes.sort_by_cached_key(number);
        Ok(Page::of(causes, rows, |cause| cause.id.clone()))
    }

    /// One that the caller may not read does not exist.
    pub async fn get(&self, caller: &Caller, id: &str) -> Result<CauseDetail> {
        let rows = rows_of(&self.letters.visible_causes(caller, None).await?, id)?;
        let summary = summary(&rows, shared_now(&self.ledger).await?);
        let (filter, one) =
            (Filter { cause: Some(summary.id.clone()), ..Filter::default() }, Paging { after: None, limit: Some(1) });
        let end = async |order| self.letters.list(caller, &filter, order, &one).await.map(|mut page| page.items.pop());
        let (first_letter, last_letter) = (end(Order::OldestFirst).await?, end(Order::NewestFirst).await?);
        let mut history = self.ledger.cause_history(rows.iter().map(|row| row.id).collect()).await?;
        if masking::is_masked(caller, &rows[0].key) {
            // Each line is `cause ID: TEXT`, with the text as it was stored.
            for CauseEvent { detail, .. } in history.iter_mut().filter(|event| event.action == "merge") {
                *detail = Vec::from_iter(detail.lines().filter_map(|line| Some(line.split_once(':')?.0))).join("\n");
            }
        }
        Ok(CauseDetail { summary, first_letter, last_letter, history })
    }

    pub async fn note(&self, caller: &Caller, id: &str, request: &NoteRequest) -> Result<CauseDetail> {
        let note = request.note.trim().replace("\r\n", "\n");
        if note.chars().count() > NOTE_CHARACTERS {
            return Err(Error::Invalid(format!("a note may have at most {NOTE_CHARACTERS} characters")));
        }
        self.change(caller, id, CauseChange::Note(note)).await
    }

    pub async fn mute(&self, caller: &Caller, id: &str, request: &MuteRequest) -> Result<CauseDetail> {
        let period = request.period.as_deref().map(spelling::duration).transpose();
        match period.map_err(|advice| Error::invalid("for", advice))? {
            Some(period) if period.as_millis() == 0 => Err(Error::invalid("for", "write a duration above zero")),
            period => self.change(caller, id, CauseChange::Mute(period)).await,
        }
    }

    pub async fn mark_fixed(&self, caller: &Caller, id: &str) -> Result<CauseDetail> {
        self.change(caller, id, CauseChange::Fixed).await
    }

    pub async fn reopen(&self, caller: &Caller, id: &str) -> Result<CauseDetail> {
        self.change(caller, id, CauseChange::Reopen).await
    }

    /// The others join this one, and take its text and status.
    pub async fn merge(&self, caller: &Caller, id: &str, request: &MergeRequest) -> Result<CauseDetail> {
        if !(1..=MOST_MERGED).contains(&request.causes.len()) {
            return Err(Error::Invalid(format!("name from 1 to {MOST_MERGED} causes to merge into this one")));
        }
        let visible = self.letters.visible_causes(caller, None).await?;
        let others = request.causes.iter().map(|id| Ok(rows_of(&visible, id)?[0].id)).collect::<Result<_>>()?;
        self.change(caller, id, CauseChange::Merge(others)).await
    }

    async fn change(&self, caller: &Caller, id: &str, change: CauseChange) -> Result<CauseDetail> {
        self.mode.require_not_looking("change causes")?;
        let rows = rows_of(&self.letters.visible_causes(caller, None).await?, id)?;
        let Cause { id: row, key, .. } = &rows[0];
        caller.require_write_to_queue(&key.vhost, key.guard())?;
        self.ledger.change_cause(*row, change, caller.actor()).await?;
        self.get(caller, id).await
    }
}

/// At least one. The id of any row leads to the group that the row is in.
fn rows_of(causes: &[Cause], id: &str) -> Result<Vec<Cause>> {
    let number = id.trim().parse().ok();
    let group = causes.iter().find(|cause| number == Some(cause.id)).map(|cause| cause.group.id).ok_or_else(|| {
        let id: String = id.chars().take(40).collect();
        Error::NotFound(format!("there is no cause '{id}'; `restante causes list` has their ids"))
    })?;
    Ok(causes.iter().filter(|cause| cause.group.id == group).cloned().collect())
}

fn summary(rows: &[Cause], now: Timestamp) -> CauseSummary {
    let (mut group, marking) = (Group::empty(&rows[0], now), rows[0].marking_at(now));
    rows.iter().for_each(|row| group.add(row, row.letters));
    group.count = group.states.only(State::OPEN).total();
    CauseSummary {
        id: group.cause_id.clone(),
        group,
        status_since: marking.map(|marking| marking.since),
        muted_until: marking.and_then(|marking| marking.until),
        muted_below: marking.and_then(|marking| marking.letters_an_hour),
    }
}
