//! Running the desk's tasks, starting again those that panic, and stopping them.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::backoff::Backoff;
use crate::{Error, Result};

static PANICS: AtomicU64 = AtomicU64::new(0);

/// For the process's panic hook.
pub fn count_panic() {
    PANICS.fetch_add(1, Ordering::Relaxed);
}

pub fn panics() -> u64 {
    PANICS.load(Ordering::Relaxed)
}

/// A stop has two steps: tasks that are in the middle of something finish it, and then all are dropped.
#[derive(Clone, Default)]
pub struct Tasks {
    finishing: CancellationToken,
    ended: CancellationToken,
    awaited: TaskTracker,
}

impl Tasks {
    /// For work that is done once, and may be dropped wherever it waits.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> tokio::task::JoinHandle<Option<()>> {
        tokio::spawn(self.ended.clone().run_until_cancelled_owned(work))
    }

    /// The same for a task that starts again if it panics.
    pub fn run<S, F>(&self, name: &'static str, state: &S, task: fn(S) -> F)
    where
        S: Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        self.spawn(supervise(name, state.clone(), task));
    }

    /// Runs a task that a stop waits for. It calls [`Self::unless_stopped`] wherever it may end.
    pub fn run_orderly<S, F>(&self, name: &'static str, state: &S, task: fn(S) -> F)
    where
        S: Clone + Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        self.awaited.spawn(self.ended.clone().run_until_cancelled_owned(supervise(name, state.clone(), task)));
    }

    /// Goes on if the caller hangs up, so that no change is left half made, or missing from the audit trail.
    pub async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        match self.awaited.spawn(self.ended.clone().run_until_cancelled_owned(work)).await {
            Ok(Some(outcome)) => outcome,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => Err(Error::Unavailable("the desk is stopping".into())),
        }
    }

    /// `None` if the stop begins first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.finishing.cancelled() => None,
            outcome = work => Some(outcome),
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.finishing.is_cancelled()
    }

    /// For tasks that can also be told to finish by themselves, with [`Self::tell_to_finish`].
    pub fn child(&self) -> Self {
        Self { finishing: self.finishing.child_token(), ..self.clone() }
    }

    pub fn tell_to_finish(&self) {
        self.finishing.cancel();
    }

    pub async fn finish(&self) {
        self.tell_to_finish();
        self.awaited.close();
        self.awaited.wait().await;
    }

    pub fn end(&self) {
        self.ended.cancel();
    }
}

async fn supervise<S: Clone, F: Future<Output = ()>>(name: &str, state: S, task: fn(S) -> F) {
    let mut backoff = Backoff::default();
    while AssertUnwindSafe(task(state.clone())).catch_unwind().await.is_err() {
        tracing::error!(task = name, "a task of the desk failed, and starts again");
        backoff.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_task_that_panics_starts_again() {
        let (tasks, starts) = (Tasks::default(), Arc::new(AtomicU64::new(0)));
        tasks.run_orderly("test", &starts, |starts| async move {
            assert!(starts.fetch_add(1, Ordering::Relaxed) == 2);
        });
        tasks.finish().await;
        assert_eq!(starts.load(Ordering::Relaxed), 3);
    }
}
