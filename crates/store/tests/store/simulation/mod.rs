//! Random operations, slow workers and crashes, checked against the model.
//!
//! `STORE_SEEDS=10000` runs more seeds, and `STORE_SEED=17` only that one.

mod operations;
mod workers;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fastrand::Rng;
use restante_store::{Config, EntryCheck, LaneId, Position, SimulatedDisk, Store, StoreError, Timestamp};

use crate::model::Model;
use workers::{SlowWorkers, WatchedDisk};

const DEFAULT_SEEDS: u64 = 100;
const LIVES: usize = 8;

#[test]
fn a_restart_finds_the_state_of_a_whole_turn_and_all_that_was_synced() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let all = 0..number("STORE_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let seeds = number("STORE_SEED").map_or(all, |seed| seed..seed + 1);
    let mut reached = Reached::new();
    for seed in seeds.clone() {
        let outcome = catch_unwind(AssertUnwindSafe(|| simulate(seed, SimulatedDisk::default(), &mut reached)));
        assert!(
            outcome.is_ok(),
            "seed {seed} fails; replay it: STORE_SEED={seed} cargo test -p restante-store a_restart"
        );
    }
    println!("{} runs passed, and in them:", seeds.end - seeds.start);
    reached.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
    if seeds.count() as u64 >= DEFAULT_SEEDS {
        let paging = ["eviction", "window", "checkpoint", "compaction", "segment reuse", "coalesced appends"];
        let crashes = ["lost turns", "process death", "crash in recovery", "crash in compaction", "clean stop"];
        for mechanism in paging.into_iter().chain(crashes) {
            assert!(reached.get(mechanism).is_some_and(|&count| count >= 5), "{mechanism} is hardly reached");
        }
    }
}

#[test]
#[should_panic(expected = "called `Result::unwrap()` on an `Err` value: Damaged")]
fn the_simulation_fails_when_the_sync_is_taken_out() {
    for seed in 0..DEFAULT_SEEDS {
        let disk = SimulatedDisk::default();
        disk.ignore_syncs();
        simulate(seed, disk, &mut Reached::new());
    }
}

/// How often each mechanism was seen at work.
type Reached = BTreeMap<&'static str, u64>;

fn simulate(seed: u64, disk: SimulatedDisk, reached: &mut Reached) {
    let mut random = Rng::with_seed(seed);
    // With the tiny size there is a checkpoint every few syncs, and so never much to replay.
    let checkpoint_bytes = Config::tiny().checkpoint_bytes * [1, 1, 4, 32][random.usize(..4)];
    let config = Config { checkpoint_bytes, ..Config::tiny() };
    let watched = Arc::new(WatchedDisk::new(disk.clone()));
    let (mut model, mut now) = (Model::default(), Timestamp(1));
    let mut seen = BTreeMap::new();
    for _ in 0..LIVES {
        let (store, workers) = Store::open(watched.clone(), config, EntryCheck::NONE, seed).unwrap();
        let mut life = Life::new(store, SlowWorkers::new(workers, &mut random), model, now, random.fork(), reached);
        life.adopt_lanes(&seen);
        if let Err(error) = life.live(&disk) {
            assert!(matches!(error, StoreError::Io { .. }), "only the disk's failure ends a life: {error}");
        }
        let Life { store, history, lanes, now: end, workers, .. } = life;
        *reached.entry("coalesced appends").or_default() += workers.coalesced;
        *reached.entry("crash in compaction").or_default() += u64::from(store.is_compacting());
        crash(&disk, &mut random, reached);
        while random.u8(..3) == 0 {
            disk.fail_after(random.u64(..12));
            if let Err(error) = Store::open(watched.clone(), config, EntryCheck::NONE, seed) {
                assert!(matches!(error, StoreError::Io { .. }), "{error}");
                *reached.entry("crash in recovery").or_default() += 1;
            }
            crash(&disk, &mut random, reached);
        }

        (model, seen) = Model::read(&disk);
        let turn = history.iter().rposition(|(_, state)| *state == model);
        let lost = history.len() - 1 - turn.expect("the state is that of a turn, and has all that was synced");
        *reached.entry("lost turns").or_default() += lost as u64;
        *reached.entry("clean stop").or_default() += u64::from(store.is_closed());
        for (&(key, seq), &is_seen) in &seen {
            let was_seen = lanes.get(&key).is_some_and(|lane| seq < lane.seen_below);
            assert!(is_seen || !was_seen, "entry {seq} of lane {key} was seen before the restart");
        }
        now = end;
    }
    *reached.entry("checkpoint").or_default() += watched.checkpoints.load(Ordering::Relaxed) - 1;
    *reached.entry("segment reuse").or_default() += watched.reused_segments.load(Ordering::Relaxed);
}

fn crash(disk: &SimulatedDisk, random: &mut Rng, reached: &mut Reached) {
    if random.u8(..3) == 0 {
        *reached.entry("process death").or_default() += 1;
        disk.stop_failing();
    } else {
        disk.lose_power(random.u64(..));
    }
}

struct Lane {
    id: LaneId,
    durable: bool,
    seen_below: u64,
}

