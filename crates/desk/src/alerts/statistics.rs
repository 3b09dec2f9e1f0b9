//! Reading the broker's statistics, apart from the rounds so that they hold none up.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use restante_analysis::own::OWN_PREFIX;
use restante_analysis::topology::Topology;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::Monitor;
use super::depths::Depth;
use crate::engine::QueueNames;
use crate::link::ApiError;

/// With more dead-letter queues than this, one listing is cheaper than a question about each.
pub const FEW_QUEUES: usize = 50;
/// As often as RabbitMQ's statistics change.
const OFTEN: Duration = Duration::from_secs(5);
const SELDOM: Duration = Duration::from_mins(1);
const PAUSE: Duration = Duration::from_secs(1);
const COLUMNS: &str =
    "name,messages,messages_ready,message_stats.ack,message_stats.deliver_no_ack,message_stats.get_no_ack";

#[derive(Clone)]
pub struct Statistics {
    pub topology: Arc<Topology>,
    pub queues: Arc<HashMap<String, Listed>>,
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

impl Monitor {
    pub(super) async fn follow_statistics(&self) {
        let mut due = HashMap::<String, Instant>::new();
        loop {
            let (vhosts, changed) = self.inventory.follow();
            let (vhosts, mut has_news) = (vhosts.unwrap_or_default(), false);
            due.retain(|vhost, _| vhosts.contains_key(vhost));
            self.statistics.lock().retain(|vhost, _| vhosts.contains_key(vhost));
            for (vhost, seen) in vhosts {
                let Some((names, topology)) = seen.names.zip(seen.topology) else { continue };
                let (known, began) = (self.statistics.lock().get(&vhost).cloned(), Instant::now());
                has_news |= known.as_ref().is_none_or(|known| known.topology.queues().len() != topology.queues().len());
                let mut queues = known.map(|known| known.queues).unwrap_or_default();
                if due.get(&vhost).is_none_or(|&due| began >= due) {
                    // The inventory reports a management API that fails.
                    queues = Arc::new(self.read_statistics(&vhost, &names, &topology).await.unwrap_or_default());
                    due.insert(vhost.clone(), began + (began.elapsed() * 20).clamp(OFTEN, SELDOM));
                }
                self.statistics.lock().insert(vhost, Statistics { topology, queues });
            }
            if has_news {
                self.wanted.notify_one();
            }
            tokio::time::timeout(PAUSE, changed).await.ok();
        }
    }

    async fn read_statistics(
        &self,
        vhost: &str,
        names: &QueueNames,
        topology: &Topology,
    ) -> Result<HashMap<String, Listed>, ApiError> {
        let (api, queues) = (self.context.broker.api(), self.measured_queues(vhost, Some(names), Some(topology)));
        let query = [("columns", COLUMNS), ("enable_queue_totals", "true")];
        let mut listed = Vec::<Listed>::new();
        if queues.len() > FEW_QUEUES {
            listed = api.get(&["queues", vhost], &query).await?;
            listed.retain(|listed| queues.contains(&listed.name));
        } else {
            for queue in queues.iter().filter(|queue| !self.intake.takes(vhost, queue)) {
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
        let settings = &self.context.settings.get();
        // A glob that is meant to take letters says nothing about the work queues that it happens to cover.
        let is_watched = |queue: &&str| match settings.asks_for(vhost, queue) {
            Some(false) => topology
                .and_then(|it| Some((it, it.queue(queue)?)))
                .is_some_and(|(it, queue)| settings.takes(it, queue)),
            Some(true) => true,
            None => settings.watch(vhost, queue).is_some() && !queue.starts_with(OWN_PREFIX),
        };
        let Some(names) = names else {
            let named = settings.watches.iter().filter_map(|watch| watch.queue.literal());
            return named.filter(is_watched).map(Into::into).collect();
        };
        let found = topology.map(Topology::dead_letter_queues).unwrap_or_default();
        let found = found.into_iter().filter(|queue| names.contains(*queue));
        names.iter().map(String::as_str).filter(is_watched).chain(found).map(Into::into).collect()
    }
}
