//! Clients that do anything in any order. Nothing says what they should get, but the broker must not panic, spin or
//! leave one waiting, and must come back from a power loss with the topology that it had.

mod methods;

use fastrand::Rng;
use restante_amqp::Method;
use restante_broker::Config;

use crate::rig::{MILLISECOND, Machine, Pace, Reached, SECOND, for_each_seed, message};
use methods::{EXCHANGES, Monkey, QUEUES};

const DEFAULT_SEEDS: u64 = 100;
const CLIENTS: usize = 4;

#[test]
fn no_client_can_break_the_broker() {
    let answers = ["basic.deliver", "basic.get-ok", "basic.return", "basic.cancel", "basic.nack", "tx.commit-ok"];
    let others = ["channel.close", "connection.close", "mutation", "read", "durable queue", "durable route"];
    for_each_seed(DEFAULT_SEEDS, &[answers, others].concat().into_iter().map(String::from).collect::<Vec<_>>(), run);
}

fn run(seed: u64, reached: &mut Reached) {
    let random = &mut Rng::with_seed(seed);
    let machine = &mut Machine::new(Config { store: restante_store::Config::tiny(), ..Config::default() });
    let mutates = random.u8(..3) == 0;
    for _ in 0..3 {
        riot(machine, mutates, random, reached);
        reached.add("read", machine.reads);
        match random.u8(..3) {
            0 => machine.stop().unwrap(),
            1 => machine.rest().unwrap(),
            _ => {}
        }
        let queues = (machine.broker.synced() == machine.broker.position()).then(|| durable_queues(machine));
        machine.disk.lose_power(random.u64(..));
        machine.restart().unwrap();
        if let Some(queues) = queues {
            assert_eq!(durable_queues(machine), queues);
            reached.add("durable queue", queues.len() as u64);
        }
    }
    // Mutated bytes may have made transient what the names say is durable.
    if !mutates {
        for monkey in riot(machine, false, random, reached) {
            machine.cut(&monkey.client);
        }
        machine.pace = Pace::prompt();
        // The queues that go with their connections may first have rejected messages to let out.
        machine.rest().unwrap();
        machine.advance(10 * MILLISECOND).unwrap();
        let routes = durable_routes(machine);
        machine.disk.lose_power(random.u64(..));
        machine.restart().unwrap();
        assert_eq!(durable_routes(machine), routes);
        reached.add(
            "durable route",
            routes.iter().filter(|(_, depths)| depths.iter().any(|&depth| depth > 0)).count() as u64,
        );
    }
}

fn riot(machine: &mut Machine, mutates: bool, random: &mut Rng, reached: &mut Reached) -> Vec<Monkey> {
    machine.pace = Pace::ragged(random.fork());
    let mut monkeys: Vec<Monkey> = Vec::new();
    for _ in 0..random.usize(50..400) {
        monkeys.retain(|monkey| !monkey.client.is_closed());
        if monkeys.len() < CLIENTS {
            monkeys.push(Monkey::new(machine.connect()));
        }
        for monkey in monkeys.iter_mut().filter(|monkey| monkey.client.unread_bytes() < 20_000) {
            (0..random.u8(..3)).for_each(|_| monkey.act(random));
            if mutates && monkey.client.unread_bytes() > 0 && random.u8(..15) == 0 {
                monkey.client.write(|bytes| mutate(bytes, random));
                reached.note("mutation");
            }
        }
        match random.u8(..100) {
            0 | 1 => machine.cut(&monkeys[random.usize(..monkeys.len())].client),
            2 => machine.advance(random.u64(..SECOND)).unwrap(),
            3 => machine.pace = Pace::ragged(random.fork()),
            _ => machine.pass(random.u64(..5 * MILLISECOND)),
        }
        machine.turn().unwrap();
        monkeys.iter_mut().flat_map(Monkey::listen).for_each(|name| reached.note(name));
    }
    monkeys
}

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..bytes.len().min(200));
    match random.u8(..8) {
        0 => drop(bytes.remove(at)),
        1 => bytes.insert(at, random.u8(..)),
        2 => bytes[at] = 0xff,
        3 => bytes[at] = random.u8(..),
        _ => bytes[at] ^= 1 << random.u8(..8),
    }
}

fn durable_queues(machine: &Machine) -> Vec<String> {
    let queues = QUEUES.iter().filter_map(|name| machine.queue(name));
    let stored = queues.filter(|queue| queue.definition.durable && !queue.exclusive);
    stored.map(|queue| format!("{:?}", (queue.definition, queue.kind))).collect()
}

/// How a publish was refused, if it was, and how many messages each queue got by it.
type Route = (Option<(u16, String)>, Vec<u64>);

/// Deletes what is transient, and then tries each exchange with each key.
fn durable_routes(machine: &mut Machine) -> Vec<Route> {
    let client = machine.connect();
    client.send(Method::QueueDelete { queue: b"q3", if_unused: false, if_empty: false, no_wait: false });
    client.send(Method::ExchangeDelete { exchange: b"x3", if_unused: false, no_wait: false });
    machine.rest().unwrap();
    let queues: Vec<_> = QUEUES.into_iter().filter(|name| machine.queue(name).is_some()).collect();
    let probes = EXCHANGES.into_iter().flat_map(|exchange| QUEUES.map(|key| (exchange, key)));
    let routes = probes.map(|(exchange, key)| {
        // A purge lets waiting letters in, so it may take several.
        while let Some(queue) = queues.iter().find(|queue| machine.depth(queue).total() > machine.depth(queue).waiting)
        {
            client.send(Method::QueuePurge { queue: queue.as_bytes(), no_wait: false });
            machine.rest().unwrap();
            assert_eq!(client.events().iter().find_map(|event| event.refusal()), None);
        }
        let (prober, before) =
            (machine.connect(), queues.iter().map(|queue| machine.depth(queue).total()).collect::<Vec<_>>());
        prober.publish(exchange, key, &message("probe"));
        machine.rest().unwrap();
        machine.cut(&prober);
        let depths = queues.iter().zip(before).map(|(queue, before)| machine.depth(queue).total() - before);
        (prober.events().iter().find_map(|event| event.refusal()), depths.collect())
    });
    routes.collect()
}
