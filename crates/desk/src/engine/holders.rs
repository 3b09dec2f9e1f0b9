//! The exchanges and queues that scheduled messages wait for, in the built-in broker and in the ledger together.

use restante_amqp::delay::Lateness;
use restante_analysis::own::twin_of;
use restante_ledger::{Delaying, TwinQueue};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Context;
use crate::Result;
use crate::link::held::{Holder, HolderName};

/// An exchange or a queue, and how many messages wait for it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct ScheduledHolder {
    pub vhost: String,
    pub exchange: Option<String>,
    pub queue: Option<String>,
    pub count: u64,
}

/// For metrics and alerts.
#[derive(Clone, Debug, Default)]
pub struct ScheduledFigures {
    pub holders: Vec<ScheduledHolder>,
    pub count: u64,
    /// For how long the most overdue message has been due.
    pub behind_seconds: f64,
    /// Of what this process has released.
    pub lateness: Lateness,
    /// Of every desk on the ledger.
    pub missed_cancels: u64,
}

/// What messages wait for.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Exchange(&'a str),
    Queue(&'a str),
    /// The exchange that has the twin.
    Twin(&'a str),
}

impl Place<'_> {
    /// A twin passes on all that it gets, so a right on it is as good as one on its exchange.
    pub fn allows(self, is_allowed: impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Exchange(name) | Self::Queue(name) => is_allowed(name),
            Self::Twin(exchange) => is_allowed(exchange) || is_allowed(&twin_of(exchange)),
        }
    }

    pub fn holder(self, vhost: &str, count: u64) -> ScheduledHolder {
        let (exchange, queue) = match self {
            Self::Exchange(name) | Self::Twin(name) => (Some(name.into()), None),
            Self::Queue(name) => (None, Some(name.into())),
        };
        ScheduledHolder { vhost: vhost.into(), exchange, queue, count }
    }
}

impl<'a> From<&'a HolderName> for Place<'a> {
    fn from(name: &'a HolderName) -> Self {
        if name.holder_type == "queue" { Self::Queue(&name.holder) } else { Self::Exchange(&name.holder) }
    }
}

pub struct Holders {
    pub in_broker: Vec<Holder>,
    pub in_ledger: Vec<Delaying>,
    lateness: Lateness,
}

impl Holders {
    /// Of every virtual host that is served.
    pub async fn read(Context { broker, ledger, settings, .. }: &Context) -> Result<Self> {
        let summary = broker.held().await?;
        let mut holders =
            Self { in_broker: summary.holders, in_ledger: ledger.delaying().await?, lateness: summary.lateness };
        holders.retain(|vhost, _| settings.get().serves(vhost));
        Ok(holders)
    }

    /// `lateness` is that of the outbox.
    pub fn figures(mut self, lateness: &Lateness, twins: &[TwinQueue]) -> ScheduledFigures {
        let behind = self.in_ledger.iter().map(|delaying| -delaying.wait as f64 / 1e3);
        let behind_seconds =
            behind.chain(self.in_broker.iter().map(|holder| holder.behind_seconds)).fold(0.0, f64::max);
        let holders = self.views();
        self.lateness.add(lateness);
        ScheduledFigures {
            count: holders.iter().map(|holder| holder.count).sum(),
            holders,
            behind_seconds,
            lateness: self.lateness,
            missed_cancels: twins.iter().map(|twin| twin.missed_cancels).sum(),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&str, Place) -> bool) {
        self.in_broker.retain(|holder| keep(&holder.name.vhost, (&holder.name).into()));
        self.in_ledger.retain(|delaying| keep(&delaying.vhost, Place::Twin(&delaying.exchange)));
    }

    pub fn any(&self, test: impl Fn(&str, Place) -> bool) -> bool {
        self.in_broker.iter().any(|holder| test(&holder.name.vhost, (&holder.name).into()))
            || self.in_ledger.iter().any(|delaying| test(&delaying.vhost, Place::Twin(&delaying.exchange)))
    }

    pub fn ledger_ids(&self) -> Vec<i64> {
        self.in_ledger.iter().map(|delaying| delaying.id).collect()
    }

    /// An exchange with messages in both places is there once.
    pub fn views(&self) -> Vec<ScheduledHolder> {
        let in_broker = self.in_broker.iter().map(|it| Place::from(&it.name).holder(&it.name.vhost, it.count));
        let in_ledger = self.in_ledger.iter().map(|it| Place::Twin(&it.exchange).holder(&it.vhost, it.count));
        let mut holders: Vec<_> = in_broker.chain(in_ledger).collect();
        holders.sort_unstable();
        holders.dedup_by(|next, kept| {
            let is_same = (&next.vhost, &next.exchange, &next.queue) == (&kept.vhost, &kept.exchange, &kept.queue);
            kept.count += if is_same { next.count } else { 0 };
            is_same
        });
        holders
    }
}
