//! Giving an exchange a delaying twin, and taking it away.

use std::sync::Arc;
use std::time::Duration;

use restante_amqp::ReplyCode;
use restante_analysis::own::{INTAKE_PREFIX, OWN_ARGUMENT, intake_of, twin_of};
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;
use utoipa::ToSchema;

use crate::access::{Right, require_served};
use crate::engine::{Inventory, Upkeep, twin_problem};
use crate::link::{ApiError, Broker, declare};
use crate::service::{Audit, ModeCheck, Schedules};
use crate::{Caller, Current, Error, Result, Settings};

const LONGEST_NAME: usize = 255 - INTAKE_PREFIX.len();

/// An exchange whose messages can be delayed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DelayingExchange {
    pub vhost: String,
    pub exchange: String,
    /// Its twin or, if its type is `x-delayed-message`, itself.
    pub publish_to: String,
    /// How many messages wait for it. Null if the caller may not read them, or only a plugin knows.
    pub scheduled: Option<u64>,
    /// How many messages with `x-schedule-cancel` have found nothing. Null without a twin, or the right to read.
    pub missed_cancels: Option<u64>,
    /// Why delays do not work as they should.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TwinRequest {
    pub exchange: String,
    /// The default is the desk's home.
    pub vhost: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Twin {
    pub vhost: String,
    pub exchange: String,
    /// The exchange to publish to.
    pub twin: String,
    /// Where messages are until the desk has stored them.
    pub queue: String,
    /// False if it was there already.
    pub changed: bool,
    /// Whether RabbitMQ stamps messages, so that `x-delay` counts from the publish even while no desk runs. Null on the
    /// built-in broker, and after `disable`.
    pub counts_from_publish: Option<bool>,
}

#[derive(Deserialize)]
struct Declared {
    internal: bool,
    arguments: serde_json::Value,
}

pub struct Twins {
    pub(crate) schedules: Schedules,
    pub(crate) broker: Broker,
    pub(crate) settings: Current<Settings>,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) upkeep: Arc<Upkeep>,
    pub(crate) audit: Audit,
    pub(crate) mode: ModeCheck,
}

impl Twins {
    /// A twin that is there already is mended.
    pub async fn enable(&self, caller: &Caller, request: &TwinRequest) -> Result<Twin> {
        let (allowed, _turn) = self.begin_change(caller, request).await?;
        let Twin { vhost, exchange, twin, .. } = &allowed;
        let declared = self.declared(vhost, exchange).await?.ok_or_else(|| {
            Error::NotFound(format!(
                "there is no exchange '{exchange}' in '{vhost}'; declare it first, with an ordinary type"
            ))
        })?;
        if declared.internal || declared.is_own() {
            let kind = if declared.internal { "internal" } else { "Restante's own" };
            return Err(Error::Invalid(format!(
                "exchange '{exchange}' is {kind}; name one that your applications publish to"
            )));
        }
        let existing = self.declared(vhost, twin).await?;
        if existing.as_ref().is_some_and(|existing| !existing.is_own()) {
            let advice = "delete it, and let your applications only publish to it, without declaring it";
            return Err(Error::Conflict(format!("there is an exchange '{twin}' that is not Restante's; {advice}")));
        }
        let connection = self.broker.connection(vhost).await?;
        declare::twin(&connection, exchange).await.map_err(|error| match error.is(ReplyCode::AccessRefused) {
            true => {
                Error::Forbidden(format!("the desk's own user '{}' lacks a permission: {error}", self.broker.user()))
            }
            false => error.into(),
        })?;
        self.inventory.wanted.notify_one();
        // So that every desk knows at once that a cancel must wait for this twin's queue.
        self.schedules.context.ledger.note_caught_up(vhost, exchange, 0).await?;
        if existing.is_none() {
            let act = caller.act("enable delays", format!("exchange '{exchange}' in '{vhost}'"));
            self.audit.record_done(act.at(vhost, None), 1).await;
        }
        let counts_from_publish = self.schedules.context.check_stamps(vhost).await;
        Ok(Twin { changed: existing.is_none(), counts_from_publish, ..allowed })
    }

