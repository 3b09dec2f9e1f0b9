//! How the desk is doing, in one look.

use jiff::Timestamp;
use restante_ledger::{Counts, Order, Replay, Selection};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Caller, Concern, Desk, Problem, Result, State, TakenQueue};

/// Only what the caller may see.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub version: String,
    pub user: String,
    /// Where the broker is.
    pub broker: String,
    /// Whether the desk has its AMQP connections.
    pub connected: bool,
    pub vhosts: Vec<String>,
    /// Null while the ledger is away.
    pub ledger: Option<LedgerStatus>,
    /// Null while the ledger is away.
    pub letters: Option<Counts>,
    /// When the letter that has been in review longest arrived.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub oldest_in_review: Option<Timestamp>,
    pub queues: Vec<TakenQueue>,
    /// Those that have not ended.
    pub replays: Vec<Replay>,
    pub problems: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LedgerStatus {
    /// `sqlite` or `postgres`.
    pub kind: String,
    pub bytes: u64,
    pub max_bytes: u64,
}

impl Desk {
    pub async fn status(&self, caller: &Caller) -> Status {
        let may_see = |vhost: Option<&str>, queue: Option<&str>| {
            vhost.is_none_or(|vhost| caller.may_enter(vhost) && queue.is_none_or(|queue| caller.may_read(vhost, queue)))
        };
        let (mut queues, mut problems) = (self.taken_queues(), self.problems());
        let connected =
            queues.iter().any(|queue| queue.consuming) || !problems.iter().any(|it| it.concern == Concern::Management);
        let connected = connected && !problems.iter().any(|problem| problem.concern == Concern::Connection);
        queues.retain(|taken| may_see(Some(&taken.vhost), Some(&taken.queue)));
        problems.retain(|problem| may_see(problem.vhost.as_deref(), problem.queue.as_deref()));
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            user: caller.name().into(),
            broker: self.broker().describe(),
            connected,
            vhosts: self.vhosts().into_iter().filter(|vhost| caller.may_enter(vhost)).collect(),
            ledger: None,
            letters: None,
            oldest_in_review: None,
            queues,
            replays: Vec::new(),
            problems,
        };
        if let Err(error) = self.add_ledger_status(caller, &mut status).await
            && !status.problems.iter().any(|problem| problem.concern == Concern::Ledger)
        {
            let (message, since) = (error.to_string(), Timestamp::now());
            status.problems.push(Problem { concern: Concern::Ledger, vhost: None, queue: None, message, since });
        }
        status
    }

    async fn add_ledger_status(&self, caller: &Caller, status: &mut Status) -> Result<()> {
        let (ledger, causes) = (self.ledger(), self.visible_causes(caller).await?);
        let kind = if ledger.is_shared() { "postgres" } else { "sqlite" }.into();
        status.ledger =
            Some(LedgerStatus { kind, bytes: ledger.used_bytes().await?, max_bytes: self.settings().max_ledger_bytes });
        let letters = status.letters.insert(Counts::default());
        causes.iter().for_each(|cause| *letters += cause.letters);
        let causes = Some(causes.iter().map(|cause| cause.id).collect());
        let in_review = Selection { causes, states: vec![State::Review], ..Selection::default() };
        status.oldest_in_review = ledger.ids(in_review, Order::OldestFirst, None, 1).await?.pop().map(|id| id.time());
        status.replays = self.replays(caller, true, &crate::Paging::all()).await?.items;
        Ok(())
    }
}
