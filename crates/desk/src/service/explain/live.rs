//! A sample of the messages that are on their way to a queue, through a queue of our own with the same bindings.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use restante_amqp::client::{Channel, Connection, Delivery, Error as Refusal};
use restante_amqp::{ReplyCode, TableBuf, Value};
use restante_analysis::explain::{Side, Tally};
use restante_analysis::field::{Document, Source};
use restante_analysis::own::{LETTER_HEADER, OWN_PREFIX};
use restante_analysis::topology::{Arguments, ExchangeKind, Topology};
use restante_ledger::Cause;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Explanations, SAMPLE};
use crate::access::{Right, require_served};
use crate::link::{declare, off_thread};
use crate::{Caller, Error, Result};

/// The most that the broker holds for the sample. Beyond it the oldest are dropped.
const HELD_MESSAGES: i64 = 1000;
const HELD_BYTES: i64 = 32 << 20;
const PREFETCH: u16 = 50;
/// For the publishes that were routed before a binding went.
const ROUTING_TIME: Duration = Duration::from_millis(500);

/// An exchange, a key and arguments.
type Binding = (String, String, TableBuf);

impl Explanations {
    pub(super) async fn sample_live(
        &self,
        caller: &Caller,
        causes: &[Cause],
        time: Duration,
        mut tally: Tally,
    ) -> Result<Tally> {
        self.mode.require_not_looking("sample live traffic")?;
        let queues = BTreeSet::from_iter(causes.iter().map(|cause| (&cause.key.vhost, cause.key.queue.as_deref())));
        let [(vhost, Some(queue))] = Vec::from_iter(queues)[..] else {
            let advice =
                "to compare with live traffic, the letters must have died in one known queue; select it with --queue";
            return Err(Error::Invalid(advice.into()));
        };
        require_served(&self.letters.settings.get(), vhost)?;
        caller.require(Right::Consume, vhost, "queue", queue)?;
        let topology = self.broker.topology(vhost, Duration::ZERO).await?;
        let bindings = bindings_of(&topology, queue)?;

        let name = format!("{OWN_PREFIX}sample.{:016x}", fastrand::u64(..));
        let account = caller.account_to_sample(
            vhost,
            (queue, &name),
            &Vec::from_iter(bindings.iter().map(|it| it.0.as_str())),
        )?;
        let connection = account.connect(&self.broker, vhost, "restante desk: sampling").await?;
        let channel = connection.channel().await?;
        let may_dead_letter =
            !connection.is_built_in() && topology.policies().iter().any(|it| it.definition.has("dead-letter-exchange"));
        declare_sample(&channel, &name, may_dead_letter).await.map_err(|error| match error {
            error if error.is(ReplyCode::AccessRefused) => Error::Forbidden(format!(
                "to sample live traffic takes every permission on `{OWN_PREFIX}sample.*`: {error}"
            )),
            error => error.into(),
        })?;
        channel.prefetch(PREFETCH).await?;
        let mut consumer = channel.consume(&name).await?;
        let (done, wait) = oneshot::channel::<()>();
        let removal = tokio::spawn(remove_sample(connection, name.clone(), bindings.clone(), wait));
        for (exchange, key, arguments) in &bindings {
            channel.bind_queue(&name, exchange, key, arguments.as_table()).await?;
        }
        let (end, mut has_room) = (Instant::now() + time, true);
        while has_room && let Ok(batch) = timeout_at(end, consumer.next_batch(PREFETCH.into())).await {
            let (batch, settings, queue) = (batch?, self.letters.settings.get(), queue.to_owned());
            batch.last().inspect(|last| channel.ack(last.tag, true));
            let add = move || {
                // What the desk has sent back is no healthy traffic.
                let mut new = batch.iter().filter(|it| it.message.header(LETTER_HEADER).is_none());
                let has_room = new.all(|Delivery { message, .. }| {
                    let source = Source {
                        queue: Some(&queue),
                        exchange: Some(&message.exchange),
                        routing_key: &message.routing_key,
                    };
                    tally.add(Side::Baseline, &Document::of(message, source, &settings.decoding), Timestamp::now())
                });
                (has_room && u64::from(tally.size(Side::Baseline)) < SAMPLE, tally)
            };
            (has_room, tally) = off_thread(add).await;
        }
        drop(done);
        removal.await.ok();
        let act = caller.act("sample", format!("live traffic of queue {queue} in {vhost}")).at(vhost, Some(queue));
        self.letters.ledger.audit(act, tally.size(Side::Baseline).into()).await?;
        Ok(tally)
    }
}

/// Its arguments outweigh any policy, under which a full queue could refuse publishers or dead-letter healthy messages.
async fn declare_sample(channel: &Channel, name: &str, may_dead_letter: bool) -> std::result::Result<(), Refusal> {
    let mut arguments = declare::mark()
        .with("x-queue-type", Value::text("classic"))
        .with("x-max-length", Value::I64(HELD_MESSAGES))
        .with("x-max-length-bytes", Value::I64(HELD_BYTES))
        .with("x-overflow", Value::text("drop-head"));
    if may_dead_letter {
        // No such exchange exists.
        arguments.push("x-dead-letter-exchange", Value::text(name));
    }
    channel.declare_exclusive_queue(name, arguments.as_table()).await
}

/// A task of its own, so that it runs however the request ends. RabbitMQ refuses the publishes that are on their way to
/// a queue when that goes with its connection, so the bindings go first.
async fn remove_sample(connection: Connection, name: String, bindings: Vec<Binding>, done: oneshot::Receiver<()>) {
    done.await.ok();
    if let Ok(channel) = connection.channel().await {
        for (exchange, key, arguments) in bindings {
            channel.unbind_queue(&name, &exchange, &key, arguments.as_table()).await.ok();
        }
    }
    sleep(ROUTING_TIME).await;
    connection.close().await;
}

fn bindings_of(topology: &Topology, queue: &str) -> Result<Vec<Binding>> {
    let refuse = |why: String| Error::Conflict(format!("the live traffic of '{queue}' cannot be sampled: {why}"));
    let bound = &topology.queue(queue).ok_or_else(|| refuse("the queue does not exist".into()))?.bound_to;
    let mut all = Vec::new();
    for &(exchange, at) in bound {
        let (exchange, binding) = (&topology[exchange], &topology[exchange].bindings[at]);
        if exchange.kind == ExchangeKind::Other {
            let (name, kind) = (&exchange.name, &exchange.type_name);
            return Err(refuse(format!(
                "'{name}' is of the type {kind}, where one more binding could take messages from others"
            )));
        }
        let arguments =
            table(&binding.arguments).ok_or_else(|| refuse("a binding matches on a list or a table".into()))?;
        all.push((exchange.name.clone(), binding.routing_key.clone(), arguments));
    }
    if all.is_empty() {
        return Err(refuse("it has no binding, and what is published to it by name reaches no other queue".into()));
    }
    Ok(all)
}

fn table(arguments: &Arguments) -> Option<TableBuf> {
    arguments.0.iter().try_fold(TableBuf::new(), |table, (name, value)| {
        let number = || value.as_i64().map(Value::I64).or(value.as_f64().map(Value::F64));
        let flag = || value.as_bool().map(Value::Bool).or(value.as_null().map(|()| Value::Void));
        Some(table.with(name, value.as_str().map(Value::text).or_else(number).or_else(flag)?))
    })
}
