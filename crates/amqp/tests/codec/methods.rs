//! Every method.

use std::collections::BTreeSet;

use amq_protocol::frame::AMQPFrame;
use restante_amqp::{DecodeError, Frame, Method, Table, Value, frame};

use crate::{oracle_reads, oracle_writes};

/// Every method, with the flags that `bits` gives.
pub fn every_method(bits: u8) -> Vec<Method<'static>> {
    use Method::*;
    let table = Table::parse(b"\x03keyS\0\0\0\x05value").unwrap();
    assert_eq!(table.get("key"), Some(Value::text("value")));
    let bit = |index: u8| bits >> index & 1 == 1;
    vec![
        ConnectionStart { major: 1, minor: 2, properties: table, mechanisms: b"mechanisms", locales: b"locales" },
        ConnectionStartOk { properties: table, mechanism: b"mechanism", response: b"response", locale: b"locale" },
        ConnectionSecure { challenge: b"challenge" },
        ConnectionSecureOk { response: b"response" },
        ConnectionTune { channel_max: 300, frame_max: 70_001, heartbeat: 302 },
        ConnectionTuneOk { channel_max: 300, frame_max: 70_001, heartbeat: 302 },
        ConnectionOpen { vhost: b"vhost", capabilities: b"capabilities", insist: bit(0) },
        ConnectionOpenOk,
        ConnectionClose { code: 300, text: b"text", class: 302, method: 303 },
        ConnectionCloseOk,
        ConnectionBlocked { reason: b"reason" },
        ConnectionUnblocked,
        ConnectionUpdateSecret { secret: b"secret", reason: b"reason" },
        ConnectionUpdateSecretOk,
        ChannelOpen,
        ChannelOpenOk,
        ChannelFlow { active: bit(0) },
        ChannelFlowOk { active: bit(0) },
        ChannelClose { code: 300, text: b"text", class: 302, method: 303 },
        ChannelCloseOk,
        AccessRequest { realm: b"realm", rights: 2 },
        AccessRequestOk { ticket: 300 },
        ExchangeDeclare {
            exchange: b"exchange",
            kind: b"kind",
            passive: bit(0),
            durable: bit(1),
            auto_delete: bit(2),
            internal: bit(3),
            no_wait: bit(4),
            arguments: table,
        },
        ExchangeDeclareOk,
        ExchangeDelete { exchange: b"exchange", if_unused: bit(0), no_wait: bit(1) },
        ExchangeDeleteOk,
        ExchangeBind { destination: b"destination", source: b"source", key: b"key", no_wait: bit(0), arguments: table },
        ExchangeBindOk,
        ExchangeUnbind {
            destination: b"destination",
            source: b"source",
            key: b"key",
            no_wait: bit(0),
            arguments: table,
        },
        ExchangeUnbindOk,
        QueueDeclare {
            queue: b"queue",
            passive: bit(0),
            durable: bit(1),
            exclusive: bit(2),
            auto_delete: bit(3),
            no_wait: bit(4),
            arguments: table,
        },
        QueueDeclareOk { queue: b"queue", messages: 70_001, consumers: 70_002 },
        QueueBind { queue: b"queue", exchange: b"exchange", key: b"key", no_wait: bit(0), arguments: table },
        QueueBindOk,
        QueuePurge { queue: b"queue", no_wait: bit(0) },
        QueuePurgeOk { messages: 70_000 },
        QueueDelete { queue: b"queue", if_unused: bit(0), if_empty: bit(1), no_wait: bit(2) },
        QueueDeleteOk { messages: 70_000 },
        QueueUnbind { queue: b"queue", exchange: b"exchange", key: b"key", arguments: table },
        QueueUnbindOk,
        BasicQos { prefetch_size: 70_000, prefetch_count: 301, global: bit(0) },
        BasicQosOk,
        BasicConsume {
            queue: b"queue",
            consumer: b"consumer",
            no_local: bit(0),
            no_ack: bit(1),
            exclusive: bit(2),
            no_wait: bit(3),
            arguments: table,
        },
        BasicConsumeOk { consumer: b"consumer" },
        BasicCancel { consumer: b"consumer", no_wait: bit(0) },
        BasicCancelOk { consumer: b"consumer" },
        BasicPublish { exchange: b"exchange", key: b"key", mandatory: bit(0), immediate: bit(1) },
        BasicReturn { code: 300, text: b"text", exchange: b"exchange", key: b"key" },
        BasicDeliver { consumer: b"consumer", tag: 1 << 40, redelivered: bit(0), exchange: b"exchange", key: b"key" },
        BasicGet { queue: b"queue", no_ack: bit(0) },
        BasicGetOk { tag: 1 << 40, redelivered: bit(0), exchange: b"exchange", key: b"key", messages: 70_004 },
        BasicGetEmpty,
        BasicAck { tag: 1 << 40, multiple: bit(0) },
        BasicReject { tag: 1 << 40, requeue: bit(0) },
        BasicRecoverAsync { requeue: bit(0) },
        BasicRecover { requeue: bit(0) },
        BasicRecoverOk,
        BasicNack { tag: 1 << 40, multiple: bit(0), requeue: bit(1) },
        ConfirmSelect { no_wait: bit(0) },
        ConfirmSelectOk,
        TxSelect,
        TxSelectOk,
        TxCommit,
        TxCommitOk,
        TxRollback,
        TxRollbackOk,
    ]
}

