//! Desks on one ledger and one model broker, and what people do to them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use restante_analysis::recurring::Recurring;
use restante_analysis::settings::{Action, Backoff, Match, Rule, ScheduledSettings, Watch};
use restante_desk::alerts::AlertSettings;
use restante_desk::engine::Engine;
use restante_desk::link::{Broker, Credentials};
use restante_desk::{Desk, Glob, Settings};
use restante_ledger::simulated::Memory;
use restante_ledger::{Act, Entry, Ledger, LetterId, Order, Replay, ReplayOrder, Selection, State};
use serde_json::json;
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;

use crate::broker::{arguments, message};
use crate::faults::{Life, NoFaults, World};

pub const ATTEMPTS: u32 = 2;
/// Before the first retry. It doubles.
pub const DELAY: Duration = Duration::from_secs(1);
/// Each with its dead-letter queue. One is named in full, and the other by a glob.
pub const WORK: [(&str, &str); 3] = [("orders", "dead"), ("mails", "dead"), ("bills", "bills.dlq")];
/// The exchange `later` leads to both. The second can be full.
pub const DUE: [&str; 2] = ["inbox", "tight"];
/// Where recurring messages go, by the exchange `clock`.
pub const TICKS: &str = "ticks";

/// Runs a story with a seeded source of chance, on a clock that leaps ahead whenever all tasks wait.
pub fn simulate<T>(seed: u64, story: impl Future<Output = T>) -> T {
    simulate_on(&mut Builder::new_current_thread(), seed, story)
}

pub fn simulate_on<T>(runtime: &mut Builder, seed: u64, story: impl Future<Output = T>) -> T {
    thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    // A task that panics is started again, and would pass unseen.
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic)
        }));
    });
    HAS_PANICKED.set(false);
    fastrand::seed(seed);
    let outcome = runtime.enable_time().start_paused(true).build().unwrap().block_on(story);
    assert!(!HAS_PANICKED.get(), "a task has panicked");
    outcome
}

pub struct Rig {
    pub world: Arc<World>,
    /// With no faults.
    pub ledger: Ledger,
    /// For the desks that start from now on.
    pub recurring: Mutex<Vec<Recurring>>,
    memory: Arc<Memory>,
    /// Each that runs, by its number.
    desks: Mutex<BTreeMap<usize, (Engine, Life)>>,
}

/// Two work queues share an exchange and a key, and one has its own.
fn exchange_of(queue: &str) -> &'static str {
    if queue == WORK[2].0 { "billing" } else { "shop" }
}

pub fn act(action: &'static str) -> Act {
    Act::new("ada".into(), action, String::new())
}

pub fn recurring(name: &str, cron: &str, skips_missed: bool) -> Recurring {
    let [name, cron, zone, vhost, exchange, routing_key, body] =
        [name, cron, "UTC", "/", "clock", "key", "tick"].map(String::from);
    Recurring { name, cron, zone, vhost, exchange, routing_key, body, skips_missed, ..Recurring::default() }
}

impl Rig {
    pub fn new(is_shared: bool) -> Arc<Self> {
        let world = World::new();
        world.change(|broker| {
            for (queue, dead) in WORK {
                broker.declare_work(queue, dead);
                broker.declare_exchange(exchange_of(queue), "direct", BTreeMap::new());
                broker.bind(exchange_of(queue), (queue, true), "key", BTreeMap::new());
            }
            broker.declare_queue(DUE[0], BTreeMap::new());
            broker.declare_queue(
                DUE[1],
                arguments([("x-max-length", json!(9)), ("x-overflow", json!("reject-publish"))]),
            );
            broker.declare_exchange("later", "fanout", BTreeMap::new());
            DUE.iter().for_each(|queue| broker.bind("later", (queue, true), "", BTreeMap::new()));
            broker.declare_queue(TICKS, BTreeMap::new());
            broker.declare_exchange("clock", "fanout", BTreeMap::new());
            broker.bind("clock", (TICKS, true), "", BTreeMap::new());
            // The desk declares the rest of a twin itself.
            let twin = arguments([("x-restante-own", json!(true)), ("alternate-exchange", json!("later"))]);
            broker.declare_exchange("later.delayed", "headers", twin);
        });
        let clock = world.clone();
        let memory = Memory::new(move || clock.now()).unwrap();
        Arc::new(Self {
            world,
            ledger: memory.open(is_shared, Arc::new(NoFaults)),
            memory,
            recurring: Mutex::default(),
            desks: Mutex::default(),
        })
    }

