//! Going through a queue by taking its messages, and giving them back as they were.
//!
//! RabbitMQ's quorum queues restore the order only of what one consumer holds when its channel closes. They shuffle
//! what was taken by `basic.get`, and what is given back by `basic.nack`.

use std::time::Duration;

use restante_amqp::client::{Consumer, Delivery};
use tokio::time::{Instant, sleep, timeout};

use super::Opened;
use super::rescue::Rescue;
use crate::Error;

const BATCH: usize = 500;
/// The most messages that stay unacknowledged. A quorum queue on RabbitMQ needs a prefetch, which has 16 bits.
const HELD: usize = 500_000;
const HELD_BY_PREFETCH: u16 = u16::MAX;
/// After this long without a delivery, the queue is asked whether any are left.
const LULL: Duration = Duration::from_millis(500);
/// With messages left and none delivered for this long, they are another consumer's.
const STALL: Duration = Duration::from_secs(5);
/// RabbitMQ requeues a while after the channel has closed, and takes longer for more messages.
const RETURN_TIME: Duration = Duration::from_secs(5);
const RETURN_TIME_EACH: Duration = Duration::from_micros(500);
const RETURN_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    Remove,
    /// Keep it, and look no further.
    Stop,
}

#[derive(Default)]
pub struct Scanned {
    /// Those that went to the back of the queue as copies.
    pub copied: u64,
    /// Nothing was left to look at, of what the queue held when it was opened.
    pub is_complete: bool,
}

struct Scan<'a> {
    queue: &'a Opened,
    rescue: Rescue<'a>,
    seen: u32,
    removed: u32,
    /// Taken and not removed.
    held: usize,
}

impl Opened {
    /// Shows `judge` the first `most` messages, or else all that were there when the queue was opened.
    pub(super) async fn scan(
        &self,
        most: Option<u16>,
        judge: impl FnMut(&Delivery) -> Verdict,
    ) -> Result<Scanned, Error> {
        if self.counts.messages == 0 {
            return Ok(Scanned { copied: 0, is_complete: true });
        }
        if self.is_auto_delete {
            let why = "it is an auto-delete queue, which the broker would delete, with its messages, after the look";
            return Err(Error::Conflict(format!("queue '{}' was left alone: {why}", self.name)));
        }
        let prefetch = most.or((self.is_quorum && !self.connection().is_built_in()).then_some(HELD_BY_PREFETCH));
        self.channel.prefetch(prefetch.unwrap_or(0)).await?;
        let mut consumer = self.channel.consume(&self.name).await?;
        let mut scan = Scan { queue: self, rescue: Rescue::new(self, most.is_none()), seen: 0, removed: 0, held: 0 };
        let is_complete = scan.run(&mut consumer, prefetch.map_or(HELD, usize::from), judge).await?;
        let late = consumer.cancel().await?;
        let is_complete = is_complete && (late.is_empty() || scan.seen == self.counts.messages);
        late.into_iter().for_each(|late| scan.keep(late));

        let copied = scan.rescue.finish().await;
        self.channel.close().await?;
        self.wait_for_return(self.counts.messages.saturating_sub(scan.removed)).await;
        Ok(Scanned { copied: copied?, is_complete })
    }

    /// So that whoever looks next finds the queue whole. With a consumer or a TTL it may never be.
    async fn wait_for_return(&self, expected: u32) {
        let Ok(channel) = self.connection().channel().await else { return };
        let deadline = Instant::now() + RETURN_TIME + RETURN_TIME_EACH * expected.min(HELD as u32);
        while Instant::now() < deadline
            && self.counts.consumers == 0
            && channel.inspect_queue(&self.name).await.is_ok_and(|counts| counts.messages < expected)
        {
            sleep(RETURN_POLL).await;
        }
    }
}

impl Scan<'_> {
    /// Returns whether it came to the end.
    async fn run(
        &mut self,
        consumer: &mut Consumer,
        most_held: usize,
        mut judge: impl FnMut(&Delivery) -> Verdict,
    ) -> Result<bool, Error> {
        let (Opened { channel, name, counts, .. }, mut last_heard) = (self.queue, Instant::now());
        let mut is_stopped = false;
        while self.seen < counts.messages {
            if is_stopped || self.held >= most_held || self.rescue.is_full() || last_heard.elapsed() > STALL {
                return Ok(false);
            }
            let Ok(batch) = timeout(LULL, consumer.next_batch(BATCH)).await else {
                // A queue counts a message as gone before it has arrived here.
                let is_empty = channel.inspect_queue(name).await?.messages == 0;
                if is_empty && (counts.consumers > 0 || last_heard.elapsed() > STALL) {
                    break;
                }
                continue;
            };
            for delivery in batch? {
                let verdict = if is_stopped || self.seen == counts.messages {
                    Verdict::Stop
                } else {
                    self.seen += 1;
                    judge(&delivery)
                };
                is_stopped = verdict == Verdict::Stop;
                if verdict == Verdict::Remove {
                    channel.ack(delivery.tag, false);
                    self.removed += 1;
                } else {
                    self.keep(delivery);
                }
            }
            last_heard = Instant::now();
            tokio::task::yield_now().await;
        }
        Ok(true)
    }

    fn keep(&mut self, delivery: Delivery) {
        self.held += 1;
        self.rescue.consider(delivery);
    }
}
