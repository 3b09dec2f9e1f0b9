//! A message's exact bytes, as the built-in broker's API gives them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use restante_amqp::Message;
use serde::{Deserialize, Deserializer, de};

#[derive(Deserialize)]
#[serde(remote = "Message")]
pub struct Content {
    #[serde(rename = "exchange_base64", deserialize_with = "decoded")]
    exchange: Bytes,
    #[serde(rename = "routing_key_base64", deserialize_with = "decoded")]
    routing_key: Bytes,
    #[serde(rename = "properties_base64", deserialize_with = "decoded")]
    properties: Bytes,
    #[serde(rename = "body_base64", deserialize_with = "decoded")]
    body: Bytes,
}

fn decoded<'de, D: Deserializer<'de>>(text: D) -> Result<Bytes, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(text)?).map(Bytes::from).map_err(de::Error::custom)
}
