//! RabbitMQ's management API.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante_amqp::{Table, Value};
use restante_broker::QueueSummary;
use serde_json::{Map, json};

use crate::handle::Handle;

/// Serve it with `into_make_service_with_connect_info::<SocketAddr>`: `guest` works only from loopback.
pub fn router(broker: Handle) -> Router {
    Router::new().route("/api/queues/{vhost}/{name}", get(queue)).fallback(async || not_found()).with_state(broker)
}

async fn queue(
    State(broker): State<Handle>,
    ConnectInfo(remote): ConnectInfo<SocketAddr>,
    Path((vhost, name)): Path<(String, String)>,
    headers: HeaderMap,
) -> Response {
    let Some((user, password)) = basic_credentials(&headers) else { return unauthorized() };
    let from_loopback = remote.ip().to_canonical().is_loopback();
    let found = broker.read(move |broker| {
        broker.sign_in(user.as_bytes(), password.as_bytes(), from_loopback).ok()?;
        Some(broker.queue_summary(vhost.as_bytes(), name.as_bytes()))
    });
    match found.await {
        Ok(Some(Some(queue))) => Json(queue_json(&queue)).into_response(),
        Ok(Some(None)) => not_found(),
        Ok(None) => unauthorized(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let decoded = String::from_utf8(STANDARD.decode(encoded.trim()).ok()?).ok()?;
    let (user, password) = decoded.split_once(':').filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    Some((user.into(), password.into()))
}

fn unauthorized() -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, "Basic realm=\"Restante\"")];
    let body = Json(json!({ "error": "not_authorized", "reason": "Not_Authorized" }));
    (StatusCode::UNAUTHORIZED, challenge, body).into_response()
}

fn not_found() -> Response {
    (StatusCode::NOT_FOUND, Json(json!({ "error": "Object Not Found", "reason": "Not Found" }))).into_response()
}

fn queue_json(queue: &QueueSummary) -> serde_json::Value {
    let depth = queue.depth;
    json!({
        "name": queue.name.to_text(),
        "vhost": queue.vhost.to_text(),
        "type": queue.kind.name(),
        "state": "running",
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": queue.exclusive,
        "arguments": table_json(queue.arguments.as_table()),
        "consumers": queue.consumers,
        "messages": depth.total(),
        "messages_ready": depth.ready,
        "messages_unacknowledged": depth.unacknowledged,
        "messages_delayed": depth.delayed,
        "messages_waiting": depth.waiting,
        "message_bytes": depth.total_bytes,
        "message_bytes_ready": depth.ready_bytes,
        "message_bytes_unacknowledged": depth.unacknowledged_bytes,
    })
}

fn table_json(table: Table) -> serde_json::Value {
    table
        .iter()
        .map(|(name, value)| (String::from_utf8_lossy(name).into(), value_json(value)))
        .collect::<Map<_, _>>()
        .into()
}

fn value_json(value: Value) -> serde_json::Value {
    match value {
        Value::Bool(flag) => flag.into(),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Text(text) | Value::Bytes(text) => String::from_utf8_lossy(text).into(),
        Value::Array(values) => values.iter().map(value_json).collect(),
        Value::Table(table) => table_json(table),
        number => number.as_integer().map_or_else(|| number.as_number().into(), Into::into),
    }
}
