//! Letters by cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use restante_analysis::cause::grouping::MadeBy;
use restante_ledger::{Cause, CauseStatus, Counts};
use serde::{Deserialize, Serialize};

use super::{Filter, Letters};
use crate::service::shared_now;
use crate::{Caller, Reason, Result, State};

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Group {
    /// The source queue, the reason and the masked error, in one line.
    pub cause: String,
    /// It goes on leading to these letters if their group is later joined with another.
    pub cause_id: String,
    pub status: CauseStatus,
    pub note: Option<String>,
    pub count: u64,
    #[serde(flatten)]
    pub states: Counts,
    pub vhost: String,
    /// Null if its letters do not say where they died.
    pub queue: Option<String>,
    pub reason: Reason,
    /// The masked error or, with none, the task's name, the type or the masked routing key.
    pub text: String,
    pub made_by: MadeBy,
    pub taken_from: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub first_seen: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen: Timestamp,
}

impl Group {
    pub(crate) fn empty(cause: &Cause, now: Timestamp) -> Self {
        Self {
            cause: cause.label(),
            cause_id: cause.group.id.to_string(),
            status: cause.status(now),
            note: cause.note.clone(),
            count: 0,
            states: Counts::default(),
            vhost: cause.key.vhost.clone(),
            queue: cause.key.queue.clone(),
            reason: cause.key.reason,
            text: cause.group.text.clone(),
            made_by: cause.group.made_by.clone(),
            taken_from: Vec::new(),
            first_seen: cause.first_seen,
            last_seen: cause.last_seen,
        }
    }

    /// Adds some letters of one of its rows.
    pub(crate) fn add(&mut self, cause: &Cause, letters: Counts) {
        self.states += letters;
        self.count += letters.total();
        (self.first_seen, self.last_seen) =
            (self.first_seen.min(cause.first_seen), self.last_seen.max(cause.last_seen));
        if !self.taken_from.contains(&cause.key.taken_from) {
            self.taken_from.push(cause.key.taken_from.clone());
        }
    }

    /// The queue whose permissions apply to it.
    pub fn guard(&self) -> Option<&str> {
        self.queue.as_deref().or(self.taken_from.first().map(String::as_str))
    }
}

impl Letters {
    /// The largest first. They count the letters that are waiting or in review, unless the filter names states.
    pub async fn groups(&self, caller: &Caller, filter: &Filter) -> Result<Vec<Group>> {
        let selected = self.select(caller, filter, State::OPEN).await?;
        let counts = self.ledger.count(selected.selection, None).await?;
        let (mut groups, now) = (BTreeMap::new(), shared_now(&self.ledger).await?);
        for cause in &selected.causes {
            let group = groups.entry(cause.group.id).or_insert_with(|| Group::empty(cause, now));
            group.first_seen = group.first_seen.min(cause.first_seen);
            counts.get(&cause.id).inspect(|&&states| group.add(cause, states));
        }
        let mut groups: Vec<_> = groups.into_values().filter(|group| group.count > 0).collect();
        groups.sort_by_cached_key(|group| (Reverse(group.count), group.vhost.clone(), group.cause.clone()));
        Ok(groups)
    }

    /// The deaths of each group in the last `steps` of `step_minutes`, oldest first.
    pub async fn trends(
        &self,
        caller: &Caller,
        groups: &[Group],
        step_minutes: u32,
        steps: u32,
    ) -> Result<Vec<Vec<u64>>> {
        let ids: BTreeMap<_, _> = groups.iter().enumerate().map(|(place, group)| (&group.cause_id, place)).collect();
        let causes = self.visible_causes(caller, None).await?;
        let places: BTreeMap<_, _> =
            causes.iter().filter_map(|cause| Some((cause.id, *ids.get(&cause.group.id.to_string())?))).collect();
        let mut trends = vec![vec![0; steps as usize]; groups.len()];
        for (cause, deaths) in
            self.ledger.deaths_by_cause(places.keys().copied().collect(), step_minutes, steps).await?
        {
            trends[places[&cause]].iter_mut().zip(deaths).for_each(|(sum, deaths)| *sum += deaths);
        }
        Ok(trends)
    }
}
