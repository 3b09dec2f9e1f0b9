//! Turning each running replay into sends, a few at a time.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use restante_ledger::{CaughtUp, Fed};
use tokio::time::timeout;

use super::{Context, Intake, Wakeups};

/// A canary that has died may still be in its queue, as after a restart. So a replay whose wait is over goes on only
/// once the intake has stored all that was there.
pub async fn run(context: Context, intake: Arc<Intake>, wakeups: Arc<Wakeups>) {
    let (Context { ledger, health, .. }, desk) = (&context, fastrand::i64(0..));
    let (mut caught_up, mut catching_up) = (CaughtUp { desk, to: None, desks: 1 }, pin!(Fuse::terminated()));
    loop {
        let Fed { wait, has_planned, awaited, now } = health.insist(|| ledger.feed_replays(caught_up)).await;
        if has_planned {
            wakeups.reread.notify_one();
        }
        if let Some(queues) = awaited.filter(|_| catching_up.is_terminated()) {
            let intake = &intake;
            catching_up
                .set(async move { CaughtUp { desk, to: Some(now), desks: intake.catch_up(&queues).await } }.fuse());
        }
        tokio::select! {
            biased;
            done = &mut catching_up => caught_up = done,
            _ = timeout(wait.unwrap_or(context.poll()).min(context.poll()), wakeups.replays.notified()) => {}
        }
    }
}
