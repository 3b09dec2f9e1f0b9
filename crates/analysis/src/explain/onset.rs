//! When a trickle of letters became a flood.

use jiff::Timestamp;

/// A shorter lull is part of the flood.
const LEAST_LULL_SECONDS: f64 = 300.0;
/// Letters that die together tell nothing of a rate.
const LEAST_FLOOD_SECONDS: f64 = 60.0;
const LEAST_RISE: f64 = 10.0;

/// The first death of the flood and the share that has died since, if that is most of them and not all.
pub fn onset(deaths: &mut [Timestamp]) -> Option<(Timestamp, f64)> {
    deaths.sort_unstable();
    let (first, last, all) = (*deaths.first()?, *deaths.last()?, deaths.len() as f64);
    let seconds = |from: Timestamp, to: Timestamp| (to.as_millisecond() - from.as_millisecond()) as f64 / 1000.0;
    // The likelihood of two steady rates, one before and one after.
    let fit = |before: usize| {
        let (at, before) = (deaths[before], before as f64);
        let (lull, flood) = (seconds(first, at), seconds(at, last).max(LEAST_FLOOD_SECONDS));
        let rates = [before / lull, (all - before) / flood];
        let is_onset = lull >= LEAST_LULL_SECONDS && rates[1] >= LEAST_RISE * rates[0];
        is_onset.then(|| (before * rates[0].ln() + (all - before) * rates[1].ln(), at, 1.0 - before / all))
    };
    let splits = (1..deaths.len().div_ceil(2)).filter(|&at| deaths[at] > deaths[at - 1]);
    splits.filter_map(fit).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, at, share)| (at, share))
}