pub fn encode(method: Method) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.write(&mut bytes, if method.id().0 == 10 { 0 } else { 7 });
    bytes
}

#[test]
fn the_samples_cover_every_method_that_the_codec_knows() {
    let is_known = |&(class, id): &(u16, u16)| {
        Method::parse(&[class.to_be_bytes(), id.to_be_bytes()].concat()) != Err(DecodeError::Method(class, id))
    };
    let known: BTreeSet<_> = (0..256).flat_map(|class| (0..256).map(move |id| (class, id))).filter(is_known).collect();
    assert_eq!(every_method(0).iter().map(Method::id).collect::<BTreeSet<_>>(), known);
}

#[test]
fn every_method_comes_back_as_it_was_written() {
    for method in (0..32).flat_map(every_method) {
        let bytes = encode(method);
        let frame = Frame::parse(&bytes, 4096).unwrap().unwrap();
        assert_eq!((frame.kind, frame.size()), (frame::Kind::Method, bytes.len()));
        assert_eq!(Method::parse(frame.payload), Ok(method));
    }
}

#[test]
fn the_oracle_writes_every_method_back_byte_for_byte() {
    // The oracle writes fixed values for these reserved fields, which the codec keeps.
    let without_reserved = |method| match method {
        Method::ConnectionOpen { vhost, .. } => Method::ConnectionOpen { vhost, capabilities: b"", insist: false },
        Method::AccessRequestOk { .. } => Method::AccessRequestOk { ticket: 1 },
        Method::BasicQos { prefetch_count, global, .. } => {
            Method::BasicQos { prefetch_size: 0, prefetch_count, global }
        }
        other => other,
    };
    for method in (0..32).flat_map(every_method) {
        assert_eq!(oracle_writes(&oracle_reads(&encode(method))), encode(without_reserved(method)), "{method:?}");
    }
}

/// The names of the fields in a pretty `Debug` text that are indented by `depth`.
fn field_names(text: &str, depth: usize) -> Vec<&str> {
    let lines = text.lines().filter_map(|line| line.strip_prefix(&" ".repeat(4 * depth)));
    lines.filter(|line| !line.starts_with(' ')).filter_map(|line| Some(line.split_once(':')?.0)).collect()
}

fn our_name(name: &str) -> &str {
    match name {
        "version_major" => "major",
        "version_minor" => "minor",
        "server_properties" | "client_properties" => "properties",
        "virtual_host" => "vhost",
        "reply_code" => "code",
        "reply_text" => "text",
        "class_id" => "class",
        "method_id" => "method",
        "new_secret" => "secret",
        "nowait" => "no_wait",
        "routing_key" => "key",
        "message_count" => "messages",
        "consumer_count" => "consumers",
        "consumer_tag" => "consumer",
        "delivery_tag" => "tag",
        same => same,
    }
}

/// Equal bytes would not show two flags, or two strings, under each other's names.
#[test]
fn the_oracle_gives_each_method_and_field_the_same_name() {
    for method in every_method(0).into_iter().filter(|method| !method.name().starts_with("access.")) {
        let AMQPFrame::Method(_, theirs) = oracle_reads(&encode(method)) else { panic!("not a method") };
        let (ours, theirs) = (format!("{method:#?}"), format!("{theirs:#?}"));

        let name: String = theirs.split('(').take(2).map(str::trim).collect();
        assert_eq!(name.to_lowercase(), method.name().replace(['.', '-'], ""));
        assert!(ours.starts_with(&name));
        let mut fields = field_names(&ours, 1);
        fields.retain(|field| !["capabilities", "insist", "prefetch_size"].contains(field));
        assert_eq!(field_names(&theirs, 3).into_iter().map(our_name).collect::<Vec<_>>(), fields, "{name}");
    }
}
