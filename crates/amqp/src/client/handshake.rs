//! Opening a connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Budget, Error, Io, short, text};
use crate::frame::{self, Kind};
use crate::{Frame, Method, TableBuf, Value};

/// Short, because a broker holds a dead client's messages until it has missed two.
const HEARTBEAT_SECONDS: u16 = 10;
/// The protocol's least, and what is asked of a broker that sets no limit.
const FRAME_BYTES: (u32, u32) = (4096, 16 << 20);
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

#[derive(Clone, Default)]
pub struct Options {
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// What the broker lists the connection as.
    pub name: String,
    /// Refuses, without asking the broker, all that could change it.
    pub is_read_only: bool,
    /// Reading rests while deliveries, on this connection or others, fill it.
    pub budget: Option<Arc<Budget>>,
}

/// What both sides agreed on.
pub struct Terms {
    pub product: String,
    pub version: String,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat: Duration,
}

/// Leaves in `input` whatever followed the handshake.
pub async fn perform(io: &mut Box<dyn Io>, input: &mut BytesMut, options: &Options) -> Result<Terms, Error> {
    let vhost = short(&options.vhost)?;
    io.write_all(&frame::PROTOCOL_HEADER).await?;
    io.flush().await?;
    expect_amqp(io, input).await?;

    let start = receive(io, input).await?;
    let Method::ConnectionStart { properties, mechanisms, .. } = Method::parse(&start)? else {
        return Err(Error::unexpected("greeting"));
    };
    if !mechanisms.split(|&byte| byte == b' ').any(|mechanism| mechanism == b"PLAIN") {
        return Err(Error::Lost(format!("the broker takes no passwords (PLAIN); it offers {}", text(mechanisms))));
    }
    let [product, version] =
        ["product", "version"].map(|name| text(properties.get(name).and_then(Value::as_text).unwrap_or_default()));
    // It refuses the desk's queues and bindings, and its API cuts long lists short.
    if product == "LavinMQ" {
        let why = "Restante works only with RabbitMQ and with its own broker";
        return Err(Error::Unsupported(format!("the broker is LavinMQ {}, and {why}", version.escape_debug())));
    }

    let capabilities: TableBuf = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
    let own = TableBuf::new()
        .with("product", Value::text("Restante"))
        .with("version", Value::text(env!("CARGO_PKG_VERSION")))
        .with("platform", Value::text("Rust"))
        .with("connection_name", Value::text(&options.name))
        .with("capabilities", Value::Table(capabilities.as_table()));
    let response = format!("\0{}\0{}", options.user, options.password);
    let (properties, response) = (own.as_table(), response.as_bytes());
    send(io, &[Method::ConnectionStartOk { properties, mechanism: b"PLAIN", response, locale: b"en_US" }]).await?;

    let Method::ConnectionTune { channel_max, frame_max, heartbeat } = Method::parse(&receive(io, input).await?)?
    else {
        return Err(Error::unexpected("answer to the password"));
    };
    let channel_max = if channel_max == 0 { u16::MAX } else { channel_max };
    let frame_max = if frame_max == 0 { FRAME_BYTES.1 } else { frame_max.clamp(FRAME_BYTES.0, FRAME_BYTES.1) };
    let heartbeat = if heartbeat == 0 { HEARTBEAT_SECONDS } else { heartbeat.min(HEARTBEAT_SECONDS) };
    let open = Method::ConnectionOpen { vhost, capabilities: b"", insist: false };
    send(io, &[Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }, open]).await?;

    let Method::ConnectionOpenOk = Method::parse(&receive(io, input).await?)? else {
        return Err(Error::unexpected("answer to connection.open"));
    };
    Ok(Terms { product, version, frame_max, channel_max, heartbeat: Duration::from_secs(heartbeat.into()) })
}

/// Tells the usual wrong ports apart by their first byte.
async fn expect_amqp(io: &mut Box<dyn Io>, input: &mut BytesMut) -> Result<(), Error> {
    io.read_buf(input).await?;
    let why = match input.first() {
        Some(1) => return Ok(()),
        None => "the other side hung up without a greeting; check that this is the AMQP port, and whether it needs TLS",
        Some(b'H') => "this port speaks HTTP; give the AMQP port, which is usually 5672",
        Some(0x15) => "this port speaks TLS; begin the URL with amqps://",
        Some(_) => "this port does not speak AMQP 0-9-1",
    };
    Err(Error::Lost(why.into()))
}

async fn send(io: &mut Box<dyn Io>, methods: &[Method<'_>]) -> Result<(), Error> {
    let mut out = Vec::new();
    methods.iter().for_each(|method| method.write(&mut out, 0));
    io.write_all(&out).await?;
    Ok(io.flush().await?)
}

/// The payload of the next method, unless that is a refusal.
async fn receive(io: &mut Box<dyn Io>, input: &mut BytesMut) -> Result<Bytes, Error> {
    loop {
        let Some(frame) = Frame::parse(input, FRAME_BYTES.1)? else {
            if io.read_buf(input).await? == 0 {
                return Err(Error::hung_up());
            }
            continue;
        };
        let (kind, size, payload) = (frame.kind, frame.size(), Bytes::copy_from_slice(frame.payload));
        drop(input.split_to(size));
        if kind == Kind::Heartbeat {
            continue;
        }
        if let Method::ConnectionClose { code, text: why, .. } = Method::parse(&payload)? {
            send(io, &[Method::ConnectionCloseOk]).await.ok();
            return Err(Error::Connection { code, text: text(why) });
        }
        return Ok(payload);
    }
}
