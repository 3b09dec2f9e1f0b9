//! What a queue held when the desk began to take from it, which sizes and rates must tell from what arrives.

use std::sync::atomic::Ordering;

use jiff::Timestamp;

use super::Received;
use crate::Desk;
use crate::alerts::WINDOW;

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    /// Before the desk's first consumer.
    pub first: Option<u64>,
    /// Letters of any backlog so far that had died too long ago to count in a rate.
    pub old: u64,
    left: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Intake {
    pub is_consuming: bool,
    pub in_hand: u64,
    pub backlog: Backlog,
}

impl Backlog {
    pub(super) fn found(&mut self, depth: u64) {
        self.first.get_or_insert(depth);
        self.left = depth;
    }
}

impl Desk {
    pub(crate) fn intake_of(&self, vhost: &str, queue: &str) -> Option<Intake> {
        let progress = self.0.taking.0.lock().get(&(vhost.into(), queue.into()))?.0.clone();
        let (is_consuming, in_hand) =
            (progress.is_consuming.load(Ordering::Relaxed), progress.in_hand.load(Ordering::Relaxed));
        Some(Intake { is_consuming, in_hand, backlog: *progress.backlog.lock() })
    }

    /// Call it before they are stored, so that no rate ever includes the old ones.
    pub(super) fn note_ages(&self, vhost: &str, queue: &str, batch: &[Received]) {
        let (taking, now) = (self.0.taking.0.lock(), Timestamp::now());
        let Some((progress, _)) = taking.get(&(vhost.into(), queue.into())) else { return };
        let mut backlog = progress.backlog.lock();
        let is_old = |received: &&Received| received.arrival.died_at.is_some_and(|died| died < now - WINDOW);
        backlog.old += batch.iter().take(backlog.left as usize).filter(is_old).count() as u64;
        backlog.left = backlog.left.saturating_sub(batch.len() as u64);
    }
}
