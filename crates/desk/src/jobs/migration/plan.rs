//! What a migration would move, and what RabbitMQ will do differently.

use std::collections::BTreeSet;
use std::time::Duration;

use restante_analysis::topology::{Exchange, Overflow, QueueKind, Topology};
use restante_input::definitions::Definitions;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::definitions::{self, label, text};
use super::target::{Overview, Target};
use super::{Migrations, queued, scheduled};
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct MigrationPlan {
    pub target: String,
    /// RabbitMQ's.
    pub version: String,
    /// These five count what is not there yet.
    pub vhosts: u64,
    pub users: u64,
    pub policies: u64,
    pub exchanges: u64,
    pub queues: u64,
    #[serde(flatten)]
    pub amounts: Amounts,
    pub differences: Vec<Difference>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Amounts {
    /// Messages in queues.
    pub queued: u64,
    pub scheduled: u64,
    pub letters: u64,
}

impl Amounts {
    pub fn sum(self) -> u64 {
        self.queued + self.scheduled + self.letters
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub text: String,
    /// The queues, exchanges, policies or users that it is about. None if it is about all.
    pub subjects: Vec<String>,
}

#[derive(Default)]
pub struct Differences(Vec<Difference>);

impl Differences {
    pub fn add(&mut self, text: &str, subject: String) {
        match self.0.iter_mut().find(|difference| difference.text == text) {
            Some(difference) => difference.subjects.push(subject),
            None => self.0.push(Difference { text: text.into(), subjects: vec![subject] }),
        }
    }

    fn add_general(&mut self, text: &str) {
        self.0.push(Difference { text: text.into(), subjects: Vec::new() });
    }
}

pub struct Prepared {
    pub plan: MigrationPlan,
    pub definitions: Definitions,
    pub vhosts: Vec<String>,
    /// The exchanges that need a twin, by virtual host and name.
    pub delaying: BTreeSet<(String, String)>,
}

impl Migrations {
    pub(super) async fn prepare(&self, target: &Target) -> Result<Prepared> {
        if !Overview::of(&self.context.broker).await?.is_built_in() {
            return Err(Error::Conflict(
                "migrate moves the built-in broker, and this desk is attached to another".into(),
            ));
        }
        if target.ledger.is_some() && !self.context.ledger.replays(None, true, None, 1).await?.is_empty() {
            return Err(Error::Conflict("a replay is under way; let it end, or cancel it".into()));
        }
        let mut definitions: Definitions = self.context.broker.api().get(&["definitions"], &[]).await?;
        // The cluster keeps its own name, and describes itself.
        (definitions.global_parameters, definitions.other) = Default::default();
        let there: Definitions = target.broker.api().get(&["definitions"], &[]).await?;
        let vhosts: Vec<String> = definitions.vhosts.iter().map(|vhost| text(vhost, "name").into()).collect();

        let mut differences = Differences::default();
        let mut delaying = definitions::adapt(&mut definitions, target, &mut differences);
        for vhost in &vhosts {
            let topology = self.context.broker.topology(vhost, Duration::ZERO).await?;
            compare_queues(&topology, target, &mut differences);
            let twinned = topology.exchanges().iter().filter_map(Exchange::twinned);
            delaying.extend(twinned.map(|exchange| (vhost.clone(), exchange.into())));
        }
        definitions::spare(&mut definitions, &there, &mut differences);
        definitions::shield_own_queues(&mut definitions, &vhosts, &delaying, &there, &mut differences)?;
        definitions::admit(&mut definitions, target.broker.user(), &vhosts, &there, &mut differences);

        let mut amounts = Amounts { scheduled: scheduled::count(self).await?, ..Amounts::default() };
        for queue in queued::list(self).await? {
            amounts.queued += queue.to_move();
            if queue.consumers > 0 {
                let text = "These queues have consumers. Stop your applications first: a message that one of them takes \
                            while it is being moved is handled twice, and one that it holds is not moved";
                differences.add(text, label(&queue.vhost, &queue.name));
            }
        }
        add_general(target, &delaying, &mut differences);
        if target.ledger.is_some() {
            amounts.letters = self.context.ledger.causes().await?.iter().map(|cause| cause.letters.total()).sum();
        }
        let count = |objects: &Vec<_>| objects.len() as u64;
        let plan = MigrationPlan {
            target: target.broker.describe(),
            version: target.version.clone(),
            vhosts: count(&definitions.vhosts),
            users: count(&definitions.users),
            policies: count(&definitions.policies) + count(&definitions.parameters),
            exchanges: count(&definitions.exchanges),
            queues: count(&definitions.queues),
            amounts,
            differences: differences.0,
        };
        Ok(Prepared { plan, definitions, vhosts, delaying })
    }
}

fn compare_queues(topology: &Topology, target: &Target, differences: &mut Differences) {
    let is_refusing = |name: &str| topology.queue(name).is_some_and(|queue| queue.overflow == Overflow::RejectPublish);
    for queue in topology.queues().iter().filter(|queue| !queue.is_own) {
        let mut add = |applies: bool, text| {
            if applies {
                differences.add(text, label(topology.vhost(), &queue.name));
            }
        };
        if !queued::is_movable(&queue.name, queue.exclusive) {
            add(true, "These exclusive or server-named queues belong to their clients, and are not moved");
            continue;
        }
        let has_retry = target.is_at_least(4, 3) && (queue.kind == QueueKind::Quorum || target.makes_quorum_queues);
        add(
            queue.delayed_retry.is_some() && !has_retry,
            "These queues lose their delayed retry, which needs RabbitMQ 4.3 and a quorum queue: a requeued message comes back at once",
        );
        add(
            queue.dead_letter_exchange.is_some(),
            "The dead letters of these queues can be lost in a crash, unless they are quorum queues with dead-letter-strategy \
             at-least-once and overflow reject-publish. One that has no route, or is in a cycle, is dropped: `restante doctor` \
             finds such routes",
        );
        add(
            is_refusing(&queue.name),
            "When these reject-publish queues are full, a dead letter for them is dropped, where here it waits",
        );
        add(
            !queue.durable,
            "These queues are not durable, which RabbitMQ deprecates, and from 4.3 refuses unless told otherwise",
        );
    }
}

fn add_general(target: &Target, delaying: &BTreeSet<(String, String)>, differences: &mut Differences) {
    differences.add_general(
        "A message with a TTL of its own expires only once it reaches the head of its queue, so a short TTL waits behind a long one",
    );
    differences.add_general("Dead letters have no x-first-death-time");
    if !target.is_at_least(4, 4) {
        differences.add_general(
            "x-opt-delivery-time is ignored, so a message with it arrives at once. Those that wait now keep their time",
        );
    }
    if !delaying.is_empty() {
        differences.add_general(
            "Delayed messages arrive at least once, and only while `restante attach` runs. x-delay-target works only for the \
             queues that its configuration allows",
        );
    }
    differences.add_general(
        "A moved message keeps its routing key, but names another exchange. It gains x-restante-id, and what is left of its TTL \
         becomes its expiration. Its user_id goes into a header, unless the account there has the impersonator tag",
    );
    if target.ledger.is_none() {
        differences.add_general("Without --ledger the letters stay in this ledger: stop `restante serve`, and give `restante attach` the same --data");
    }
}