/// One process, from its start to its end.
struct Life<'a> {
    store: Store,
    workers: SlowWorkers,
    model: Model,
    lanes: BTreeMap<u64, Lane>,
    /// Each state that a restart may find: the last one that is synced, and all after it.
    history: VecDeque<(Position, Model)>,
    /// The lanes that `poll_due` has named, until `due` returns `Nothing`.
    owed: BTreeSet<u64>,
    /// The lanes that were told `Loading`, until `poll_loaded` names them.
    loading: BTreeSet<u64>,
    now: Timestamp,
    random: Rng,
    reached: &'a mut Reached,
}

impl<'a> Life<'a> {
    fn new(
        store: Store,
        workers: SlowWorkers,
        model: Model,
        now: Timestamp,
        random: Rng,
        reached: &'a mut Reached,
    ) -> Self {
        let history = [(store.position(), model.clone())].into();
        let (lanes, owed, loading) = Default::default();
        Self { store, workers, model, lanes, history, owed, loading, now, random, reached }
    }

    fn adopt_lanes(&mut self, seen: &BTreeMap<(u64, u64), bool>) {
        for (id, key) in self.store.lanes() {
            let last_seen = self.model.lane(key).filter(|&(seq, _)| seen[&(key, seq)]).last();
            self.lanes.insert(key, Lane { id, durable: true, seen_below: last_seen.map_or(0, |(seq, _)| seq + 1) });
        }
    }

    fn live(&mut self, disk: &SimulatedDisk) -> Result<(), StoreError> {
        let turns = self.random.usize(1..250);
        let failing_turn = self.random.usize(..turns * 3 / 2 + 1);
        let mut mix = operations::Mix::new(&mut self.random);
        for turn in 0..turns {
            if turn == failing_turn {
                disk.fail_after(self.random.u64(..30));
            }
            if self.random.u8(..60) == 0 {
                mix = operations::Mix::new(&mut self.random);
            }
            self.now = self.now.after_millis(self.random.u64(..40));
            self.workers.work(&mut self.store, &mut self.random)?;
            for _ in 0..self.random.usize(..12) {
                self.operate(&mix);
            }
            self.end_turn();
            if self.random.u8(..80) == 0 {
                self.idle()?;
            }
        }
        if self.random.u8(..2) == 0 {
            self.store.close();
            self.rest()?;
            assert!(self.store.is_closed());
            assert_eq!(self.history.len(), 1, "a clean stop loses nothing");
        }
        Ok(())
    }

    fn end_turn(&mut self) {
        while let Some(id) = self.store.poll_loaded() {
            let key = self.key(id);
            self.loading.remove(&key);
        }
        while let Some(id) = self.store.poll_due(self.now) {
            self.owed.insert(self.key(id));
        }
        self.store.maintain(self.now);
        self.workers.accept(&mut self.store);

        let (position, state) = (self.store.position(), self.model.after_restart());
        match self.history.back().filter(|(last, _)| *last == position) {
            Some((_, last)) => assert!(*last == state, "a durable change moves the position"),
            None => self.history.push_back((position, state)),
        }
        while self.history.get(1).is_some_and(|(position, _)| *position <= self.store.synced()) {
            self.history.pop_front();
        }
        for (&key, lane) in &self.lanes {
            assert_eq!(self.store.counts(lane.id), self.model.counts(key));
            let deadline = self.model.earliest(key).map_or(Timestamp::NEVER, |(deadline, _)| deadline);
            assert!(self.owed.contains(&key) || self.store.next_deadline() <= deadline, "a deadline has no timer");
            assert!(deadline > self.now || self.store.may_be_due(lane.id, self.now), "an entry is due unnoticed");
        }
        let memory = self.store.memory();
        assert!(memory <= 5 * Config::tiny().memory_budget, "{memory} bytes are in memory");
    }

    fn key(&self, id: LaneId) -> u64 {
        *self.lanes.iter().find(|(_, lane)| lane.id == id).expect("the store names only lanes that exist").0
    }

    /// Runs turns without operations, as a driver would: only after a completion, or when the store asks for one.
    fn rest(&mut self) -> Result<(), StoreError> {
        self.end_turn();
        let mut turns_without_requests = 0;
        for _ in 0..20_000 {
            if self.workers.is_idle() {
                if self.store.next_deadline() > self.now {
                    assert!(self.loading.is_empty(), "a lane waits for a read that is not under way");
                    assert!(self.store.memory() <= Config::tiny().memory_budget, "the store rests above its budget");
                    assert!(!self.store.is_congested());
                    assert_eq!(self.store.synced(), self.store.position());
                    return Ok(());
                }
                turns_without_requests += 1;
                assert!(turns_without_requests < 20, "the store spins");
            } else {
                turns_without_requests = 0;
            }
            while !self.workers.is_idle() && !self.workers.work(&mut self.store, &mut self.random)? {}
            self.end_turn();
        }
        panic!("the store never comes to rest");
    }

    fn idle(&mut self) -> Result<(), StoreError> {
        self.rest()?;
        let reads = self.workers.reads;
        self.now = self.now.after_millis(5000);
        self.rest()?;
        // Nobody has asked for an entry, so the store has read for its own ends.
        self.reach("compaction", self.workers.reads > reads);
        Ok(())
    }

    fn reach(&mut self, mechanism: &'static str, is_reached: bool) {
        *self.reached.entry(mechanism).or_default() += u64::from(is_reached);
    }
}
