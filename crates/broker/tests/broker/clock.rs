//! Steps of the wall clock, which move no deadline.

use restante_amqp::Value;

use crate::rig::{HOUR, MINUTE, SECOND, World, YEAR, arguments, message};

const STEPS: [i64; 4] = [SECOND as i64, -(SECOND as i64), YEAR as i64, -(YEAR as i64)];

/// A minute on, a message has a minute of its TTL left and another two of its delay. Then the clock steps.
fn stepped_by(step: i64) -> World {
    let mut world = World::with_jobs(arguments());
    world.declare_later();
    world.publish("jobs", message("mortal").ttl(2 * MINUTE));
    world.schedule(message("delayed").delay(3 * MINUTE));
    world.advance(MINUTE);
    world.set_wall_clock(world.wall().strict_add_signed(step));
    world
}

#[test]
fn messages_keep_their_remaining_time_when_the_clock_steps() {
    for step in STEPS {
        let mut world = stepped_by(step);
        world.expect_arrival("dead", MINUTE);
        world.expect_arrival("due", MINUTE);
    }
}

#[test]
fn a_step_is_remembered_across_a_restart() {
    for step in STEPS {
        for end in [World::stop, World::lose_power] {
            let mut world = stepped_by(step);
            end(&mut world);
            world.start_after(10 * SECOND);

            world.expect_arrival("dead", 50 * SECOND);
            world.expect_arrival("due", MINUTE);
        }
    }
}

#[test]
fn a_clock_set_back_during_downtime_makes_messages_late_and_never_early() {
    let mut world = stepped_by(0);
    world.stop();
    world.machine.time.wall -= HOUR;
    world.start_after(0);

    world.expect_arrival("dead", HOUR + MINUTE);
    world.expect_arrival("due", MINUTE);
}

#[test]
fn after_a_step_absolute_times_are_those_of_the_new_clock() {
    let mut world = stepped_by(-(HOUR as i64));
    world.publish("due", message("soon").delivery_time(world.wall() + SECOND));
    world.expect_arrival("due", SECOND);

    world.advance(MINUTE);
    assert_eq!(world.get("dead").header("x-first-death-time"), Some(Value::text("2026-01-31T08:32:00.000Z")));
}
