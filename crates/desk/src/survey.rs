//! Noticing virtual hosts and queues as they come and go, and taking those that the settings name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;

use crate::link::ApiError;
use crate::lock::Lock;
use crate::{Concern, Desk};

/// A large listing is asked for less often, so that it takes about a hundredth of the time.
const PAUSE: std::ops::RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(5);
/// With more of them, one listing of all is cheaper than one of each.
const FEW_VHOSTS: usize = 3;

pub type QueueNames = Arc<BTreeSet<String>>;

/// The queues of each virtual host that is served. `None` until the management API has answered once.
#[derive(Default)]
pub struct Survey(Lock<Option<BTreeMap<String, QueueNames>>>);

#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(default)]
    vhost: String,
}

#[derive(Deserialize)]
struct Node {
    mem_alarm: bool,
    disk_free_alarm: bool,
}

impl Desk {
    /// Those that it serves, as last seen.
    pub fn vhosts(&self) -> Vec<String> {
        match &*self.0.survey.0.lock() {
            Some(seen) => seen.keys().cloned().collect(),
            None => self.named_vhosts().into_iter().collect(),
        }
    }

    /// As seen a few seconds ago. `None` if that is not known.
    pub(crate) fn queue_names(&self, vhost: &str) -> Option<QueueNames> {
        self.0.survey.0.lock().as_ref()?.get(vhost).cloned()
    }

    pub(crate) async fn survey(self) {
        self.first_tally().await;
        let mut surveyed = None;
        loop {
            let (started, before, revision) = (Instant::now(), self.vhosts(), self.broker().revision());
            if revision.is_some() && revision == surveyed {
                // It gives up a queue only some time after that has gone.
                self.take_delays_in(&before);
                tokio::time::sleep(*PAUSE.start()).await;
                continue;
            }
            // Only the built-in broker has a revision, and only there is the desk sure to have the right to ask.
            if revision.is_some() {
                self.report_alarms().await;
            }
            match self.list_queues().await {
                Ok(seen) => {
                    surveyed = revision;
                    self.0.health.clear(Concern::Management);
                    *self.0.survey.0.lock() = Some(seen);
                }
                Err(error) => self.0.health.report(
                    Concern::Management,
                    format!("{error}; without it the desk finds no new queue, and cannot check where a letter may go back to"),
                ),
            }
            let vhosts = self.vhosts();
            self.take_from(&vhosts);
            self.take_delays_in(&vhosts);
            for gone in before.iter().filter(|vhost| vhosts.binary_search(vhost).is_err()) {
                self.0.consuming.forget(gone);
                self.0.publishers.forget(gone);
                self.0.topologies.forget(gone);
                self.0.health.forget_vhost(gone);
            }
            tokio::time::sleep((started.elapsed() * 100).clamp(*PAUSE.start(), *PAUSE.end())).await;
        }
    }

    async fn report_alarms(&self) {
        let query = [("columns", "mem_alarm,disk_free_alarm")];
        // A failure of the API is reported with the listing.
        let Ok([node]) = self.broker().api().get::<[Node; 1]>(&["nodes"], &query).await else { return };
        let advice = match (node.disk_free_alarm, node.mem_alarm) {
            (false, false) => return self.0.health.clear(Concern::Alarm),
            (true, false) => "disk, and blocks publishers; make room, or consume, purge or delete queues",
            (false, true) => "memory, and blocks publishers; see broker.memory_limit",
            (true, true) => "disk and on memory, and blocks publishers",
        };
        self.0.health.report(Concern::Alarm, format!("the broker is low on {advice}"));
    }

    /// They are tried even if the broker does not list them, so that its refusal can be reported.
    fn named_vhosts(&self) -> BTreeSet<String> {
        let settings = self.settings();
        let globs = settings.vhosts.iter().chain(settings.watches.iter().filter_map(|watch| watch.vhost.as_ref()));
        let serves_all = settings.vhosts.iter().any(|glob| glob.as_str() == "*");
        let home = (!serves_all).then_some(settings.home_vhost.as_str());
        globs.filter_map(|glob| glob.literal()).chain(home).map(Into::into).collect()
    }

    /// Like [`Self::vhosts`], as they are now.
    pub(crate) async fn current_vhosts(&self) -> Result<BTreeSet<String>, ApiError> {
        Ok(self.listed_vhosts().await?.into_iter().chain(self.named_vhosts()).collect())
    }

    async fn listed_vhosts(&self) -> Result<Vec<String>, ApiError> {
        let query = [("columns", "name"), ("disable_stats", "true")];
        let vhosts: Vec<Listed> = self.broker().api().get(&["vhosts"], &query).await?;
        Ok(vhosts.into_iter().map(|vhost| vhost.name).filter(|vhost| self.settings().serves(vhost)).collect())
    }

    async fn list_queues(&self) -> Result<BTreeMap<String, QueueNames>, ApiError> {
        let api = self.broker().api();
        let query = [("columns", "name,vhost"), ("disable_stats", "true")];
        let served = self.listed_vhosts().await?;
        let mut seen: BTreeMap<_, _> = served.iter().map(|vhost| (vhost.clone(), BTreeSet::new())).collect();
        let mut queues: Vec<Listed> = Vec::new();
        if served.len() > FEW_VHOSTS {
            queues = api.get(&["queues"], &query).await?;
        } else {
            for vhost in &served {
                match api.get::<Vec<Listed>>(&["queues", vhost], &query).await {
                    Err(ApiError::NotFound(_) | ApiError::Forbidden(_)) => _ = seen.remove(vhost),
                    listed => queues.extend(listed?),
                }
            }
        }
        for Listed { name, vhost } in queues {
            seen.get_mut(&vhost).map(|names| names.insert(name));
        }
        let mut seen: BTreeMap<_, _> = seen.into_iter().map(|(vhost, names)| (vhost, Arc::new(names))).collect();
        // One that cannot be listed is not thereby empty.
        for vhost in served.into_iter().chain(self.named_vhosts()) {
            seen.entry(vhost).or_insert_with_key(|vhost| self.queue_names(vhost).unwrap_or_default());
        }
        Ok(seen)
    }
}
