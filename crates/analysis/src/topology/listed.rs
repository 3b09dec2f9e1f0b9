//! A topology as the management API lists it, and as a definitions file holds it.

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default)]
pub struct ListedTopology {
    pub queues: Vec<ListedQueue>,
    pub exchanges: Vec<ListedExchange>,
    pub bindings: Vec<ListedBinding>,
    pub policies: Vec<ListedPolicy>,
    pub operator_policies: Vec<ListedPolicy>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "a queue")]
pub struct ListedQueue {
    pub name: String,
    pub vhost: Option<String>,
    #[serde(default = "yes")]
    pub durable: bool,
    #[serde(default)]
    pub auto_delete: bool,
    #[serde(default)]
    pub exclusive: bool,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(default)]
    pub arguments: Arguments,
    /// The policy that the broker last reported. It lags, so it only settles what the rules leave open.
    #[serde(default, deserialize_with = "if_readable")]
    pub policy: Option<String>,
    #[serde(default, deserialize_with = "if_readable")]
    pub consumers: Option<u64>,
    #[serde(default, deserialize_with = "if_readable")]
    pub dead_letter_stats: Option<DeathCounts>,
    #[serde(default, deserialize_with = "if_readable")]
    pub message_stats: Option<Traffic>,
}

/// The built-in broker's counters for one queue, since its start.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeathCounts {
    pub rejected: u64,
    pub expired: u64,

    /// Died while the queue had no dead-letter exchange.
    pub dropped: u64,
    pub unrouted: u64,
    pub last_unrouted_cause: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Traffic {
    pub publish: u64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "an exchange")]
pub struct ListedExchange {
    pub name: String,
    pub vhost: Option<String>,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(default)]
    pub arguments: Arguments,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(expecting = "a binding")]
pub struct ListedBinding {
    pub vhost: Option<String>,
    pub source: String,
    pub destination: String,
    pub destination_type: DestinationType,
    #[serde(default, deserialize_with = "text_or_null")]
    pub routing_key: String,
    #[serde(default)]
    pub arguments: Arguments,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    Queue,
    Exchange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(expecting = "a policy")]
pub struct ListedPolicy {
    #[serde(skip_serializing)]
    pub name: String,
    #[serde(skip_serializing)]
    pub vhost: Option<String>,
    pub pattern: String,
    #[serde(rename = "apply-to", default = "all")]
    pub apply_to: String,
    #[serde(default, deserialize_with = "whole_part")]
    pub priority: i64,
    pub definition: Arguments,
}

fn yes() -> bool {
    true
}

fn all() -> String {
    "all".into()
}

/// RabbitMQ imports a binding whose key is null, and lists it so.
fn text_or_null<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

/// RabbitMQ takes any number as a priority.
fn whole_part<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    let number = serde_json::Number::deserialize(input)?;
    Ok(number.as_i64().or_else(|| number.as_f64().map(|number| number.floor() as i64)).unwrap_or_default())
}

/// RabbitMQ writes a figure that it does not have as `""`, `{}` or `[]`.
fn if_readable<'de, D: Deserializer<'de>, T: de::DeserializeOwned>(input: D) -> Result<Option<T>, D::Error> {
    Ok(T::deserialize(Value::deserialize(input)?).ok())
}

/// The arguments of a queue, an exchange or a binding, or the definition of a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Arguments(pub Map<String, Value>);

impl Arguments {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    pub fn integer(&self, name: &str) -> Option<i64> {
        let value = self.0.get(name)?;
        value.as_i64().or_else(|| value.as_f64().map(|number| number as i64))
    }
}

/// Erlang does not tell an empty table from an empty list, so RabbitMQ 3 may write `[]`.
impl<'de> Deserialize<'de> for Arguments {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Table;

        impl<'de> Visitor<'de> for Table {
            type Value = Arguments;

            fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
                formatter.write_str("an object of names and values")
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Arguments, A::Error> {
                Map::deserialize(de::value::MapAccessDeserializer::new(entries)).map(Arguments)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Arguments, A::Error> {
                match items.next_element::<de::IgnoredAny>()? {
                    None => Ok(Arguments::default()),
                    Some(_) => Err(de::Error::invalid_type(de::Unexpected::Seq, &self)),
                }
            }

            fn visit_unit<E>(self) -> Result<Arguments, E> {
                Ok(Arguments::default())
            }
        }

        input.deserialize_any(Table)
    }
}
