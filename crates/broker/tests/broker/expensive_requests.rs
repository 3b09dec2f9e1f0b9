//! Requests that are small to send and expensive to carry out.

use restante_amqp::table::Array;
use restante_amqp::{Method, Properties, Table, TableBuf, Value};
use restante_broker::{UNROUTED_QUEUE, limits};

use crate::rig::{CHANNEL, Client, World, arguments, message};

const HELD: usize = 2 * limits::SETTLED_AT_ONCE + 100;

fn holding_many() -> (World, Client) {
    let mut world = World::new();
    world.declare("jobs", arguments());
    world.publish_many("", "jobs", HELD, message("").transient());
    let client = world.connect();
    client.consume("jobs", 0);
    world.events(&client);
    assert_eq!(world.depth("jobs").unacknowledged, HELD as u64);
    (world, client)
}

#[test]
fn a_multiple_ack_goes_in_slices_and_spares_what_is_delivered_meanwhile() {
    let (mut world, client) = holding_many();
    client.send(Method::BasicAck { tag: 0, multiple: true });
    world.machine.turn().unwrap();
    assert!(world.depth("jobs").unacknowledged >= 100);

    world.publish("jobs", message("later"));

    assert_eq!(world.depth("jobs").unacknowledged, 1);
}

#[test]
fn a_lost_connection_requeues_in_slices() {
    let (mut world, client) = holding_many();
    world.machine.cut(&client);
    world.machine.turn().unwrap();
    assert_eq!(world.depth("jobs").ready, limits::SETTLED_AT_ONCE as u64);
    world.advance(0);
    assert_eq!(world.depth("jobs").ready, HELD as u64);
}

#[test]
fn the_request_after_a_channel_closes_sees_all_that_it_held() {
    let (mut world, client) = holding_many();
    client.send(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 });
    client.send(Method::ChannelOpen);
    client.send(crate::rig::passive("jobs"));
    let events = world.events(&client);
    assert_eq!(events[2].method(), Method::QueueDeclareOk { queue: b"jobs", messages: HELD as u32, consumers: 0 });
}

#[test]
fn a_close_is_answered_only_once_all_that_was_held_is_back() {
    let close_channel =
        |client: &Client| client.send(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 });
    for (close, answer) in [(close_channel as fn(&Client), "channel.close-ok"), (Client::close, "connection.close-ok")]
    {
        let (mut world, client) = holding_many();
        close(&client);
        let first = (0..10).find_map(|_| {
            world.machine.turn().unwrap();
            client.events().pop()
        });
        assert_eq!(first.unwrap().method().name(), answer);
        assert_eq!(world.depth("jobs").ready, HELD as u64);
    }
}

#[test]
fn what_many_workers_drop_together_is_delivered_before_newer_messages() {
    let mut world = World::new();
    world.declare("jobs", arguments());
    world.publish_many("", "jobs", 20_000, message("old").transient());
    let workers: Vec<_> = (0..20).map(|_| world.connect()).collect();
    workers.iter().for_each(|worker| worker.consume("jobs", 1000));
    world.publish("jobs", message("new"));
    assert_eq!(world.depth("jobs").ready, 1);

    workers.iter().for_each(|worker| world.machine.cut(worker));

    assert_eq!(world.depth("jobs").unacknowledged, 0);
    let heir = world.machine.connect();
    heir.consume("jobs", 0);
    let deliveries = world.events(&heir).into_iter().filter(|event| event.delivery().is_some());
    assert_eq!(deliveries.map(|event| event.text()).position(|text| text == "new"), Some(20_000));
}

/// Binds so many new queues to `amq.fanout`.
fn fan_out(world: &mut World, queues: usize) {
    for number in 0..queues {
        world.client.send(crate::rig::declare_queue(&number.to_string(), &arguments()));
        world.client.bind(&number.to_string(), "amq.fanout", "");
    }
    world.events(&world.client.clone());
}

#[test]
fn expensive_publishers_share_one_turn_between_them() {
    let mut world = World::new();
    fan_out(&mut world, 2500);
    world.declare("other", arguments());
    let publishers: Vec<_> = (0..12).map(|_| world.connect()).collect();
    for publisher in &publishers {
        (0..3).for_each(|_| publisher.publish("amq.fanout", "", &message("").transient()));
    }
    world.machine.turn().unwrap();
    let before = world.depth("0").ready;

    world.client.publish("", "other", &message("meanwhile"));
    world.machine.turn().unwrap();

    assert_eq!(world.depth("other").ready, 1);
    assert!((1..=4).contains(&(world.depth("0").ready - before)));
    world.advance(0);
    assert_eq!(world.depth("0").ready, 36);
}

