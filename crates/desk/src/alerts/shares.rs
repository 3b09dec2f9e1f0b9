//! Whose letters make up a `size` or `rate` alert, for the teams that share a dead-letter queue.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use super::{Alert, AlertCause, AlertSeverity};

pub const TOP_CAUSES: usize = 3;
/// The names of source queues come from headers. An alert keeps the shares of so many, and names fewer.
const MAX_SHARES: usize = 1000;
const MAX_NAMED: usize = 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shares {
    /// The largest first.
    known: Vec<Share>,
    /// Letters whose source the desk has not read.
    unread: u64,
    /// Where those may have died, by the topology.
    fed_by: Vec<String>,
    /// The number above which each severity fires, the most severe first.
    levels: Vec<(AlertSeverity, u64)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub queue: String,
    pub count: u64,
    pub causes: Vec<AlertCause>,
}

impl Shares {
    pub fn new(mut known: Vec<Share>, unread: u64, mut fed_by: Vec<String>, levels: Vec<(AlertSeverity, u64)>) -> Self {
        known.sort_by_key(|share| Reverse(share.count));
        let rest: u64 = known.drain(known.len().min(MAX_SHARES)..).map(|share| share.count).sum();
        fed_by.truncate(if unread > 0 { MAX_SHARES } else { 0 });
        Self { known, unread: unread + rest, fed_by, levels }
    }

    pub fn total(&self) -> u64 {
        self.known.iter().map(|share| share.count).sum::<u64>() + self.unread
    }

    /// Those of the queues that someone `owns`. Unread letters may be theirs if they own `queue` or one that feeds it.
    pub fn only(&self, queue: &str, owns: impl Fn(&str) -> bool) -> Self {
        let fed_by = Vec::from_iter(self.fed_by.iter().filter(|source| owns(source)).cloned());
        Self {
            known: self.known.iter().filter(|share| owns(&share.queue)).cloned().collect(),
            unread: if owns(queue) || !fed_by.is_empty() { self.unread } else { 0 },
            fed_by,
            levels: self.levels.clone(),
        }
    }

    /// Gives `alert` this figure, with the severity that it would have if the queue held nothing else. A figure that
    /// is above no number is only news.
    pub fn fill(self, mut alert: Alert) -> Alert {
        let (total, queue) = (self.total(), alert.subject.queue.as_ref());
        let lowest = self.levels.iter().map(|&(_, limit)| limit).min().unwrap_or_default();
        (alert.severity, alert.threshold) =
            self.levels.iter().copied().find(|&(_, limit)| total > limit).unwrap_or((AlertSeverity::Info, lowest));
        let unknown = self.fed_by.iter().filter(|source| self.known.iter().all(|share| share.queue != **source));
        let sources = self.known.iter().map(|share| &share.queue).chain(unknown);
        alert.sources = sources.filter(|&source| Some(source) != queue).take(MAX_NAMED).cloned().collect();
        alert.causes = self.known.iter().flat_map(|share| share.causes.clone()).collect();
        alert.causes.sort_by_key(|cause| Reverse(cause.count));
        alert.causes.truncate(TOP_CAUSES);
        alert.set_value(total);
        Alert { shares: Some(self), ..alert }
    }
}

impl Alert {
    /// With the figure and the causes of the queues that someone `owns`, and no others.
    pub(crate) fn narrowed(&self, owns: impl Fn(&str) -> bool) -> Self {
        let Some((shares, queue)) = self.shares.as_ref().zip(self.subject.queue.as_ref()) else {
            let mut alert = self.clone();
            alert.causes.retain(|cause| owns(&cause.queue));
            return alert;
        };
        match shares.only(queue, owns) {
            own if own == *shares => self.clone(),
            own => own.fill(Self {
                detail: Some("other queues share it; their letters are left out".into()),
                ..self.clone()
            }),
        }
    }
}
