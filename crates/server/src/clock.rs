//! Reading the machine's clocks.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use restante_broker::Time;
use rustix::time::{ClockId, clock_gettime};

/// Time spent suspended must count toward a delay, and Linux's plain monotonic clock leaves it out.
#[cfg(target_os = "linux")]
const STEADY: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const STEADY: ClockId = ClockId::Monotonic;
/// Readings further apart than this were interrupted, and would pass for a step of the wall clock.
const READING_MICROS: u64 = 200;

pub struct Clock {
    /// The wall clock less the steady one.
    offset: u64,
}

impl Clock {
    /// The kernel's timeouts stand still during a suspend, and its slack grows with their length.
    pub const LONGEST_WAIT: Duration = Duration::from_secs(1);

    pub fn new() -> Self {
        let mut clock = Self { offset: 0 };
        while !clock.compare() {}
        clock
    }

    pub fn now(&self) -> Time {
        let steady = steady_micros();
        Time { steady, wall: steady.wrapping_add(self.offset) }
    }

    /// Looks for a step of the wall clock. Returns whether the reading was good.
    pub fn compare(&mut self) -> bool {
        let before = steady_micros();
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        let after = steady_micros();
        let is_good = after - before <= READING_MICROS;
        if is_good {
            // With the later reading the broker's wall clock is never ahead, so nothing is early by it.
            self.offset = wall.wrapping_sub(after);
        }
        is_good
    }
}

fn steady_micros() -> u64 {
    let time = clock_gettime(STEADY);
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}
