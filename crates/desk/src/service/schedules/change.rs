//! Cancelling and moving scheduled messages. Both are on disk when they return.

use http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::view::{self, Id, ScheduledMessage};
use super::{ScheduledFilter, Schedules};
use crate::access::Right;
use crate::link::held::Held;
use crate::{Caller, Error, Paging, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScheduledChange {
    Cancel,
    /// A time that has passed means now.
    Move(Timestamp),
    SendNow,
}

/// The scheduled messages that have a `message_id`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NamedMessages {
    pub message_id: String,
    pub vhost: Option<String>,
    pub exchange: Option<String>,
    /// Without it, nothing is done if there are several.
    #[serde(default)]
    pub all: bool,
}

impl Schedules {
    /// Returns the message as it was cancelled, or as it now waits.
    pub async fn change(&self, caller: &Caller, id: &str, change: ScheduledChange) -> Result<ScheduledMessage> {
        let (message, _) = self.find(caller, &id.parse()?, false).await?;
        check_right(caller, &message)?;
        self.apply(caller, message, change).await
    }

    /// Returns those that it changed, which are at least one. Any that are sent meanwhile are left out.
    pub async fn change_named(
        &self,
        caller: &Caller,
        named: &NamedMessages,
        change: ScheduledChange,
    ) -> Result<Vec<ScheduledMessage>> {
        let NamedMessages { message_id, vhost, exchange, all } = named.clone();
        if message_id.is_empty() {
            return Err(Error::Invalid("the message_id is empty".into()));
        }
        let filter = ScheduledFilter { vhost, exchange, message_id: Some(message_id), ..Default::default() };
        let (found, message_id) = (self.list(caller, &filter, &Paging::all()).await?, &named.message_id);
        let count = found.items.len();
        if found.next.is_some() {
            let advice = "narrow them by exchange, or go by their ids";
            return Err(Error::Conflict(format!(
                "more than {count} messages have the message_id '{message_id}'; {advice}"
            )));
        } else if count > 1 && !all {
            let advice = "give the id of one, or ask for all of them (--all)";
            return Err(Error::Conflict(format!("{count} messages have the message_id '{message_id}'; {advice}")));
        }
        found.items.iter().try_for_each(|message| check_right(caller, message))?;
        let none =
            format!("no scheduled message has the message_id '{message_id}'; it may have been sent or cancelled");
        let (mut changed, mut miss) = (Vec::new(), Error::NotFound(none));
        for message in found.items {
            match self.apply(caller, message, change).await {
                Ok(message) => changed.push(message),
                Err(too_late @ Error::Conflict(_)) => miss = too_late,
                Err(error) => return Err(error),
            }
        }
        if changed.is_empty() { Err(miss) } else { Ok(changed) }
    }

    async fn apply(
        &self,
        caller: &Caller,
        mut message: ScheduledMessage,
        change: ScheduledChange,
    ) -> Result<ScheduledMessage> {
        self.mode.require_not_looking("change a scheduled message")?;
        let (this, caller) = (self.clone(), caller.clone());
        let work = async move {
            let ScheduledMessage { id, vhost, due: was_due, .. } = &message;
            let due = this.carry_out(&id.parse()?, change).await?;
            let name = message.message_id.as_ref().map(|name| format!(" (message_id '{name}')")).unwrap_or_default();
            let what = format!("scheduled message {id}{name} for {} in '{vhost}', due {was_due}", message.holder());
            let act = match (change, due) {
                (ScheduledChange::Move(_), Some(due)) => caller.act("move", format!("{what}, to {due}")),
                (ScheduledChange::SendNow, _) => caller.act("send now", what),
                _ => caller.act("cancel", what),
            };
            this.audit.record_done(act, 1).await;
            message.due = due.unwrap_or(message.due);
            Ok(message)
        };
        self.context.tasks.to_the_end(work).await
    }

    /// Returns the new due time, if there is one.
    async fn carry_out(&self, id: &Id, change: ScheduledChange) -> Result<Option<Timestamp>> {
        // Now is by the clock of whoever holds the message.
        let time = match change {
            ScheduledChange::Cancel => None,
            ScheduledChange::Move(time) => Some(time.max(Timestamp::UNIX_EPOCH)),
            ScheduledChange::SendNow => Some(Timestamp::UNIX_EPOCH),
        };
        match id {
            Id::Broker(name) => {
                let method = if time.is_some() { Method::PATCH } else { Method::DELETE };
                let held =
                    self.context.broker.api().call::<Held>(method, &["scheduled", name], &json!({ "due": time })).await;
                let held = held.map_err(|error| id.failure(error))?;
                Ok(time.map(|_| held.due))
            }
            Id::Ledger(number) => {
                let change =
                    time.map_or(restante_ledger::ScheduledChange::Cancel, restante_ledger::ScheduledChange::Move);
                let (changed, due) = self.context.ledger.change_scheduled(vec![*number], change).await?;
                if changed.is_empty() {
                    return Err(Error::Conflict(format!(
                        "it is too late for {id}: it is being sent, or has just gone"
                    )));
                }
                self.wakeups.reread.notify_one();
                Ok(due.map(view::time))
            }
        }
    }
}

fn check_right(caller: &Caller, message: &ScheduledMessage) -> Result<()> {
    let lacks = || caller.lacks(Right::Write, &message.vhost, &message.holder());
    message.may_change.then_some(()).ok_or_else(lacks)
}
