//! The range of numbers that best tells the letters from the baseline.

use super::{Candidate, Shared};

/// A range with two ends must be this much better than one with one.
const MARGIN: f64 = 0.1;
/// Roughly how many independent tests a search over all thresholds amounts to.
const TRIES: u32 = 30;

/// The smallest and the largest number of one message.
pub type Span = [f64; 2];

/// Whether they rise or fall with the order of arrival, as a counter does, and mostly differ.
pub fn is_serial(numbers: &[Span]) -> bool {
    let mut order = Vec::from_iter(0..numbers.len());
    order.sort_by(|&a, &b| numbers[a][0].total_cmp(&numbers[b][0]));
    let (size, different) = (order.len() as f64, order.chunk_by(|&a, &b| numbers[a][0] == numbers[b][0]).count());
    let moved: f64 = order.iter().enumerate().map(|(rank, &at)| (rank as f64 - at as f64).powi(2)).sum();
    let spearman = 1.0 - 6.0 * moved / (size * (size * size - 1.0));
    order.len() >= 5 && different * 2 > order.len() && spearman.abs() > 0.8
}

pub fn best(sides: [&[Span]; 2], sizes: [u32; 2]) -> Option<Candidate> {
    if sides.iter().any(|numbers| numbers.is_empty()) {
        return None;
    }
    // Each different number in order, with how many messages of each side have it as their smallest or largest.
    let counted = |end: usize| {
        let mut all = Vec::from_iter((0..2).flat_map(|side| sides[side].iter().map(move |span| (span[end], side))));
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        let count = |same: &[(f64, usize)]| {
            (same[0].0, [0, 1].map(|side| same.iter().filter(|it| it.1 == side).count() as u32))
        };
        Vec::from_iter(all.chunk_by(|a, b| a.0 == b.0).map(count))
    };
    let excess =
        |counts: [u32; 2]| f64::from(counts[0]) / f64::from(sizes[0]) - f64::from(counts[1]) / f64::from(sizes[1]);
    // The best run from the start or, if it may begin anew, from anywhere.
    let run = |numbers: &mut dyn Iterator<Item = (f64, [u32; 2])>, may_begin_anew: bool| {
        let (mut best, mut start, mut sum) = (([0.0; 2], [0, 0]), None, [0, 0]);
        for (number, counts) in numbers {
            if may_begin_anew && excess(sum) <= 0.0 {
                (start, sum) = (None, [0, 0]);
            }
            sum = [sum[0] + counts[0], sum[1] + counts[1]];
            let ends = [*start.get_or_insert(number), number];
            best = if excess(sum) > excess(best.1) { (ends, sum) } else { best };
        }
        best
    };
    let (smallest, largest) = (counted(0), counted(1));
    let ([_, most], below) = run(&mut smallest.iter().copied(), false);
    let ([_, least], above) = run(&mut largest.iter().rev().copied(), false);
    let ([from, to], within) = run(&mut smallest.iter().copied(), true);
    // In a list, one item could meet one end of a range, and another the other.
    let is_single = sides.iter().flat_map(|numbers| *numbers).all(|span| span[0] == span[1]);
    let (value, tests, counts) = if is_single && excess(within) > excess(below).max(excess(above)) + MARGIN {
        (format!("from {from} to {to}"), vec![format!(">={from}"), format!("<={to}")], within)
    } else if excess(below) > excess(above) {
        (format!("<= {most}"), vec![format!("<={most}")], below)
    } else {
        (format!(">= {least}"), vec![format!(">={least}")], above)
    };
    let is_trivial = counts == sides.map(|numbers| numbers.len() as u32);
    (!is_trivial).then_some(Candidate { kind: Shared::Range, value: Some(value), tests, counts, tries: TRIES })
}
