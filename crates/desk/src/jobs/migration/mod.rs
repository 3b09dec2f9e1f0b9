//! Moving everything from the built-in broker to RabbitMQ.
//!
//! It keeps no state of its own. A message is removed here only after RabbitMQ has confirmed it, so what is left here
//! is what is still to do, and running it again goes on from there.

mod carry;
mod definitions;
mod plan;
mod queued;
mod room;
mod run;
mod scheduled;
mod target;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;
use utoipa::ToSchema;

pub use self::plan::{Amounts, Difference, MigrationPlan};
use self::target::Target;
use crate::engine::{Context, Intake};
use crate::lock::Lock;
use crate::service::ModeCheck;
use crate::{Caller, Error, Result, Tag};

/// Its URLs may hold passwords, and are never shown.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMigration {
    /// Of an administrator of the RabbitMQ cluster.
    pub amqp_url: String,
    pub management_url: Option<String>,
    /// Without it, the letters stay in this ledger.
    pub ledger_url: Option<String>,
    /// Whether durable classic queues become quorum queues.
    #[serde(default)]
    pub quorum: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MigrationState {
    Running,
    Done,
    /// Something is left here. Running it again goes on from there.
    Stopped,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Migration {
    pub state: MigrationState,
    pub target: String,
    /// What it is doing, for people.
    pub step: String,
    /// As planned. More may arrive meanwhile.
    pub total: Amounts,
    pub moved: Amounts,
    /// Why it stopped, and what is left.
    pub problems: Vec<String>,
}

type Progress = Arc<Lock<Migration>>;
type Started = (NewMigration, Progress, AbortHandle);

#[derive(Clone)]
pub struct Migrations {
    pub(crate) context: Context,
    pub(crate) intake: Arc<Intake>,
    pub(crate) mode: ModeCheck,
    /// Since this process started.
    pub(crate) latest: Arc<Lock<Option<Started>>>,
}

impl Migrations {
    /// Changes nothing, here or there.
    pub async fn plan(&self, caller: &Caller, request: &NewMigration) -> Result<MigrationPlan> {
        may_migrate(caller)?;
        Ok(self.prepare(&Target::reach(request).await?).await?.plan)
    }

    /// If the same migration is running, that is the answer.
    pub async fn start(&self, caller: &Caller, request: &NewMigration) -> Result<Migration> {
        self.mode.require_not_looking("move messages")?;
        may_migrate(caller)?;
        let target = Target::reach(request).await?;
        let prepared = self.prepare(&target).await?;
        let mut latest = self.latest.lock();
        if let Some((running, progress, _)) = latest.as_ref().filter(|(.., task)| !task.is_finished()) {
            let other = || Error::Conflict("another migration is running; let it end, or stop it".into());
            return (running == request).then(|| progress.lock().clone()).ok_or_else(other);
        }
        let migration = Migration {
            state: MigrationState::Running,
            target: prepared.plan.target.clone(),
            step: "Starting".into(),
            total: prepared.plan.amounts,
            moved: Amounts::default(),
            problems: Vec::new(),
        };
        let progress = Arc::new(Lock::new(migration.clone()));
        let act = caller.act("migrate", format!("everything to {}", migration.target));
        let work = run::Run::new(self.clone(), target, progress.clone()).run(prepared, act);
        let task = self.context.tasks.spawn(work);
        *latest = Some((request.clone(), progress, task.abort_handle()));
        Ok(migration)
    }

    pub fn latest(&self, caller: &Caller) -> Result<Migration> {
        may_migrate(caller)?;
        let latest = self.latest.lock().as_ref().map(|(_, progress, _)| progress.lock().clone());
        latest.ok_or_else(|| Error::NotFound("no migration has run since this process started".into()))
    }

    /// It ends with the batch that it is moving.
    pub fn stop(&self, caller: &Caller) -> Result<Migration> {
        may_migrate(caller)?;
        if let Some((_, progress, _)) = self.latest.lock().as_ref() {
            let mut migration = progress.lock();
            if migration.state == MigrationState::Running {
                migration.state = MigrationState::Stopped;
                migration.problems.push(format!("it was stopped by {}", caller.actor()));
            }
        }
        self.latest(caller)
    }
}

fn may_migrate(caller: &Caller) -> Result<()> {
    caller.require_tag(Tag::Administrator, "migrate")
}
