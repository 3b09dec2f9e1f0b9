//! What a restart remembers of earlier deliveries.

use crate::rig::{SECOND, World, arguments, message};

fn with_one_of_two_delivered() -> World {
    let mut world = World::with_jobs(arguments());
    world.publish("jobs", message("delivered"));
    world.publish("jobs", message("untouched"));
    world.get("jobs");
    world
}

fn redelivered(world: &mut World) -> Vec<bool> {
    world.drain("jobs").iter().map(|event| event.delivery().unwrap().1).collect()
}

#[test]
fn after_a_clean_stop_only_what_was_delivered_is_marked_redelivered() {
    let mut world = with_one_of_two_delivered();
    world.stop_and_restart();
    assert_eq!(redelivered(&mut world), [true, false]);
}

#[test]
fn after_a_crash_all_that_may_have_been_delivered_is_marked_redelivered() {
    let mut world = with_one_of_two_delivered();
    world.lose_power_and_restart();
    world.publish("jobs", message("new"));
    assert_eq!(redelivered(&mut world), [true, true, false]);
}

#[test]
fn a_crash_after_a_clean_start_is_still_a_crash() {
    let mut world = World::with_jobs(arguments());
    world.publish("jobs", message("delivered after the start"));
    world.stop_and_restart();
    world.get("jobs");
    world.lose_power_and_restart();
    assert_eq!(redelivered(&mut world), [true]);
}

#[test]
fn a_delivery_count_survives_restarts_and_reaches_the_limit() {
    let quorum = arguments().quorum().number("x-delivery-limit", 3);
    for jobs in [quorum.clone(), quorum.retry_after(SECOND)] {
        let mut world = World::with_jobs(jobs);
        world.publish("jobs", message("poison"));
        for (count, end) in (0..).zip([World::lose_power, World::stop, World::lose_power, World::stop]) {
            let delivery = world.get("jobs");
            assert_eq!(delivery.delivery_count(), count);
            world.requeue(&delivery);
            end(&mut world);
            world.start_after(SECOND);
        }
        assert_eq!(world.depth("jobs").total(), 0);
        assert_eq!(world.get("dead").deaths(), [("jobs", "delivery_limit", 1)]);
    }
}
