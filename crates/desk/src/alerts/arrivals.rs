//! How many letters reached a queue in the last minute.
//!
//! RabbitMQ counts no publish for a dead-lettered message, so arrivals are inferred in two ways, and the larger wins:
//! from the growth of the depth, and from a counter. Each can miss letters, and neither counts one twice.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

pub const WINDOW: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Arrivals {
    /// Since when it has been measured without a gap.
    since: Option<Instant>,
    depth: Option<u64>,
    grown: Gains,
    /// The counter's highest values within the window, falling. It dips while the broker's statistics lag.
    peaks: VecDeque<(Instant, u64)>,
    counted: Gains,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    pub per_minute: u64,
    /// Those of them that have made the queue longer.
    pub grown: u64,
    /// Less than a minute has been seen, so there may have been more.
    pub is_partial: bool,
}

impl Arrivals {
    /// For a queue that was made a moment ago: all that it holds has just arrived.
    pub fn of_new_queue() -> Self {
        Self { depth: Some(0), ..Self::default() }
    }

    /// `total` is all that ever reached the queue, or less.
    pub fn count(&mut self, now: Instant, total: u64) {
        // The last reading stays, however old, because the next is compared with it.
        while self.peaks.len() > 1 && self.peaks.front().is_some_and(|&(at, _)| now.duration_since(at) >= WINDOW) {
            self.peaks.pop_front();
        }
        let peak = self.peaks.front().map_or(total, |&(_, peak)| peak);
        self.counted.add(now, total.saturating_sub(peak));
        while self.peaks.back().is_some_and(|&(_, peak)| peak <= total) {
            self.peaks.pop_back();
        }
        self.peaks.push_back((now, total));
    }

    /// With an unknown depth the rate is unknown too.
    pub fn measure(&mut self, now: Instant, depth: Option<u64>) -> Option<Rate> {
        let Some(depth) = depth else {
            // What piles up during a long gap did not come in one minute.
            (self.since, self.depth) = (None, None);
            return None;
        };
        let before = self.depth.replace(depth).unwrap_or(depth);
        self.grown.add(now, depth.saturating_sub(before));
        let is_partial = now.duration_since(*self.since.get_or_insert(now)) < WINDOW;
        let grown = self.grown.recent(now);
        Some(Rate { per_minute: grown.max(self.counted.recent(now)), grown, is_partial })
    }
}

#[derive(Default)]
struct Gains {
    gains: VecDeque<(Instant, u64)>,
    last: Option<Instant>,
}

impl Gains {
    fn add(&mut self, now: Instant, gain: u64) {
        // Readings more than a minute apart give an average.
        let gap = self.last.replace(now).map_or(WINDOW, |last| now.duration_since(last).max(WINDOW));
        let gain = (gain as f64 * WINDOW.div_duration_f64(gap)).round() as u64;
        if gain > 0 {
            self.gains.push_back((now, gain));
        }
    }

    fn recent(&mut self, now: Instant) -> u64 {
        while self.gains.pop_front_if(|(at, _)| now.duration_since(*at) >= WINDOW).is_some() {}
        self.gains.iter().fold(0, |sum, &(_, gain)| sum.saturating_add(gain))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rate after each reading of the depth and of what has left, ten seconds apart.
    fn rates(mut arrivals: Arrivals, readings: &[(u64, u64)]) -> Vec<u64> {
        let mut now = Instant::now();
        let rate = |&(depth, left): &(u64, u64)| {
            now += Duration::from_secs(10);
            arrivals.count(now, depth + left);
            arrivals.measure(now, Some(depth)).unwrap().per_minute
        };
        readings.iter().map(rate).collect()
    }

    #[test]
    fn a_backlog_is_no_arrival_and_a_burst_counts_for_one_minute() {
        let readings = [[(500, 0)].as_slice(), &[(506, 0); 7]].concat();
        assert_eq!(rates(Arrivals::default(), &readings), [0, 6, 6, 6, 6, 6, 6, 0]);
    }

    #[test]
    fn what_a_new_queue_holds_has_just_arrived() {
        assert_eq!(rates(Arrivals::of_new_queue(), &[(7, 0), (8, 0)]), [7, 8]);
    }

    #[test]
    fn letters_that_a_consumer_takes_at_once_are_counted() {
        assert_eq!(rates(Arrivals::default(), &[(0, 40), (0, 43), (0, 47)]), [0, 3, 7]);
    }

    #[test]
    fn acknowledgements_that_are_reported_late_are_no_arrivals() {
        assert_eq!(rates(Arrivals::default(), &[(100, 0), (0, 0), (0, 60), (0, 100)]), [0; 4]);
    }

    #[test]
    fn a_purge_hides_nothing_for_long() {
        assert_eq!(rates(Arrivals::default(), &[(100, 0), (0, 0), (6, 0)]), [0, 0, 6]);
        let readings = [[(100, 0)].as_slice(), &[(0, 0); 6], &[(0, 6)]].concat();
        assert_eq!(rates(Arrivals::default(), &readings).last(), Some(&6));
    }

    #[test]
    fn a_gap_gives_no_rate_and_a_partial_one_after_it() {
        let (mut arrivals, start) = (Arrivals::default(), Instant::now());
        let mut at = |seconds, depth| arrivals.measure(start + Duration::from_secs(seconds), depth);
        at(0, Some(0));
        assert_eq!(at(600, Some(30)), Some(Rate { per_minute: 3, grown: 3, is_partial: false }));
        assert_eq!(at(1205, None), None);
        assert_eq!(at(9000, Some(999)), Some(Rate { per_minute: 0, grown: 0, is_partial: true }));
    }
}
