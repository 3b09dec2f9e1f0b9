//! Direct reply-to: an address that leads straight to a channel, with no queue.

use restante_amqp::Method;
use restante_store::Timestamp;

use super::{Channel, ChannelId, Sessions};
use crate::accounts::Caller;
use crate::broker::Broker;
use crate::config::Config;
use crate::error::{Error, refusal};
use crate::message::Message;
use crate::name::Name;
use crate::topology::Route;

pub const REPLY_TO: &[u8] = b"amq.rabbitmq.reply-to";

pub struct ReplyConsumer {
    tag: Name,
    pub address: Name,
}

impl Channel {
    pub(super) fn is_reply_consumer(&self, tag: &[u8]) -> bool {
        self.reply_consumer.as_ref().is_some_and(|consumer| *consumer.tag == *tag)
    }
}

impl Sessions {
    /// Delivers along those of `routes` that are reply addresses, and returns whether any took the message.
    /// A reply has nowhere to wait, so a requester that has stopped reading loses it.
    #[inline]
    pub fn send_replies(&mut self, routes: &[Route], message: &Message, config: &Config, now: Timestamp) -> bool {
        let mut any = false;
        for route in routes {
            if let &Route::Reply(id) = route {
                any |= self.send_reply(id, message, config, now);
            }
        }
        any
    }

    #[inline(never)]
    fn send_reply(&mut self, id: ChannelId, message: &Message, config: &Config, now: Timestamp) -> bool {
        let Some(connection) = self.channels.get(id).map(|channel| channel.connection) else { return false };
        let (has_room, channel) = (self.takes_replies(connection, config), &mut self.channels[id]);
        let Some(consumer) = channel.reply_consumer.as_ref().filter(|_| has_room) else { return false };
        let (consumer, tag) = (consumer.tag.clone(), channel.next_delivery_tag());
        channel.traffic.count_delivery(false, true, false);
        let (exchange, key) = message.route();
        self.send(id, Method::BasicDeliver { consumer: &consumer, tag, redelivered: false, exchange, key });
        self.send_content(id, message);
        self.recount(connection, now);
        true
    }
}

impl Broker {
    pub(super) fn start_reply_consumer(&mut self, id: ChannelId, tag: &Name, no_ack: bool) -> Result<(), Error> {
        let channel = &mut self.sessions.channels[id];
        if !no_ack {
            return Err(refusal!(PreconditionFailed, "reply consumer cannot acknowledge"));
        }
        if channel.reply_consumer.is_some() {
            return Err(refusal!(PreconditionFailed, "reply consumer already set"));
        }
        let address = self.tokens.name("amq.rabbitmq.reply-to.");
        self.topology.vhosts[channel.caller.vhost].reply_addresses.insert(address.clone(), id);
        self.topology.changes += 1;
        channel.reply_consumer = Some(ReplyConsumer { tag: tag.clone(), address });
        Ok(())
    }

    pub(super) fn end_reply_consumer(&mut self, id: ChannelId) {
        let channel = &mut self.sessions.channels[id];
        if let Some(consumer) = channel.reply_consumer.take() {
            self.topology.vhosts[channel.caller.vhost].reply_addresses.remove(&consumer.address);
            self.topology.changes += 1;
        }
    }

    /// Declaring an address is how a responder asks whether the requester is still there.
    pub(super) fn check_reply_address(&self, caller: &Caller, name: &[u8]) -> Result<(), Error> {
        if name == REPLY_TO || self.topology.vhosts[caller.vhost].reply_addresses.contains_key(name) {
            return Ok(());
        }
        Err(refusal!(NotFound, "no {}", caller.queue(name)))
    }
}
