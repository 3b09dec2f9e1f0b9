//! A disk that fills up loses nothing, and consuming, purging or deleting empties it again.

use restante_amqp::Method;
use restante_broker::Config;
use restante_store::Disk;

use crate::rig::{Client, Message, SECOND, World, arguments, message};

const DISK_BYTES: u64 = 8 << 20;
const BODY_BYTES: usize = 4000;

fn small(memory_budget: usize) -> World {
    let store = restante_store::Config { memory_budget, ..Default::default() }.for_disk_of(DISK_BYTES);
    let mut world = World::with_config(Config { store, ..Config::default() });
    world.machine.disk.set_capacity(DISK_BYTES);
    world.declare_jobs(arguments());
    world
}

fn numbered(number: usize) -> Message {
    message(format!("{number:BODY_BYTES$}"))
}

fn numbers(world: &mut World, queue: &str) -> Vec<usize> {
    world.bodies(queue).iter().map(|body| body.trim().parse().unwrap()).collect()
}

/// Publishes to the queues by turns until that is blocked, and returns how many were confirmed.
fn fill(world: &mut World, queues: &[&str], make: fn(usize) -> Message) -> (Client, usize) {
    let publisher = world.connect();
    publisher.send(Method::ConfirmSelect { no_wait: true });
    for number in 0..2 * DISK_BYTES as usize / BODY_BYTES {
        publisher.publish("", queues[number % queues.len()], &make(number));
        if world.answers(&publisher).is_empty() {
            assert!(world.machine.broker.alarms().disk);
            return (publisher, number);
        }
    }
    panic!("the disk never fills");
}

fn purge(world: &mut World, queue: &str) {
    world.call(Method::QueuePurge { queue: queue.as_bytes(), no_wait: false });
}

#[track_caller]
fn expect_unblocked(world: &mut World, publisher: &Client) {
    world.advance(10 * SECOND);
    assert!(!world.machine.broker.alarms().any());
    assert_eq!(world.answers(publisher), ["basic.ack"]);
}

#[test]
fn consuming_one_by_one_empties_a_full_disk() {
    for make in [numbered, |number| numbered(number).transient()] {
        let mut world = small(1 << 20);
        let (publisher, confirmed) = fill(&mut world, &["jobs"], make);
        assert!(confirmed * BODY_BYTES > DISK_BYTES as usize / 2, "only {confirmed} fit");

        let mut taken = numbers(&mut world, "jobs");
        expect_unblocked(&mut world, &publisher);
        taken.extend(numbers(&mut world, "jobs"));
        assert!(taken.into_iter().eq(0..=confirmed));
    }
}

#[test]
fn deleting_one_of_two_queues_that_share_every_file_frees_its_half() {
    let mut world = small(1 << 20);
    let (publisher, confirmed) = fill(&mut world, &["jobs", "dead"], numbered);
    world.machine.disk.leave_free(0);
    let full = world.machine.disk.used_bytes();

    world.delete("dead");
    expect_unblocked(&mut world, &publisher);
    assert!(world.machine.disk.used_bytes() < full / 10 * 9);
    world.lose_power_and_restart();
    assert!(numbers(&mut world, "jobs").into_iter().eq((0..=confirmed).step_by(2)));
}

#[test]
fn it_starts_and_stops_again_and_again_with_no_byte_free() {
    let mut world = small(1 << 20);
    (0..500).for_each(|number| world.publish("jobs", numbered(number)));
    for round in 0..6 {
        world.machine.disk.leave_free(0);
        if round % 2 == 0 {
            world.lose_power();
        } else {
            world.stop();
        }
        world.machine.disk.leave_free(0);
        world.start_after(SECOND);
        let first = world.get("jobs");
        assert_eq!(first.text().trim(), round.to_string());
        world.client.send(Method::BasicAck { tag: first.delivery().unwrap().0, multiple: false });
        world.declare("dead", arguments());
    }
    purge(&mut world, "jobs");
    world.advance(10 * SECOND);
    world.publish("jobs", numbered(7));
    world.lose_power_and_restart();
    assert_eq!(numbers(&mut world, "jobs"), [7]);
}

#[test]
fn the_reserve_pays_for_writing_out_what_was_only_in_the_journal() {
    let mut world = World::new();
    world.declare_jobs(arguments());
    world.publish_many("", "dead", 25, message(vec![1; 1 << 20]));
    world.stop_and_restart();
    world.publish_many("", "jobs", 25, message(vec![2; 1 << 20]));
    world.machine.disk.leave_free(0);

    purge(&mut world, "dead");
    world.advance(10 * SECOND);
    assert!(world.machine.disk.free_bytes() > 25 << 20);
    world.lose_power_and_restart();
    assert_eq!((world.depth("jobs").ready, world.depth("dead").ready), (25, 0));
}

#[test]
fn messages_expire_into_another_queue_on_a_full_disk_and_leave_the_way_out_open() {
    let mut world = small(1 << 20);
    let (publisher, confirmed) = fill(&mut world, &["jobs"], |number| numbered(number).ttl(SECOND));
    world.machine.cut(&publisher);
    world.advance(120 * SECOND);
    assert!(world.depth("dead").ready > 0);

    let mut dead = Vec::new();
    for _ in 0..100 {
        dead.extend(numbers(&mut world, "dead"));
        world.advance(SECOND);
    }
    assert!(dead.into_iter().eq(0..confirmed));
    assert!(!world.machine.broker.alarms().any());
}

