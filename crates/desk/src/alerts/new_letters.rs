//! How many new letters each cause has got in the last minute.

use std::collections::{HashMap, VecDeque};

use restante_ledger::CauseId;
use tokio::time::Instant;

use super::LedgerSummary;
use super::arrivals::WINDOW;

#[derive(Default)]
pub struct NewLetters {
    gains: VecDeque<(Instant, CauseId, i64)>,
    last_reading: Option<Instant>,
}

impl NewLetters {
    /// For each reading of the ledger.
    pub fn count(&mut self, now: Instant, before: &LedgerSummary, after: &LedgerSummary) {
        // Readings more than a minute apart give an average.
        let gap = self.last_reading.replace(now).map_or(WINDOW, |last| now.duration_since(last).max(WINDOW));
        for cause in after.causes.iter().filter(|_| !std::ptr::eq(before, after)) {
            let gain = cause.new_letters - before.row(cause.id).map_or(0, |earlier| earlier.new_letters);
            if gain != 0 {
                self.gains.push_back((now, cause.id, (gain as f64 * WINDOW.div_duration_f64(gap)).round() as i64));
            }
        }
    }

    pub fn recent(&mut self, now: Instant) -> HashMap<CauseId, u64> {
        while self.gains.pop_front_if(|(at, ..)| now.duration_since(*at) >= WINDOW).is_some() {}
        let mut sums = HashMap::<_, i64>::new();
        self.gains.iter().for_each(|&(_, cause, gain)| *sums.entry(cause).or_default() += gain);
        sums.into_iter().filter_map(|(cause, sum)| Some((cause, sum.try_into().ok()?))).collect()
    }
}
