//! What one seed makes of applications, people and faults.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use restante_ledger::ReplayOrder;
use tokio::time::sleep;

use crate::broker::{Arrival, name_of, send_of};
use crate::checker::{self, Failing, Keyed, Paused, Replayed, Story, TICK_SECONDS};
use crate::faults::Chances;
use crate::rig::{DUE, Rig, TICKS, WORK, act, recurring, simulate};

/// Longer than a full queue is tried, and than a dead desk's lease.
const CALM: Duration = Duration::from_mins(6);

fn up_to(millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..millis))
}

/// Panics if a promise is broken. Returns what the desks sent.
pub fn run(seed: u64) -> Vec<Arrival> {
    simulate(seed, async {
        let desks = if fastrand::u8(..3) == 0 { 2 } else { 1 };
        let (rig, story) = (Rig::new(desks > 1), Arc::new(Mutex::new(Story::default())));
        (0..fastrand::u8(..6)).for_each(|_| fail(&rig, &story, true));
        sleep(Duration::from_secs(5)).await;
        let some = |chance: f64| if fastrand::bool() { chance * fastrand::f64() } else { 0.0 };
        let chances = Chances {
            crash: some(0.03),
            lost_connection: some(0.05),
            ledger_error: some(0.1),
            lost_answer: some(0.1),
            slow_ledger: some(0.1),
        };
        if std::env::var_os("DESK_SEED").is_some() {
            println!("{desks} desks, {chances:?}");
        }
        if fastrand::u8(..3) == 0 {
            *rig.recurring.lock().unwrap() =
                vec![recurring("tick", &format!("*/{TICK_SECONDS} * * * * *"), fastrand::bool())];
        }
        for desk in 0..desks {
            let (rig, life) = (rig.clone(), rig.start(desk).await);
            tokio::spawn(keep_running(rig, desk, life));
        }
        tokio::spawn(applications(rig.clone(), story.clone()));
        // The old letters are taken in the first moments, which the usual chances seldom hit.
        if fastrand::u8(..4) == 0 {
            *rig.world.chances.lock().unwrap() = Chances { lost_connection: 0.3, crash: 0.1, ..chances };
            sleep(up_to(500)).await;
        }
        *rig.world.chances.lock().unwrap() = chances;
        for _ in 0..fastrand::u8(10..40) {
            step(&rig, &story, desks).await;
            sleep(up_to(if fastrand::bool() { 30 } else { 2000 })).await;
        }

        *rig.world.chances.lock().unwrap() = Chances::default();
        rig.world.change(|broker| broker.queues.values_mut().for_each(|queue| queue.is_full = false));
        resume(&rig, &story).await;
        let (calm_since, mut quiet) = (rig.world.now(), 0);
        while quiet < 2 && rig.world.now() - calm_since < CALM.as_millis() as i64 {
            sleep(Duration::from_secs(2)).await;
            quiet = if checker::unfinished(&rig).await.is_none() { quiet + 1 } else { 0 };
        }
        let story = std::mem::take(&mut *story.lock().unwrap());
        checker::check(&rig, &story).await;
        std::mem::take(&mut rig.world.broker.lock().unwrap().arrivals)
    })
}

async fn keep_running(rig: Arc<Rig>, desk: usize, mut life: crate::faults::Life) {
    loop {
        life.ended.cancelled().await;
        sleep(up_to(if fastrand::bool() { 200 } else { 6000 })).await;
        life = rig.start(desk).await;
    }
}

fn fail(rig: &Rig, story: &Mutex<Story>, is_old: bool) {
    let (mut story, (queue, _)) = (story.lock().unwrap(), fastrand::choice(WORK).unwrap());
    let name = format!("m{}", story.failing.len());
    rig.fail(queue, &name);
    let failures = fastrand::choice([0, 0, 1, 2, 2, 3, usize::MAX]).unwrap();
    story.failing.insert(name, Failing { queue, failures, is_old, is_handled: false });
}

/// Schedules under one of a few keys, or cancels.
fn use_key(rig: &Rig, story: &Mutex<Story>) {
    let (mut story, key, at) = (story.lock().unwrap(), fastrand::choice(["a", "b", "c"]).unwrap(), rig.world.now());
    let (name, delay) = (format!("k{}", story.keyed.len()), (fastrand::u8(..3) > 0).then(|| up_to(3000)));
    rig.to_twin(&name, delay, Some((if delay.is_some() { "x-schedule-key" } else { "x-schedule-cancel" }, key)));
    story.keyed.push(Keyed { name, key, at, due: delay.map(|delay| at + delay.as_millis() as i64) });
}

