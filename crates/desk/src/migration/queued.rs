//! Moving the messages that are in queues: look, publish, see the confirm, and then remove.
//!
//! They are never delivered here, so an interruption neither reorders them nor counts toward a delivery limit.

use std::time::Duration;

use restante_amqp::Table;
use serde::Deserialize;
use serde_json::json;

use super::carry::{Content, Terms};
use super::run::{IMMINENT, Run};
use crate::topology::{OWN_ARGUMENT, Overflow, UNROUTED_QUEUE};
use crate::{Desk, Result, own};

/// An interruption repeats this many at most.
const BATCH: u64 = 250;

#[derive(Deserialize)]
pub struct Queue {
    pub vhost: String,
    pub name: String,
    exclusive: bool,
    arguments: serde_json::Value,
    pub consumers: u64,
    messages: u64,
    messages_ready: u64,
    pub messages_unacknowledged: u64,
    #[serde(default)]
    messages_delayed: u64,
    /// What is in it is on its way into the ledger, and is moved with that.
    #[serde(skip)]
    is_the_desks: bool,
}

impl Queue {
    pub fn to_move(&self) -> u64 {
        self.messages.saturating_sub(self.messages_delayed)
    }
}

#[derive(Deserialize)]
struct Peeked {
    id: String,
    expires_in_ms: Option<u64>,
    #[serde(flatten)]
    content: Content,
}

/// All but the exclusive ones.
pub async fn list(desk: &Desk) -> Result<Vec<Queue>> {
    let columns =
        "vhost,name,exclusive,arguments,consumers,messages,messages_ready,messages_unacknowledged,messages_delayed";
    let mut queues: Vec<Queue> = desk.broker().api().get(&["queues"], &[("columns", columns)]).await?;
    queues.retain(|queue| !queue.exclusive);
    for queue in &mut queues {
        let is_own = queue.name == UNROUTED_QUEUE || queue.arguments.get(OWN_ARGUMENT).is_some();
        queue.is_the_desks = is_own || (desk.settings().serves(&queue.vhost) && desk.takes(&queue.vhost, &queue.name));
        queue.consumers = queue.consumers.saturating_sub(queue.is_the_desks.into());
    }
    Ok(queues)
}

impl Run {
    /// Returns why some queues could not be emptied.
    pub async fn move_queued(&self) -> Result<Vec<String>> {
        let mut filled = Vec::new();
        for queue in list(&self.desk).await?.into_iter().filter(|queue| queue.messages_ready > 0 && !queue.is_the_desks)
        {
            let topology = self.desk.topology(&queue.vhost, Duration::from_secs(60)).await?;
            let found = topology.queue(&queue.name);
            let limit =
                found.filter(|it| it.overflow == Overflow::DropHead).and_then(|it| Some(it.max_length?.value as u64));
            filled.push((found.is_some_and(|it| it.dead_letter_exchange.is_some()), queue, limit));
        }
        // Old letters reach a dead-letter queue there before those that die there.
        filled.sort_by_key(|(feeds_another, ..)| *feeds_another);
        let mut refusals = Vec::new();
        for (_, queue, limit) in filled {
            let refusal = self.move_queue(&queue, limit).await?;
            refusals.extend(
                refusal.map(|why| {
                    format!("a message of queue '{}' in '{}' was not moved: {why}", queue.name, queue.vhost)
                }),
            );
        }
        Ok(refusals)
    }

    /// By a fanout exchange of its own, a message reaches this queue alone, whatever its key and headers.
    async fn move_queue(
        &self,
        Queue { vhost, name, messages_ready, .. }: &Queue,
        limit: Option<u64>,
    ) -> Result<Option<String>> {
        let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
        let exchange =
            digest.as_ref()[..8].iter().fold("restante.migrate.".to_owned(), |name, byte| format!("{name}{byte:02x}"));
        let channel = self.publishers.connection(vhost).await?.channel().await?;
        channel.declare_exchange(&exchange, "fanout", own::mark().as_table()).await?;
        channel.bind_queue(name, &exchange, "", Table::default()).await?;

        let (api, mut left, mut refusal) = (self.desk.broker().api(), *messages_ready, None);
        while left > 0 && refusal.is_none() {
            self.begin(&format!("Moving queue {name}"))?;
            let room = match limit {
                Some(limit) => limit.saturating_sub(channel.inspect_queue(name).await?.messages.into()),
                None => BATCH,
            };
            if room == 0 {
                refusal = Some("the queue there is at its length limit, and would drop its oldest".into());
                break;
            }
            let count = BATCH.min(room).to_string();
            let peeked: Vec<Peeked> = api.get(&["queues", vhost, name, "peek"], &[("count", &count)]).await?;
            let is_imminent = |message: &&Peeked| {
                message.expires_in_ms.is_some_and(|millis| Duration::from_millis(millis) < IMMINENT)
            };
            let batch: Vec<_> = peeked.iter().filter(|message| !is_imminent(message)).collect();
            if batch.is_empty() {
                break;
            }
            let carry = |Peeked { id, expires_in_ms, content }: &Peeked| {
                content.carry(Terms {
                    exchange: &exchange,
                    id,
                    expires_in_ms: *expires_in_ms,
                    user: self.sender(),
                    headers: &[],
                })
            };
            let confirmed;
            (confirmed, refusal) = self.publish(vhost, &batch.iter().copied().map(carry).collect::<Vec<_>>()).await;
            let ids: Vec<_> =
                batch.iter().zip(confirmed).filter(|(_, is_there)| *is_there).map(|(message, _)| &message.id).collect();
            api.post::<serde::de::IgnoredAny>(&["queues", vhost, name, "remove"], &json!({ "ids": ids })).await?;
            self.count(|moved| moved.queued += ids.len() as u64);
            left = left.saturating_sub(batch.len() as u64);
        }
        // It is harmless if it stays.
        self.target.broker.api().delete(&["exchanges", vhost, &exchange]).await.ok();
        Ok(refusal)
    }
}
