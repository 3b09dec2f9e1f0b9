//! The model broker, as one desk reaches it.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use restante_amqp::client::Io;
use restante_desk::link::Link;
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::connection;
use crate::faults::Life;

#[async_trait]
impl Link for Life {
    async fn dial(&self) -> io::Result<Box<dyn Io>> {
        let (near, far) = tokio::io::duplex(1 << 20);
        tokio::spawn(connection::serve(far, self.clone()));
        Ok(Box::new(near))
    }

    async fn http(&self, request: http::Request<Bytes>) -> io::Result<http::Response<Bytes>> {
        tokio::time::sleep(self.world.latency()).await;
        let path: Vec<_> = request.uri().path().split('/').skip(2).collect();
        let found = list(&self.world.broker.lock().unwrap(), &path);
        let response = http::Response::builder().status(if found.is_some() { 200 } else { 404 });
        Ok(response.body(found.unwrap_or_default().to_string().into()).unwrap())
    }

    fn revision(&self) -> Option<u64> {
        Some(self.world.broker.lock().unwrap().revision)
    }

    fn describe(&self) -> String {
        "the model broker".into()
    }
}

fn list(broker: &Broker, path: &[&str]) -> Option<Value> {
    Some(match *path {
        ["vhosts"] => json!([{"name": "/"}]),
        ["policies" | "operator-policies", _] => json!([]),
        ["queues", _] => {
            broker.queues.iter().map(|(name, it)| json!({"name": name, "arguments": it.arguments})).collect()
        }
        ["queues", _, name] => {
            let consumers = vec![json!({"consumer_tag": "restante-1"}); broker.queues.get(name)?.consumers as usize];
            json!({"auto_delete": false, "consumer_details": consumers})
        }
        ["exchanges", _] => broker
            .exchanges
            .iter()
            .map(|(name, it)| json!({"name": name, "type": it.kind, "arguments": it.arguments}))
            .collect(),
        ["exchanges", _, name] => broker.exchanges.get(name).map(|it| json!({"name": name, "type": it.kind}))?,
        ["bindings", _] | ["exchanges", _, _, "bindings", "source"] => {
            let listed =
                broker.bindings.iter().filter(|it| path.get(2).is_none_or(|name| it.source == *name)).map(|it| {
                    let kind = if it.is_to_queue { "queue" } else { "exchange" };
                    json!({"source": it.source, "destination": it.destination, "destination_type": kind,
                    "routing_key": it.key, "arguments": it.arguments})
                });
            listed.collect()
        }
        _ => return None,
    })
}
