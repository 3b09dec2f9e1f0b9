//! A start from files that hold anything under valid checksums, and then every message in them: listed, delivered,
//! rejected and expired. The outcome may be an error, but never a panic, a hang or a huge allocation.

#![no_main]

mod image;

use std::error::Error;

use restante_amqp::{Method, Value};
use restante_broker::{PolicyKind, PolicySpec, QueueSummary, ScheduledQuery};
use restante_fuzz::rig::{CHANNEL, GUEST, HOUR, Machine, SECOND, World, YEAR, arguments, message};
use restante_fuzz::script::{self, random_scripts, small_machine};
use restante_fuzz::{within_memory, write_seeds};

/// With the simulated disk, which keeps every file that it ever had, and several copies of each.
const MEMORY: usize = 256 << 20;
const LARGEST_SEED: usize = 6000;

libfuzzer_sys::fuzz_target!(init: write_seeds(seeds), |input: &[u8]| drop(within_memory(MEMORY, || recover(input))));

/// Returns how many messages were delivered.
fn recover(input: &[u8]) -> Result<usize, Box<dyn Error>> {
    let machine = &mut small_machine();
    machine.disk = image::unpack(input);
    machine.restart()?;
    machine.rest()?;
    look(machine)?;
    let mut delivered = consume(machine, |tag| Method::BasicReject { tag, requeue: tag == 2 })?;
    machine.advance(2 * HOUR)?;
    // What it has made of the damage, it must be able to read or refuse in its turn.
    machine.restart()?;
    machine.advance(11 * YEAR)?;
    delivered += consume(machine, |tag| Method::BasicAck { tag, multiple: false })?;
    machine.stop()?;
    Ok(delivered)
}

fn queues(machine: &Machine) -> Vec<QueueSummary> {
    let mut queues = Vec::new();
    machine.broker.queues(&machine.broker.scope(None, None).unwrap(), 0, &mut queues);
    queues
}

/// What the management API and the desk would ask.
fn look(machine: &Machine) -> Result<(), Box<dyn Error>> {
    let broker = &machine.broker;
    broker.export_definitions(&broker.scope(None, None)?);
    broker.totals();
    let (holders, now) = (broker.holders(GUEST), machine.time.wall);
    machine.scan_now(broker.count_scheduled(&holders, &[now + SECOND, now + HOUR]))?;
    for due_from in [None, Some(now + HOUR)] {
        let query = ScheduledQuery { limit: 100, due_from, truncate: Some(10), ..ScheduledQuery::default() };
        machine.scan_now(broker.list_scheduled(broker.holders(GUEST), query))?;
    }
    for queue in queues(machine) {
        let caller = broker.caller(GUEST, &queue.definition.vhost);
        if let Ok(peek) = caller.and_then(|caller| broker.peek(&caller, &queue.definition.name, 100, 10)) {
            machine.scan_now(peek)?;
        }
    }
    Ok(())
}

/// Takes all that is ready in each queue, and settles it.
fn consume(machine: &mut Machine, settle: impl Fn(u64) -> Method<'static>) -> Result<usize, Box<dyn Error>> {
    let client = machine.connect();
    for queue in queues(machine) {
        let (queue, (consumer, no_local, no_ack, exclusive, no_wait, arguments)) =
            (&queue.definition.name, Default::default());
        client.send(Method::BasicConsume { queue, consumer, no_local, no_ack, exclusive, no_wait, arguments });
    }
    machine.rest()?;
    // The client does not decode what it gets, for the broker passes stored properties on without a look.
    let delivered = queues(machine).iter().map(|queue| queue.depth.unacknowledged).sum::<u64>();
    (1..=delivered).for_each(|tag| client.send_on(CHANNEL, settle(tag)));
    machine.rest()?;
    machine.cut(&client);
    machine.rest()?;
    Ok(delivered as usize)
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    // In the journal alone, in a checkpoint and its blocks alone, and in both.
    let mut world = World::tiny();
    declare(&mut world);
    fill(&mut world);
    seeds.push(image::pack(&world.machine.disk));
    world.stop();
    seeds.push(image::pack(&world.machine.disk));
    world.start_after(0);
    fill(&mut world);
    world.call(Method::QueuePurge { queue: b"dead", no_wait: false });
    world.delete("full");
    seeds.push(image::pack(&world.machine.disk));
    assert!(seeds.iter().all(|seed| recover(seed).unwrap() > 5), "an image must follow the stored formats");

    for script in random_scripts(400).take(100) {
        let machine = &mut small_machine();
        let (before, after) = script.split_at(250);
        script::play(machine, before);
        machine.stop().unwrap();
        machine.restart().unwrap();
        script::play(machine, after);
        seeds.extend(Some(image::pack(&machine.disk)).filter(|seed| seed.len() <= LARGEST_SEED));
    }
    seeds
}

fn declare(world: &mut World) {
    world.declare_jobs(arguments().number("x-max-priority", 2));
    world.declare("retried", arguments().quorum().retry_after(HOUR).dead_letter_exchange("missing"));
    world.declare("full", arguments().max_length(0, "reject-publish"));
    world.declare("brief", arguments().ttl(0).dead_letters_to("full"));
    world.declare_later();
    let (vhost, name, kind, definition) =
        ("/".into(), "p".into(), PolicyKind::Regular, arguments().number("max-length", 9));
    let (pattern, apply_to) = ("due".into(), "queues".into());
    let policy = PolicySpec { vhost, name, kind, pattern, apply_to, priority: 1, definition: definition.0 };
    world.machine.broker.put_policy(policy).unwrap();
    world.machine.broker.set_cluster_name("here".into());
}

fn fill(world: &mut World) {
    let copies = Value::Array(restante_amqp::Array::trusted(b"S\0\0\0\x03due"));
    world.publish_many("", "jobs", 3, message("plain"));
    world.publish("jobs", message("lost").transient());
    world.publish("jobs", message("late").ttl(3 * HOUR).header("BCC", copies));
    world.publish("jobs", message("soon").ttl(HOUR).priority(1));
    world.publish("jobs", message("held").delivery_time(world.wall() + HOUR));
    world.publish("brief", message("waits"));
    world.publish_many("", "retried", 2, message("again"));
    [3 * HOUR, SECOND, HOUR].into_iter().for_each(|delay| world.schedule(message("later").delay(delay)));
    let [rejected, acknowledged, retried, unrouted] =
        ["jobs", "jobs", "retried", "retried"].map(|queue| world.get(queue));
    world.reject(&rejected);
    world.client.send(Method::BasicAck { tag: acknowledged.delivery().unwrap().0, multiple: false });
    world.requeue(&retried);
    world.reject(&unrouted);
    world.advance(SECOND);
}
