//! The core's idea of a moment.

/// Microseconds since 1970 on the caller's clock. Finer than the protocol's milliseconds, so that rounding never
/// makes a message early.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const NEVER: Self = Self(u64::MAX);
    /// The last moment that is still a deadline.
    const LATEST: u64 = u64::MAX - 1;

    #[must_use]
    pub fn after_micros(self, micros: u64) -> Self {
        Self(self.0.saturating_add(micros).min(Self::LATEST))
    }

    #[must_use]
    pub fn after_millis(self, millis: u64) -> Self {
        self.after_micros(millis.saturating_mul(1000))
    }
}
