//! Turning each running replay into sends, a few at a time, and finding out when consumers have taken them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use restante_amqp::ReplyCode;
use restante_ledger::{CaughtUp, Fed, SentWave};
use tokio::time::{Instant, sleep, timeout};

use super::{Context, Intake, Wakeups};
use crate::link::Broker;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// After this long, RabbitMQ's statistics are of a time after the wave was sent.
const STATISTICS_LAG: Duration = Duration::from_secs(6);

/// A letter that has died may still be in its queue, as after a restart. So a replay whose wait is over goes on only
/// once the intake has stored all that was there.
pub async fn run(context: Context, intake: Arc<Intake>, wakeups: Arc<Wakeups>) {
    let (Context { ledger, health, broker, .. }, desk) = (&context, fastrand::i64(0..));
    let (mut caught_up, mut catching_up) = (CaughtUp { desk, to: None, desks: 1 }, pin!(Fuse::terminated()));
    let mut watched = BTreeMap::<_, BoxFuture<u64>>::new();
    loop {
        let Fed { waves, wait, has_planned, awaited, now } = health.insist(|| ledger.feed_replays(caught_up)).await;
        if has_planned {
            wakeups.reread.notify_one();
        }
        if let Some(queues) = awaited.filter(|_| catching_up.is_terminated()) {
            let intake = &intake;
            catching_up
                .set(async move { CaughtUp { desk, to: Some(now), desks: intake.catch_up(&queues).await } }.fuse());
        }
        watched.retain(|id, _| waves.iter().any(|wave| wave.id == *id));
        for wave in waves {
            watched.entry(wave.id).or_insert_with(|| until_taken(broker, wave).boxed());
        }
        let taken = poll_fn(|task| {
            let mut polled = watched.iter_mut().map(|(&id, wave)| wave.poll_unpin(task).map(|backlog| (id, backlog)));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        tokio::select! {
            biased;
            done = &mut catching_up => caught_up = done,
            (id, backlog) = taken => {
                watched.remove(&id);
                health.insist(|| ledger.wave_is_taken(id, backlog)).await;
            }
            _ = timeout(wait.unwrap_or(context.poll()).min(context.poll()), wakeups.replays.notified()) => {}
        }
    }
}

/// A broker does not tell of one message. So it waits until each queue is empty, or a busy one has had as many
/// acknowledged as it held. Returns the most other messages that a queue held.
async fn until_taken(broker: &Broker, SentWave { queues, size, slack, needs_consumer, .. }: SentWave) -> u64 {
    let mut backlog = 0;
    for (vhost, queue) in &queues {
        let (mut first, mut goal, mut pause) = (None, None, FIRST_PAUSE);
        loop {
            match broker.depth(vhost, queue).await {
                Err(error) if error.is(ReplyCode::NotFound) => break,
                Ok((_, 0)) if !needs_consumer => break,
                Ok((depth, consumers)) => {
                    let (held, since) = *first.get_or_insert((depth, Instant::now()));
                    backlog = held.saturating_sub(size).max(backlog);
                    let is_busy = depth > slack && since.elapsed() > STATISTICS_LAG && consumers > 0;
                    let handled = if is_busy { broker.handled(vhost, queue).await } else { None };
                    if depth <= slack || handled.is_some_and(|count| count >= *goal.get_or_insert(count + held)) {
                        break;
                    }
                }
                Err(_) => {}
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }
    backlog
}
