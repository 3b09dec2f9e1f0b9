//! A reading that may cost too much to take in every round.

use std::ops::RangeInclusive;
use std::time::Duration;

use tokio::time::Instant;

/// Within these, it is kept for so long that reading takes a two-hundredth of the time.
const KEPT: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(10);
const SHARE: u32 = 200;

pub struct Cached<T>(Option<(Instant, T)>);

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Clone> Cached<T> {
    pub async fn get(&mut self, read: impl Future<Output = T>) -> T {
        let began = Instant::now();
        if let Some((_, kept)) = self.0.as_ref().filter(|(until, _)| began < *until) {
            return kept.clone();
        }
        let value = read.await;
        self.0 = Some((began + (began.elapsed() * SHARE).clamp(*KEPT.start(), *KEPT.end()), value.clone()));
        value
    }
}
