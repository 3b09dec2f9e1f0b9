//! Moving the messages that wait for their time.
//!
//! Each is published to a delaying twin on RabbitMQ with its time written out, and waits in the twin's queue until a
//! desk is attached. One that a queue holds goes to the twin of the way back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use restante_amqp::Message;
use restante_amqp::delay::{CANCEL_HEADER, SCHEDULE_KEY_HEADER, TIME_HEADER};
use restante_analysis::own::{QUEUE_HEADER, RETURN_EXCHANGE, twin_of};
use restante_ledger::{ScheduledChange, ScheduledQuery, Standing};
use serde::Deserialize;

use super::Migrations;
use super::carry::{Terms, Ttl, carry};
use super::run::{IMMINENT, Run};
use crate::link::held::Summary;
use crate::link::{ApiError, Content, declare, republish};
use crate::{Page, Result};

const BATCH: u64 = 250;
const CATCH_UP_TIME: Duration = Duration::from_mins(1);
/// Cancellations that share a sync.
const AT_ONCE: usize = 64;

/// As the built-in broker lists it.
#[derive(Deserialize)]
struct Waiting {
    id: String,
    due: Timestamp,
    vhost: String,
    holder: String,
    holder_type: String,
    #[serde(flatten, with = "Content")]
    message: Message,
}

pub async fn count(source: &Migrations) -> Result<u64> {
    let Summary { holders, .. } = source.context.broker.api().get(&["scheduled", "summary"], &[]).await?;
    let in_ledger = source.context.ledger.delaying().await?.into_iter().map(|exchange| exchange.count);
    // The next desk makes recurring messages from its own configuration.
    let recurring: u64 = source.context.ledger.count_recurring().await?.iter().map(|(_, count)| count).sum();
    Ok(holders.iter().map(|holder| holder.count).chain(in_ledger).sum::<u64>().saturating_sub(recurring))
}

/// For a message that does not wait under a key. A twin would act on these headers.
fn without_keys(message: Message) -> Message {
    republish::without(message, &[SCHEDULE_KEY_HEADER, CANCEL_HEADER])
}

fn not_imminent() -> Timestamp {
    Timestamp::now().checked_add(IMMINENT).unwrap_or(Timestamp::MAX)
}

impl Run {
    /// Returns why some could not be moved.
    pub async fn move_scheduled(&self) -> Result<Vec<String>> {
        let (mut declared, mut refusals) = (BTreeSet::new(), BTreeSet::new());
        self.move_from_broker(&mut declared, &mut refusals).await?;
        self.move_from_ledger(&mut declared, &mut refusals).await?;
        Ok(refusals.into_iter().collect())
    }

    async fn move_from_broker(&self, declared: &mut Declared, refusals: &mut BTreeSet<String>) -> Result<()> {
        let (api, limit, mut after) = (self.source.context.broker.api(), BATCH.to_string(), None::<String>);
        loop {
            let from = not_imminent().to_string();
            let mut query = vec![("content", "true"), ("limit", &limit), ("due_from", &from)];
            query.extend(after.as_deref().map(|after| ("after", after)));
            let page: Page<Waiting> = api.get(&["scheduled"], &query).await?;
            let api = &api;
            let cancel = |id: String| async move {
                match api.delete(&["scheduled", &id]).await {
                    Err(ApiError::NotFound(_) | ApiError::Refused(_)) | Ok(()) => Ok(()),
                    Err(error) => Err(error),
                }
            };
            let batch = page.items.into_iter().map(|it| Waiting { message: without_keys(it.message), ..it }).collect();
            let moved = self.schedule_there(batch, declared, refusals).await?;
            let cancelled: Vec<_> = stream::iter(moved).map(cancel).buffer_unordered(AT_ONCE).collect().await;
            cancelled.into_iter().collect::<std::result::Result<(), _>>()?;
            after = page.next;
            if after.is_none() {
                return Ok(());
            }
        }
    }

