//! The desk's AMQP client: against the built-in broker, and against a script for what no broker does on demand.

mod built_in;
mod scripted;

use bytes::Bytes;
use restante_amqp::client::Options;
use restante_amqp::{Message, Properties, TableBuf};

fn guest() -> Options {
    Options {
        user: "guest".into(),
        password: "guest".into(),
        vhost: "/".into(),
        name: "test".into(),
        ..Options::default()
    }
}

fn message(key: &str, headers: &TableBuf, body: impl Into<Bytes>) -> Message {
    let mut properties = Vec::new();
    Properties { headers: Some(headers.as_table()), ..Properties::default() }.write(&mut properties);
    Message {
        exchange: Bytes::new(),
        routing_key: key.to_owned().into(),
        properties: properties.into(),
        body: body.into(),
    }
}

fn plain(key: &str, body: impl Into<Bytes>) -> Message {
    message(key, &TableBuf::new(), body)
}
