use std::time::Duration;

use bytes::{Buf, BytesMut};
use restante_amqp::client::{Channel, Connection, Consumer, Error, ID_HEADER, Outcome};
use restante_amqp::frame::{self, Kind};
use restante_amqp::{Frame, Message, Method, Table, TableBuf, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::time::timeout;

use crate::{guest, message, plain};

const FRAME_MAX: u32 = 131_072;
const CONSUMER: &[u8] = b"restante-1";

/// The broker's end of a connection.
struct Script {
    stream: DuplexStream,
    input: BytesMut,
}

impl Script {
    async fn open(heartbeat: u16) -> (Self, Channel) {
        let (client, stream) = duplex(1 << 20);
        let mut script = Self { stream, input: BytesMut::new() };
        let opening = async { Connection::open(Box::new(client), guest()).await?.channel().await };
        let (channel, ()) = tokio::join!(opening, async {
            script.stream.read_exact(&mut [0; 8]).await.unwrap();
            let properties = Table::default();
            script
                .send(0, Method::ConnectionStart { major: 0, minor: 9, properties, mechanisms: b"PLAIN", locales: b"" })
                .await;
            script.send(0, Method::ConnectionTune { channel_max: 0, frame_max: FRAME_MAX, heartbeat }).await;
            script.send(0, Method::ConnectionOpenOk).await;
            script.wait_for("channel.open").await;
            script.send(1, Method::ChannelOpenOk).await;
        });
        (script, channel.unwrap())
    }

    async fn consuming(heartbeat: u16) -> (Self, Consumer) {
        let (mut script, channel) = Self::open(heartbeat).await;
        let (consumer, ()) = tokio::join!(channel.consume("q"), async {
            script.wait_for("basic.consume").await;
            script.send(1, Method::BasicConsumeOk { consumer: CONSUMER }).await;
        });
        (script, consumer.unwrap())
    }

    /// Skips frames until a method of this name, or a `heartbeat`, has come.
    async fn wait_for(&mut self, name: &str) {
        loop {
            while let Some(frame) = Frame::parse(&self.input, FRAME_MAX).unwrap() {
                let found = match frame.kind {
                    Kind::Method => Method::parse(frame.payload).unwrap().name(),
                    Kind::Heartbeat => "heartbeat",
                    _ => "content",
                };
                self.input.advance(frame.size());
                if found == name {
                    return;
                }
            }
            assert_ne!(self.stream.read_buf(&mut self.input).await.unwrap(), 0, "no {name} came");
        }
    }

    async fn send(&mut self, channel: u16, method: Method<'_>) {
        let mut out = Vec::new();
        method.write(&mut out, channel);
        self.stream.write_all(&out).await.unwrap();
    }

    async fn send_with_content(&mut self, method: Method<'_>, message: &Message) {
        self.send(1, method).await;
        let mut out = Vec::new();
        frame::write_content(&mut out, 1, FRAME_MAX, |out| out.extend_from_slice(&message.properties), &message.body);
        self.stream.write_all(&out).await.unwrap();
    }

    async fn deliver(&mut self, tag: u64, message: &Message) {
        let (exchange, key) = (&message.exchange[..], &message.routing_key[..]);
        let deliver = Method::BasicDeliver { consumer: CONSUMER, tag, redelivered: false, exchange, key };
        self.send_with_content(deliver, message).await;
    }
}

#[tokio::test]
async fn odd_messages_are_delivered_as_they_are_before_a_cancel_ends_the_consumer() {
    let (mut script, mut consumer) = Script::consuming(0).await;
    let odd = [
        message("q", &TableBuf::new().with("trace", Value::Text(&[b'x'; 400_000])), "over frame_max"),
        Message { properties: b"\xff\xff\x01"[..].into(), routing_key: b"\xff"[..].into(), ..plain("", "damaged") },
    ];
    for (tag, message) in (1..).zip(&odd) {
        script.deliver(tag, message).await;
    }
    script.send(1, Method::BasicCancel { consumer: CONSUMER, no_wait: true }).await;

    for message in odd {
        assert!(consumer.next_batch(1).await.unwrap()[0].message == message);
    }
    assert!(consumer.next_batch(1).await.unwrap_err().to_string().contains("cancelled"));
    assert!(!consumer.channel().is_closed());
}

#[tokio::test]
async fn a_return_finds_its_publish_among_equal_ones() {
    let (mut script, channel) = Script::open(0).await;
    let twins = ["a", "b", "c"].map(|id| message("k", &TableBuf::new().with(ID_HEADER, Value::text(id)), "same"));
    let [a, b, c] = twins.each_ref().map(|twin| channel.publish(twin));

    let returned = Method::BasicReturn { code: 312, text: b"NO_ROUTE", exchange: b"", key: b"k" };
    script.send_with_content(returned, &twins[1]).await;
    script.send(1, Method::BasicNack { tag: 3, multiple: false, requeue: false }).await;
    script.send(1, Method::BasicAck { tag: 2, multiple: true }).await;
    assert_eq!([a.await, b.await, c.await], [Outcome::Confirmed, Outcome::Returned, Outcome::Nacked].map(Ok));
}

#[tokio::test]
async fn reading_rests_while_much_is_untaken_and_that_is_no_silence() {
    let (mut script, mut consumer) = Script::consuming(1).await;
    let large = plain("q", vec![7; 8 << 20]);
    let mut sending = tokio::spawn(async move {
        for tag in 1..=6 {
            script.deliver(tag, &large).await;
        }
        script
    });
    assert!(timeout(Duration::from_millis(2500), &mut sending).await.is_err(), "48 MiB were read ahead");

    let mut tags = Vec::new();
    while tags.len() < 6 {
        let batch = consumer.next_batch(100).await.unwrap();
        assert!(batch.len() <= 2);
        tags.extend(batch.iter().map(|delivery| delivery.tag));
    }
    assert_eq!(tags, [1, 2, 3, 4, 5, 6]);
}

#[tokio::test]
async fn heartbeats_are_sent_and_a_silent_broker_is_given_up() {
    let (mut script, channel) = Script::open(1).await;
    script.wait_for("heartbeat").await;
    assert_eq!(channel.connection().closed().await, Error::Lost("the broker has sent no heartbeat for 2 s".into()));
}

#[tokio::test]
async fn a_blocked_connection_says_why_and_closes_with_its_last_handle() {
    let (mut script, mut consumer) = Script::consuming(0).await;
    for (notice, reason) in [
        (Method::ConnectionBlocked { reason: b"low on disk" }, Some("low on disk")),
        (Method::ConnectionUnblocked, None),
    ] {
        script.send(0, notice).await;
        script.deliver(1, &plain("q", "")).await;
        consumer.next_batch(1).await.unwrap();
        assert_eq!(consumer.channel().connection().blocked().as_deref(), reason);
    }
    drop(consumer);
    script.wait_for("channel.close").await;
    script.wait_for("connection.close").await;
}