#[test]
fn past_the_sum_of_unacknowledged_deliveries_a_channel_has_its_allowance_until_others_let_go() {
    let mut world = World::with_jobs(arguments());
    fan_out(&mut world, 100);
    let hoarders = [(); 2].map(|()| world.connect());
    (0..100).for_each(|number| hoarders[number % 2].consume(&number.to_string(), 0));
    world.publish_many("amq.fanout", "", limits::UNACKED_IN_ALL / 100, message("").transient());
    world.publish_many("", "jobs", 1000, message(""));

    world.connect().consume("jobs", 0);
    world.advance(0);
    assert_eq!(world.depth("jobs").unacknowledged, limits::UNACKED_ALLOWANCE as u64);

    world.machine.cut(&hoarders[0]);
    (0..5).for_each(|_| world.machine.turn().unwrap());
    assert_eq!(world.depth("jobs").unacknowledged, 1000);
}

#[test]
fn a_transaction_holds_only_so_many_operations() {
    let mut world = World::new();
    fan_out(&mut world, 1000);
    let client = world.connect();
    client.send(Method::TxSelect);
    (0..limits::TRANSACTION_OPERATIONS / 1000).for_each(|_| client.publish("amq.fanout", "", &message("")));
    assert_eq!(world.answers(&client), ["tx.select-ok"]);

    client.publish("", "0", &message(""));

    let (code, text) = world.refusal(&client);
    assert!(code == 406 && text.contains("commit more often"), "{code} {text}");
    assert_eq!(world.depth("0").ready, 0);
}

fn long_key() -> String {
    ["a"; 127].join(".")
}

/// Binds patterns that each keep a hundred nodes in play for [`long_key`].
fn bind_tangles(world: &mut World, count: usize) {
    for number in 0..count {
        let start = (0..12).map(|bit| if number >> bit & 1 == 0 { "a." } else { "*." }).collect::<String>();
        world.client.bind("jobs", "amq.topic", &format!("{start}{}a", "#.a.".repeat(55)));
    }
}

#[test]
fn runs_of_wildcards_cost_no_more_than_their_stars() {
    let mut world = World::with_jobs(arguments());
    for number in 0..1000 {
        let run: String = (0..120).map(|bit| if number >> (bit % 10) & 1 == 0 { "#." } else { "*." }).collect();
        world.client.bind("jobs", "amq.topic", &format!("{run}a"));
    }
    assert!(world.answers(&world.client.clone()).iter().all(|name| *name == "queue.bind-ok"));
    world.publish_many("amq.topic", &long_key(), 1, message("through"));
    assert_eq!(world.bodies("jobs"), ["through"]);
}

#[test]
fn a_message_that_takes_too_many_steps_is_refused_and_such_a_letter_is_kept() {
    let mut world = World::with_jobs(arguments());
    world.declare(
        "dying",
        arguments().ttl(0).dead_letter_exchange("amq.topic").text("x-dead-letter-routing-key", &long_key()),
    );
    bind_tangles(&mut world, 200);
    world.events(&world.client.clone());
    let client = world.connect();

    client.publish("amq.topic", &long_key(), &message("refused"));
    world.publish("dying", message("letter"));
    world.advance(1);

    let (code, text) = world.refusal(&client);
    assert!(code == 406 && text.contains("steps"), "{code} {text}");
    assert_eq!(world.get(UNROUTED_QUEUE).header("x-restante-unrouted"), Some(Value::text("routing_limit")));
    assert_eq!(world.depth("jobs").ready, 0);
}

