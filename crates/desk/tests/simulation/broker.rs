//! The model broker's queues and exchanges, and the applications that consume from them.

use std::collections::{BTreeMap, VecDeque};

use restante_amqp::client::ID_HEADER;
use restante_amqp::table::{write_array_entry, write_entry, write_table_value};
use restante_amqp::{Message, Properties, Value};
use restante_analysis::own::MARK_HEADER;
use serde_json::{Value as Json, json};

/// The clock's start, in Unix milliseconds.
pub const START: i64 = 1_800_000_000_000;

#[derive(Default)]
pub struct Queue {
    pub arguments: BTreeMap<String, Json>,
    /// With whether each was delivered before.
    pub ready: VecDeque<(Message, bool)>,
    pub unacknowledged: usize,
    pub consumers: u32,
    /// It nacks what is published to it.
    pub is_full: bool,
}

pub struct Exchange {
    pub kind: String,
    pub arguments: BTreeMap<String, Json>,
}

#[derive(PartialEq)]
pub struct Binding {
    pub source: String,
    pub destination: String,
    pub is_to_queue: bool,
    pub key: String,

    pub arguments: BTreeMap<String, Json>,
}

/// A message that a desk has published, as it reached one queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// When the desk wrote it.
    pub at: i64,
    pub queue: String,
    pub name: String,
    pub send: String,
    pub routing_key: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Death {
    pub at: i64,
    pub name: String,
    /// Unless it died on its first delivery.
    pub send: Option<String>,
}

#[derive(Default)]
pub struct Broker {
    pub queues: BTreeMap<String, Queue>,
    pub exchanges: BTreeMap<String, Exchange>,
    pub bindings: Vec<Binding>,
    pub revision: u64,
    pub arrivals: Vec<Arrival>,
    pub deaths: Vec<Death>,
    /// How often each message was taken back from a desk.
    pub requeues: BTreeMap<String, u32>,
}

/// Its `message_id`, or else its body.
pub fn name_of(message: &Message) -> String {
    text(message.properties().message_id.unwrap_or(&message.body))
}

