//! Connections, channels and consumers. Without the `monitoring` tag a user sees only their own.

use std::borrow::Cow;

use axum::http::{HeaderMap, StatusCode};
use restante_amqp::Value;
use restante_broker::{Broker, ChannelSummary, Client, ConnectionSummary, ConsumerSummary, Scope};

use super::call::{Call, Role};
use super::failure::{Failure, Reply, deleted};
use super::lists::Row;
use super::object::Object;
use super::tables::Text;

fn connection_name(client: &Client) -> String {
    format!("{} -> {}", client.peer.remote, client.peer.local)
}

fn channel_name(client: &Client, number: u16) -> String {
    format!("{} ({number})", connection_name(client))
}

fn write_peer(client: &Client, object: &mut Object) {
    object.put("peer_host", client.peer.remote.ip().to_canonical()).put("peer_port", client.peer.remote.port());
}

impl Row for ConnectionSummary {
    fn name(&self) -> Cow<'_, [u8]> {
        connection_name(&self.client).into_bytes().into()
    }

    fn write(&self, object: &mut Object) {
        let (client, local) = (&self.client, self.client.peer.local);
        object.put("name", connection_name(client)).node().vhost(&client.vhost).text("user", &client.user);
        object.put("type", "network").put("protocol", "AMQP 0-9-1").text("auth_mechanism", &self.mechanism);
        let state = match (self.is_blocked, self.is_under_alarm, self.is_held_back) {
            (true, ..) => "blocked",
            (_, true, _) => "blocking",
            (.., true) => "flow",
            _ => "running",
        };
        object.put("state", state);
        write_peer(client, object);
        object.put("host", local.ip().to_canonical()).put("port", local.port());
        let tls = client.peer.tls.as_deref();
        let certificate = tls.and_then(|tls| tls.client.as_ref());
        object.put("ssl", tls.is_some()).put("ssl_protocol", tls.map(|tls| tls.protocol));
        object.put("ssl_cipher", tls.map(|tls| &tls.cipher_suite));
        object.put("peer_cert_subject", certificate.map(|certificate| &certificate.subject));
        object.put("peer_cert_issuer", certificate.map(|certificate| &certificate.issuer));
        object.put("connected_at", self.connected_at_ms).put("timeout", self.heartbeat_seconds);
        object.put("channels", self.channels).put("channel_max", self.channel_max).put("frame_max", self.frame_max);
        let label = self.properties.as_table().get("connection_name").and_then(Value::as_text);
        object.table("client_properties", &self.properties).put_some("user_provided_name", label.map(Text));
        if object.view.has_statistics {
            object.put("recv_oct", self.received_bytes).put("send_oct", self.sent_bytes);
            object.put("send_pend", self.unsent_bytes);
        }
    }
}

impl Row for ChannelSummary {
    fn name(&self) -> Cow<'_, [u8]> {
        channel_name(&self.client, self.number).into_bytes().into()
    }

    fn write(&self, object: &mut Object) {
        let (client, load) = (&self.client, &self.load);
        object.put("name", channel_name(client, self.number)).put("number", self.number).node();
        object.vhost(&client.vhost).text("user", &client.user);
        object.put("state", if self.is_closing { "closing" } else { "running" });
        object.object("connection_details", |details| write_peer(client, details.put("name", connection_name(client))));
        object.put("consumer_count", self.consumers).put("messages_unacknowledged", load.unacknowledged);
        object.put("prefetch_count", self.prefetch).put("global_prefetch_count", self.global_prefetch);
        object.put("confirm", load.unconfirmed.is_some()).put("messages_unconfirmed", load.unconfirmed.unwrap_or(0));
        let (messages, acks) = load.uncommitted.unwrap_or_default();
        object.put("transactional", load.uncommitted.is_some());
        object.put("messages_uncommitted", messages).put("acks_uncommitted", acks);
        if object.view.has_statistics {
            object.message_stats(&self.traffic, false);
        }
    }
}

