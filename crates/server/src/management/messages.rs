//! Publishing a message, and getting messages from a queue.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::IntoResponse;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use restante_amqp::{Properties, ReplyCode};
use restante_broker::{Afterwards, Got, Publication, limits};
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use super::exchanges::exchange_name;
use super::failure::{Failure, Reply};
use super::fields::{self, LARGE_BODY_BYTES, Lax, Short};
use super::object::{Object, View};
use super::tables::{Arguments, Text, table_json};
use super::waiting::{Patience, off_thread};
use crate::handle::Stopped;

#[derive(Deserialize)]
struct PublishRequest {
    routing_key: Short,
    properties: Value,
    payload: String,
    payload_encoding: PayloadEncoding,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PayloadEncoding {
    String,
    Base64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PropertyFields {
    content_type: Option<Short>,
    content_encoding: Option<Short>,
    headers: Option<Arguments>,
    delivery_mode: Option<Lax<u8>>,
    priority: Option<Lax<u8>>,
    correlation_id: Option<Short>,
    reply_to: Option<Short>,
    expiration: Option<Short>,
    message_id: Option<Short>,
    timestamp: Option<Lax<u64>>,
    #[serde(rename = "type")]
    kind: Option<Short>,
    user_id: Option<Short>,
    app_id: Option<Short>,
    cluster_id: Option<Short>,
}

impl PropertyFields {
    fn properties(&self) -> Properties<'_> {
        fn text(field: &Option<Short>) -> Option<&[u8]> {
            field.as_ref().map(|Short(text)| &**text)
        }
        Properties {
            content_type: text(&self.content_type),
            content_encoding: text(&self.content_encoding),
            headers: self.headers.as_ref().map(|Arguments(headers)| headers.as_table()),
            delivery_mode: self.delivery_mode.map(|Lax(mode)| mode),
            priority: self.priority.map(|Lax(priority)| priority),
            correlation_id: text(&self.correlation_id),
            reply_to: text(&self.reply_to),
            expiration: text(&self.expiration),
            message_id: text(&self.message_id),
            timestamp: self.timestamp.map(|Lax(seconds)| seconds),
            kind: text(&self.kind),
            user_id: text(&self.user_id),
            app_id: text(&self.app_id),
            cluster_id: text(&self.cluster_id),
        }
    }
}

/// The routing key, the properties and the body.
fn read_message(json: &[u8]) -> Reply<(Short, PropertyFields, Vec<u8>)> {
    let request: PublishRequest = fields::parse(json)?;
    let fields: PropertyFields = match request.properties {
        // RabbitMQ's get writes no properties this way, and scripts pass on what they got.
        Value::Array(none) if none.is_empty() => PropertyFields::default(),
        fields => fields::convert(&fields).map_err(|why| Failure::bad_request(format!("properties: {why}")))?,
    };
    let mut frame = Vec::new();
    restante_amqp::frame::write_content(&mut frame, 1, limits::FRAME_MAX, |out| fields.properties().write(out), &[]);
    if frame.len() > limits::FRAME_MAX as usize {
        return Err(Failure::bad_request(format!("the properties do not fit a frame of {} bytes", limits::FRAME_MAX)));
    }
    let body = match request.payload_encoding {
        PayloadEncoding::String => request.payload.into_bytes(),
        PayloadEncoding::Base64 => {
            let unwrapped: Vec<_> = request.payload.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
            STANDARD
                .decode(unwrapped)
                .map_err(|why| Failure::bad_request(format!("the payload is not Base64: {why}")))?
        }
    };
    Ok((request.routing_key, fields, body))
}

pub async fn publish(call: Call, body: Body) -> Reply {
    let json = fields::receive(body, LARGE_BODY_BYTES).await?;
    let (message, patience) = (Arc::new(off_thread(move || read_message(&json)).await??), Patience::begin());
    loop {
        let (message, exchange) = (message.clone(), exchange_name(&call.name));
        let publication = call.act(move |broker, caller, _| {
            let (Short(key), fields, body) = &*message;
            let outcome = broker.publish_directly(caller, (&exchange, key), &fields.properties(), body);
            outcome.map_err(|error| match error.code {
                ReplyCode::NotFound => error.into(),
                code => Failure::bad_request(format!("{} {error}", code as u16)),
            })
        });
        match publication.await? {
            Publication::Congested => patience.wait("the disk is behind; nothing was published").await?,
            Publication::Blocked(reason) => {
                return Err(Failure::unavailable(format!(
                    "the broker is {reason}, and blocks publishers; nothing was published"
                )));
            }
            Publication::Refused => return Err(Failure::bad_request("Unable to publish message. Check queue limits.")),
            accepted => return Ok(Json(json!({ "routed": accepted == Publication::Routed })).into_response()),
        }
    }
}

#[derive(Deserialize)]
struct GetRequest {
    count: Lax<usize>,
    ackmode: AckMode,
    encoding: Encoding,
    truncate: Option<Lax<usize>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    Auto,
    Base64,
}

pub async fn get(call: Call, body: Body) -> Reply {
    let (request, view) = (fields::read::<GetRequest>(body).await?, View::of(&call)?);
    let encoding = request.encoding;
    // A task of its own goes on when the client hangs up, so that no message is left unacknowledged.
    let messages = tokio::spawn(take_messages(call, request)).await.map_err(|_| Stopped)??;
    Ok(off_thread(move || view.reply_array(&messages, |got, object| write_message(got, encoding, object))).await?)
}

async fn take_messages(call: Call, request: GetRequest) -> Reply<Vec<Got>> {
    let afterwards = match request.ackmode {
        AckMode::AckRequeueTrue | AckMode::RejectRequeueTrue => Afterwards::Requeue,
        AckMode::AckRequeueFalse => Afterwards::Remove,
        AckMode::RejectRequeueFalse => Afterwards::Reject,
    };
    let (name, truncate) = (call.name.clone(), request.truncate.map_or(usize::MAX, |Lax(bytes)| bytes));
    let begun = call
        .act(move |broker, caller, _| Ok(broker.begin_get(caller, &name, request.count.0, truncate, afterwards)?));
    let (mut get, patience, mut waited) = (begun.await?, Patience::begin(), Ok(()));
    while waited.is_ok() {
        let is_done;
        (is_done, get) = call.node.broker.write(move |broker| (broker.continue_get(&mut get), get)).await?;
        if is_done {
            break;
        }
        waited = patience.wait("the disk is behind").await;
    }
    let messages = call.node.broker.write(|broker| broker.finish_get(get)).await?;
    // What it has taken is handed out, however it ended.
    if messages.is_empty() { waited.map(|()| messages) } else { Ok(messages) }
}

fn write_message(message: &Got, encoding: Encoding, object: &mut Object) {
    object.text("exchange", &message.exchange).text("routing_key", &message.routing_key);
    object.put("redelivered", message.redelivered).put("message_count", message.remaining);
    object.object("properties", |object| {
        let properties = Properties::trusted(&message.content.properties);
        let texts = [
            ("content_type", properties.content_type),
            ("content_encoding", properties.content_encoding),
            ("correlation_id", properties.correlation_id),
            ("reply_to", properties.reply_to),
            ("expiration", properties.expiration),
            ("message_id", properties.message_id),
            ("type", properties.kind),
            ("user_id", properties.user_id),
            ("app_id", properties.app_id),
            ("cluster_id", properties.cluster_id),
        ];
        texts.into_iter().for_each(|(name, text)| _ = object.put_some(name, text.map(Text)));
        object.put_some("delivery_mode", properties.delivery_mode).put_some("priority", properties.priority);
        object.put_some("timestamp", properties.timestamp).put_some("headers", properties.headers.map(table_json));
    });
    object.put("payload_bytes", message.body_bytes);
    match std::str::from_utf8(&message.content.body).ok().filter(|_| encoding == Encoding::Auto) {
        Some(text) => object.put("payload", text).put("payload_encoding", "string"),
        None => object.put("payload", STANDARD.encode(&message.content.body)).put("payload_encoding", "base64"),
    };
}
