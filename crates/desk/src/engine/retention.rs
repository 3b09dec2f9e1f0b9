//! Deleting what has been kept for long enough, and checking what is kept.

use std::time::Duration;

use tokio::time::Instant;

use jiff::Timestamp;
use restante_ledger::{Act, Actor, Error, Removal, Selection};

use super::Context;
use crate::State;

const ACTIVITY_AGE: Duration = Duration::from_hours(7 * 24);
/// After this long without a letter, a cause is new again.
const CAUSE_AGE: Duration = Duration::from_hours(30 * 24);
/// A copy that is any later goes to review by default.
const COPY_AGE: Duration = Duration::from_hours(24);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);
const BETWEEN_TIDYING: Duration = Duration::from_mins(1);
const BETWEEN_CHECKS: Duration = Duration::from_hours(24);
/// A check rests this many times as long as it works, so that a large ledger slows nothing else.
const CHECK_REST: u32 = 19;

pub async fn run(context: Context) {
    tokio::join!(expire_letters(&context), check_letters(&context), tidy(&context), context.ledger.keep_erasing());
}

async fn tidy(Context { ledger, health, .. }: &Context) {
    loop {
        health.insist(|| ledger.tidy()).await;
        tokio::time::sleep(BETWEEN_TIDYING).await;
    }
}

/// Finds damage in the letters that nothing is about to send.
async fn check_letters(Context { ledger, health, .. }: &Context) {
    let mut after = None;
    loop {
        let began = Instant::now();
        let check = || async move {
            match ledger.check_letters(after).await {
                // Trying again would not help, and the rest of the ledger may work.
                Err(error @ Error::Damaged(_)) => {
                    tracing::error!("cannot check the letters: {error}");
                    Ok(None)
                }
                checked => checked,
            }
        };
        after = health.insist(check).await;
        let rest = (began.elapsed() * CHECK_REST).min(Duration::from_secs(5));
        tokio::time::sleep(after.map_or(BETWEEN_CHECKS, |_| rest)).await;
    }
}

async fn expire_letters(Context { ledger, health, settings: current, .. }: &Context) {
    loop {
        let now = health.insist(|| ledger.now()).await;
        let settings = current.get();
        let ages = [
            (State::CLOSED, settings.keep_closed, "keep_closed"),
            (&[State::Review], settings.keep_review, "keep_review"),
        ];
        let shortest = ages.iter().filter_map(|(_, age, _)| *age).min().unwrap_or(Duration::MAX);
        let ago = |age: Duration| now.checked_sub(age).unwrap_or(Timestamp::MIN);
        for (states, age, key) in ages {
            let Some(age) = age else { continue };
            let selection =
                Selection { states: states.into(), unchanged_since: Some(ago(age)), ..Selection::default() };
            let act = Act::new(Actor::Retention.to_string(), "prune", format!("letters older than {key}"));
            health.insist(|| ledger.remove(Removal::Expire, selection.clone(), u64::MAX, act.clone())).await;
        }
        health.insist(|| ledger.forget_activity(ago(ACTIVITY_AGE))).await;
        health.insist(|| ledger.forget_copies(ago(COPY_AGE))).await;
        health.insist(|| ledger.forget_causes(ago(CAUSE_AGE))).await;
        let pause = (shortest / 10).clamp(Duration::from_millis(500), LONGEST_PAUSE);
        current.unless_replaced(&settings, tokio::time::sleep(pause)).await;
    }
}
