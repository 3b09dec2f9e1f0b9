//! Topologies for tests, written as an application would declare them.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ListedTopology, Topology};

#[derive(Clone, Default)]
pub struct Builder(pub ListedTopology);

fn listed<T: DeserializeOwned>(object: Value) -> T {
    serde_json::from_value(object).unwrap()
}

impl Builder {
    pub fn queue(mut self, name: &str, arguments: Value) -> Self {
        self.0.queues.retain(|queue| queue.name != name);
        self.0.queues.push(listed(json!({"name": name, "arguments": arguments, "consumers": 0})));
        self
    }

    pub fn consumed(mut self, name: &str) -> Self {
        self.0.queues.iter_mut().find(|queue| queue.name == name).unwrap().consumers = Some(1);
        self
    }

    pub fn exchange(self, name: &str, kind: &str) -> Self {
        self.exchange_with(name, kind, json!({}))
    }

    pub fn exchange_with(mut self, name: &str, kind: &str, arguments: Value) -> Self {
        self.0.exchanges.retain(|exchange| exchange.name != name);
        self.0.exchanges.push(listed(json!({"name": name, "type": kind, "arguments": arguments})));
        self
    }

    pub fn bind(self, source: &str, key: &str, queue: &str) -> Self {
        self.binding(source, key, ("queue", queue), json!({}))
    }

    pub fn chain(self, source: &str, key: &str, exchange: &str) -> Self {
        self.binding(source, key, ("exchange", exchange), json!({}))
    }

    pub fn binding(mut self, source: &str, key: &str, (kind, name): (&str, &str), arguments: Value) -> Self {
        self.0.bindings.push(listed(json!({
            "source": source, "routing_key": key, "destination": name, "destination_type": kind, "arguments": arguments,
        })));
        self
    }

    pub fn policy(mut self, name: &str, pattern: &str, priority: i64, definition: Value) -> Self {
        let policy = json!({"name": name, "pattern": pattern, "priority": priority, "definition": definition});
        self.0.policies.push(listed(policy));
        self
    }

    pub fn operator_policy(mut self, pattern: &str, definition: Value) -> Self {
        let policy = json!({"name": "operator", "pattern": pattern, "apply-to": "queues", "definition": definition});
        self.0.operator_policies.push(listed(policy));
        self
    }

    /// What Celery declares for its delays on quorum queues, around a queue `celery`.
    pub fn celery_ladder(mut self) -> Self {
        let level = |number: i32| match number {
            -1 => "celery_delayed_delivery".into(),
            _ => format!("celery_delayed_{number}"),
        };
        for number in 0..28 {
            let (name, next, skipped) = (level(number), level(number - 1), "*.".repeat(27 - number as usize));
            let arguments = json!({
                "x-queue-type": "quorum", "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once",
                "x-message-ttl": 1000_i64 << number, "x-dead-letter-exchange": next,
            });
            self = self.exchange(&name, "topic").queue(&name, arguments);
            self = self.bind(&name, &format!("{skipped}1.#"), &name).chain(&name, &format!("{skipped}0.#"), &next);
        }
        let queue = self.exchange(&level(-1), "topic").queue("celery", json!({"x-queue-type": "quorum"}));
        queue.exchange("celery", "topic").bind("celery", "celery", "celery").bind(&level(-1), "#.celery", "celery")
    }

    pub fn build(&self) -> Topology {
        Topology::new("/".into(), self.0.clone())
    }
}

/// The arguments of a queue that dead-letters to an exchange, with a key unless it is `None`.
pub fn dying_to(exchange: &str, key: Option<&str>) -> Value {
    let mut arguments = json!({"x-dead-letter-exchange": exchange});
    if let Some(key) = key {
        arguments["x-dead-letter-routing-key"] = key.into();
    }
    arguments
}

pub fn with(mut arguments: Value, name: &str, value: impl Into<Value>) -> Value {
    arguments[name] = value.into();
    arguments
}
