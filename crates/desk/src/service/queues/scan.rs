//! Going through a queue by taking its messages, and giving them back as they were.
//!
//! RabbitMQ's quorum queues restore the order only of what one consumer holds when its channel closes. They shuffle
//! what was taken by `basic.get`, and what is given back by `basic.nack`.

use std::time::Duration;

use restante_amqp::client::Delivery;
use tokio::time::{Instant, sleep, timeout};

use super::Opened;
use super::rescue::Rescue;
use crate::Error;

const BATCH: usize = 500;
/// The most messages that stay unacknowledged. A quorum queue on RabbitMQ needs a prefetch, which has 16 bits.
const HELD: u32 = 500_000;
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
    /// Those that could not be put back.
    pub kept_in_ledger: u64,
    /// Nothing was left to look at, of what the queue held when it was opened.
    pub is_complete: bool,
    /// What it has cost, if it was forced.
    pub warnings: Vec<String>,
}

struct Scan<'a, J> {
    queue: &'a Opened,
    judge: J,
    rescue: Rescue<'a>,
    /// How many messages to take.
    wanted: u32,
    /// The most that may stay unacknowledged.
    most_held: u32,
    seen: u32,
    removed: u32,
    /// The tags of removed messages whose acknowledgement waits for the end, since it would bring one too many.
    to_acknowledge: Vec<u64>,
    is_stopped: bool,
}

impl Opened {
    /// Shows `judge` the first `most` messages, or else all that were there when the queue was opened.
    pub(super) async fn scan(
        &self,
        most: Option<u16>,
        is_forced: bool,
        judge: impl FnMut(&Delivery) -> Verdict,
    ) -> Result<Scanned, Error> {
        let wanted = self.counts.messages.min(most.map_or(u32::MAX, u32::from));
        if wanted == 0 {
            return Ok(Scanned { is_complete: true, ..Scanned::default() });
        }
        self.permit_scan(wanted, is_forced).await?;
        let prefetch = u16::try_from(wanted).ok().or(self.needs_prefetch().then_some(u16::MAX));
        let mut scan = Scan {
            queue: self,
            judge,
            rescue: Rescue::new(self, most.is_none()),
            wanted,
            most_held: prefetch.map_or(HELD, u32::from),
            seen: 0,
            removed: 0,
            to_acknowledge: Vec::new(),
            is_stopped: false,
        };
        // The broker deletes an auto-delete queue when its last consumer leaves.
        let is_complete = if self.is_auto_delete { scan.get().await? } else { scan.consume(prefetch).await? };
        let (copied, kept_in_ledger) = scan.rescue.finish(&mut scan.to_acknowledge).await;
        if self.needs_prefetch() {
            self.channel.ack_together(&scan.to_acknowledge).await?;
        } else {
            scan.to_acknowledge.iter().for_each(|&tag| self.channel.ack(tag, false));
        }
        self.channel.close().await?;
        self.wait_for_return(self.counts.messages.saturating_sub(scan.removed + kept_in_ledger as u32)).await;
        Ok(Scanned { copied, kept_in_ledger, is_complete, warnings: self.costs() })
    }

    /// RabbitMQ requeues a quorum queue's deliveries that are on their way to a cancelled consumer, unseen, and that
    /// counts toward the delivery limit. So it must be allowed to send only as many as the scan will receive.
    fn needs_prefetch(&self) -> bool {
        self.is_quorum && !self.connection().is_built_in()
    }

    /// So that whoever looks next finds the queue whole. With a consumer or a TTL it may never be.
    async fn wait_for_return(&self, expected: u32) {
        let Ok(channel) = self.connection().channel().await else { return };
        let deadline = Instant::now() + RETURN_TIME + RETURN_TIME_EACH * expected.min(HELD);
        while Instant::now() < deadline
            && self.counts.consumers == 0
            && channel.inspect_queue(&self.name).await.is_ok_and(|counts| counts.messages < expected)
        {
            sleep(RETURN_POLL).await;
        }
    }
}

impl<J: FnMut(&Delivery) -> Verdict> Scan<'_, J> {
    /// Returns whether it came to the end.
    async fn consume(&mut self, prefetch: Option<u16>) -> Result<bool, Error> {
        let Opened { channel, name, counts, .. } = self.queue;
        channel.prefetch(prefetch.unwrap_or(0)).await?;
        let (mut consumer, mut last_heard) = (channel.consume(name).await?, Instant::now());
        let mut is_empty = false;
        while self.wants_more() && last_heard.elapsed() < STALL {
            if let Ok(batch) = timeout(LULL, consumer.next_batch(BATCH)).await {
                self.receive(batch?).await;
                (is_empty, last_heard) = (false, Instant::now());
                tokio::task::yield_now().await;
                continue;
            }
            // A queue counts a message as gone before it has arrived here, so only a consumer explains an empty one.
            is_empty = channel.inspect_queue(name).await?.messages == 0;
            if is_empty && counts.consumers > 0 {
                break;
            }
        }
        let late = consumer.cancel().await?;
        let is_complete = self.seen == self.wanted || (is_empty && late.is_empty());
        self.rescue.consider(late).await;
        Ok(is_complete)
    }

    /// Like [`Self::consume`], at a round trip for each message.
    async fn get(&mut self) -> Result<bool, Error> {
        while self.wants_more() {
            let Some(delivery) = self.queue.channel.get(&self.queue.name).await? else { return Ok(true) };
            self.receive(vec![delivery]).await;
        }
        Ok(self.seen == self.wanted)
    }

    fn wants_more(&self) -> bool {
        let may_stop = self.is_stopped && !self.queue.needs_prefetch();
        self.seen < self.wanted && self.seen - self.removed < self.most_held && !may_stop
    }

    async fn receive(&mut self, batch: Vec<Delivery>) {
        let mut staying = Vec::new();
        for delivery in batch {
            let is_wanted = self.seen < self.wanted;
            self.seen += u32::from(is_wanted);
            let verdict = if is_wanted && !self.is_stopped { (self.judge)(&delivery) } else { Verdict::Stop };
            self.is_stopped = verdict == Verdict::Stop;
            if verdict != Verdict::Remove {
                staying.push(delivery);
                continue;
            }
            if !self.queue.needs_prefetch() || self.most_held + self.removed < self.wanted {
                self.queue.channel.ack(delivery.tag, false);
            } else {
                self.to_acknowledge.push(delivery.tag);
            }
            self.removed += 1;
        }
        self.rescue.consider(staying).await;
    }
}
