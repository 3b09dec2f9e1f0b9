//! The desk's engine against a model broker and a real SQLite ledger, on a simulated clock.
//!
//! One seed decides the workload and the faults. `DESK_SEED` replays one, and `DESK_SEEDS` says how many to run.

mod broker;
mod checker;
mod connection;
mod day;
mod faults;
mod guards;
mod management;
mod rig;
mod timers;
mod workload;

use std::sync::atomic::{AtomicU64, Ordering};

const SEEDS: u64 = 250;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect(name))
}

#[test]
fn the_desk_keeps_its_promises() {
    let seeds = variable("DESK_SEED").map_or(0..variable("DESK_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let (next, first_failure) = (AtomicU64::new(seeds.start), AtomicU64::new(u64::MAX));
    let work = || {
        let mine = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in mine.take_while(|&seed| seed < seeds.end.min(first_failure.load(Ordering::Relaxed))) {
            if std::panic::catch_unwind(|| workload::run(seed)).is_err() {
                first_failure.fetch_min(seed, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    let seed = first_failure.into_inner();
    assert!(
        seed == u64::MAX,
        "\nseed {seed} fails; replay it with DESK_SEED={seed} cargo test --test simulation promises"
    );
}

#[test]
fn a_seed_always_does_the_same() {
    for seed in 0..6 {
        assert!(workload::run(seed) == workload::run(seed), "seed {seed}");
    }
}
