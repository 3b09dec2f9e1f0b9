//! How whoever has stored something tells the tasks that wait for it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use crate::lock::Lock;

#[derive(Default)]
pub struct Wakeups {
    /// When something is next due, by virtual host.
    pub(super) due: Lock<BTreeMap<String, Instant>>,
    pub(super) outbox: Notify,
    /// What is due must be read from the ledger again.
    pub reread: Notify,
    /// A replay may be able to go on.
    pub replays: Notify,
}

impl Wakeups {
    pub fn due_in(&self, vhost: &str, wait: Duration) {
        let (mut due, then) = (self.due.lock(), Instant::now() + wait.min(Duration::from_hours(24)));
        if due.get(vhost).is_none_or(|&known| then < known) {
            due.insert(vhost.into(), then);
            self.outbox.notify_one();
        }
    }
}
