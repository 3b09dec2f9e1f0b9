//! Emptying a queue into the ledger: store, and then acknowledge.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use restante_amqp::ReplyCode;
use restante_amqp::client::{Channel, Connection, Consumer, Delivery, Error};

use super::Progress;
use crate::pause::Pause;
use crate::tasks::Running;
use crate::{Concern, Desk};

/// The next batch arrives while one is stored.
pub const PREFETCH: u16 = 500;
const ROOM_CHECK: Duration = Duration::from_secs(1);
/// The ledger is measured again once a queue has brought this part of its room. Letters take more there than here.
const ROOM_SHARE: u64 = 32;
/// A consumer that lasted this long was no failure to start.
const STEADY: Duration = Duration::from_secs(5);

/// A queue, and how its messages are stored.
pub trait Source: Send + Sync + 'static {
    /// A crash between a commit and its acknowledgement repeats this many at most.
    const BATCH: usize = 250;

    type Read: Send;

    fn vhost(&self) -> &str;
    fn queue(&self) -> &str;
    /// Declares what is the desk's own.
    fn prepare(&self, connection: &Connection) -> impl Future<Output = Result<(), Error>> + Send;
    /// The work that can be done while the batch before is being stored.
    fn read(&self, desk: &Desk, delivery: Delivery) -> Self::Read;
    /// Returns once they are on disk, however long that takes.
    fn store(&self, desk: &Desk, batch: Vec<Self::Read>) -> impl Future<Output = ()> + Send;
}

impl Desk {
    /// Until the desk stops.
    pub(crate) async fn consume(self, source: impl Source, progress: Arc<Progress>) {
        let (mut running, mut pause) = (self.running(), Pause::default());
        loop {
            let Some(subscribed) = running.unless_stopped(self.subscribe(&source, &progress)).await else { return };
            if let Some(mut consumer) = subscribed {
                let began = Instant::now();
                progress.is_consuming.store(true, Ordering::Relaxed);
                let ended = self.drain(&source, &mut consumer, &progress, &mut running).await;
                progress.is_consuming.store(false, Ordering::Relaxed);
                progress.in_hand.store(0, Ordering::Relaxed);
                // Gives back what was not stored, in one step and in order.
                consumer.channel().close().await.ok();
                if let Err(error) = ended {
                    let (vhost, queue, why) = (source.vhost(), source.queue(), error.to_string());
                    tracing::info!(vhost, queue, why, "stopped consuming, and will begin again");
                }
                if began.elapsed() > STEADY {
                    pause.reset();
                }
            }
            running.unless_stopped(pause.wait()).await;
        }
    }

    async fn subscribe(&self, source: &impl Source, progress: &Progress) -> Option<Consumer> {
        let (vhost, queue, health) = (source.vhost(), source.queue(), &self.0.health);
        while self.room().await == 0 {
            tokio::time::sleep(ROOM_CHECK).await;
        }
        let connection = match self.0.consuming.get(vhost).await {
            Ok(connection) => connection,
            Err(error) => {
                health.report(Concern::Connection.of(vhost, None), self.cannot_connect(vhost, &error));
                return None;
            }
        };
        health.clear(Concern::Connection.of(vhost, None));
        let subscribe = async {
            source.prepare(&connection).await?;
            if let Ok(found) = connection.channel().await?.inspect_queue(queue).await {
                progress.backlog.lock().found(found.messages.into());
            }
            let channel = connection.channel().await?;
            channel.prefetch(PREFETCH).await?;
            channel.consume(queue).await
        };
        let subject = Concern::Intake.of(vhost, Some(queue));
        match subscribe.await {
            Ok(consumer) => {
                health.clear(subject);
                return Some(consumer);
            }
            // It need not exist yet.
            Err(error) if error.is(ReplyCode::NotFound) && error.to_string().contains("no queue") => {
                health.forget(subject)
            }
            Err(error) => {
                let user = self.broker().user();
                let needs = format!("; give user '{user}' that permission in virtual host '{vhost}'");
                let advice = if error.is(ReplyCode::AccessRefused) { needs.as_str() } else { "" };
                health.report(subject, format!("cannot take from queue '{queue}': {error}{advice}"));
            }
        }
        None
    }

    pub(crate) fn cannot_connect(&self, vhost: &str, error: &Error) -> String {
        let (broker, user) = (self.broker().describe(), self.broker().user());
        let needs = format!("; virtual host '{vhost}' must exist, and user '{user}' needs permissions in it");
        match error.to_string() {
            // A failure to dial names each node itself.
            whole if whole.starts_with("cannot connect to ") => whole,
            why => format!(
                "cannot connect to {broker}: {why}{}",
                if error.is(ReplyCode::NotAllowed) { &needs } else { "" }
            ),
        }
    }

    /// Ends well when the desk stops or the ledger is full.
    async fn drain<S: Source>(
        &self,
        source: &S,
        consumer: &mut Consumer,
        progress: &Progress,
        running: &mut Running,
    ) -> Result<(), Error> {
        let (channel, size) = (consumer.channel().clone(), self.in_doubt(S::BATCH));
        let read = |deliveries: Vec<Delivery>| Batch {
            last: deliveries.last().map_or(0, |delivery| delivery.tag),
            bytes: deliveries.iter().map(|delivery| delivery.bytes() as u64).sum(),
            items: deliveries.into_iter().map(|delivery| source.read(self, delivery)).collect(),
        };
        let (mut ahead, mut allowance, mut measured) = (None, 0, Instant::now());
        loop {
            let next = async {
                if let Some(batch) = ahead.take() { Ok(batch) } else { consumer.next_batch(size).await.map(read) }
            };
            let Some(Batch { last, bytes, items }) = running.unless_stopped(next).await.transpose()? else {
                return Ok(());
            };
            if allowance < bytes || measured.elapsed() > ROOM_CHECK {
                let room = self.room().await;
                if room == 0 {
                    return Ok(());
                }
                (allowance, measured) = (room / ROOM_SHARE, Instant::now());
            }
            allowance = allowance.saturating_sub(bytes);
            progress.in_hand.store(items.len() as u64, Ordering::Relaxed);
            let read_ahead = async {
                // An error comes again with the next call.
                ahead = consumer.full_batch(size).await.ok().map(read);
                given_up(&channel).await;
            };
            // While the ledger is away they are held, not given back: each return would count toward a quorum queue's
            // delivery limit. If the broker takes them back itself, they must not be stored as well.
            tokio::select! {
                biased;
                () = source.store(self, items) => channel.ack(last, true),
                () = read_ahead => return Err(Error::Lost("the channel closed while the ledger was away".into())),
            }
            progress.in_hand.store(ahead.as_ref().map_or(0, |batch| batch.items.len() as u64), Ordering::Relaxed);
        }
    }

    /// In bytes.
    async fn room(&self) -> u64 {
        let room = self.settings().max_ledger_bytes.saturating_sub(self.insist(|| self.ledger().used_bytes()).await);
        if room > 0 {
            self.0.health.clear(Concern::LedgerFull);
        } else {
            let message = "the ledger is full, so letters wait in the broker; make room with `restante letters prune`, \
                           or raise max_size in [ledger]";
            self.0.health.report(Concern::LedgerFull, message);
        }
        room
    }
}

struct Batch<T> {
    /// Its last delivery tag.
    last: u64,
    bytes: u64,
    items: Vec<T>,
}

async fn given_up(channel: &Channel) {
    loop {
        tokio::time::sleep(STEADY).await;
        if channel.is_closed() {
            return;
        }
    }
}
