//! The slow readings, apart from the rounds so that they hold none up: each virtual host's topology and statistics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::Value;

use super::depths::Depth;
use crate::Desk;
use crate::link::ApiError;
use crate::own::OWN_PREFIX;
use crate::survey::QueueNames;
use crate::topology::Topology;

/// With more dead-letter queues than this, one listing is cheaper than a question about each.
pub const FEW_QUEUES: usize = 50;
/// A topology of up to this many queues is cheap to read.
const SMALL: usize = 1000;
/// What reading an empty virtual host costs, in queues.
const VHOST_COST: usize = 50;
/// As often as RabbitMQ's statistics change.
const OFTEN: Duration = Duration::from_secs(5);
const SELDOM: Duration = Duration::from_mins(1);
/// Queues are bound a moment after they are declared, so a change of names is followed up for this long.
const UNSETTLED: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(1);
const COLUMNS: &str =
    "name,messages,messages_ready,message_stats.ack,message_stats.deliver_no_ack,message_stats.get_no_ack";

#[derive(Clone)]
pub struct Explored {
    pub topology: Arc<Topology>,
    pub statistics: Arc<HashMap<String, Listed>>,
}

/// A queue, as the management API reports it.
#[derive(Deserialize)]
pub struct Listed {
    name: String,
    messages: Option<u64>,
    messages_ready: Option<u64>,
    /// Absent, or `[]`, until there is traffic.
    #[serde(default)]
    message_stats: Value,
}

impl Listed {
    /// `is_consumed` says that this desk consumes from it, and so has the unacknowledged messages.
    pub fn depth(&self, is_consumed: bool) -> Option<Depth> {
        let (ready, total) = self.messages_ready.zip(self.messages)?;
        Some(Depth { ready, total: if is_consumed { ready } else { total } })
    }

    /// How many messages consumers have taken for good.
    pub fn settled(&self) -> u64 {
        let counts = ["ack", "deliver_no_ack", "get_no_ack"].map(|name| self.message_stats[name].as_u64());
        counts.into_iter().flatten().fold(0, u64::saturating_add)
    }
}

struct Visit {
    names: QueueNames,
    changed: Instant,
    statistics_due: Instant,
}

impl Desk {
    pub(super) async fn explore(&self) {
        let (mut visits, started) = (HashMap::<String, Visit>::new(), Instant::now());
        loop {
            let known = |vhost: String| self.queue_names(&vhost).map(|names| (vhost, names));
            let vhosts: HashMap<_, _> = self.vhosts().into_iter().filter_map(known).collect();
            visits.retain(|vhost, _| vhosts.contains_key(vhost));
            self.0.monitor.explored.lock().retain(|vhost, _| vhosts.contains_key(vhost));
            let is_small = vhosts.values().map(|names| names.len() + VHOST_COST).sum::<usize>() <= SMALL + VHOST_COST;

            let mut has_news = false;
            for (vhost, names) in &vhosts {
                let now = Instant::now();
                let is_news = visits.get(vhost).is_none_or(|visit| visit.names != *names);
                if is_news {
                    let statistics_due = visits.get(vhost).map_or(now, |visit| visit.statistics_due);
                    visits.insert(vhost.clone(), Visit { names: names.clone(), changed: now, statistics_due });
                }
                let Some(visit) = visits.get_mut(vhost) else { continue };
                let max_age = match (is_news && names.len() <= SMALL, is_small || now - visit.changed < UNSETTLED) {
                    (true, _) => Duration::ZERO,
                    (false, true) => OFTEN,
                    (false, false) => SELDOM,
                };
                // The survey reports a management API that fails.
                self.visit(vhost, visit, max_age).await.ok();
                has_news |= is_news;
            }
            if has_news {
                self.0.monitor.wanted.notify_one();
            }
            let is_starting = vhosts.is_empty() && started.elapsed() < PAUSE;
            tokio::time::sleep(if is_starting { PAUSE / 100 } else { PAUSE }).await;
        }
    }

    async fn visit(&self, vhost: &str, visit: &mut Visit, max_age: Duration) -> Result<(), ApiError> {
        let topology = match self.unchanged_topology(vhost) {
            Some(topology) => topology,
            None => self.topology(vhost, max_age).await?,
        };
        let explored = &self.0.monitor.explored;
        let mut statistics = explored.lock().get(vhost).map(|explored| explored.statistics.clone()).unwrap_or_default();
        let began = Instant::now();
        if began >= visit.statistics_due {
            statistics = Arc::new(self.statistics(vhost, &visit.names, &topology).await.unwrap_or_default());
            visit.statistics_due = began + (began.elapsed() * 20).clamp(OFTEN, SELDOM);
        }
        explored.lock().insert(vhost.into(), Explored { topology, statistics });
        Ok(())
    }

    async fn statistics(
        &self,
        vhost: &str,
        names: &QueueNames,
        topology: &Topology,
    ) -> Result<HashMap<String, Listed>, ApiError> {
        let (api, queues) = (self.broker().api(), self.measured_queues(vhost, Some(names), Some(topology)));
        let query = [("columns", COLUMNS), ("enable_queue_totals", "true")];
        let mut listed = Vec::<Listed>::new();
        if queues.len() > FEW_QUEUES {
            listed = api.get(&["queues", vhost], &query).await?;
            listed.retain(|listed| queues.contains(&listed.name));
        } else {
            for queue in queues.iter().filter(|queue| !self.takes(vhost, queue)) {
                listed.extend(api.get(&["queues", vhost, queue], &query).await.ok());
            }
        }
        Ok(listed.into_iter().map(|listed| (listed.name.clone(), listed)).collect())
    }

    /// Those that are watched, and those where dead letters come to rest.
    pub(super) fn measured_queues(
        &self,
        vhost: &str,
        names: Option<&QueueNames>,
        topology: Option<&Topology>,
    ) -> BTreeSet<String> {
        let is_watched = |queue: &&str| {
            self.takes(vhost, queue)
                || (self.settings().watch(vhost, queue).is_some() && !queue.starts_with(OWN_PREFIX))
        };
        let Some(names) = names else {
            let named = self.settings().watches.iter().filter_map(|watch| watch.queue.literal());
            return named.filter(is_watched).map(Into::into).collect();
        };
        let found = topology.map(Topology::dead_letter_queues).unwrap_or_default();
        let found = found.into_iter().filter(|queue| names.contains(*queue));
        names.iter().map(String::as_str).filter(is_watched).chain(found).map(Into::into).collect()
    }
}