impl Row for ConsumerSummary {
    fn name(&self) -> Cow<'_, [u8]> {
        Cow::Borrowed(&self.tag)
    }

    fn write(&self, object: &mut Object) {
        let client = &self.client;
        let status =
            self.is_single_active.map_or("up", |is_active| if is_active { "single_active" } else { "waiting" });
        object.text("consumer_tag", &self.tag).table("arguments", &self.arguments);
        object.put("ack_required", !self.no_ack).put("exclusive", self.exclusive).put("prefetch_count", self.prefetch);
        object.put("active", self.is_single_active != Some(false)).put("activity_status", status);
        object.put("consumer_timeout", self.timeout_ms);
        object.object("queue", |queue| _ = queue.text("name", &self.queue).vhost(&client.vhost));
        object.object("channel_details", |details| {
            details.put("name", channel_name(client, self.channel)).put("number", self.channel).node();
            write_peer(client, details.put("connection_name", connection_name(client)).text("user", &client.user));
        });
    }
}

/// Those that the visitor may see, of the path's user if it names one.
async fn visible<T: Send + 'static>(
    call: &Call,
    all: fn(&Broker, &Scope) -> Vec<T>,
    client: fn(&T) -> &Client,
) -> Reply<Vec<T>> {
    let (mut rows, sees_all) = (call.read(Role::Monitoring, all).await?, call.has(Role::Monitoring));
    rows.retain(|row| sees_all || client(row).user == call.visitor);
    rows.retain(|row| call.user.is_empty() || client(row).user == call.user);
    Ok(rows)
}

async fn connections(call: &Call) -> Reply<Vec<ConnectionSummary>> {
    visible(call, Broker::connections, |connection| &connection.client).await
}

fn named<R: Row>(call: &Call, rows: Vec<R>) -> Reply<R> {
    rows.into_iter().find(|row| *row.name() == *call.name).ok_or_else(Failure::not_found)
}

pub async fn list(call: Call) -> Reply {
    call.list(connections(&call).await?).await
}

pub async fn show(call: Call) -> Reply {
    let connection = named(&call, connections(&call).await?)?;
    call.reply(|object| connection.write(object))
}

/// Closes one connection, or all of one user's.
pub async fn close(call: Call, headers: HeaderMap) -> Reply<StatusCode> {
    let mut doomed = connections(&call).await?;
    if call.user.is_empty() {
        doomed = vec![named(&call, doomed)?];
    }
    if doomed.iter().any(|connection| connection.client.user != call.visitor) {
        call.require(Role::Administrator)?;
    }
    let reason =
        headers.get("x-reason").map_or(&b"Closed via management plugin"[..], |reason| reason.as_bytes()).to_vec();
    let close = move |broker: &mut Broker| doomed.iter().for_each(|each| broker.force_close(each.client.id, &reason));
    call.node.broker.write(close).await?;
    deleted(true)
}

pub async fn channels(call: Call) -> Reply {
    call.list(visible(&call, Broker::channels, |channel| &channel.client).await?).await
}

pub async fn channels_of(call: Call) -> Reply {
    let id = named(&call, connections(&call).await?)?.client.id;
    let mut channels = visible(&call, Broker::channels, |channel| &channel.client).await?;
    channels.retain(|channel| channel.client.id == id);
    call.list(channels).await
}

pub async fn channel(call: Call) -> Reply {
    let channel = named(&call, visible(&call, Broker::channels, |channel| &channel.client).await?)?;
    let mut consumers = visible(&call, Broker::consumers, |consumer| &consumer.client).await?;
    consumers.retain(|consumer| (consumer.client.id, consumer.channel) == (channel.client.id, channel.number));
    call.reply(|object| channel.write(object.array("consumer_details", &consumers, Row::write)))
}

pub async fn consumers(call: Call) -> Reply {
    call.list(visible(&call, Broker::consumers, |consumer| &consumer.client).await?).await
}