#[test]
fn queues_whose_moves_wait_for_room_do_not_read_for_ever() {
    let mut world = small(256 << 10);
    let names: Vec<_> = (0..20).map(|number| format!("queue {number}")).collect();
    for name in &names {
        world.declare(name, arguments().dead_letters_to("dead"));
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let (publisher, confirmed) = fill(&mut world, &names, |number| numbered(number).ttl(60 * SECOND));
    world.machine.cut(&publisher);
    world.machine.disk.leave_free(0);
    world.advance(120 * SECOND);
    assert!(world.depth("dead").ready < confirmed as u64, "all had room to move");

    let reads = world.machine.reads;
    world.advance(10 * SECOND);

    assert_eq!(world.machine.reads, reads);
}

#[test]
fn expiry_with_no_dead_letter_exchange_empties_a_disk_that_has_no_room_for_moves() {
    let mut world = small(1 << 20);
    let (publisher, _) = fill(&mut world, &["dead"], |number| numbered(number).ttl(60 * SECOND));
    world.advance(10 * SECOND);
    let disk = &world.machine.disk;
    disk.reserve(disk.reserved().unwrap() / 2).unwrap();
    disk.leave_free(0);
    world.machine.cut(&publisher);

    world.advance(80 * SECOND);
    assert_eq!(world.depth("dead").ready, 0);
    assert!(!world.machine.broker.alarms().any());
}

/// The disk has no room to move the messages that a consumer then rejects, and holds no others.
fn with_only_rejected_messages(count: usize) -> (World, Client) {
    let mut world = small(1 << 20);
    (0..count).for_each(|number| world.publish("jobs", numbered(number)));
    world.stop_and_restart();
    world.advance(10 * SECOND);
    let reserve = world.machine.disk.reserved().unwrap() - 100_000;
    // The broker gives back what it can at a start, and the other program takes that too.
    for _ in 0..3 {
        world.stop();
        world.machine.disk.reserve(reserve).unwrap();
        world.machine.disk.leave_free(0);
        world.start_after(SECOND);
        world.advance(10 * SECOND);
    }
    let consumer = world.connect();
    consumer.consume("jobs", 0);
    world.events(&consumer);
    consumer.send(Method::BasicNack { tag: 0, multiple: true, requeue: false });
    world.advance(10 * SECOND);
    assert!(world.machine.broker.alarms().disk);
    assert!(world.depth("dead").ready <= 1, "there was room to move");
    (world, consumer)
}

#[test]
fn consuming_their_letters_empties_a_full_disk_of_rejected_messages() {
    let (mut world, _consumer) = with_only_rejected_messages(200);
    let mut dead = Vec::new();
    for _ in 0..200 {
        dead.extend(numbers(&mut world, "dead"));
        world.advance(SECOND);
    }
    assert!(dead.into_iter().eq(0..200));
    assert!(!world.machine.broker.alarms().any());
}

#[test]
fn a_purge_takes_the_rejected_messages_that_have_no_room_to_move() {
    let (mut world, consumer) = with_only_rejected_messages(200);
    consumer.send(Method::ChannelFlow { active: true });
    assert!(world.answers(&consumer).is_empty());

    let purged = world.call(Method::QueuePurge { queue: b"jobs", no_wait: false });
    assert_eq!(purged.method(), Method::QueuePurgeOk { messages: 199 });
    assert_eq!(world.answers(&consumer), ["channel.flow-ok"]);
    world.advance(10 * SECOND);
    assert!(!world.machine.broker.alarms().any());
    world.lose_power_and_restart();
    assert_eq!((world.depth("jobs").total(), numbers(&mut world, "dead")), (0, vec![0]));
}

#[test]
fn a_stop_on_a_full_disk_moves_the_last_few_rejected_messages() {
    let (mut world, _consumer) = with_only_rejected_messages(3);
    world.stop();
    world.machine.disk.leave_free(DISK_BYTES);
    world.start_after(SECOND);
    assert_eq!((world.depth("jobs").total(), numbers(&mut world, "dead")), (0, vec![0, 1, 2]));
}

#[test]
fn with_the_reserve_gone_too_nothing_is_confirmed_and_a_stop_does_not_wait() {
    for stops in [false, true] {
        let mut world = small(64 << 10);
        (0..50).for_each(|number| world.publish("jobs", numbered(number)));
        world.machine.disk.reserve(0).unwrap();
        world.machine.disk.leave_free(0);
        let publisher = world.connect();
        publisher.send(Method::ConfirmSelect { no_wait: true });
        publisher.publish("", "jobs", &message(format!("{}50", " ".repeat(400_000))));
        world.advance(10 * SECOND);
        assert!(world.answers(&publisher).is_empty() && world.machine.broker.alarms().disk);

        if stops {
            world.stop();
            world.machine.disk.leave_free(DISK_BYTES);
        } else {
            world.machine.disk.leave_free(DISK_BYTES);
            expect_unblocked(&mut world, &publisher);
        }
        world.lose_power_and_restart();
        assert!(numbers(&mut world, "jobs").into_iter().eq(0..if stops { 50 } else { 51 }));
    }
}
