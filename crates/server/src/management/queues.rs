//! Queues.

use std::borrow::Cow;
use std::cmp::Ordering;

use axum::body::Body;
use axum::http::StatusCode;
use restante_amqp::Table;
use restante_broker::{Name, QueueDefinition, QueueKind, QueueSummary, Traffic};
use serde::Deserialize;

use super::call::{Call, Role};
use super::failure::{Failure, Reply, created, deleted};
use super::fields::{self, Lax};
use super::lists::Row;
use super::object::Object;
use super::tables::{Arguments, Text, table_json};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct QueueFields {
    durable: Lax<bool>,
    auto_delete: Lax<bool>,
    arguments: Arguments,
}

impl QueueFields {
    pub fn define(self, vhost: Name, name: &[u8]) -> QueueDefinition {
        let Self { durable: Lax(durable), auto_delete: Lax(auto_delete), arguments: Arguments(arguments) } = self;
        QueueDefinition { vhost, name: Name::without_line_breaks(name), durable, auto_delete, arguments }
    }
}

pub fn write_definition(queue: &QueueDefinition, object: &mut Object) {
    object.text("name", &queue.name).vhost(&queue.vhost);
    object.put("durable", queue.durable).put("auto_delete", queue.auto_delete).table("arguments", &queue.arguments);
}

impl Row for QueueSummary {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.definition.name)
    }

    fn order(&self, other: &Self) -> Ordering {
        (&self.definition.vhost, &self.definition.name).cmp(&(&other.definition.vhost, &other.definition.name))
    }

    fn write(&self, object: &mut Object) {
        let (policy, depth) = (self.policy.as_deref(), &self.depth);
        write_definition(&self.definition, object);
        object.node().put("type", self.kind.name()).put("state", "running").put("exclusive", self.exclusive);
        object.put("policy", policy.and_then(|policy| policy.policy.as_deref()).map(Text));
        object.put("operator_policy", policy.and_then(|policy| policy.operator_policy.as_deref()).map(Text));
        let definition = policy.map_or(Table::default(), |policy| policy.definition.as_table());
        object.put("effective_policy_definition", table_json(definition));
        if !object.view.has_statistics {
            if object.view.has_totals {
                object.put("messages", depth.total()).put("messages_ready", depth.ready);
                object.put("messages_unacknowledged", depth.unacknowledged);
            }
            return;
        }
        if self.kind == QueueKind::Quorum {
            match self.delivery_limit {
                Some(limit) => object.put("delivery_limit", limit),
                None => object.put("delivery_limit", "unlimited"),
            };
        }
        object.put("consumers", self.consumers).message_counts(&self.activity);
        object.put("messages_delayed", depth.delayed).put("messages_waiting", depth.waiting);
        object.put("message_bytes", depth.total_bytes).put("message_bytes_ready", depth.ready_bytes);
        object.put("message_bytes_unacknowledged", depth.unacknowledged_bytes);
        if self.activity.now.traffic != Traffic::default() {
            object.message_stats(&self.activity.map(|activity| activity.traffic), true);
        }
        object.object("dead_letter_stats", |stats| {
            self.deaths().into_iter().for_each(|(reason, count)| _ = stats.put(reason, count));
            stats.put("dropped", self.dropped).put("unrouted", self.unrouted);
            stats.put_some("last_unrouted_cause", self.last_unrouted);
        });
    }
}

pub async fn list(call: Call) -> Reply {
    let (mut queues, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        let slice = call.read(Role::Administrator, move |broker, scope| {
            let next = broker.queues(scope, from, &mut queues);
            (queues, next)
        });
        (queues, next) = slice.await?;
    }
    call.list(queues).await
}

pub async fn show(call: Call) -> Reply {
    let name = call.name.clone();
    let found = call.read(Role::Administrator, move |broker, scope| broker.queue(scope, &name)).await?;
    let (queue, consumers) = found.ok_or_else(Failure::not_found)?;
    call.reply(|object| {
        queue.write(object);
        if object.view.has_statistics {
            let exclusive = consumers.iter().find(|consumer| consumer.exclusive);
            let active = consumers.iter().find(|consumer| consumer.is_single_active == Some(true));
            object.put("exclusive_consumer_tag", exclusive.map(|consumer| Text(&consumer.tag)));
            object.put("single_active_consumer_tag", active.map(|consumer| Text(&consumer.tag)));
            object.array("consumer_details", &consumers, Row::write);
        }
    })
}

pub async fn put(call: Call, body: Body) -> Reply<StatusCode> {
    let queue = fields::read::<QueueFields>(body).await?.define(call.vhost.clone(), &call.name);
    if queue.name.is_empty() {
        return Err(Failure::bad_request("a queue needs a name"));
    }
    created(call.act(move |broker, caller, _| Ok(broker.declare_queue(caller, &queue.spec())?.1)).await?)
}

pub async fn delete(call: Call) -> Reply<StatusCode> {
    let (name, if_unused, if_empty) = (call.name.clone(), call.flag("if-unused"), call.flag("if-empty"));
    let count = call.act(move |broker, caller, _| Ok(broker.delete_queue(caller, &name, if_unused, if_empty)?));
    deleted(count.await?.is_some())
}

pub async fn purge(call: Call) -> Reply<StatusCode> {
    let name = call.name.clone();
    call.act(move |broker, caller, _| Ok(broker.purge_queue(caller, &name)?)).await?;
    Ok(StatusCode::NO_CONTENT)
}
