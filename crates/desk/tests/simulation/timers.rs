//! Stories that take minutes or days.

use std::time::Duration;

use restante_ledger::{ReplayOrder, ReplayState, State};
use tokio::time::sleep;

use crate::rig::{Rig, TICKS, recurring, simulate};

const SECOND: Duration = Duration::from_secs(1);

/// To the nearest tenth of a second below.
fn tenths(millis: Vec<i64>) -> Vec<i64> {
    millis.into_iter().map(|it| it / 100).collect()
}

/// Its consumer rejects what is in `orders`.
fn reject_orders(rig: &Rig) {
    rig.world.change(|broker| {
        for (message, _) in std::mem::take(&mut broker.queues.get_mut("orders").unwrap().ready) {
            broker.reject("orders", message, rig.world.now());
        }
    });
}

#[test]
fn a_message_that_waits_a_week_is_on_time() {
    simulate(0, async {
        let (rig, week) = (Rig::new(false), Duration::from_hours(7 * 24));
        rig.start(0).await;
        let began = rig.world.now();
        rig.schedule("reminder", week);
        sleep(SECOND).await;
        rig.stop(0).await;
        sleep(week - Duration::from_hours(1)).await;
        rig.start(0).await;
        sleep(Duration::from_hours(1)).await;
        assert_eq!(tenths(rig.arrivals("inbox", began + week.as_millis() as i64)), [0]);
    })
}

#[test]
fn a_full_queue_is_tried_for_four_minutes_with_a_retry_as_with_a_scheduled_message() {
    simulate(0, async {
        let rig = Rig::new(false);
        rig.start(0).await;
        rig.world
            .change(|broker| ["orders", "tight"].map(|queue| broker.queues.get_mut(queue).unwrap().is_full = true));
        rig.fail("orders", "retried");
        rig.schedule("scheduled", SECOND);

        sleep(250 * SECOND).await;
        assert_eq!(Vec::from_iter(rig.letters().await.iter().map(|it| it.letter.state)), [State::Waiting]);
        sleep(10 * SECOND).await;
        let letters =
            Vec::from_iter(rig.letters().await.into_iter().map(|it| (it.letter.queue.unwrap(), it.letter.state)));
        assert_eq!(letters, [("orders".into(), State::Review), ("tight".into(), State::Review)]);

        rig.world.change(|broker| broker.queues.values_mut().for_each(|queue| queue.is_full = false));
        rig.replay(ReplayOrder::default()).await;
        sleep(SECOND).await;
        assert_eq!(["orders", "tight", "inbox"].map(|queue| rig.arrivals(queue, 0).len()), [1; 3]);
    })
}

#[test]
fn a_canary_that_dies_while_the_desk_is_away_stops_its_replay() {
    simulate(0, async {
        let rig = Rig::new(false);
        (0..20).for_each(|number| rig.fail("orders", &number.to_string()));
        rig.start(0).await;
        sleep(SECOND).await;
        let (replay, _) =
            rig.replay(ReplayOrder { canary: Some(1), canary_wait: 3 * SECOND, ..ReplayOrder::default() }).await;
        sleep(SECOND).await;
        rig.stop(0).await;
        reject_orders(&rig);
        sleep(4 * SECOND).await;

        rig.start(0).await;
        sleep(SECOND / 2).await;
        let replay = rig.ledger.replay(replay.id.parse().unwrap()).await.unwrap().unwrap();
        assert_eq!((replay.state, rig.arrivals("orders", 0).len()), (ReplayState::Stopped, 1));
    })
}

#[test]
fn a_letter_that_waited_more_than_a_day_for_the_desk_is_not_retried() {
    simulate(0, async {
        let rig = Rig::new(false);
        rig.start(0).await;
        rig.stop(0).await;
        rig.fail("orders", "stale");
        sleep(Duration::from_hours(2)).await;
        rig.fail("orders", "fresh enough");
        sleep(Duration::from_hours(23)).await;

        rig.start(0).await;
        sleep(2 * SECOND).await;
        assert_eq!(Vec::from_iter(rig.letters().await.iter().map(|it| it.letter.state)), [State::Review, State::Sent]);
    })
}

#[test]
fn another_desk_takes_over_when_the_lease_of_a_dead_one_ends() {
    simulate(0, async {
        let rig = Rig::new(true);
        let (first, began) = (rig.start(0).await, rig.world.now());
        rig.world.blocks_until.store(began + 2000, std::sync::atomic::Ordering::Relaxed);
        rig.fail("orders", "retried");
        rig.schedule("scheduled", SECOND);
        sleep(SECOND * 3 / 2).await;
        first.crash();

        rig.start(1).await;
        sleep(30 * SECOND).await;
        let seconds = |queue| Vec::from_iter(rig.arrivals(queue, began).iter().map(|it| it / 1000));
        assert!(
            [seconds("orders"), seconds("inbox")].iter().all(|it| it.len() == 1)
                && seconds("orders")[0].max(seconds("inbox")[0]) >= 21
        );
    })
}

#[test]
fn a_queue_that_fails_all_its_retries_makes_no_other_late() {
    simulate(0, async {
        let rig = Rig::new(false);
        rig.start(0).await;
        rig.ledger.pause("orders", crate::rig::act("pause")).await.unwrap();
        (0..3000).for_each(|number| rig.fail("orders", &number.to_string()));
        sleep(5 * SECOND).await;
        rig.fail("bills", "probe");
        sleep(SECOND + SECOND / 100).await;
        rig.ledger.resume(None, crate::rig::act("resume")).await.unwrap();
        rig.wake();

        sleep(5 * SECOND).await;
        let arrivals = &rig.world.broker.lock().unwrap().arrivals;
        assert_eq!(arrivals.len(), 3001);
        assert!(arrivals.iter().position(|it| it.name == "probe") < Some(600));
    })
}

#[test]
fn two_desks_send_each_occurrence_once_and_an_outage_leaves_one_or_none() {
    for (skips_missed, expected) in [(false, vec![10, 20, 30, 75, 80]), (true, vec![10, 20, 30, 80])] {
        simulate(0, async {
            let rig = Rig::new(true);
            rig.recurring.lock().unwrap().push(recurring("tick", "*/10 * * * * *", skips_missed));
            let began = rig.world.now();
            tokio::join!(rig.start(0), rig.start(1));
            sleep(35 * SECOND).await;
            tokio::join!(rig.stop(0), rig.stop(1));
            sleep(40 * SECOND).await;
            tokio::join!(rig.start(0), rig.start(1));
            sleep(10 * SECOND).await;
            assert_eq!(Vec::from_iter(rig.arrivals(TICKS, began).iter().map(|it| it / 1000)), expected);
        })
    }
}

#[test]
fn a_cancel_behind_a_long_backlog_is_applied_before_the_release() {
    simulate(0, async {
        let rig = Rig::new(true);
        rig.start(0).await;
        for key in ["paid", "unpaid"] {
            rig.to_twin(key, Some(10 * SECOND), Some(("x-schedule-key", key)));
        }
        sleep(SECOND).await;
        rig.stop(0).await;
        (0..2000).for_each(|number| rig.schedule(&number.to_string(), 1000 * SECOND));
        rig.to_twin("cancel", None, Some(("x-schedule-cancel", "paid")));
        sleep(20 * SECOND).await;

        tokio::join!(rig.start(0), rig.start(1));
        sleep(2 * SECOND).await;
        let arrivals = &rig.world.broker.lock().unwrap().arrivals;
        assert_eq!(Vec::from_iter(arrivals.iter().map(|it| it.name.as_str())), ["unpaid"; 2]);
    })
}
