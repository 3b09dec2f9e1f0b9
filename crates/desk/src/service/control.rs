//! Stopping the desk from sending, and taking it out of the broker.

use std::sync::Arc;

use restante_ledger::{Act, AuditPlace, Pause};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::engine::{Context, Departure, Inventory, Leave, Outbox, Upkeep, Wakeups};
use crate::service::ModeCheck;
use crate::{Caller, Error, Glob, Result, Tag};

const ALL: &str = "*";

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PauseRequest {
    /// The queue that letters would go back to, or be forwarded from, or a pattern of such. By default all.
    pub queue: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pauses {
    /// False if things were as asked for already.
    pub changed: bool,
    /// Those that hold now.
    pub pauses: Vec<Pause>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LeaveRequest {
    /// Only plans.
    pub dry_run: bool,
}

pub struct Controls {
    pub(crate) context: Context,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) outbox: Arc<Outbox>,
    pub(crate) upkeep: Arc<Upkeep>,
    pub(crate) leave: Arc<Leave>,
    pub(crate) wakeups: Arc<Wakeups>,
    pub(crate) mode: ModeCheck,
}

impl Controls {
    /// Returns once what was being sent has gone, or after a few seconds.
    pub async fn pause(&self, caller: &Caller, PauseRequest { queue }: &PauseRequest) -> Result<Pauses> {
        let queue = queue.as_deref().unwrap_or(ALL);
        let changed = self.context.ledger.pause(queue, self.act(caller, "pause", queue)?).await?;
        self.outbox.settle().await;
        Ok(Pauses { changed, pauses: self.context.ledger.holds().await?.pauses })
    }

    /// Without a queue it ends every pause, and gives up a `leave` that has not finished.
    pub async fn resume(&self, caller: &Caller, PauseRequest { queue }: &PauseRequest) -> Result<Pauses> {
        let queue = queue.as_deref();
        let act = self.act(caller, "resume", queue.unwrap_or(ALL))?;
        let _turn = self.upkeep.turn.lock().await;
        let changed = self.context.ledger.resume(queue, act).await? > 0;
        if !self.context.settings.get().look_only {
            self.leave.look().await;
        }
        self.wakeups.reread.notify_one();
        let pauses = self.context.ledger.holds().await?.pauses;
        let wider = queue.and_then(|queue| pauses.iter().find(|pause| Glob::new(&pause.queue).matches(queue)));
        if let Some(Pause { queue: wider, .. }) = wider.filter(|_| !changed) {
            let advice = "resume that, and pause what should stay paused";
            return Err(Error::Conflict(format!("it has no pause of its own, and '{wider}' is paused; {advice}")));
        }
        Ok(Pauses { changed, pauses })
    }

    /// Checks the caller's right, and names the queues for the audit trail. A pause holds in every virtual host.
    fn act(&self, caller: &Caller, action: &'static str, queue: &str) -> Result<Act> {
        if !(1..=255).contains(&queue.len()) || queue.contains('\0') {
            return Err(Error::invalid("queue", "write a name or a pattern of 1 to 255 bytes"));
        }
        if Glob::new(queue).literal().is_none() {
            caller.require_may_pause(queue)?;
        } else if !caller.is_administrator() {
            let has_it = |vhost: &String| self.inventory.queue_names(vhost).is_none_or(|it| it.contains(queue));
            let vhosts: Vec<_> = self.inventory.vhosts().into_iter().filter(has_it).collect();
            vhosts.first().ok_or_else(|| Error::NotFound(format!("there is no queue '{queue}'")))?;
            vhosts.iter().try_for_each(|vhost| caller.require_write_to_queue(vhost, queue))?;
        }
        let act = caller.act(action, if queue == ALL { "all queues".into() } else { format!("queues '{queue}'") });
        Ok(Act { places: [AuditPlace { vhost: None, queue: Some(queue.into()) }].into(), ..act })
    }

    pub async fn leave(&self, caller: &Caller, LeaveRequest { dry_run }: LeaveRequest) -> Result<Departure> {
        caller.require_tag(Tag::Administrator, "take the desk out of the broker")?;
        let leave = self.leave.clone();
        if dry_run {
            return leave.plan().await;
        }
        self.mode.require_not_looking("put letters back, or remove anything")?;
        let (api, act) = (
            caller.account_to_administer().api(&self.context.broker),
            caller.act("leave", self.context.broker.describe()),
        );
        self.context.tasks.to_the_end(async move { leave.carry_out(&api, act).await }).await
    }
}
