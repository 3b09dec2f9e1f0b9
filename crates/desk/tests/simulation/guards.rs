//! Replays that hold back: with canaries, and until an outage is over.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use restante_ledger::{Control, Replay, ReplayOrder, ReplayState, State};
use tokio::time::sleep;

use crate::broker::name_of;
use crate::rig::{Rig, act, simulate};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// How often each message was handled.
pub type Handled = Arc<Mutex<BTreeMap<u32, u32>>>;

/// A running desk with `count` letters of `orders` in review, each named by its number.
async fn with_letters(count: u32) -> Arc<Rig> {
    let rig = Rig::new(false);
    (0..count).for_each(|number| rig.fail("orders", &number.to_string()));
    rig.start(0).await;
    sleep(5 * SECOND).await;
    rig
}

/// A consumer of a queue, which takes 10 ms for each batch. `fails` gets a message's number and the time since now.
pub fn consume(rig: &Arc<Rig>, queue: &'static str, fails: impl Fn(u32, Duration) -> bool + Send + 'static) -> Handled {
    let (world, began, handled) = (rig.world.clone(), tokio::time::Instant::now(), Handled::default());
    world.change(|broker| broker.queues.get_mut(queue).unwrap().consumers += 1);
    let counts = handled.clone();
    tokio::spawn(async move {
        loop {
            while world.broker.lock().unwrap().queues[queue].ready.is_empty() {
                world.changes.notified().await;
            }
            sleep(SECOND / 100).await;
            world.change(|broker| {
                for (message, _) in std::mem::take(&mut broker.queues.get_mut(queue).unwrap().ready) {
                    let number = name_of(&message).parse().unwrap();
                    match fails(number, began.elapsed()) {
                        true => broker.reject(queue, message, world.now()),
                        false => *counts.lock().unwrap().entry(number).or_default() += 1,
                    }
                }
            });
        }
    });
    handled
}

async fn job(rig: &Rig) -> Replay {
    rig.ledger.replay(1).await.unwrap().unwrap()
}

fn with_canary() -> ReplayOrder {
    ReplayOrder { canary: Some(2), canary_wait: SECOND, ..ReplayOrder::default() }
}

fn when_healed() -> ReplayOrder {
    ReplayOrder { probe_every: Some(5 * MINUTE), canary_wait: 10 * SECOND, ..ReplayOrder::default() }
}

#[test]
fn a_canary_that_no_consumer_has_reached_is_waited_for() {
    simulate(0, async {
        let rig = with_letters(10).await;
        rig.replay(with_canary()).await;
        sleep(10 * MINUTE).await;
        assert_eq!(job(&rig).await.waiting_for.as_deref(), Some("a consumer of orders to handle its canaries"));
        assert_eq!(rig.arrivals("orders", 0).len(), 2);

        let handled = consume(&rig, "orders", |_, _| false);
        sleep(3 * SECOND).await;
        assert_eq!((job(&rig).await.state, handled.lock().unwrap().len()), (ReplayState::Done, 10));
    })
}

#[test]
fn a_replay_stops_when_its_letters_begin_to_die_and_can_be_resumed() {
    simulate(0, async {
        let rig = with_letters(1500).await;
        // One in ten is poison, which is too few to stop it. For a minute, so is every one from the 500th on.
        consume(&rig, "orders", |number, time| number % 10 == 5 || (number >= 500 && time < MINUTE));
        rig.replay(with_canary()).await;
        sleep(MINUTE).await;
        let stopped = job(&rig).await;
        assert_eq!((stopped.state, stopped.sent), (ReplayState::Stopped, 602));

        rig.ledger.control_replay(1, Control::Resume, act("resume")).await.unwrap();
        sleep(MINUTE).await;
        let done = job(&rig).await;
        assert_eq!((done.state, done.sent, done.problem), (ReplayState::Done, 1500, None));
    })
}

#[test]
fn a_replay_waits_out_two_outages_and_a_restart_and_no_poison_holds_it() {
    simulate(0, async {
        let rig = with_letters(1000).await;
        let has_relapsed = |number, time| number >= 400 && time < 100 * MINUTE;
        let handled = consume(&rig, "orders", move |number, time| {
            [0, 13, 999].contains(&number) || time < 62 * MINUTE || has_relapsed(number, time)
        });
        let began = rig.world.now();
        rig.replay(when_healed()).await;
        sleep(32 * MINUTE).await;
        rig.stop(0).await;
        rig.start(0).await;
        sleep(29 * MINUTE).await;
        let minutes = Vec::from_iter(rig.arrivals("orders", began).iter().map(|at| at / 60_000));
        assert_eq!(minutes, Vec::from_iter((0..=60).step_by(5)));
        assert!(job(&rig).await.waiting_for.is_some_and(|what| what.starts_with("the outage to end")));

        sleep(90 * MINUTE).await;
        let (done, letters) = (job(&rig).await, rig.letters().await);
        assert_eq!((done.state, done.sent, done.skipped), (ReplayState::Done, 1000, 0));
        assert!(done.died_again <= 100, "{done:?}");
        let left = letters.iter().filter(|it| it.letter.state != State::Sent).map(|it| name_of(&it.message));
        assert_eq!(Vec::from_iter(left), ["0", "13", "999"]);
        assert_eq!(Vec::from_iter(handled.lock().unwrap().values().copied()), [1; 997]);
    })
}
