//! The size and the rate of one queue, from round to round.

use tokio::time::Instant;

use super::arrivals::{Arrivals, Rate};
use super::depths::Depth;
use crate::engine::PREFETCH;

/// What one look found of a queue. The ledger is read before the broker, so that a letter on its way from the one to
/// the other can be missed, but not counted twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub review: Option<u64>,
    pub depth: Option<Depth>,
    /// Deliveries that this desk is storing.
    pub in_hand: u64,
}

impl Reading {
    /// The size, unless letters are on their way.
    fn least(self) -> Option<u64> {
        Some(self.review?.saturating_add(self.depth?.total))
    }
}

pub struct QueueMeter {
    pub reading: Option<Reading>,
    size: Option<u64>,
    arrivals: Arrivals,
}

impl QueueMeter {
    /// A queue that `is_new` was empty a moment ago. Of one that the desk takes, it has `counted` so many deaths.
    pub fn new(now: Instant, is_new: bool, counted: Option<u64>) -> Self {
        let mut arrivals = if is_new { Arrivals::of_new_queue() } else { Arrivals::default() };
        if let Some(total) = counted.or(is_new.then_some(0)) {
            arrivals.count(now, total);
        }
        Self { reading: None, size: None, arrivals }
    }

    /// Whether no letter is on its way, as far as two looks can tell.
    pub fn is_still(&self, reading: Reading) -> bool {
        reading.in_hand == 0 && self.reading == Some(reading)
    }

    /// While letters move, the size is known only within bounds, and stays where it was if that is within them.
    /// `later_review` was read after `reading`, and `at_start` is the size before the first letter was taken.
    pub fn size(&mut self, reading: Reading, is_moving: bool, later_review: u64, at_start: Option<u64>) -> Option<u64> {
        self.size = reading.least().map(|least| {
            let before = self.size.or(at_start).filter(|_| is_moving).unwrap_or(least);
            let stored = later_review.saturating_sub(reading.review.unwrap_or_default());
            let is_busy = reading.in_hand > 0 || reading.depth.is_some_and(|depth| depth.ready > 0);
            let unseen = stored + if is_busy { u64::from(PREFETCH) } else { 0 };
            before.clamp(least, least.saturating_add(unseen))
        });
        self.size
    }

    /// `total` is all that ever reached the queue, or less.
    pub fn rate(&mut self, now: Instant, depth: Option<u64>, total: Option<u64>) -> Option<Rate> {
        if let Some(total) = total {
            self.arrivals.count(now, total);
        }
        self.arrivals.measure(now, depth)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(review: u64, ready: u64, in_hand: u64) -> Reading {
        Reading { review: Some(review), depth: Some(Depth { ready, total: ready }), in_hand }
    }

    #[test]
    fn a_backlog_keeps_its_size_while_it_is_taken() {
        let mut meter = QueueMeter::new(Instant::now(), false, Some(0));
        for (review, ready, in_hand, later) in
            [(0, 1500, 250, 0), (250, 750, 0, 750), (1750, 0, 250, 1750), (1750, 0, 0, 2000)]
        {
            assert_eq!(meter.size(reading(review, ready, in_hand), true, later, Some(2000)), Some(2000));
        }
    }

    #[test]
    fn it_follows_what_arrives_and_leaves_though_letters_move() {
        let mut meter = QueueMeter::new(Instant::now(), false, Some(0));
        assert_eq!(meter.size(reading(7, 0, 1), true, 8, None), Some(7));
        assert_eq!(meter.size(reading(9000, 0, 1), true, 9001, None), Some(9000));
        assert_eq!(meter.size(reading(2, 0, 0), true, 2, None), Some(2));
        assert_eq!(meter.size(Reading { depth: None, ..reading(2, 0, 0) }, false, 2, None), None);
    }
}
