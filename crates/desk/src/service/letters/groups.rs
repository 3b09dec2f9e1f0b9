//! Letters by cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use restante_ledger::{CauseKey, Counts};
use serde::{Deserialize, Serialize};

use super::{Filter, Letters};
use crate::{Caller, Reason, Result, State};

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Group {
    /// The source queue, the reason and the masked error, in one line.
    pub cause: String,
    pub cause_id: String,
    pub count: u64,
    #[serde(flatten)]
    pub states: Counts,
    pub vhost: String,
    /// Null if its letters do not say where they died.
    pub queue: Option<String>,
    pub reason: Reason,
    /// The masked error or, with none, the task's name, the type or the masked routing key.
    pub text: String,
    pub taken_from: Vec<String>,
    #[schema(value_type = String, format = DateTime)]
    pub first_seen: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub last_seen: Timestamp,
}

impl Letters {
    /// The largest first. They count the letters that are waiting or in review, unless the filter names states.
    pub async fn groups(&self, caller: &Caller, filter: &Filter) -> Result<Vec<Group>> {
        let selected = self.select(caller, filter, State::OPEN).await?;
        let counts = self.ledger.count(selected.selection, None).await?;
        let mut groups = BTreeMap::new();
        for cause in selected.causes {
            let (label, key) = (cause.key.label(), cause.key);
            let group = groups.entry((key.vhost.clone(), label.clone())).or_insert_with(|| Group {
                cause: label,
                cause_id: cause.id.to_string(),
                count: 0,
                states: Counts::default(),
                vhost: key.vhost,
                queue: key.queue,
                reason: key.reason,
                text: key.text,
                taken_from: Vec::new(),
                first_seen: cause.first_seen,
                last_seen: cause.last_seen,
            });
            let Some(&states) = counts.get(&cause.id) else { continue };
            group.states += states;
            group.count += states.total();
            group.last_seen = group.last_seen.max(cause.last_seen);
            if !group.taken_from.contains(&key.taken_from) {
                group.taken_from.push(key.taken_from);
            }
        }
        let mut groups: Vec<_> = groups.into_values().filter(|group| group.count > 0).collect();
        groups.sort_by_key(|group| Reverse(group.count));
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
        let place_of = |key: &CauseKey| {
            let is_its = |group: &Group| {
                (&group.text, &group.queue, group.reason, &group.vhost)
                    == (&key.text, &key.queue, key.reason, &key.vhost)
                    && group.cause == key.label()
            };
            groups.iter().position(is_its)
        };
        let causes = self.visible_causes(caller).await?;
        let places: BTreeMap<_, _> =
            causes.iter().filter_map(|cause| Some((cause.id, place_of(&cause.key)?))).collect();
        let mut trends = vec![vec![0; steps as usize]; groups.len()];
        for (cause, deaths) in
            self.ledger.deaths_by_cause(places.keys().copied().collect(), step_minutes, steps).await?
        {
            trends[places[&cause]].iter_mut().zip(deaths).for_each(|(sum, deaths)| *sum += deaths);
        }
        Ok(trends)
    }
}