    /// Those that came by a twin here.
    async fn move_from_ledger(&self, declared: &mut Declared, refusals: &mut BTreeSet<String>) -> Result<()> {
        let ledger = &self.source.context.ledger;
        // A cancel that is still in a twin's queue would miss a message that has been moved.
        let caught_up = tokio::time::timeout(CATCH_UP_TIME, self.source.intake.catch_up(&BTreeSet::new())).await;
        if caught_up.is_err() {
            refusals.insert("scheduled messages were not moved: the desk is behind with its queues".into());
            return Ok(());
        }
        let exchanges = ledger.delaying().await?.into_iter().map(|exchange| exchange.id).collect();
        let mut query = ScheduledQuery { exchanges, limit: BATCH, ..ScheduledQuery::default() };
        loop {
            query.due_from = Some(not_imminent().as_millisecond());
            let (mut batch, mut bytes) = (Vec::new(), 0);
            let page = ledger.scheduled(query.clone()).await?;
            if page.is_empty() {
                return Ok(());
            }
            for listed in page {
                query.after = Some((listed.due, listed.id));
                if listed.recurring.is_some() {
                    continue;
                }
                let Standing::Waiting(it, Some((properties, body))) = ledger.scheduled_message(listed.id, true).await?
                else {
                    continue;
                };
                bytes += body.len();
                let message =
                    Message { exchange: it.exchange.clone().into(), routing_key: it.routing_key, properties, body };
                batch.push(Waiting {
                    id: it.id.to_string(),
                    due: Timestamp::from_millisecond(it.due).unwrap_or(Timestamp::MAX),
                    vhost: it.vhost,
                    holder: it.exchange,
                    holder_type: "exchange".into(),
                    message: if it.key.is_some() { message } else { without_keys(message) },
                });
                if bytes > 16 << 20 {
                    break;
                }
            }
            if batch.is_empty() {
                continue;
            }
            let moved = self.schedule_there(batch, declared, refusals).await?;
            ledger
                .change_scheduled(moved.iter().filter_map(|id| id.parse().ok()).collect(), ScheduledChange::Cancel)
                .await?;
        }
    }

    /// Returns the ids of those that RabbitMQ has confirmed.
    async fn schedule_there(
        &self,
        batch: Vec<Waiting>,
        declared: &mut Declared,
        refusals: &mut BTreeSet<String>,
    ) -> Result<Vec<String>> {
        self.begin("Moving scheduled messages")?;
        let mut by_vhost = BTreeMap::<&str, (Vec<&String>, Vec<_>)>::new();
        for Waiting { id, due, vhost, holder, holder_type, message } in &batch {
            let queue = (holder_type == "queue").then_some(holder.as_str());
            let exchange = if queue.is_some() { RETURN_EXCHANGE } else { holder };
            if declared.insert((vhost.clone(), exchange.into())) {
                declare::twin(&self.publishers.get(vhost).await?, exchange).await?;
            }
            let due = due.to_string();
            let headers: Vec<_> =
                [(TIME_HEADER, due.as_str())].into_iter().chain(queue.map(|queue| (QUEUE_HEADER, queue))).collect();
            let (ids, messages) = by_vhost.entry(vhost).or_default();
            ids.push(id);
            messages.push(carry(
                message,
                Terms { exchange: &twin_of(exchange), id, ttl: Ttl::NotBegun, user: self.sender(), headers: &headers },
            ));
        }
        let mut moved = Vec::new();
        for (vhost, (ids, messages)) in by_vhost {
            let (confirmed, why) = self.publish(vhost, &messages).await;
            moved.extend(ids.into_iter().zip(confirmed).filter(|(_, is_there)| *is_there).map(|(id, _)| id.clone()));
            refusals.extend(why.map(|why| format!("a scheduled message in '{vhost}' was not moved: {why}")));
        }
        self.count(|amounts| amounts.scheduled += moved.len() as u64);
        Ok(moved)
    }
}

/// The exchanges whose twin is there, each with its virtual host.
type Declared = BTreeSet<(String, String)>;