    /// Deletes the twin. What waits is still sent at its time, and so the queue stays, for it may not be empty.
    pub async fn disable(&self, caller: &Caller, request: &TwinRequest) -> Result<Twin> {
        let (allowed, _turn) = self.begin_change(caller, request).await?;
        let Twin { vhost, exchange, twin, .. } = &allowed;
        if !self.declared(vhost, twin).await?.is_some_and(|declared| declared.is_own()) {
            return Err(Error::NotFound(format!("exchange '{exchange}' in '{vhost}' has no delaying twin")));
        }
        self.broker.api().delete(&["exchanges", vhost, twin]).await?;
        let act = caller.act("disable delays", format!("exchange '{exchange}' in '{vhost}'"));
        self.audit.record_done(act.at(vhost, None), 1).await;
        Ok(allowed)
    }

    pub async fn delaying_exchanges(&self, caller: &Caller) -> Result<Vec<DelayingExchange>> {
        let (holders, mut found) = (self.schedules.holders(caller).await?, Vec::new());
        let queues = self.schedules.context.ledger.twin_queues().await?;
        let is_built_in = self.broker.holds_messages();
        for vhost in self.inventory.current_vhosts().await?.iter().filter(|vhost| caller.may_enter(vhost)) {
            let topology = match self.broker.topology(vhost, Duration::ZERO).await {
                // It is named in the settings, and need not exist yet.
                Err(ApiError::NotFound(_)) => continue,
                topology => topology?,
            };
            for entrance in topology.exchanges() {
                let twinned = entrance.twinned();
                let is_shown = |name: &&str| caller.sees_every_queue(vhost) || caller.may_read(vhost, name);
                let Some(exchange) = entrance.delays_for().filter(is_shown) else { continue };
                let held = holders.iter().find(|it| it.vhost == *vhost && it.exchange.as_deref() == Some(exchange));
                let is_counted = (twinned.is_some() || is_built_in) && caller.may_read(vhost, exchange);
                let queue = queues.iter().find(|it| it.vhost == *vhost && it.exchange == exchange);
                found.push(DelayingExchange {
                    vhost: vhost.clone(),
                    exchange: exchange.into(),
                    publish_to: entrance.name.clone(),
                    scheduled: held.map(|holder| holder.count).or(is_counted.then_some(0)),
                    missed_cancels: twinned.filter(|_| is_counted).map(|_| queue.map_or(0, |it| it.missed_cancels)),
                    problem: twinned.and_then(|exchange| twin_problem(&topology, entrance, exchange)),
                });
            }
        }
        Ok(found)
    }

    /// Checks the request. Until the guard is dropped, nothing else changes the desk's own exchanges.
    async fn begin_change(
        &self,
        caller: &Caller,
        TwinRequest { exchange, vhost }: &TwinRequest,
    ) -> Result<(Twin, MutexGuard<'_, ()>)> {
        let settings = self.settings.get();
        let (vhost, twin) = (settings.vhost_or_home(vhost.as_deref()), twin_of(exchange));
        if exchange.is_empty() || exchange.starts_with("amq.") {
            let advice = "the broker reserves the name that its twin would have; declare an exchange of your own";
            return Err(Error::Invalid(format!("a built-in exchange cannot delay: {advice}")));
        }
        if exchange.len() > LONGEST_NAME || exchange.contains(['\0', '\r', '\n']) {
            return Err(Error::Invalid(format!(
                "an exchange that delays has a name of one line and at most {LONGEST_NAME} bytes"
            )));
        }
        caller.require(Right::Configure, vhost, "exchange", &twin)?;
        caller.require(Right::Write, vhost, "exchange", exchange)?;
        require_served(&self.settings.get(), vhost)?;
        let turn = self.upkeep.turn.lock().await;
        self.mode.require_at_work("change a delaying twin").await?;
        let (vhost, queue, exchange) = (vhost.into(), intake_of(exchange), exchange.clone());
        Ok((Twin { vhost, exchange, twin, queue, changed: true, counts_from_publish: None }, turn))
    }

    async fn declared(&self, vhost: &str, exchange: &str) -> Result<Option<Declared>> {
        match self.broker.api().get(&["exchanges", vhost, exchange], &[("disable_stats", "true")]).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            declared => Ok(Some(declared?)),
        }
    }
}

impl Declared {
    fn is_own(&self) -> bool {
        self.arguments.get(OWN_ARGUMENT).is_some()
    }
}
