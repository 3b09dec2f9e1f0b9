//! Removing the old messages of a queue, wherever in it they lie.

use jiff::Timestamp;
use restante_amqp::Message;
use restante_input::spelling;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scan::Verdict;
use super::{Opened, PeekRequest, age};
use crate::cause::diagnose;
use crate::{Caller, Desk, Error};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = QueuePruneRequest)]
pub struct PruneRequest {
    /// By default the desk's own.
    pub vhost: Option<String>,
    pub queue: String,
    /// A duration such as `24h`, or a time. Give this or `before`.
    #[serde(default, deserialize_with = "spelling::optional_text_field")]
    pub older_than: Option<String>,
    /// Passing on that of a dry run removes no more than it counted.
    #[serde(default, deserialize_with = "spelling::optional_time_field")]
    #[schema(value_type = Option<String>)]
    pub before: Option<Timestamp>,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = QueuePruneReport)]
pub struct PruneReport {
    pub vhost: String,
    pub queue: String,
    pub dry_run: bool,
    #[schema(value_type = String, format = DateTime)]
    pub before: Timestamp,
    /// How many messages were ready at the start.
    pub ready: u64,
    /// Null after a dry run that could have counted only by using up deliveries.
    pub counts: Option<PruneCounts>,
    /// What pruning costs the messages that stay.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(as = QueuePruneCounts)]
pub struct PruneCounts {
    /// Removed, unless it was a dry run.
    pub old: u64,
    pub younger: u64,
    pub unknown_age: u64,
    /// Not reached, because too many that stay lie before them, or another consumer has them.
    pub unexamined: u64,
    /// Of those that stay, how many were put back as copies.
    pub copied: u64,
}

impl PruneCounts {
    fn examined(&self) -> u64 {
        self.old + self.younger + self.unknown_age
    }
}

impl Desk {
    /// Like a purge, it needs only read permission.
    pub async fn prune_queue(&self, caller: &Caller, request: PruneRequest) -> Result<PruneReport, Error> {
        let before = match (&request.older_than, request.before) {
            (Some(text), None) => spelling::since(text).map_err(|why| Error::invalid("older_than", why))?.at,
            (None, Some(before)) => before,
            _ => return Err(Error::Invalid("give either older_than or before".into())),
        };
        let queue = Opened::open(self, caller, request.vhost, request.queue).await?;
        if queue.is_own {
            let advice = "use `restante letters prune` or `restante scheduled cancel`";
            return Err(Error::Invalid(format!("'{}' is the desk's own queue; {advice}", queue.name)));
        }
        self.to_the_end(queue.prune(before, request.dry_run)).await
    }
}

impl Opened {
    async fn prune(self, before: Timestamp, dry_run: bool) -> Result<PruneReport, Error> {
        let ready = u64::from(self.counts.messages);
        let counts = match self.count_unseen(before).await? {
            Some(counts) if dry_run || counts.old == 0 => Some(counts),
            None if dry_run && self.delivery_limit.is_some() => None,
            _ => Some(self.sift(before, dry_run).await?),
        };
        if let Some(PruneCounts { old: removed @ 1.., .. }) = counts.filter(|_| !dry_run) {
            let (vhost, queue) = (&self.vhost, &self.name);
            let subject = format!("messages from before {before:.0} in queue '{queue}' in virtual host '{vhost}'");
            self.desk.audit_done(self.caller.act("prune queue", subject), removed).await;
        }
        let warnings = if ready == 0 { Vec::new() } else { self.warnings() };
        Ok(PruneReport { vhost: self.vhost, queue: self.name, dry_run, before, ready, counts, warnings })
    }

    /// Counts without taking a message, where that can be done.
    async fn count_unseen(&self, before: Timestamp) -> Result<Option<PruneCounts>, Error> {
        let (mut counts, ready, most) = (PruneCounts::default(), self.counts.messages, PeekRequest::MOST_MESSAGES);
        if self.connection().is_built_in() && (1..=most.into()).contains(&ready) {
            for glimpse in self.glimpse(most, u32::MAX).await? {
                self.tally(&mut counts, &glimpse.message, before);
            }
        }
        Ok((counts.examined() >= ready.into()).then_some(counts))
    }

    async fn sift(&self, before: Timestamp, dry_run: bool) -> Result<PruneCounts, Error> {
        let mut counts = PruneCounts::default();
        let scanned = self.scan(None, |delivery| {
            if self.tally(&mut counts, &delivery.message, before) && !dry_run { Verdict::Remove } else { Verdict::Keep }
        });
        let scanned = scanned.await?;
        let left = u64::from(self.counts.messages).saturating_sub(counts.examined());
        Ok(PruneCounts { copied: scanned.copied, unexamined: if scanned.is_complete { 0 } else { left }, ..counts })
    }

    /// Returns whether the message is old.
    fn tally(&self, counts: &mut PruneCounts, message: &Message, before: Timestamp) -> bool {
        let since = age::since(message, &diagnose(message, &self.name, self.desk.settings()));
        let is_old = since.map(|since| age::is_before(since, before));
        *match is_old {
            Some(true) => &mut counts.old,
            Some(false) => &mut counts.younger,
            None => &mut counts.unknown_age,
        } += 1;
        is_old == Some(true)
    }
}
