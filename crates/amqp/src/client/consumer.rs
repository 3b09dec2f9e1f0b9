//! Taking deliveries in batches.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use super::state::{ChannelState, Output, wake};
use super::{Channel, Error, short};
use crate::{Message, Method, Table};

/// A batch ends with the delivery that takes it past this size.
const BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub tag: u64,
    pub redelivered: bool,
    pub message: Message,
}

impl Delivery {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let Message { exchange, routing_key, properties, body } = &self.message;
        size_of::<Self>() + exchange.len() + routing_key.len() + properties.len() + body.len()
    }
}

/// What has come for one consumer.
#[derive(Default)]
pub struct Inbox {
    tag: String,
    deliveries: VecDeque<Delivery>,
    bytes: usize,
    pub is_cancelled: bool,
    pub waker: Option<Waker>,
}

impl Inbox {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, delivery: Delivery) {
        self.bytes += delivery.bytes();
        self.deliveries.push_back(delivery);
        wake(&mut self.waker);
    }

    fn take(&mut self, max: usize) -> Vec<Delivery> {
        let (mut batch, before) = (Vec::with_capacity(max.min(self.deliveries.len())), self.bytes);
        while let Some(delivery) =
            self.deliveries.pop_front_if(|_| batch.len() < max && before - self.bytes < BATCH_BYTES)
        {
            self.bytes -= delivery.bytes();
            batch.push(delivery);
        }
        batch
    }
}

impl ChannelState {
    pub fn inbox(&mut self, tag: &[u8]) -> Option<&mut Inbox> {
        self.inboxes.iter_mut().find(|inbox| inbox.tag.as_bytes() == tag)
    }
}

impl Output {
    /// For a delivery whose consumer is gone.
    pub fn give_back(&mut self, channel: u16, delivery: &Delivery) {
        self.send(channel, Method::BasicNack { tag: delivery.tag, multiple: false, requeue: true });
    }
}

/// Dropping it cancels it, and gives back what it has not taken.
pub struct Consumer {
    channel: Channel,
    tag: String,
}

impl Channel {
    /// Its deliveries must be acknowledged.
    pub async fn consume(&self, queue: &str) -> Result<Consumer, Error> {
        let queue = short(queue)?;
        let consumer = {
            let mut state = self.lock();
            let (channel, _) = state.channel(self.id())?;
            channel.consumers_made += 1;
            let tag = format!("restante-{}", channel.consumers_made);
            channel.inboxes.push(Inbox { tag: tag.clone(), ..Inbox::default() });
            Consumer { channel: self.clone(), tag }
        };
        self.call(Method::BasicConsume {
            queue,
            consumer: consumer.tag.as_bytes(),
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: Table::default(),
        })
        .await?;
        Ok(consumer)
    }
}

impl Consumer {
    pub fn channel(&self) -> &Channel {
        &self.channel
    }

    /// Waits for one delivery, and takes up to `max` of those that have come. Dropping the future loses nothing.
    pub async fn next_batch(&mut self, max: usize) -> Result<Vec<Delivery>, Error> {
        poll_fn(|context| self.poll_batch(context, 1, max.max(1))).await
    }

    /// Like [`Self::next_batch`], but waits until `count` have come, which may be never.
    pub async fn full_batch(&mut self, count: usize) -> Result<Vec<Delivery>, Error> {
        poll_fn(|context| self.poll_batch(context, count, count.max(1))).await
    }

    /// Fails once the broker has closed its channel or cancelled it, even if deliveries are left to take.
    pub fn check(&self) -> Result<(), Error> {
        let mut state = self.channel.lock();
        let inbox = state.channel(self.channel.id())?.0.inbox(self.tag.as_bytes());
        if inbox.is_some_and(|inbox| inbox.is_cancelled) { Err(cancelled()) } else { Ok(()) }
    }

    /// Ends the deliveries, and takes all that have come.
    pub async fn cancel(self) -> Result<Vec<Delivery>, Error> {
        self.channel.call(Method::BasicCancel { consumer: self.tag.as_bytes(), no_wait: false }).await?;
        let mut state = self.channel.lock();
        wake(&mut state.reader);
        let (channel, _) = state.channel(self.channel.id())?;
        Ok(channel.inboxes.extract_if(.., |inbox| inbox.tag == self.tag).flat_map(|inbox| inbox.deliveries).collect())
    }

    fn poll_batch(&self, context: &Context, least: usize, max: usize) -> Poll<Result<Vec<Delivery>, Error>> {
        let mut state = self.channel.lock();
        let (channel, _) = state.channel(self.channel.id())?;
        let inbox = channel.inbox(self.tag.as_bytes()).expect("an open channel keeps its consumers' inboxes");
        let batch = if inbox.deliveries.len() >= least { inbox.take(max) } else { Vec::new() };
        if !batch.is_empty() {
            wake(&mut state.reader);
            return Poll::Ready(Ok(batch));
        }
        if inbox.is_cancelled {
            return Poll::Ready(Err(cancelled()));
        }
        inbox.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

/// The broker gives no reason.
fn cancelled() -> Error {
    let causes = "a delivery passes the consumer timeout (from RabbitMQ 4.3), the queue is deleted or its node is lost";
    Error::Lost(format!("the broker cancelled the consumer, as it does when {causes}"))
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (mut state, id) = (self.channel.lock(), self.channel.id());
        let Ok((channel, output)) = state.channel(id) else { return };
        for inbox in channel.inboxes.extract_if(.., |inbox| inbox.tag == self.tag) {
            output.send(id, Method::BasicCancel { consumer: self.tag.as_bytes(), no_wait: true });
            inbox.deliveries.iter().for_each(|delivery| output.give_back(id, delivery));
        }
        wake(&mut state.reader);
    }
}
