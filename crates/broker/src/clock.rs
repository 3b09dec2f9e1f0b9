//! The broker's own time, which never steps.
//!
//! Deadlines are stored in it. It runs with the steady clock, and is tied to the wall clock by an offset that changes
//! only when the wall clock steps. The offset is stored too, so a step moves no deadline, now or after a restart.

use restante_store::Timestamp;

/// A smaller change of the offset is noise between the readings of the two clocks.
const STEP_MICROS: u64 = 10_000;

/// One moment on both of the machine's clocks, in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    /// Never steps. Its origin does not matter.
    pub steady: u64,
    /// Since 1970.
    pub wall: u64,
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Timestamp,
    /// The broker's time less the steady clock.
    origin: i64,
    /// The wall clock less the broker's time.
    pub offset: i64,
}

impl Clock {
    pub fn start(time: Time, offset: i64) -> Self {
        let now = time.wall.saturating_add_signed(-offset);
        Self { now: Timestamp(now), origin: now as i64 - time.steady as i64, offset }
    }

    /// Returns how far the wall clock has stepped, if it has.
    #[inline]
    pub fn advance(&mut self, time: Time) -> Option<i64> {
        self.now = self.now.max(Timestamp(time.steady.saturating_add_signed(self.origin)));
        let step = time.wall as i64 - self.now.0 as i64 - self.offset;
        (step.unsigned_abs() > STEP_MICROS).then(|| {
            self.offset += step;
            step
        })
    }

    pub fn wall_millis(&self) -> u64 {
        self.to_wall(self.now) / 1000
    }

    pub fn to_wall(self, time: Timestamp) -> u64 {
        time.0.saturating_add_signed(self.offset)
    }

    /// In microseconds, and zero for a time that is to come.
    #[inline]
    pub fn since(&self, time: Timestamp) -> u64 {
        self.now.0.saturating_sub(time.0)
    }

    /// The moment at which the wall clock will show `micros`, unless it steps.
    pub fn at_wall(&self, micros: u64) -> Timestamp {
        Timestamp(0).after_micros(micros.saturating_add_signed(-self.offset))
    }

    pub fn to_steady(self, time: Timestamp) -> u64 {
        time.0.saturating_add_signed(-self.origin)
    }
}
