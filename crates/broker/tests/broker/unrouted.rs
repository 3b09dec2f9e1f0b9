//! Letters that RabbitMQ would drop, each kept with its cause; and chains of dead-letter queues.

use restante_amqp::{Method, Value};
use restante_broker::{Config, UNROUTED_QUEUE};

use crate::rig::{Arguments, SECOND, World, arguments, message};

/// Checks what the unrouted queue has after a power loss.
#[track_caller]
fn expect_unrouted(world: &mut World, bodies: &[&str], cause: &str) {
    world.lose_power_and_restart();
    let letters = world.drain(UNROUTED_QUEUE);
    assert_eq!(letters.iter().map(|letter| letter.text()).collect::<Vec<_>>(), bodies);
    for letter in letters {
        assert_eq!(letter.header("x-restante-unrouted"), Some(Value::text(cause)));
    }
}

/// Lets a transient message expire from a new queue.
fn expire_from(world: &mut World, source: Arguments) {
    world.declare("source", source);
    world.publish("source", message("letter").transient().ttl(SECOND).header("x-delay", Value::text("soon")));
    world.advance(SECOND);
}

#[test]
fn a_letter_with_nowhere_to_go_is_kept_with_the_cause() {
    for (source, cause) in [
        (arguments().dead_letter_exchange("nowhere"), "missing_exchange"),
        (arguments().dead_letter_exchange("amq.direct"), "no_route"),
        (arguments().dead_letters_to(UNROUTED_QUEUE), "no_route"),
        (arguments().dead_letters_to("source"), "cycle"),
        (arguments().dead_letter_exchange("later"), "unreadable_delay"),
        (arguments().dead_letters_to("narrow"), "too_large"),
    ] {
        let mut world = World::new();
        world.declare_later();
        world.declare("narrow", arguments().number("x-max-length-bytes", 3).text("x-overflow", "reject-publish"));
        expire_from(&mut world, source);
        expect_unrouted(&mut world, &["letter"], cause);
    }
}

#[test]
fn a_loop_with_a_reject_in_it_is_no_cycle() {
    let mut world = World::new();
    world.declare("jobs", arguments().dead_letters_to("wait"));
    world.declare("wait", arguments().ttl(SECOND).dead_letters_to("jobs"));
    world.publish("jobs", message("stubborn"));
    for _ in 0..3 {
        let delivery = world.get("jobs");
        world.reject(&delivery);
        world.lose_power_and_restart();
        world.expect_arrival("jobs", SECOND);
    }
    assert_eq!(world.get("jobs").deaths(), [("wait", "expired", 3), ("jobs", "rejected", 3)]);
}

#[test]
fn an_unrouted_letter_is_dropped_if_the_configuration_says_so() {
    let mut world = World::with_config(Config { keep_unrouted: false, ..Config::default() });
    expire_from(&mut world, arguments().dead_letter_exchange("nowhere"));
    assert_eq!([UNROUTED_QUEUE, "source"].map(|queue| world.depth(queue).total()), [0, 0]);
}

#[test]
fn a_scheduled_message_whose_queue_has_gone_is_kept() {
    let mut world = World::new();
    world.declare_later();
    world.schedule(message("reminder").delay(SECOND));
    world.delete("due");
    world.advance(SECOND);
    expect_unrouted(&mut world, &["reminder"], "scheduled_no_route");
}

fn with_waiting_letters() -> World {
    let mut world = World::tiny();
    world.declare("full", arguments().max_length(1, "reject-publish"));
    world.declare("source", arguments().ttl(0).dead_letters_to("full"));
    world.publish("full", message("in the way"));
    world.publish_many("", "source", 500, message("waiting"));
    assert_eq!(world.depth("full").waiting, 500);
    world
}

#[test]
fn letters_that_were_waiting_for_a_deleted_queue_are_kept() {
    let mut world = with_waiting_letters();
    world.delete("full");
    expect_unrouted(&mut world, &["waiting"; 500], "target_deleted");
}

#[test]
fn such_letters_are_kept_when_the_power_fails_before_they_have_moved() {
    let mut world = with_waiting_letters();
    world.stop_and_restart();
    world.machine.reads_are_stuck = true;
    world.delete("full");
    assert_eq!(world.depth(UNROUTED_QUEUE).waiting, 500);
    expect_unrouted(&mut world, &["waiting"; 500], "target_deleted");
}

/// Sends a letter through so many queues that have no room for it, and into "end".
fn fall_through(world: &mut World, queues: usize) {
    world.declare("end", arguments());
    for number in 0..queues {
        let (queue, next) =
            (number.to_string(), if number + 1 == queues { "end".into() } else { (number + 1).to_string() });
        let all = match number % 3 {
            0 => arguments().ttl(0),
            1 => arguments().max_length(0, "drop-head"),
            _ => arguments().max_length(0, "reject-publish-dlx"),
        };
        let (queue, all) = (queue.as_bytes(), all.dead_letters_to(&next));
        let (passive, durable, exclusive, auto_delete) = Default::default();
        let arguments = all.0.as_table();
        world.client.send(Method::QueueDeclare {
            queue,
            passive,
            durable,
            exclusive,
            auto_delete,
            no_wait: true,
            arguments,
        });
    }
    world.publish("0", message("letter"));
}

#[test]
fn a_long_chain_of_dead_letter_queues_needs_no_deep_stack() {
    let story = || {
        let mut world = World::new();
        fall_through(&mut world, 2000);
        assert_eq!(world.get("end").deaths().len(), 2000);
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(story).unwrap().join().unwrap();
}

#[test]
fn a_letter_that_has_died_in_too_many_queues_is_kept() {
    let mut world = World::with_config(Config { max_deaths: 20, ..Config::default() });
    fall_through(&mut world, 21);
    expect_unrouted(&mut world, &["letter"], "too_many_deaths");
}
