//! Nobody waits long for the work of another, or for ever.

use restante_amqp::Method;

use crate::rig::{Client, MILLISECOND, SECOND, World, arguments, message};

const MANY: usize = 30_000;

/// Lets `MANY` messages fall due at once, and checks that one turn serves a client and leaves most of them.
fn serves_a_client_meanwhile(world: &mut World, destination: &str) {
    world.declare("other", arguments());
    let client = world.connect();
    client.consume("other", 0);
    world.events(&client);

    world.machine.pass(SECOND);
    world.machine.turn().unwrap();
    client.publish("", "other", &message("meanwhile"));
    world.machine.turn().unwrap();

    assert_eq!(client.events().iter().map(|event| event.text()).collect::<Vec<_>>(), ["meanwhile"]);
    assert!((1..MANY as u64 / 2).contains(&world.depth(destination).ready));
    world.advance(0);
    assert_eq!(world.depth(destination).ready, MANY as u64);
}

#[test]
fn a_client_is_served_during_a_mass_expiry() {
    let mut world = World::with_jobs(arguments().ttl(SECOND));
    world.publish_many("", "jobs", MANY, message("one of many"));
    serves_a_client_meanwhile(&mut world, "dead");
}

#[test]
fn a_client_is_served_during_a_mass_release() {
    let mut world = World::new();
    world.declare_later();
    world.publish_many("later", "", MANY, message("one of many").delay(SECOND));
    serves_a_client_meanwhile(&mut world, "due");
}

#[test]
fn a_quiet_publisher_overtakes_a_flood_that_waits_for_the_disk_but_not_without_end() {
    let mut world = World::with_jobs(arguments());
    let (flood, quiet, large) = (world.connect(), world.connect(), message([0; 30_000]));
    let filling = (world.machine.config.store.in_flight_bytes / 30_000) as u64;
    world.machine.disk_is_stuck = true;
    (0..2 * filling).for_each(|_| flood.publish("", "jobs", &large));
    world.events(&flood);
    assert!(world.depth("jobs").ready <= filling + 1);

    for _ in 0..filling {
        quiet.publish("", "dead", &large);
        world.events(&quiet);
    }

    assert!((filling / 3..=filling / 2 + 1).contains(&world.depth("dead").ready));
}

/// Stops the disk, and leaves a flood to "jobs" waiting for it.
fn congest(world: &mut World) {
    let flood = world.connect();
    world.machine.disk_is_stuck = true;
    let count = world.machine.config.store.in_flight_bytes / 30_000 + 20;
    (0..count).for_each(|_| flood.publish("", "jobs", &message([0; 30_000])));
    world.events(&flood);
}

#[test]
fn a_few_ttls_and_delays_are_on_time_while_the_disk_is_behind_but_a_mass_expiry_waits() {
    let mut world = World::with_jobs(arguments());
    world.declare_later();
    // The letters wait for room, so each body goes into the journal.
    world.declare("full", arguments().max_length(1, "reject-publish"));
    world.declare("mass", arguments().ttl(SECOND).dead_letters_to("full"));
    world.declare("few", arguments().ttl(2 * SECOND).dead_letters_to("due"));
    world.publish_many("", "mass", 3000, message([0; 4000]).transient());
    world.publish("few", message("expires"));
    world.schedule(message("delayed").delay(3 * SECOND));
    congest(&mut world);

    world.advance(SECOND);
    world.expect_arrival("due", SECOND);
    world.expect_arrival("due", SECOND);
    assert!(world.depth("mass").ready > 2500);

    world.machine.disk_is_stuck = false;
    world.machine.rest().unwrap();
    assert_eq!(world.depth("full").total(), 3000);
}

/// A client that is busy because of one large read, and whose small publish to "dead" waits for the disk.
fn held_back_after_a_burst() -> (World, Client) {
    let mut world = World::with_jobs(arguments());
    let client = world.connect();
    client.publish("", "nowhere", &message([0; 70_000]));
    congest(&mut world);
    client.publish("", "dead", &message("small"));
    world.events(&client);
    assert_eq!(world.depth("dead").ready, 0);
    (world, client)
}

#[test]
fn a_waiting_publisher_overtakes_once_it_is_quiet_but_a_flood_or_a_commit_does_not() {
    let (mut world, _client) = held_back_after_a_burst();
    let (committer, flooded) = (world.connect(), world.depth("jobs").ready);
    committer.send(Method::TxSelect);
    committer.publish("", "dead", &message("uncommitted"));
    committer.send(Method::TxCommit);
    world.events(&committer);

    world.machine.pass(SECOND);
    world.machine.turn().unwrap();
    world.advance(0);

    assert_eq!(world.depth("dead").ready, 1);
    assert!(world.depth("jobs").ready <= flooded + 3, "a flood gets no further than its next large read");
}

#[test]
fn waiting_with_a_small_publish_does_not_keep_a_client_busy() {
    let (mut world, client) = held_back_after_a_burst();
    world.machine.pass(900 * MILLISECOND);
    world.machine.disk_is_stuck = false;
    congest(&mut world);
    world.machine.pass(100 * MILLISECOND);

    client.publish("", "dead", &message("small"));
    world.events(&client);

    assert_eq!(world.depth("dead").ready, 2);
}

#[test]
fn a_get_that_waits_for_the_disk_is_answered_when_its_queue_is_deleted() {
    let mut world = World::with_jobs(arguments());
    world.publish("jobs", message("on disk"));
    world.stop_and_restart();
    let client = world.connect();
    world.machine.reads_are_stuck = true;
    client.send(Method::BasicGet { queue: b"jobs", no_ack: false });
    assert_eq!(world.answers(&client), [""; 0]);

    world.delete("jobs");
    world.machine.reads_are_stuck = false;

    assert_eq!(world.refusal(&client).0, 404);
}
