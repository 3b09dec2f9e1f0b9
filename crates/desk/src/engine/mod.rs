//! What the desk does by itself. It knows no caller.
//!
//! A message moves one way: `intake` consumes it, `committer` stores it, and `outbox` sends it when it is due.

mod backoff;
mod committer;
mod death_log;
mod health;
mod holders;
mod intake;
mod inventory;
mod leave;
mod outbox;
mod replays;
mod retention;
mod stamps;
mod tasks;
mod undeliverable;
mod upkeep;
mod wakeups;

use std::sync::Arc;
use std::time::Duration;

pub use committer::{Committer, Received};
pub use health::{Concern, Health, Problem};
pub use holders::{Holders, Place, ScheduledFigures, ScheduledHolder};
pub use intake::{Intake, PREFETCH, PassedOver, TakenQueue, read_dumped, replay_command};
pub use inventory::{Inventory, QueueNames};
pub use leave::{Departure, Leave, LettersOf, Made};
pub use outbox::{Hindered, Outbox, dry_run};
use restante_ledger::Ledger;
pub use tasks::{Tasks, count_panic, panics};
use tokio::time::timeout;
pub use upkeep::{Upkeep, change_policies, twin_problem};
pub use wakeups::Wakeups;

use crate::link::Broker;
use crate::{Current, Settings};

/// The bytes of messages that all queues, and all senders, may have in memory. Each passes it by one message at most.
const INTAKE_BYTES: usize = 48 << 20;
const OUTBOX_BYTES: usize = 32 << 20;
/// How soon a desk notices what another has stored.
const SHARED_POLL: Duration = Duration::from_secs(1);
const START_TIME: Duration = Duration::from_secs(3);
/// For what is under way to be acknowledged and confirmed. What is not is repeated after the next start.
const STOP_TIME: Duration = Duration::from_secs(3);

/// What every task works with.
#[derive(Clone)]
pub struct Context {
    pub broker: Broker,
    pub ledger: Ledger,
    pub settings: Current<Settings>,
    pub health: Arc<Health>,
    pub stamps: Arc<stamps::Stamps>,
    pub tasks: Tasks,
}

impl Context {
    /// How many messages are stored, or sent, in one step. A crash repeats one batch of each at most: 300 scheduled
    /// messages, and 300 letters where other desks take over.
    fn batch(&self, has_scheduled: bool) -> usize {
        if has_scheduled || self.ledger.is_shared() { 150 } else { 250 }
    }

    /// How long a task that is woken for what this desk does may go without looking. The wall clock may be set.
    fn poll(&self) -> Duration {
        if self.ledger.is_shared() { SHARED_POLL } else { Duration::from_secs(10) }
    }
}

#[derive(Clone)]
pub struct Engine {
    pub context: Context,
    pub inventory: Arc<Inventory>,
    pub wakeups: Arc<Wakeups>,
    pub committer: Arc<Committer>,
    pub intake: Arc<Intake>,
    pub outbox: Arc<Outbox>,
    pub upkeep: Arc<Upkeep>,
    pub leave: Arc<Leave>,
}

impl Engine {
    pub fn new(broker: Broker, ledger: &Ledger, settings: Current<Settings>) -> Self {
        let (health, tasks, wakeups) = (Arc::default(), Tasks::default(), Arc::<Wakeups>::default());
        let context = Context { broker, ledger: ledger.for_engine(), settings, health, stamps: Arc::default(), tasks };
        let inventory = Inventory::new(&context);
        let committer = Committer::new(&context, &wakeups);
        let upkeep = Upkeep::new(&context, &inventory);
        let intake = Intake::new(&context, &inventory, &committer, &upkeep);
        let outbox = Outbox::new(&context, &wakeups, &committer);
        let leave = Leave::new(&context, &inventory, &intake, &outbox, &upkeep, &wakeups);
        Self { context, inventory, wakeups, committer, intake, outbox, upkeep, leave }
    }

    pub fn start(&self) {
        let Self { context, intake, wakeups, .. } = self.clone();
        let tasks = &self.context.tasks;
        tasks.run("inventory", &self.inventory, |it| it.run());
        tasks.run("intake", &self.intake, |it| it.run());
        if context.settings.get().look_only {
            return;
        }
        tasks.run("leave", &self.leave, |it| it.follow());
        tasks.run("committer", &self.committer, |it| it.run());
        tasks.run("outbox", &self.outbox, |it| it.run());
        tasks.run("upkeep", &self.upkeep, |it| it.run());
        tasks.run("retention", &context, retention::run);
        tasks.run("replays", &(context, intake, wakeups), |(context, intake, wakeups)| {
            replays::run(context, intake, wakeups)
        });
    }

    /// Waits briefly until the queues that are watched have been counted, and the desk's own are guarded.
    /// What dies after that is surely new.
    pub async fn started(&self) {
        let ready = async {
            self.intake.counted().await;
            self.upkeep.checked().await;
        };
        tokio::select! {
            biased;
            () = self.context.health.cut_off() => {}
            _ = timeout(START_TIME, ready) => {}
        }
    }

    pub async fn stop(&self) {
        let Context { tasks, broker, .. } = &self.context;
        let orderly = async {
            tasks.finish().await;
            tasks.end();
            tokio::join!(self.intake.close(), self.outbox.close(), broker.close());
        };
        timeout(STOP_TIME, orderly).await.ok();
        tasks.end();
        self.committer.death_log.summarise();
    }
}
