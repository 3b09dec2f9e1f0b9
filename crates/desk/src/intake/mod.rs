//! Which queues the desk takes from, each with a task of its own.

mod arrival;
mod backlog;
mod consume;
mod death_log;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::task::AbortHandle;

pub(crate) use self::arrival::Received;
use self::backlog::Backlog;
pub(crate) use self::consume::{PREFETCH, Source};
pub(crate) use self::death_log::DeathLog;
use crate::lock::Lock;
use crate::own::{DEAD_LETTERS, OWN_PREFIX, UNROUTED_QUEUE};
use crate::{Concern, Desk};

/// By virtual host and queue.
#[derive(Default)]
pub struct Taking(Lock<BTreeMap<(String, String), Task>>);

type Task = (Arc<Progress>, AbortHandle);

#[derive(Default)]
pub struct Progress {
    is_consuming: AtomicBool,
    in_hand: AtomicU64,
    backlog: Lock<Backlog>,
}

/// A queue whose letters the desk takes.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
pub struct TakenQueue {
    pub vhost: String,
    pub queue: String,
    /// Whether the desk is consuming from it now.
    pub consuming: bool,
    /// Deliveries that are being stored.
    pub in_hand: u64,
}

impl Desk {
    /// Of every virtual host, whoever asks.
    pub(crate) fn taken_queues(&self) -> Vec<TakenQueue> {
        let taken = |((vhost, queue), (progress, _)): (&(String, String), &Task)| TakenQueue {
            vhost: vhost.clone(),
            queue: queue.clone(),
            consuming: progress.is_consuming.load(Ordering::Relaxed),
            in_hand: progress.in_hand.load(Ordering::Relaxed),
        };
        self.0.taking.0.lock().iter().map(taken).collect()
    }

    /// Whether the settings give a queue's letters to the desk.
    pub fn takes(&self, vhost: &str, queue: &str) -> bool {
        // A glob must not reach the desk's other queues, which hold no letters.
        let by_default = [DEAD_LETTERS, UNROUTED_QUEUE].contains(&queue);
        match self.settings().watch(vhost, queue) {
            Some(watch) if watch.queue.literal().is_some() => watch.take,
            Some(watch) if !queue.starts_with(OWN_PREFIX) && !by_default => watch.take,
            _ => by_default,
        }
    }

    /// Starts and ends tasks to match the queues that were last seen.
    pub(crate) fn take_from(&self, vhosts: &[String]) {
        let mut wanted = Vec::new();
        for vhost in vhosts {
            let seen = self.queue_names(vhost);
            // Until the management API has answered, a queue that is named in full is simply tried.
            let named =
                self.settings().watches.iter().filter_map(|watch| watch.queue.literal()).filter(|_| seen.is_none());
            let queues =
                seen.iter().flat_map(|names| names.iter().map(String::as_str)).chain(named).chain([DEAD_LETTERS]);
            wanted
                .extend(queues.filter(|queue| self.takes(vhost, queue)).map(|queue| (vhost.clone(), queue.to_owned())));
        }
        let (mut tasks, mut kept) = (self.0.taking.0.lock(), BTreeMap::new());
        for key in wanted {
            kept.entry(key).or_insert_with_key(|key @ (vhost, queue)| {
                tasks.remove(key).unwrap_or_else(|| {
                    let progress = Arc::new(Progress::default());
                    let source = arrival::DeadLetters { vhost: vhost.clone(), queue: queue.clone() };
                    (progress.clone(), tokio::spawn(self.clone().consume(source, progress)).abort_handle())
                })
            });
        }
        for ((vhost, queue), (_, task)) in std::mem::replace(&mut *tasks, kept) {
            task.abort();
            self.0.health.forget(Concern::Intake.of(&vhost, Some(&queue)));
        }
    }
}
