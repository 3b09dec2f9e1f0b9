//! How a request waits: for work on another thread, or for the broker's disk.

use std::time::{Duration, Instant};

use super::failure::{Failure, Reply};
use crate::handle::Stopped;

const RETRY_INTERVAL: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Runs work that grows with the number of objects where it holds up no other request.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Stopped> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Stopped)
}

/// The broker holds no request, so one that must wait for the disk asks again and again.
pub struct Patience(Instant);

impl Patience {
    pub fn begin() -> Self {
        Self(Instant::now())
    }

    /// Pauses before the next try. Once it has taken too long, it fails with 503 and `reason`.
    pub async fn wait(&self, reason: &str) -> Reply<()> {
        if self.0.elapsed() >= LONGEST_WAIT {
            return Err(Failure::unavailable(reason));
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
        Ok(())
    }
}