#[test]
fn copy_keys_do_not_multiply_a_wide_binding_without_end() {
    let mut world = World::new();
    for number in 0..100 {
        world.declare(&number.to_string(), arguments());
        world.client.bind(&number.to_string(), "amq.direct", "k");
        world.events(&world.client.clone());
    }
    let mut keys = Vec::new();
    (0..limits::COPY_KEYS).for_each(|_| Value::text("k").write(&mut keys));
    let client = world.machine.accept("127.0.0.1:40000");
    client.sign_in("guest", "guest");
    client.send_on(0, Method::ConnectionTuneOk { channel_max: 1, frame_max: limits::FRAME_MAX, heartbeat: 0 });
    client.send_on(0, Method::ConnectionOpen { vhost: b"/", capabilities: b"", insist: false });
    client.send(Method::ChannelOpen);
    let headers = TableBuf::new().with("CC", Value::Array(Array::trusted(&keys)));

    client.send(Method::BasicPublish { exchange: b"amq.direct", key: b"", mandatory: false, immediate: false });
    client.send_content(CHANNEL, Properties { headers: Some(headers.as_table()), ..Properties::default() }, b"");

    assert!(world.refusal(&client).1.contains("steps"));
}

#[test]
fn many_headers_are_matched_against_many_bindings_and_the_first_of_a_name_counts() {
    let mut world = World::with_jobs(arguments());
    for number in 0..8000 {
        let wanted = TableBuf::new().with("z", Value::I32(number));
        let (queue, arguments) = (if number == 7 { &b"jobs"[..] } else { b"dead" }, wanted.as_table());
        world.client.send(Method::QueueBind { queue, exchange: b"amq.match", key: b"", no_wait: true, arguments });
    }
    let padded = (0..400).fold(message("found"), |message, number| message.header(&number.to_string(), Value::Void));
    world.publish_many("amq.match", "", 1, padded.header("z", Value::I32(7)).header("z", Value::I32(8)));
    assert_eq!((world.depth("jobs").ready, world.depth("dead").ready), (1, 0));
}

#[test]
fn large_bindings_are_limited_together_and_ordinary_ones_still_fit() {
    let mut world = World::with_jobs(arguments());
    bind_tangles(&mut world, 2200);
    let (code, text) = world.refusal(&world.client.clone());
    assert!(code == 406 && text.contains("long patterns"), "{code} {text}");

    let client = world.connect();
    client.bind("dead", "amq.topic", "orders.*.paid.#");
    client.send(Method::QueueDelete { queue: b"jobs", if_unused: false, if_empty: false, no_wait: true });
    client.bind("dead", "amq.topic", &long_key());
    assert_eq!(world.answers(&client), ["queue.bind-ok"; 2]);
}

#[test]
fn past_the_sum_of_channels_a_modest_connection_still_gets_its_own() {
    let mut world = World::new();
    let open = |world: &mut World, count: usize| {
        let client = world.connect();
        (2..=count as u16).for_each(|number| client.send_on(number, Method::ChannelOpen));
        world.events(&client).iter().find_map(|event| event.refusal())
    };
    for _ in 0..limits::CHANNELS_IN_ALL / 2000 - 1 {
        assert_eq!(open(&mut world, 2000), None);
    }
    assert_eq!(open(&mut world, 1999), None);
    assert_eq!(open(&mut world, limits::CHANNEL_ALLOWANCE), None);
    assert_eq!(open(&mut world, limits::CHANNEL_ALLOWANCE + 1).map(|(code, _)| code), Some(530));
}

#[test]
fn past_the_sum_of_consumers_a_modest_channel_still_gets_its_own() {
    let mut world = World::with_jobs(arguments());
    let consume = |world: &mut World, channels: u16, each: usize| {
        let client = world.connect();
        for channel in 2..2 + channels {
            client.send_on(channel, Method::ChannelOpen);
            for tag in 0..each as u8 {
                let (no_local, no_ack, exclusive, arguments) = (false, false, false, Table::default());
                let (queue, consumer, no_wait) = (b"jobs", &[tag], true);
                client.send_on(
                    channel,
                    Method::BasicConsume { queue, consumer, no_local, no_ack, exclusive, no_wait, arguments },
                );
            }
        }
        world.events(&client).iter().find_map(|event| event.refusal())
    };
    assert_eq!(consume(&mut world, (limits::CONSUMERS_IN_ALL / 50) as u16, 50), None);
    assert_eq!(consume(&mut world, 1, limits::CONSUMER_ALLOWANCE), None);
    assert_eq!(consume(&mut world, 1, limits::CONSUMER_ALLOWANCE + 1).map(|(code, _)| code), Some(530));
}
