//! The delayed exchange, delivery times and delayed retries.

use restante_amqp::Value;

use crate::rig::{HOUR, MILLISECOND, MINUTE, SECOND, World, YEAR, arguments, message};

fn world() -> World {
    let mut world = World::new();
    world.declare_later();
    world
}

#[test]
fn a_delay_ends_in_its_last_microsecond() {
    let mut world = world();
    world.advance(777);
    world.schedule(message("whole").delay(MILLISECOND));
    world.expect_arrival("due", MILLISECOND);

    world.schedule(message("fraction").header("x-delay", Value::F64(0.2505)));
    world.expect_arrival("due", 251);
}

#[test]
fn an_absolute_time_is_met_to_the_microsecond() {
    let mut world = world();
    world.schedule(message("by the exchange").header("x-scheduled-time", Value::text("2026-01-31T09:30:01.000007Z")));
    world.publish("due", message("by the queue").delivery_time(world.wall() + MINUTE));

    world.expect_arrival("due", SECOND + 7);
    world.expect_arrival("due", 59 * SECOND - 7);
}

#[test]
fn a_delayed_retry_waits_exactly_also_across_a_crash() {
    let mut world = World::with_jobs(arguments().retry_after(MINUTE));
    world.publish("jobs", message("again"));
    let delivery = world.get("jobs");
    world.requeue(&delivery);

    world.lose_power();
    world.start_after(10 * SECOND);

    world.expect_arrival("jobs", 50 * SECOND);
}

#[test]
fn delays_end_in_order_of_due_time_and_not_of_length() {
    let mut world = world();
    world.schedule(message("long, and due first").delay(MINUTE));
    world.advance(50 * SECOND);
    world.schedule(message("short, and due last").delay(20 * SECOND));
    world.schedule(message("shortest, and due between").delay(15 * SECOND));

    for wait in [10, 5, 5] {
        world.expect_arrival("due", wait * SECOND);
    }
    assert_eq!(world.bodies("due"), ["long, and due first", "shortest, and due between", "short, and due last"]);
}

#[test]
fn a_delay_may_last_for_years() {
    let mut world = world();
    world.schedule(message("beyond any clock").header("x-delay", Value::I64(i64::MAX)));
    world.schedule(message("a century").delay(100 * YEAR));
    world.schedule(message("three years").delay(3 * YEAR));

    world.advance(YEAR);
    world.lose_power();
    world.start_after(YEAR);
    world.expect_arrival("due", YEAR);
    world.stop_and_restart();
    world.expect_arrival("due", 97 * YEAR);

    assert_eq!(world.bodies("due"), ["three years", "a century"]);
}

#[test]
fn after_a_restart_the_broker_releases_what_is_overdue_and_then_sleeps() {
    let mut world = World::tiny();
    world.declare_later();
    for delay in [MINUTE, YEAR, SECOND] {
        world.publish_many("later", "", 200, message([0; 200]).delay(delay));
    }

    world.lose_power();
    world.start_after(HOUR);

    assert_eq!(world.depth("due").ready, 400);
    // Until the store has freed their space.
    world.advance(MINUTE);
    let sleep = world.machine.broker.next_deadline().unwrap() - world.machine.time.steady;
    assert_eq!(sleep, YEAR - HOUR - MINUTE);
}
