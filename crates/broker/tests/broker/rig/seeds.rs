//! Running a test once for each seed. `BROKER_SEEDS=10000` runs more seeds, and `BROKER_SEED=17` only that one.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// How often each thing was seen to happen.
#[derive(Debug, Default)]
pub struct Reached(BTreeMap<String, u64>);

impl Reached {
    pub fn add(&mut self, what: &str, count: u64) {
        match self.0.get_mut(what) {
            Some(total) => *total += count,
            None => drop(self.0.insert(what.into(), count)),
        }
    }

    pub fn note(&mut self, what: &str) {
        self.add(what, 1);
    }
}

/// Unless fewer seeds than the default were asked for, the runs must also have reached all of `expected`.
pub fn for_each_seed(default: u64, expected: &[String], mut run: impl FnMut(u64, &mut Reached)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds = number("BROKER_SEED").map_or(0..number("BROKER_SEEDS").unwrap_or(default), |seed| seed..seed + 1);
    let mut reached = Reached::default();
    for seed in seeds.clone() {
        let outcome = catch_unwind(AssertUnwindSafe(|| run(seed, &mut reached)));
        assert!(outcome.is_ok(), "seed {seed} fails; run it alone with BROKER_SEED={seed}");
    }
    println!("{reached:#?}");
    if seeds.count() as u64 >= default {
        for what in expected {
            assert!(reached.0.get(what).is_some_and(|&count| count >= 3), "{what} is hardly reached");
        }
    }
}