async fn step(rig: &Rig, story: &Mutex<Story>, desks: usize) {
    let world = &rig.world;
    match fastrand::u8(..26) {
        20.. => (0..fastrand::u8(1..4)).for_each(|_| use_key(rig, story)),
        0..7 => (0..fastrand::u8(1..4)).for_each(|_| fail(rig, story, false)),
        7..11 => {
            let (mut story, delay) = (story.lock().unwrap(), up_to(6000));
            let name = format!("s{}", story.scheduled.len());
            rig.schedule(&name, delay);
            story.scheduled.insert(name, world.now() + delay.as_millis() as i64);
        }
        11 | 12 => world.change(|broker| {
            let queue = broker.queues.get_mut(fastrand::choice([DUE[1], WORK[1].0]).unwrap()).unwrap();
            queue.is_full = !queue.is_full;
        }),
        // The way back loses its bindings, as when queues are declared anew, so that retries are returned.
        13 => world.change(|broker| {
            broker.bindings.retain(|it| !(it.is_to_queue && it.source.starts_with("restante.return")))
        }),
        14 => {
            let (world, time) = (world.clone(), up_to(if fastrand::u8(..4) == 0 { 40_000 } else { 3000 }));
            world.blocks_until.store(world.now() + time.as_millis() as i64, Ordering::Relaxed);
            tokio::spawn(async move { (sleep(time).await, world.change(|_| ())) });
        }
        15 => rig.stop(fastrand::usize(..desks)).await,
        16 if story.lock().unwrap().pauses.last().is_some_and(|pause| pause.until.is_none()) => {
            resume(rig, story).await
        }
        16 => pause(rig, story).await,
        _ if rig.ledger.replays(None, true, None, 1).await.unwrap().is_empty() => {
            let (rate, canary) =
                (fastrand::bool().then_some(2.0), (fastrand::u8(..3) > 0).then(|| fastrand::u64(1..3)));
            let order = ReplayOrder { rate, canary, canary_wait: Duration::from_secs(1), ..ReplayOrder::default() };
            let (replay, planned) = rig.replay(order.clone()).await;
            story.lock().unwrap().replays.push(Replayed {
                order,
                started_at: replay.started_at.as_millisecond(),
                planned,
            });
        }
        _ => {}
    }
}

async fn pause(rig: &Rig, story: &Mutex<Story>) {
    let queue = fastrand::choice(["*", WORK[0].0]).unwrap();
    rig.ledger.pause(queue, act("pause")).await.unwrap();
    // As `restante pause` does, but for as long as it takes.
    while rig.ledger.is_sending_held(Duration::from_secs(20)).await.unwrap() {
        sleep(Duration::from_millis(100)).await;
    }
    story.lock().unwrap().pauses.push(Paused { queue, since: rig.world.now(), until: None });
}

async fn resume(rig: &Rig, story: &Mutex<Story>) {
    rig.ledger.resume(None, act("resume")).await.unwrap();
    story.lock().unwrap().pauses.iter_mut().for_each(|pause| _ = pause.until.get_or_insert(rig.world.now()));
    rig.wake();
}

/// Each message fails its first so many sends. A repeat of a send fares as the send did.
async fn applications(rig: Arc<Rig>, story: Arc<Mutex<Story>>) {
    let (world, mut sends) = (&rig.world, BTreeMap::<String, Vec<Option<String>>>::new());
    let queues = BTreeSet::from_iter(WORK.map(|(queue, _)| queue).into_iter().chain(DUE).chain([TICKS]));
    loop {
        if queues.iter().all(|queue| world.broker.lock().unwrap().queues[*queue].ready.is_empty()) {
            world.changes.notified().await;
            continue;
        }
        sleep(up_to(if fastrand::bool() { 5 } else { 700 })).await;
        world.change(|broker| {
            for &queue in &queues {
                for (message, _) in std::mem::take(&mut broker.queues.get_mut(queue).unwrap().ready) {
                    let mut story = story.lock().unwrap();
                    let Some(failing) = story.failing.get_mut(&name_of(&message)) else { continue };
                    let sends = sends.entry(name_of(&message)).or_default();
                    sends.push(send_of(&message));
                    let earlier = BTreeSet::from_iter(sends.iter().take_while(|send| **send != send_of(&message)));
                    match earlier.len() < failing.failures {
                        true => broker.reject(queue, message, world.now()),
                        false => failing.is_handled = true,
                    }
                }
            }
        });
    }
}
