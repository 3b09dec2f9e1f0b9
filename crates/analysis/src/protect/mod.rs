//! Plans the policies that send the dead letters of many queues to the desk.

mod names;
mod plan;
mod spared;
#[cfg(test)]
mod tests;

pub use names::{glob_of, globs_in_force, policy_name};
pub use plan::{EXCHANGE_KEY, Planner};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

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