    fn parts(&self) -> (Life, Broker, Ledger, Settings) {
        let life = Life { world: self.world.clone(), ended: CancellationToken::new(), tasks: Arc::default() };
        let backoff = Backoff { attempts: ATTEMPTS, delay: DELAY, jitter: 0.0, ..Backoff::default() };
        let settings = Settings {
            watches: ["dead", "*.dlq"].map(|queue| Watch::taking(Glob::new(queue))).into(),
            rules: vec![Rule { matches: Match::default(), action: Action::Retry(backoff) }],
            keep_closed: None,
            scheduled: ScheduledSettings { recurring: self.recurring.lock().unwrap().clone(), ..Default::default() },
            ..Settings::default()
        };
        let broker = Broker::new(life.clone(), Credentials { user: "desk".into(), password: String::new() });
        let ledger = self.memory.open(self.ledger.is_shared(), Arc::new(life.clone()));
        (life, broker, ledger, settings)
    }

    /// With its alerts and services too. It never crashes.
    pub async fn start_whole(&self, alerts: AlertSettings) -> Arc<Desk> {
        let (_, broker, ledger, settings) = self.parts();
        let desk = Desk::start(broker, ledger, settings, alerts);
        desk.ready().await;
        desk
    }

    pub async fn start(&self, desk: usize) -> Life {
        let (life, broker, ledger, settings) = self.parts();
        let engine = Engine::new(broker, &ledger, settings.into());
        *life.tasks.lock().unwrap() = engine.context.tasks.clone();
        engine.start();
        self.desks.lock().unwrap().insert(desk, (engine.clone(), life.clone()));
        life.ended.run_until_cancelled(engine.started()).await;
        life
    }

    pub async fn stop(&self, desk: usize) {
        let Some((engine, life)) = self.desks.lock().unwrap().remove(&desk) else { return };
        let began = self.world.now();
        engine.stop().await;
        // It gave up waiting for what was under way.
        if self.world.now() - began >= 3000 {
            life.crash();
        }
        life.ended.cancel();
    }

    /// As the desk does that is asked to change something. The others find out by themselves.
    pub fn wake(&self) {
        if let Some((engine, _)) = self.desks.lock().unwrap().values().next() {
            engine.wakeups.reread.notify_one();
            engine.wakeups.replays.notify_one();
        }
    }

    /// A message is rejected on its first delivery.
    pub fn fail(&self, queue: &str, name: &str) {
        self.world
            .change(|broker| broker.reject(queue, message(name, exchange_of(queue), None, None), self.world.now()));
    }

    pub fn schedule(&self, name: &str, delay: Duration) {
        self.to_twin(name, Some(delay), None);
    }

    /// `key` is a header and its value.
    pub fn to_twin(&self, name: &str, delay: Option<Duration>, key: Option<(&str, &str)>) {
        let delayed = message(name, "later.delayed", delay.map(|it| it.as_millis() as i64), key);
        assert_eq!(self.world.change(|broker| broker.publish(&delayed, None)), Some(true));
    }

    /// Replays all that is in review, and returns which letters those are.
    pub async fn replay(&self, order: ReplayOrder) -> (Replay, Vec<LetterId>) {
        let revision = Some(self.ledger.revision().await.unwrap());
        let selection = Selection { states: vec![State::Review], revision, ..Selection::default() };
        let planned = self.ledger.ids(selection.clone(), Order::OldestFirst, None, u64::MAX).await.unwrap();
        let order = ReplayOrder { total: planned.len() as u64, ..order };
        let replay = self.ledger.start_replay(selection, order, act("replay")).await.unwrap();
        self.wake();
        (replay, planned)
    }

    pub async fn letters(&self) -> Vec<Entry> {
        let mut all = Vec::<Entry>::new();
        loop {
            let more = self.ledger.scan(Selection::default(), all.last().map(|it| it.letter.id)).await.unwrap();
            if more.is_empty() {
                return all;
            }
            all.extend(more);
        }
    }

    /// When a desk sent something to a queue, in milliseconds from `since`.
    pub fn arrivals(&self, queue: &str, since: i64) -> Vec<i64> {
        self.world
            .broker
            .lock()
            .unwrap()
            .arrivals
            .iter()
            .filter(|it| it.queue == queue)
            .map(|it| it.at - since)
            .collect()
    }
}