pub fn send_of(message: &Message) -> Option<String> {
    message.header(ID_HEADER).and_then(Value::as_text).map(text)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// `key` is a header and its value.
pub fn message(name: &str, exchange: &str, delay: Option<i64>, key: Option<(&str, &str)>) -> Message {
    let mut properties = Vec::new();
    Properties { message_id: Some(name.as_bytes()), ..Properties::default() }.write_with_headers(
        &mut properties,
        |out| {
            delay.into_iter().for_each(|it| write_entry(out, "x-delay", Value::I64(it)));
            key.into_iter().for_each(|(header, key)| write_entry(out, header, Value::text(key)))
        },
    );
    Message {
        exchange: exchange.to_owned().into(),
        routing_key: "key".into(),
        properties: properties.into(),
        body: name.to_owned().into(),
    }
}

pub fn arguments<const N: usize>(pairs: [(&str, Json); N]) -> BTreeMap<String, Json> {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

impl Broker {
    pub fn declare_queue(&mut self, name: &str, arguments: BTreeMap<String, Json>) {
        self.revision += u64::from(!self.queues.contains_key(name));
        self.queues.entry(name.into()).or_insert_with(|| Queue { arguments, ..Queue::default() });
    }

    pub fn declare_exchange(&mut self, name: &str, kind: &str, arguments: BTreeMap<String, Json>) {
        self.revision += u64::from(!self.exchanges.contains_key(name));
        self.exchanges.entry(name.into()).or_insert_with(|| Exchange { kind: kind.into(), arguments });
    }

    pub fn bind(
        &mut self,
        source: &str,
        (destination, is_to_queue): (&str, bool),
        key: &str,
        arguments: BTreeMap<String, Json>,
    ) {
        let binding =
            Binding { source: source.into(), destination: destination.into(), is_to_queue, key: key.into(), arguments };
        if !self.bindings.contains(&binding) {
            self.bindings.push(binding);
            self.revision += 1;
        }
    }

    /// A work queue, whose letters go to `dead`.
    pub fn declare_work(&mut self, name: &str, dead: &str) {
        let exchange = format!("{dead}.dlx");
        self.declare_queue(name, arguments([("x-dead-letter-exchange", json!(exchange))]));
        self.declare_queue(dead, BTreeMap::new());
        self.declare_exchange(&exchange, "fanout", BTreeMap::new());
        self.bind(&exchange, (dead, true), "", BTreeMap::new());
    }

    /// Every exchange here is of the kind `fanout`, `direct` or `headers`.
    fn route(&self, exchange: &str, message: &Message, queues: &mut Vec<String>) {
        let Some(Exchange { kind, arguments }) = self.exchanges.get(exchange) else {
            return queues.extend(
                Some(text(&message.routing_key)).filter(|it| exchange.is_empty() && self.queues.contains_key(it)),
            );
        };
        let has = |(name, wanted): (&String, &Json)| {
            message
                .header(name)
                .is_some_and(|found| wanted.is_null() || found.as_text().map(text).as_deref() == wanted.as_str())
        };
        let blind = if let Some(Value::Array(keys)) = message.header("BCC") { keys } else { Default::default() };
        let keys = Vec::from_iter(blind.iter().filter_map(Value::as_text).chain([&message.routing_key[..]]).map(text));
        let matches = |it: &&Binding| {
            it.source == exchange
                && match kind.as_str() {
                    "direct" => keys.contains(&it.key),
                    "headers" => it.arguments.iter().any(has),
                    _ => true,
                }
        };
        let bindings: Vec<_> = self.bindings.iter().filter(matches).collect();
        for Binding { destination, is_to_queue, .. } in &bindings {
            match is_to_queue {
                true if queues.contains(destination) => {}
                true => queues.push(destination.clone()),
                false if destination == exchange => {}
                false => self.route(destination, message, queues),
            }
        }
        if let Some(alternate) =
            arguments.get("alternate-exchange").and_then(Json::as_str).filter(|_| bindings.is_empty())
        {
            self.route(alternate, message, queues);
        }
    }

    /// `None` if it has no route, and else whether every queue took it. `sent_at` is for a desk's publish.
    pub fn publish(&mut self, message: &Message, sent_at: Option<i64>) -> Option<bool> {
        let mut queues = Vec::new();
        self.route(&text(&message.exchange), message, &mut queues);
        let mut is_taken = queues.first().map(|_| true)?;
        for name in queues {
            let queue = self.queues.get_mut(&name).unwrap();
            is_taken &= !queue.is_full;
            if !queue.is_full {
                queue.ready.push_back((message.clone(), false));
                let (send, routing_key) = (send_of(message).unwrap_or_default(), text(&message.routing_key));
                self.arrivals.extend(sent_at.filter(|_| message.header(MARK_HEADER).is_none()).map(|at| Arrival {
                    at,
                    queue: name,
                    name: name_of(message),
                    send,
                    routing_key,
                }));
            }
        }
        Some(is_taken)
    }

    /// A consumer of `queue` rejects it.
    pub fn reject(&mut self, queue: &str, message: Message, at: i64) {
        let mut properties = Vec::new();
        message.properties().write_with_headers(&mut properties, |out| {
            message.headers().copy_entries(out, |_| true);
            write_array_entry(out, "x-death", |out| {
                write_table_value(out, |out| {
                    write_entry(out, "queue", Value::text(queue));
                    write_entry(out, "reason", Value::text("rejected"));
                    write_entry(out, "count", Value::I64(1));
                    write_entry(out, "time", Value::Timestamp(at as u64 / 1000));
                    write_entry(out, "exchange", Value::Text(&message.exchange));
                    write_array_entry(out, "routing-keys", |out| Value::Text(&message.routing_key).write(out));
                })
            });
        });
        self.deaths.push(Death { at, name: name_of(&message), send: send_of(&message) });
        let exchange = self.queues[queue].arguments["x-dead-letter-exchange"].as_str().unwrap().to_owned().into();
        self.publish(&Message { exchange, properties: properties.into(), ..message }, None);
    }
}
