//! Fisher's exact test: how likely two samples of the same messages are to differ this much.

pub struct Chance {
    sizes: [usize; 2],
    /// The logarithm of each factorial.
    factorials: Vec<f64>,
}

impl Chance {
    pub fn new(sizes: [u32; 2]) -> Self {
        let sums = (0..=sizes[0] + sizes[1]).scan(0.0, |sum, number| {
            *sum += f64::from(number.max(1)).ln();
            Some(*sum)
        });
        Self { sizes: sizes.map(|size| size as usize), factorials: sums.collect() }
    }

    /// That the first sample has at least as many of them as it has.
    pub fn of(&self, counts: [u32; 2]) -> f64 {
        let ([first, second], both) = (self.sizes, (counts[0] + counts[1]) as usize);
        let ways = |all: usize, some: usize| self.factorials[all] - self.factorials[some] - self.factorials[all - some];
        let exactly = |count| (ways(first, count) + ways(second, both - count) - ways(first + second, both)).exp();
        (counts[0] as usize..=both.min(first)).map(exactly).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_the_figures_of_the_tea_tasting() {
        let chance = Chance::new([4, 4]);
        assert_eq!([[4, 0], [3, 1], [0, 4]].map(|counts| (chance.of(counts) * 70.0).round()), [1.0, 17.0, 70.0]);
    }
}
