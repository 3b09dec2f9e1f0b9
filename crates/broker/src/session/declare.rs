//! The methods of the exchange and queue classes.

use restante_amqp::Method;

use super::ChannelId;
use super::reply_to::REPLY_TO;
use crate::broker::Broker;
use crate::error::{Error, refusal};
use crate::name::Name;
use crate::queue::QueueSpec;
use crate::topology::{BindingSpec, ExchangeSpec};

/// The protocol counts messages in 32 bits.
fn count(messages: u64) -> u32 {
    messages.try_into().unwrap_or(u32::MAX)
}

impl Broker {
    pub(super) fn handle_topology_method(&mut self, id: ChannelId, method: Method) -> Result<(), Error> {
        let caller = self.sessions.channels[id].caller.clone();
        let clean = Name::without_line_breaks;
        let declared;
        let mut cancelled = Vec::new();
        let (no_wait, answer) = match method {
            Method::ExchangeDeclare { exchange, passive: true, no_wait, .. } => {
                self.check_exchange_exists(&caller, &clean(exchange))?;
                (no_wait, Method::ExchangeDeclareOk)
            }
            Method::ExchangeDeclare { exchange, kind, durable, auto_delete, internal, no_wait, arguments, .. } => {
                let spec = ExchangeSpec { name: &clean(exchange), kind, durable, auto_delete, internal, arguments };
                self.declare_exchange(&caller, &spec)?;
                (no_wait, Method::ExchangeDeclareOk)
            }
            Method::ExchangeDelete { exchange, if_unused, no_wait } => {
                self.delete_exchange(&caller, &clean(exchange), if_unused)?;
                (no_wait, Method::ExchangeDeleteOk)
            }
            Method::ExchangeBind { destination, source, key, no_wait, arguments }
            | Method::ExchangeUnbind { destination, source, key, no_wait, arguments } => {
                let (source, destination) = (&clean(source), &clean(destination));
                let spec = BindingSpec { source, destination, to_queue: false, key, arguments };
                match method {
                    Method::ExchangeBind { .. } => {
                        (no_wait, self.bind(&caller, &spec).map(|()| Method::ExchangeBindOk)?)
                    }
                    _ => (no_wait, self.unbind(&caller, &spec).map(|_| Method::ExchangeUnbindOk)?),
                }
            }
            Method::QueueBind { queue, exchange, key, arguments, .. }
            | Method::QueueUnbind { queue, exchange, key, arguments } => {
                let (source, destination) = (&clean(exchange), &clean(&self.queue_name(id, queue)?));
                let key = if queue.is_empty() && key.is_empty() { destination } else { key };
                let spec = BindingSpec { source, destination, to_queue: true, key, arguments };
                match method {
                    Method::QueueBind { no_wait, .. } => {
                        (no_wait, self.bind(&caller, &spec).map(|()| Method::QueueBindOk)?)
                    }
                    _ => (false, self.unbind(&caller, &spec).map(|_| Method::QueueUnbindOk)?),
                }
            }
            Method::QueueDeclare { queue, no_wait, .. } if queue.starts_with(REPLY_TO) => {
                self.check_reply_address(&caller, queue)?;
                (no_wait, Method::QueueDeclareOk { queue, messages: 0, consumers: 1 })
            }
            Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments } => {
                let name = &clean(queue);
                let queue = match passive {
                    true => self.topology.find_queue(&caller, name)?,
                    false => {
                        self.declare_queue(&caller, &QueueSpec { name, durable, exclusive, auto_delete, arguments })?.0
                    }
                };
                self.catch_up(queue);
                let queue = &self.topology.queues[queue];
                declared = queue.name.clone();
                self.sessions.channels[id].last_queue = Some(declared.clone());
                let (messages, consumers) =
                    (count(queue.lanes.ready_counts(&self.store).0), queue.consumers.all.len() as u32);
                (no_wait, Method::QueueDeclareOk { queue: &declared, messages, consumers })
            }
            Method::QueuePurge { queue, no_wait } => {
                let purged = self.purge_queue(&caller, &self.queue_name(id, queue)?)?;
                (no_wait, Method::QueuePurgeOk { messages: count(purged) })
            }
            Method::QueueDelete { queue, if_unused, if_empty, no_wait } => {
                let found = self.check_deletion(&caller, &clean(&self.queue_name(id, queue)?), if_unused, if_empty)?;
                if let Some((queue, _)) = found {
                    let consumers = self.topology.queues[queue].consumers.all.iter();
                    cancelled.extend(consumers.filter_map(|&consumer| self.sessions.forget_consumer(consumer)));
                    self.remove_queue(queue);
                }
                (no_wait, Method::QueueDeleteOk { messages: count(found.map_or(0, |(_, messages)| messages)) })
            }
            _ => return Err(refusal!(CommandInvalid, "a client does not send {} on a channel", method.name())),
        };
        self.owe_sync(self.sessions.channels[id].connection, self.catalog.position);
        self.reply_unless(no_wait, id, answer);
        // After the answer, as on RabbitMQ. A client that waits for it may take a cancel for a failure.
        cancelled.into_iter().for_each(|consumer| self.sessions.notify_cancelled(consumer));
        Ok(())
    }

    /// An empty name stands for the queue that the channel last declared.
    pub(super) fn queue_name(&self, id: ChannelId, name: &[u8]) -> Result<Name, Error> {
        if !name.is_empty() {
            return Ok(name.into());
        }
        self.sessions.channels[id].last_queue.clone().ok_or_else(|| refusal!(NotFound, "no previously declared queue"))
    }
}
