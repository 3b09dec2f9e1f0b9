//! The ways in which the desk runs work, and what a stop does to each.

use tokio::sync::watch;
use tokio::task::{JoinError, spawn_blocking};

use crate::{Desk, Error, Result};

/// Held by a task that must not be cut off at just any point. [`Desk::stop`] waits until all are dropped.
pub(crate) struct Running(watch::Receiver<bool>);

impl Running {
    /// `None` if the desk begins to stop first.
    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            _ = self.0.wait_for(|&is_stopping| is_stopping) => None,
            outcome = work => Some(outcome),
        }
    }
}

impl Desk {
    /// Runs a task that is dropped, wherever it waits, when the desk stops.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut running = self.running();
        tokio::spawn(async move { running.unless_stopped(task).await });
    }

    pub(crate) fn running(&self) -> Running {
        Running(self.0.stop.subscribe())
    }

    /// Goes on if the caller hangs up, so that no change is left half made, or missing from the audit trail.
    pub(crate) async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let running = self.running();
        let task = tokio::spawn(async move { (work.await, running).0 });
        task.await.map_err(|_| Error::Unavailable("the desk is stopping".into()))?
    }
}

/// Runs work that grows with its input where it holds up no other task.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
