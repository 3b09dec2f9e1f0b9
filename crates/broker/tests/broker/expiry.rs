//! TTLs, by queue and by message.

use crate::rig::{HOUR, MILLISECOND, MINUTE, SECOND, World, YEAR, arguments, message, passive};

#[test]
fn a_message_expires_in_the_microsecond_that_its_ttl_ends() {
    let mut world = World::with_jobs(arguments().ttl(MINUTE));
    world.advance(777);
    world.publish("jobs", message("by its queue"));
    world.expect_arrival("dead", MINUTE);

    world.publish("jobs", message("by itself").ttl(MILLISECOND));
    world.expect_arrival("dead", MILLISECOND);
}

#[test]
fn a_short_ttl_does_not_wait_behind_a_long_one_or_none() {
    let mut world = World::with_jobs(arguments());
    world.publish("jobs", message("for ever"));
    world.publish("jobs", message("slow").ttl(HOUR));
    world.publish("jobs", message("quick").ttl(SECOND));

    world.expect_arrival("dead", SECOND);
    world.lose_power_and_restart();

    assert_eq!(world.bodies("jobs"), ["for ever", "slow"]);
    assert_eq!(world.bodies("dead"), ["quick"]);
}

#[test]
fn a_message_expires_on_time_in_the_middle_of_a_backlog_on_disk() {
    let mut world = World::tiny();
    world.declare_jobs(arguments());
    world.publish_many("", "jobs", 300, message([0; 200]));
    world.publish("jobs", message("buried").ttl(MINUTE));
    world.publish_many("", "jobs", 300, message([0; 200]));

    world.expect_arrival("dead", MINUTE);

    assert!(world.machine.reads > 0);
    assert_eq!(world.bodies("dead"), ["buried"]);
}

#[test]
fn dead_lettering_starts_the_ttl_afresh() {
    let mut world = World::with_jobs(arguments().ttl(MINUTE));
    world.declare("first", arguments().dead_letters_to("jobs"));
    world.publish("first", message("twice").ttl(SECOND));

    world.expect_arrival("jobs", SECOND);
    world.expect_arrival("dead", MINUTE);

    assert_eq!(world.get("dead").deaths(), [("jobs", "expired", 1), ("first", "expired", 1)]);
}

#[test]
fn a_requeue_does_not_start_the_ttl_afresh() {
    let mut world = World::with_jobs(arguments().ttl(MINUTE));
    world.publish("jobs", message("tried"));
    let delivery = world.get("jobs");
    world.advance(20 * SECOND);
    world.requeue(&delivery);

    world.expect_arrival("dead", 40 * SECOND);
}

#[test]
fn what_expired_during_downtime_is_dead_lettered_at_the_start() {
    for end in [World::stop, World::lose_power] {
        let mut world = World::with_jobs(arguments());
        world.publish("jobs", message("overdue").ttl(MINUTE));
        world.publish("jobs", message("not yet").ttl(2 * HOUR));

        end(&mut world);
        world.start_after(HOUR);

        assert_eq!(world.depth("dead").ready, 1);
        world.expect_arrival("dead", HOUR);
        assert_eq!(world.bodies("dead"), ["overdue", "not yet"]);
    }
}

#[test]
fn the_longest_ttl_is_exact() {
    let mut world = World::with_jobs(arguments());
    world.publish("jobs", message("patient").ttl(10 * YEAR));
    world.lose_power_and_restart();
    world.expect_arrival("dead", 10 * YEAR);
}

#[test]
fn a_quorum_queue_does_not_expire_under_a_client_that_holds_a_delivery() {
    let mut world = World::with_jobs(arguments().quorum().number("x-expires", 60_000));
    world.publish("jobs", message("slow work"));
    let delivery = world.get("jobs");
    world.advance(10 * MINUTE + 30 * SECOND);
    world.requeue(&delivery);

    world.advance(MINUTE - MILLISECOND);
    assert_eq!(world.depth("jobs").ready, 1);

    world.advance(MILLISECOND);
    let client = world.connect();
    client.send(passive("jobs"));
    assert_eq!(world.refusal(&client).0, 404);
}
