//! A limit on the bytes of messages in memory, shared by all who hold them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use tokio::sync::Notify;

/// Wait for [`Self::room`], and then charge what you load. So the limit is passed by one load at most, and a message
/// that is larger than the limit still gets through.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    freed: Notify,
}

/// Given back when it is dropped.
pub struct Charge(Arc<Budget>, usize);

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: AtomicUsize::new(0), freed: Notify::new() })
    }

    pub async fn room(&self) {
        loop {
            let freed = self.freed.notified();
            if self.used.load(Ordering::Acquire) < self.limit {
                return;
            }
            freed.await;
        }
    }

    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        self.used.fetch_add(bytes, Ordering::AcqRel);
        Charge(self.clone(), bytes)
    }
}

impl Charge {
    /// The same bytes, which hold the charge until their last clone is dropped.
    pub(super) fn attach(self, bytes: Bytes) -> Bytes {
        struct Charged {
            bytes: Bytes,
            _charge: Charge,
        }
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Charged { bytes, _charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if self.0.used.fetch_sub(self.1, Ordering::AcqRel) >= self.0.limit {
            self.0.freed.notify_waiters();
        }
    }
}
