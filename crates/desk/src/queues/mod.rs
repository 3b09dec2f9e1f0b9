//! Queues as they are in the broker: listing them, looking into one, pruning one. `docs/queues.md` is for users.

mod age;
mod listing;
mod peek;
mod prune;
mod rescue;
mod scan;

use std::time::Duration;

pub use listing::{QueueOrder, QueuePage, QueueQuery, QueueRow};
pub(crate) use peek::Glimpse;
pub use peek::{Peek, PeekRequest, PeekedMessage};
pub use prune::{PruneCounts, PruneReport, PruneRequest};
use restante_amqp::client::{Channel, Connection, QueueCounts};

use crate::access::Right;
use crate::link::Product;
use crate::topology::{Queue, QueueKind, Topology};
use crate::{Caller, Desk, Error};

/// How often a message may be requeued. One more time, and it dies.
fn delivery_limit(queue: &Queue, default: Option<u64>) -> Option<u64> {
    let set = queue.delivery_limit.map_or(default, |limit| limit.value.try_into().ok());
    set.filter(|_| queue.kind == QueueKind::Quorum)
}

fn has_negative_limit(topology: &Topology, queue: &Queue) -> bool {
    let operator = queue.operator_policy.and_then(|at| topology.operator_policies().get(at));
    let policies = queue.policy.map(|id| &topology[id]).into_iter().chain(operator);
    let limits = policies.map(|policy| policy.definition.integer("delivery-limit"));
    let mut limits = limits.chain([queue.arguments.integer("x-delivery-limit")]).flatten();
    queue.kind == QueueKind::Quorum && limits.any(|limit| limit < 0)
}

/// A queue that a caller may read, and their own connection to it.
struct Opened {
    desk: Desk,
    caller: Caller,
    vhost: String,
    name: String,
    is_quorum: bool,
    is_auto_delete: bool,
    is_own: bool,
    has_delayed_retry: bool,
    delivery_limit: Option<u64>,
    /// When it was opened.
    counts: QueueCounts,
    channel: Channel,
}

impl Opened {
    async fn open(desk: &Desk, caller: &Caller, vhost: Option<String>, name: String) -> Result<Self, Error> {
        let vhost = desk.settings().vhost_or_home(vhost.as_deref()).to_owned();
        caller.require(Right::Read, &vhost, "queue", &name)?;
        let topology = desk.topology(&vhost, Duration::ZERO).await?;
        let missing = || Error::NotFound(format!("there is no queue '{name}' in virtual host '{vhost}'"));
        let queue = topology.queue(&name).ok_or_else(missing)?;
        if queue.kind == QueueKind::Stream {
            return Err(Error::Invalid(format!("'{name}' is a stream, which Restante does not read")));
        }
        let channel = caller.connect(desk.broker(), &vhost, "restante queue").await?.channel().await?;
        let delivery_limit = match Product::of(channel.connection()) {
            Product::RabbitMq3 if has_negative_limit(&topology, queue) => Some(0),
            product => delivery_limit(queue, product.default_delivery_limit().map(u64::from)),
        };
        Ok(Self {
            desk: desk.clone(),
            caller: caller.clone(),
            is_quorum: queue.kind == QueueKind::Quorum,
            is_auto_delete: queue.auto_delete,
            is_own: queue.is_own,
            has_delayed_retry: queue.delayed_retry.is_some(),
            delivery_limit,
            counts: channel.inspect_queue(&name).await?,
            vhost,
            name,
            channel,
        })
    }

    fn connection(&self) -> &Connection {
        self.channel.connection()
    }

    /// What it costs to take this queue's messages and give them back.
    fn warnings(&self) -> Vec<String> {
        let name = &self.name;
        let remedy = match Product::of(self.connection()) {
            Product::RabbitMq3 => "remove delivery-limit",
            _ => "set delivery-limit to -1",
        };
        let limited = self.delivery_limit.map(|limit| {
            format!(
                "'{name}' is a quorum queue with a delivery limit of {limit}, and each message that is looked at and \
                 requeued uses up one delivery. One that has none left is put back as a copy, with the queue's name as \
                 its routing key. To lift the limit, {remedy}"
            )
        });
        let shared = (self.counts.consumers > 0).then(|| {
            format!(
                "'{name}' has a consumer, which may get its messages late and out of order while they are looked at"
            )
        });
        let withheld = self.has_delayed_retry.then(|| {
            format!("'{name}' has delayed retry, which may hold back each message that is looked at and requeued")
        });
        limited.into_iter().chain(shared).chain(withheld).collect()
    }
}
