//! The topology of each virtual host, as it was last read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::Desk;
use crate::link::ApiError;
use crate::lock::Lock;
use crate::topology::Topology;

/// Intake goes on without a topology that takes longer.
const INTAKE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Topologies(Lock<HashMap<String, Arc<Cache>>>);

#[derive(Default)]
struct Cache {
    /// Callers that come during a reading wait for it, and then share the next if they need one.
    turn: tokio::sync::Mutex<()>,
    latest: Lock<Option<(Instant, Arc<Topology>)>>,
    /// The same, with the broker's revision from before the reading, where the link knows that.
    revised: Lock<Option<(u64, Arc<Topology>)>>,
    /// After a reading that did not help, so that a flood of odd letters spends a tenth of its time on readings at most.
    rests_until: Lock<Option<Instant>>,
}

impl Topologies {
    pub fn forget(&self, vhost: &str) {
        self.0.lock().remove(vhost);
    }

    fn of(&self, vhost: &str) -> Arc<Cache> {
        self.0.lock().entry(vhost.into()).or_default().clone()
    }
}

impl Cache {
    fn read_within(&self, max_age: Duration, of: Instant) -> Option<Arc<Topology>> {
        let latest = self.latest.lock();
        let (began, topology) = latest.as_ref()?;
        (*began >= of || of.duration_since(*began) < max_age).then(|| topology.clone())
    }
}

impl Desk {
    /// With a `max_age` of zero it is read afresh.
    pub(crate) async fn topology(&self, vhost: &str, max_age: Duration) -> Result<Arc<Topology>, ApiError> {
        let (cache, asked) = (self.0.topologies.of(vhost), Instant::now());
        if let Some(topology) = cache.read_within(max_age, asked) {
            return Ok(topology);
        }
        let _turn = cache.turn.lock().await;
        if let Some(topology) = cache.read_within(max_age, asked) {
            return Ok(topology);
        }
        let (began, revision) = (Instant::now(), self.broker().revision());
        let read = Topology::read(&self.broker().api(), vhost).await.map(Arc::new);
        match &read {
            Ok(topology) => {
                *cache.latest.lock() = Some((began, topology.clone()));
                *cache.revised.lock() = revision.map(|revision| (revision, topology.clone()));
            }
            Err(ApiError::NotFound(_)) => self.0.topologies.forget(vhost),
            Err(_) => {}
        }
        read
    }

    /// Asks the broker nothing.
    pub(crate) fn known_topology(&self, vhost: &str, max_age: Duration) -> Option<Arc<Topology>> {
        let recent = self.0.topologies.0.lock().get(vhost)?.read_within(max_age, Instant::now());
        recent.or_else(|| self.unchanged_topology(vhost))
    }

    /// The latest, of any age, if the broker is known not to have changed since. Its counts of messages may be old.
    pub(crate) fn unchanged_topology(&self, vhost: &str) -> Option<Arc<Topology>> {
        let (revision, topology) = self.0.topologies.0.lock().get(vhost)?.revised.lock().clone()?;
        (Some(revision) == self.broker().revision()).then_some(topology)
    }

    /// Shows `trace` a fresh topology, if one can be had quickly. It returns whether that answered all its questions.
    pub(crate) async fn trace_afresh(&self, vhost: &str, trace: impl FnOnce(Option<Arc<Topology>>) -> bool) {
        let (cache, began) = (self.0.topologies.of(vhost), Instant::now());
        if cache.rests_until.lock().is_some_and(|until| began < until) {
            return;
        }
        let (desk, vhost) = (self.clone(), vhost.to_owned());
        let reading = tokio::spawn(async move { desk.topology(&vhost, Duration::ZERO).await.ok() });
        if !trace(tokio::time::timeout(INTAKE_PATIENCE, reading).await.ok().and_then(Result::ok).flatten()) {
            *cache.rests_until.lock() = Some(began + began.elapsed() * 10);
        }
    }
}
