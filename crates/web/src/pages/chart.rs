//! Bar charts. The bars are SVG that stretches, and the labels are HTML that does not.

use askama::Template;
use askama::filters::HtmlSafe;

use super::text::Number;

const HEIGHT: f64 = 100.0;
/// So that one among thousands is still seen.
const SHORTEST_BAR: f64 = 2.5;

#[derive(Template)]
#[template(path = "parts/chart.html")]
pub struct Chart {
    title: &'static str,
    /// A class of the style sheet.
    tone: &'static str,
    total: u64,
    top: u64,
    bars: Vec<Bar>,
    /// Spread evenly below the bars.
    axis: Vec<String>,
}

/// A chart the size of a word.
#[derive(Template)]
#[template(path = "parts/sparkline.html")]
pub struct Sparkline {
    total: u64,
    heights: Vec<f64>,
}

struct Bar {
    label: String,
    value: u64,
    height: f64,
}

impl HtmlSafe for Chart {}
impl HtmlSafe for Sparkline {}

impl Chart {
    pub fn new(title: &'static str, tone: &'static str, values: Vec<(String, u64)>, axis: Vec<String>) -> Self {
        let top = round_top(values.iter().map(|(_, value)| *value).max().unwrap_or(0));
        let total = values.iter().map(|(_, value)| value).sum();
        let bars = values.into_iter().map(|(label, value)| Bar { label, value, height: height(value, top) }).collect();
        Self { title, tone, total, top, bars, axis }
    }
}

impl Sparkline {
    pub fn new(values: &[u64]) -> Self {
        let top = values.iter().copied().max().unwrap_or(0);
        let visible = |&value: &u64| height(value, top).max(if value > 0 { 14.0 } else { 5.0 });
        Self { total: values.iter().sum(), heights: values.iter().map(visible).collect() }
    }
}

fn height(value: u64, top: u64) -> f64 {
    if value == 0 { 0.0 } else { (value as f64 / top as f64 * HEIGHT).round().max(SHORTEST_BAR) }
}

/// A round number at or above `largest`, whose half is whole.
fn round_top(largest: u64) -> u64 {
    let power = 10_u64.pow(largest.max(1).ilog10());
    let mut tops = [1, 2, 4, 6, 8, 10].into_iter().map(|factor| power.saturating_mul(factor));
    tops.find(|&top| top >= largest.max(2)).unwrap_or(largest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scale_ends_at_a_round_number_and_a_small_value_stays_visible() {
        assert_eq!([0, 1, 3, 10, 11, 850, 40_001].map(round_top), [2, 2, 4, 10, 20, 1000, 60_000]);
        assert_eq!([0, 1, 500_000].map(|value| height(value, 1_000_000)), [0.0, SHORTEST_BAR, 50.0]);
    }
}
