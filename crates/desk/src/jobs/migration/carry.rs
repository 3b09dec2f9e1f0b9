//! A message of the built-in broker's API, as it is published to RabbitMQ.

use restante_amqp::client::ID_HEADER;
use restante_amqp::{Message, Properties, Value};
use restante_analysis::own::EXPIRATION_HEADER;

use crate::link::republish;

#[derive(Clone, Copy)]
pub enum Ttl {
    /// With so many milliseconds left, if it has one.
    Running(Option<u64>),
    /// It starts when the message is due.
    NotBegun,
}

/// What changes on the way.
pub struct Terms<'a> {
    pub exchange: &'a str,
    /// The message's id here.
    pub id: &'a str,
    pub ttl: Ttl,
    /// Whose `user_id` the target takes. `None` is anyone's.
    pub user: Option<&'a str>,
    pub headers: &'a [(&'a str, &'a str)],
}

impl Ttl {
    fn left(self) -> Option<u64> {
        if let Self::Running(left) = self { left } else { None }
    }
}

pub fn carry(message: &Message, terms: Terms) -> Message {
    let mut properties = Properties::trusted(&message.properties);
    let (old, left) = (properties.headers.unwrap_or_default(), terms.ttl.left().map(|millis| millis.to_string()));
    properties.expiration = left.as_deref().map(str::as_bytes).or(properties.expiration);
    let put_off = properties.expiration.take_if(|_| matches!(terms.ttl, Ttl::NotBegun));
    // A transient message's id can come again after a restart, and a consumer must not take it for a repeat.
    let id = format!("moved-{}-{:08x}", terms.id, crc32fast::hash(&message.body));
    // The id of a retry stays, for by it the message's next death finds its letter.
    let has_id = old.get(ID_HEADER).is_some();
    let mut added = Vec::from_iter(terms.headers.iter().map(|&(name, value)| (name, Some(Value::text(value)))));
    added.extend([(EXPIRATION_HEADER, put_off.map(Value::Text)), (ID_HEADER, (!has_id).then(|| Value::text(&id)))]);
    let may_keep_user = |user: &[u8]| terms.user.is_none_or(|own| own.as_bytes() == user);
    let properties = republish::properties(properties, may_keep_user, |name| name != "x-delivery-count", &added);
    Message { exchange: terms.exchange.to_owned().into(), properties, ..message.clone() }
}
