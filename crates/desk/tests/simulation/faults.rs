//! The world that desks live in, and what goes wrong in it.

use std::sync::atomic::{AtomicI64, AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use restante_desk::engine::Tasks;
use restante_ledger::Error;
use restante_ledger::simulated::Faults;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::broker::{Broker, START};

/// A crash or a lost connection can come before and after each.
#[derive(Clone, Copy)]
pub enum Step {
    Acknowledge,
    Publish,
    Confirm,
    Reply,
}

/// The chance of each at a step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Chances {
    pub crash: f64,
    pub lost_connection: f64,
    pub ledger_error: f64,
    pub lost_answer: f64,
    pub slow_ledger: f64,
}

pub struct World {
    began: Instant,
    pub broker: Mutex<Broker>,
    /// Tells the connections and the applications to look at the broker again.
    pub changes: Notify,
    pub chances: Mutex<Chances>,
    pub blocks_until: AtomicI64,
    pub crashes: AtomicU32,
    pub lost_connections: AtomicU32,
}

impl World {
    pub fn new() -> Arc<Self> {
        let (broker, changes, chances, blocks_until, crashes, lost_connections) = Default::default();
        Arc::new(Self { began: Instant::now(), broker, changes, chances, blocks_until, crashes, lost_connections })
    }

    pub fn now(&self) -> i64 {
        START + self.began.elapsed().as_millis() as i64
    }

    pub fn latency(&self) -> Duration {
        Duration::from_millis(fastrand::u64(1..4))
    }

    pub fn is_blocking(&self) -> bool {
        self.now() < self.blocks_until.load(Ordering::Relaxed)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Broker) -> T) -> T {
        self.changes.notify_waiters();
        change(&mut self.broker.lock().unwrap())
    }

    fn happens(&self, chance: fn(Chances) -> f64) -> bool {
        fastrand::f64() < chance(*self.chances.lock().unwrap())
    }
}

/// One desk, from a start to a stop or a crash.
#[derive(Clone)]
pub struct Life {
    pub world: Arc<World>,
    pub ended: CancellationToken,
    pub tasks: Arc<Mutex<Tasks>>,
}

impl Life {
    pub fn crash(&self) {
        self.world.crashes.fetch_add(1, Ordering::Relaxed);
        self.ended.cancel();
        self.tasks.lock().unwrap().end();
    }

    /// `None` if the connection does not outlive the step.
    pub fn pass(&self, step: Step) -> Option<()> {
        // Most steps are replies, and little depends on one.
        let matters = !matches!(step, Step::Reply) || fastrand::u8(..8) == 0;
        if matters && self.world.happens(|it| it.crash) {
            self.crash();
        } else if matters && self.world.happens(|it| it.lost_connection) {
            self.world.lost_connections.fetch_add(1, Ordering::Relaxed);
            return None;
        }
        (!self.ended.is_cancelled()).then_some(())
    }

    async fn pass_ledger(&self, is_write: bool, fails: fn(Chances) -> f64) -> Result<(), Error> {
        if is_write {
            let is_slow = self.world.happens(|it| it.slow_ledger);
            sleep(Duration::from_millis(fastrand::u64(..if is_slow { 3000 } else { 4 }))).await;
        }
        if is_write && self.world.happens(|it| it.crash) {
            self.crash();
        }
        if self.ended.is_cancelled() {
            return std::future::pending().await;
        }
        if self.world.happens(fails) { Err(Error::Unavailable("a simulated failure".into())) } else { Ok(()) }
    }
}

impl Faults for Life {
    fn before(&self, is_write: bool) -> BoxFuture<'_, Result<(), Error>> {
        self.pass_ledger(is_write, |it| it.ledger_error).boxed()
    }

    fn after(&self, is_write: bool) -> BoxFuture<'_, Result<(), Error>> {
        self.pass_ledger(is_write, |it| it.lost_answer).boxed()
    }
}

/// For the people in the simulation, and for its checker.
pub struct NoFaults;

impl Faults for NoFaults {
    fn before(&self, _: bool) -> BoxFuture<'_, Result<(), Error>> {
        std::future::ready(Ok(())).boxed()
    }

    fn after(&self, is_write: bool) -> BoxFuture<'_, Result<(), Error>> {
        self.before(is_write)
    }
}
