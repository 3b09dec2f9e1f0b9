//! How long after their time waits have ended.

/// A histogram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lateness {
    /// Each counts only what is above the bound before it.
    pub counts: [u64; 12],
    pub sum_micros: u64,
}

impl Lateness {
    /// The last bucket has none.
    const BOUNDS_MS: [u64; 11] = [1, 5, 10, 25, 50, 100, 500, 1000, 10_000, 60_000, 600_000];

    #[inline]
    pub fn record(&mut self, micros: u64) {
        self.counts[Self::BOUNDS_MS.iter().take_while(|&&bound| bound * 1000 < micros).count()] += 1;
        self.sum_micros = self.sum_micros.saturating_add(micros);
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count = count.saturating_add(more));
        self.sum_micros = self.sum_micros.saturating_add(other.sum_micros);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's upper bound in seconds, and its count.
    pub fn buckets(&self) -> [(f64, u64); 12] {
        let bound = |index: usize| Self::BOUNDS_MS.get(index).map_or(f64::INFINITY, |&millis| millis as f64 / 1e3);
        std::array::from_fn(|index| (bound(index), self.counts[index]))
    }
}
