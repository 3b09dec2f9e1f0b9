//! Sends the dead letters of many queues to the desk, by policy.

mod names;
mod plan;
#[cfg(test)]
mod tests;

pub(crate) use names::{glob_of, globs_in_force, policy_name};
pub(crate) use plan::{EXCHANGE_KEY, Planner};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::engine::change_policies;
use crate::link::{declare, off_thread};
use crate::own::DEAD_LETTERS;
use crate::{Caller, Desk, Error, Glob, Result, Tag};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProtectRequest {
    /// A queue's name, or a pattern with `*` and `?`.
    pub glob: String,
    /// By default the desk's own.
    pub vhost: Option<String>,
    /// Removes what this same glob has put in place.
    #[serde(default)]
    pub undo: bool,
    /// Only plans.
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Protection {
    pub vhost: String,
    pub glob: String,
    /// Those that match now. For an undo, those whose dead letters go another way after it.
    pub queues: Vec<QueuePlan>,
    /// In the order in which they are made. None if all is in place.
    pub policies: Vec<PolicyChange>,
    /// False for a dry run.
    pub applied: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueuePlan {
    pub queue: String,
    pub outcome: QueueOutcome,
    /// The user's policy whose keys stay in force.
    pub policy: Option<String>,
    /// The one that it has without this protection.
    pub dead_letter_exchange: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ProtectOutcome)]
pub enum QueueOutcome {
    /// It is not protected: its argument `x-dead-letter-exchange` beats any policy.
    OwnArguments,
    /// It is left alone: its policy already leads its dead letters to a queue.
    OwnPolicy,
    /// It is left alone, unless it is named in full.
    DeadLetterQueue,
    /// It has no dead letters.
    Stream,
    Protected,
    AlreadyProtected,
    /// By an undo.
    Restored,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PolicyChange {
    pub action: PolicyAction,
    pub name: String,
    pub pattern: String,
    pub apply_to: String,
    pub priority: i64,
    #[schema(value_type = Object)]
    pub definition: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PolicyAction {
    Put,
    Delete,
}

impl Protection {
    /// How many queues' dead letters go another way for it.
    pub fn changed_queues(&self) -> u64 {
        let is_changed = |plan: &&QueuePlan| matches!(plan.outcome, QueueOutcome::Protected | QueueOutcome::Restored);
        self.queues.iter().filter(is_changed).count() as u64
    }
}

impl Desk {
    /// Policies are read and written with the caller's own account.
    pub async fn protect(&self, caller: &Caller, request: ProtectRequest) -> Result<Protection> {
        caller.require_tag(Tag::Policymaker, "protect queues")?;
        if request.glob.is_empty() {
            return Err(Error::Invalid(
                "the glob is empty; write a queue's name, or a pattern such as 'orders.*'".into(),
            ));
        }
        let vhost = self.entered(caller, request.vhost.as_deref())?.to_owned();
        let turn = self.0.engine.upkeep.turn.clone().lock_owned().await;
        if !request.dry_run {
            self.require_at_work("change policies").await?;
        }
        let listing = caller.api(self.broker()).listing(&vhost).await?;
        let connection = self.broker().connection(&vhost).await?;
        let (desk, matches_bytes) = (self.clone(), !connection.is_built_in());
        let ProtectRequest { glob, undo, dry_run, .. } = request;
        let plan = off_thread(move || {
            let planner = Planner { vhost: &vhost, glob: &Glob::new(glob), settings: desk.settings(), matches_bytes };
            if undo { Ok(planner.undo(listing)) } else { planner.protect(listing) }
        });
        let plan = plan.await?;
        if dry_run {
            return Ok(plan);
        }
        if !undo {
            // A policy that led to an exchange which is not there would only seem to protect.
            declare::dead_letters(&connection).await.map_err(|error| {
                Error::Conflict(format!(
                    "nothing was changed, because the desk cannot declare '{DEAD_LETTERS}': {error}"
                ))
            })?;
        }

        let (desk, caller) = (self.clone(), caller.clone());
        self.to_the_end(async move { (desk.change_policies(&caller, plan, undo).await, turn).0 }).await
    }

    async fn change_policies(&self, caller: &Caller, plan: Protection, undo: bool) -> Result<Protection> {
        let changed = change_policies(&caller.api(self.broker()), &plan).await;
        let (done, failure) =
            changed.map_or_else(|(done, error)| (done, Some(error)), |()| (plan.policies.len(), None));
        if done > 0 {
            let part = if failure.is_some() { ", in part" } else { "" };
            let subject = format!("queues '{}' of virtual host '{}'{part}", plan.glob, plan.vhost);
            let act = caller.act(if undo { "unprotect" } else { "protect" }, subject);
            self.audit_done(act, plan.changed_queues()).await;
        }
        match failure {
            None => Ok(Protection { applied: true, ..plan }),
            Some(error) if done == 0 => Err(error),
            Some(error) => Err(Error::Unavailable(format!(
                "{done} of {} policies were changed, and then: {error}; run it again to finish, or undo it",
                plan.policies.len()
            ))),
        }
    }
}
