//! The broker as a whole: the overview, its name, and its one node.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use restante_broker::{Activity, Measured, Name, NodeSummary, Pressure};
use serde::Deserialize;

use super::RABBITMQ_VERSION;
use super::call::{Call, Role};
use super::failure::{Failure, Reply};
use super::fields::{self, Short};
use super::object::{Object, View};
use super::statistics::figures;
use crate::descriptors;

const EXCHANGE_TYPES: [(&str, &str); 5] = [
    ("direct", "Routes by the exact routing key"),
    ("fanout", "Routes to every binding"),
    ("headers", "Routes by the message's headers"),
    ("topic", "Routes by patterns over the words of the routing key"),
    ("x-delayed-message", "Holds a message until its time, and then routes it as x-delayed-type says"),
];
/// Clients ask for these before they rely on what each stands for on RabbitMQ.
const FEATURE_FLAGS: [(&str, &str); 2] = [
    ("quorum_queue", "Queues of type `quorum`, each with one copy"),
    ("stream_queue", "At-least-once dead-lettering, which RabbitMQ ties to this flag. Restante has no streams"),
];

pub fn write_product(object: &mut Object) {
    object.put("product_name", "Restante").put("product_version", env!("CARGO_PKG_VERSION"));
    object.put("rabbitmq_version", RABBITMQ_VERSION);
}

async fn name_in_force(call: &Call) -> Reply<Name> {
    let given = call.node.broker.read(|broker| broker.cluster_name().cloned()).await?;
    Ok(given.unwrap_or_else(|| Name::from(&call.node.name)))
}

pub async fn show(call: Call) -> Reply {
    let (name, sees_all) = (name_in_force(&call).await?, call.has(Role::Monitoring));
    let user = (!sees_all).then(|| call.visitor.clone());
    let (vhosts, node, [connections, channels, consumers]) = call
        .read(Role::Monitoring, move |broker, scope| {
            (broker.vhosts(scope), broker.node(), broker.count_clients(user.as_deref()))
        })
        .await?;
    let mut activity = Measured::<Activity>::default();
    vhosts.iter().for_each(|vhost| activity.add(&vhost.activity));
    call.reply(|object| {
        write_product(object);
        object.put("management_version", RABBITMQ_VERSION).put("erlang_version", "").put("erlang_full_version", "");
        object.text("cluster_name", &name).put("rates_mode", "basic").put("statistics_db_event_queue", 0);
        let (has_statistics, has_totals) = (object.view.has_statistics, object.view.has_totals);
        object.put("disable_stats", !has_statistics).put("enable_queue_totals", has_totals);
        object.array("exchange_types", EXCHANGE_TYPES, |(name, description), kind| {
            kind.put("name", name).put("description", description).put("enabled", true);
        });
        object.object("object_totals", |totals| {
            totals.put("connections", connections).put("channels", channels).put("consumers", consumers);
            totals.put("queues", vhosts.iter().map(|vhost| vhost.queues).sum::<usize>());
            totals.put("exchanges", vhosts.iter().map(|vhost| vhost.exchanges).sum::<usize>());
        });
        if object.view.has_statistics {
            object.object("queue_totals", |totals| totals.message_counts(&activity));
            object.message_stats(&activity.map(|activity| activity.traffic), false);
            object.object("churn_rates", |churn| {
                figures!(churn, node.churn, connection_created, connection_closed, channel_created, channel_closed);
                figures!(churn, node.churn, queue_declared, queue_created, queue_deleted);
            });
        }
        if sees_all {
            object.node().array("listeners", &call.node.listeners, |listener, object| {
                object.node().put("protocol", listener.protocol);
                object.put("ip_address", listener.address.ip()).put("port", listener.address.port());
                object.put("tls", listener.tls.is_some());
            });
            let http = call.node.listeners.iter().filter(|listener| listener.protocol.starts_with("http"));
            object.array("contexts", http, |listener, object| {
                object.node().put("description", "Restante").put("path", "/");
                object.put("ip", listener.address.ip()).put("port", listener.address.port().to_string());
            });
        }
    })
}

pub async fn feature_flags(call: Call) -> Reply {
    Ok(View::of(&call)?.reply_array(FEATURE_FLAGS, |(name, description), flag| {
        flag.put("name", name).put("desc", description).put("state", "enabled").put("stability", "required");
    }))
}

pub async fn version(_: Call) -> Json<&'static str> {
    Json(RABBITMQ_VERSION)
}

pub async fn cluster_name(call: Call) -> Reply {
    let name = name_in_force(&call).await?;
    call.reply(|object| _ = object.text("name", &name))
}

pub async fn set_cluster_name(call: Call, body: Body) -> Reply<StatusCode> {
    #[derive(Deserialize)]
    struct Request {
        name: Short,
    }
    call.require(Role::Administrator)?;
    let Request { name: Short(name) } = fields::read(body).await?;
    if name.is_empty() {
        return Err(Failure::bad_request("name: it is empty"));
    }
    call.node.broker.write(|broker| broker.set_cluster_name(name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn nodes(call: Call) -> Reply {
    call.require(Role::Monitoring)?;
    let node = call.node.broker.read(|broker| broker.node()).await?;
    Ok(View::of(&call)?.reply_array([node], |node, object| write_node(&call, &node, object)))
}

pub async fn node(call: Call) -> Reply {
    call.require(Role::Monitoring)?;
    if *call.name != *call.node.name.as_bytes() {
        return Err(Failure::not_found());
    }
    let node = call.node.broker.read(|broker| broker.node()).await?;
    call.reply(|object| write_node(&call, &node, object))
}

fn write_node(call: &Call, node: &NodeSummary, object: &mut Object) {
    object.put("name", &call.node.name).put("type", "disc").put("running", true).put("being_drained", false);
    object.put("partitions", [""; 0]).put("rates_mode", "basic");
    object.put("rabbitmq_version", RABBITMQ_VERSION).put("os_pid", std::process::id().to_string());
    object.put("uptime", call.node.started.elapsed().as_millis() as u64);
    object.put_some("processors", std::thread::available_parallelism().ok());
    object.put_some("fd_total", descriptors::limit_if_any());
    let Pressure { alarms, readings, memory_limit, disk_free_limit, .. } = node.pressure;
    object.put("mem_alarm", alarms.memory).put_some("mem_used", readings.memory).put_some("mem_limit", memory_limit);
    object.put("disk_free_alarm", alarms.disk).put_some("disk_free", readings.disk_free);
    object.put_some("disk_free_limit", disk_free_limit);
    object.put("message_memory", node.memory).put("message_memory_budget", node.memory_budget);
}
