//! Messages that are published, or die, back to back share some of their work. Each still fares as it would alone.

use fastrand::Rng;
use restante_amqp::frame::write_heartbeat;
use restante_amqp::wire::Put;
use restante_amqp::{Array, Method, Properties, Value};
use restante_broker::{Config, UNROUTED_QUEUE};

use crate::rig::{CHANNEL, Message, SECOND, World, arguments, for_each_seed, message};

const QUEUES: [&str; 6] = ["a", "b", "short", "dead", "due", UNROUTED_QUEUE];
const MOST_BYTES: usize = 5000;

fn with_copy(message: Message, header: &str, key: &str) -> Message {
    let mut keys = vec![b'S'];
    keys.put_long(key.as_bytes());
    message.header(header, Value::Array(Array::trusted(&keys)))
}

/// Queues "a" and "b" are bound by their names, as keys and as the header "to". "short" overflows into "dead".
fn bound_world() -> World {
    let mut world = World::with_config(Config { max_message_bytes: MOST_BYTES, ..Config::default() });
    world.declare_later();
    world.declare("dead", arguments());
    world.declare("short", arguments().max_length(2, "drop-head").dead_letters_to("dead"));
    for name in ["a", "b"] {
        world.declare(name, arguments().number("x-max-priority", 2));
        let (queue, to) = (name.as_bytes(), arguments().text("to", name));
        for exchange in [&b"amq.direct"[..], b"amq.topic", b"amq.headers"] {
            world.call(Method::QueueBind { queue, exchange, key: queue, no_wait: false, arguments: to.0.as_table() });
        }
    }
    world
}

fn any_message(random: &mut Rng, number: usize) -> Message {
    let plain = message(number.to_string());
    match random.u8(..16) {
        0 => plain.transient(),
        1 => plain.priority(random.u8(..3)),
        2 => plain.ttl(SECOND),
        3 => plain.delay(SECOND),
        4 => with_copy(plain, "CC", "b"),
        5 => with_copy(plain, "BCC", "a"),
        6 => message(""),
        7 => message(vec![b'x'; random.usize(4000..=MOST_BYTES)]),
        8..12 => plain.header("to", Value::text(["a", "b"][random.usize(..2)])),
        _ => plain,
    }
}

/// All that the publisher is told, and all that the queues then hold. A heartbeat between two messages ends a burst.
fn outcome(seed: u64, with_heartbeats: bool) -> Vec<String> {
    let (mut world, mut random) = (bound_world(), Rng::with_seed(seed));
    let (client, mut address) = (world.client.clone(), ("", "a", false));
    for number in 0..120 {
        if random.u8(..5) == 0 {
            let exchange = ["", "amq.direct", "amq.topic", "amq.headers", "later"][random.usize(..5)];
            address = (exchange, ["a", "b", "short", "nowhere"][random.usize(..4)], random.bool());
        }
        let ((mut exchange, key, mandatory), mut immediate) = (address, false);
        let mut message = any_message(&mut random, number);
        let mut user_id = None;
        match (number, seed % 6) {
            (100, 0) => exchange = "missing",
            (100, 1) => immediate = true,
            (100, 2) => message = message.header("CC", Value::text("no array")),
            (100, 3) => message.body = vec![0; MOST_BYTES + 1],
            (100, 4) => user_id = Some(&b"another"[..]),
            _ => {}
        }
        client.send(Method::BasicPublish { exchange: exchange.as_bytes(), key: key.as_bytes(), mandatory, immediate });
        client.send_content(CHANNEL, Properties { user_id, ..message.properties() }, &message.body);
        if with_heartbeats {
            client.write(write_heartbeat);
        }
    }
    let mut events = world.events(&client);
    assert_eq!(events.iter().any(|event| event.refusal().is_some()), seed % 6 != 5);
    world.advance(2 * SECOND);
    world.stop_and_restart();
    events.extend(QUEUES.into_iter().flat_map(|queue| world.drain(queue)));
    events.iter().map(|event| format!("{:?} {:?} {}", event.method(), event.deaths(), event.text())).collect()
}

#[test]
fn a_burst_of_publishes_ends_as_the_same_publishes_one_by_one_do() {
    for_each_seed(48, &[], |seed, _| assert_eq!(outcome(seed, false), outcome(seed, true)));
}

/// Publishes each message under its key to a queue from which all expire at one instant, into `exchange`.
fn expire_together(exchange: &str, messages: Vec<(&str, Message)>) -> World {
    let mut world = bound_world();
    world.declare("jobs", arguments().ttl(SECOND).dead_letter_exchange(exchange));
    let client = world.client.clone();
    client.bind("jobs", "amq.fanout", "");
    messages.iter().for_each(|(key, message)| client.publish("amq.fanout", key, message));
    world.events(&client);
    world.advance(SECOND);
    world
}

#[test]
fn letters_that_die_together_go_by_their_own_keys() {
    let letters = [("a", "1"), ("a", "2"), ("b", "3"), ("c", "4"), ("c", "5"), ("a", "6")];
    let mut letters = Vec::from(letters.map(|(key, body)| (key, message(body))));
    letters.extend([("a", with_copy(message("7"), "CC", "b")), ("a", message("8"))]);
    let mut world = expire_together("amq.direct", letters);
    assert_eq!(world.bodies("a"), ["1", "2", "6", "7", "8"]);
    assert_eq!(world.bodies("b"), ["3", "7"]);
    assert_eq!(world.bodies(UNROUTED_QUEUE), ["4", "5"]);
}

#[test]
fn letters_that_die_together_go_by_their_own_headers() {
    let letter = |to| ("key", message(to).header("to", Value::text(to)));
    let mut world = expire_together("amq.headers", vec![letter("a"), letter("b"), letter("a")]);
    assert_eq!(world.bodies("a"), ["a", "a"]);
    assert_eq!(world.bodies("b"), ["b"]);
}

#[test]
fn letters_that_die_together_keep_their_own_histories_and_see_a_new_binding() {
    let mut world = bound_world();
    world.declare("jobs", arguments().dead_letter_exchange("amq.direct"));
    world.declare("first", arguments().dead_letters_to("jobs"));
    let client = world.client.clone();
    client.bind("a", "amq.direct", "jobs");
    world.events(&client);
    world.publish("first", message("twice"));
    let delivery = world.get("first");
    world.reject(&delivery);
    world.publish_many("", "jobs", 2, message("once"));

    let [twice, once, last] = [(); 3].map(|()| world.get("jobs"));
    world.reject(&twice);
    world.reject(&once);
    client.bind("b", "amq.direct", "jobs");
    world.events(&client);
    world.reject(&last);

    assert_eq!(world.drain("a").iter().map(|letter| letter.deaths().len()).collect::<Vec<_>>(), [2, 1, 1]);
    assert_eq!(world.bodies("b"), ["once"]);
}
