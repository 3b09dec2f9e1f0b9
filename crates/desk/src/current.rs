//! A shared handle to a value that a reload replaces.

use std::sync::Arc;

use tokio::sync::Notify;

use crate::lock::Lock;

/// Call [`Self::get`] for each piece of work, and keep the result no longer, or the next reload passes you by.
pub struct Current<T>(Arc<Shared<T>>);

struct Shared<T> {
    value: Lock<Arc<T>>,
    /// Not a `watch`, which wakes its receivers in a random order that no simulation could repeat.
    replaced: Notify,
}

impl<T> Current<T> {
    pub fn get(&self) -> Arc<T> {
        self.0.value.lock().clone()
    }

    pub(crate) fn replace(&self, value: T) {
        *self.0.value.lock() = Arc::new(value);
        self.0.replaced.notify_waiters();
    }

    pub(crate) fn is(&self, known: &Arc<T>) -> bool {
        Arc::ptr_eq(known, &self.0.value.lock())
    }

    /// Waits until `known` is no longer the current value, which may be so already.
    pub(crate) async fn replaced(&self, known: &Arc<T>) {
        let replaced = self.0.replaced.notified();
        if self.is(known) {
            replaced.await;
        }
    }

    /// Gives `wait` up, with `None`, once `known` is replaced.
    pub(crate) async fn unless_replaced<O>(&self, known: &Arc<T>, wait: impl Future<Output = O>) -> Option<O> {
        tokio::select! {
            biased;
            () = self.replaced(known) => None,
            outcome = wait => Some(outcome),
        }
    }
}

impl<T> From<T> for Current<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(Shared { value: Lock::new(Arc::new(value)), replaced: Notify::new() }))
    }
}

impl<T> Clone for Current<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
