//! Who is let in, and what one client may hold.

use restante_amqp::frame::{self, BASIC_CLASS, Kind, PROTOCOL_HEADER};
use restante_amqp::table::MAX_DEPTH;
use restante_amqp::wire::Put;
use restante_amqp::{Method, Properties, TableBuf, Value};
use restante_broker::{Config, Credentials, limits};

use crate::rig::{CHANNEL, Client, MICROSECOND, MILLISECOND, Machine, SECOND, World, arguments, message};

// These addresses are only told to the broker, which has no sockets.
const ELSEWHERE: &str = "192.0.2.7:40000";

#[test]
fn guest_is_let_in_only_from_loopback() {
    let mut world = World::new();
    for remote in ["127.0.0.1:40000", "127.8.9.10:40000", "[::1]:40000", "[::ffff:127.0.0.1]:40000"] {
        let client = world.machine.accept(remote);
        client.sign_in("guest", "guest");
        assert_eq!(world.answers(&client), ["connection.start", "connection.tune"]);
    }
    for remote in [ELSEWHERE, "[2001:db8::1]:40000", "[::ffff:192.0.2.7]:40000"] {
        let client = world.machine.accept(remote);
        client.sign_in("guest", "guest");
        client.open();
        assert_eq!(world.answers(&client), ["connection.start"]);
        world.advance(limits::FAILED_SIGN_IN_MS * MILLISECOND);
        let (code, text) = world.refusal(&client);
        assert!(code == 403 && text.contains("only connect via localhost"), "{code} {text}");
    }
}

#[test]
fn another_user_is_let_in_from_anywhere() {
    let first_user = Some(Credentials { user: "app".into(), password: "secret".into() });
    let mut machine = Machine::new(Config { first_user, ..Config::default() });
    let client = machine.accept(ELSEWHERE);
    client.sign_in("app", "secret");
    client.open();
    machine.rest().unwrap();
    assert_eq!(client.events().last().unwrap().method(), Method::ChannelOpenOk);
}

#[test]
fn a_handshake_has_ten_seconds_however_it_trickles() {
    let mut world = World::new();
    let [silent, slow] = [(); 2].map(|()| world.machine.accept("127.0.0.1:40000"));
    world.advance(9 * SECOND);
    slow.send_bytes(&PROTOCOL_HEADER);
    world.advance(SECOND - MICROSECOND);
    assert_eq!(world.answers(&slow), ["connection.start"]);
    assert!(!silent.is_closed());

    world.advance(MICROSECOND);
    assert!(silent.is_closed());
    assert!(world.refusal(&slow).1.contains("the handshake took more than 10 s"));
    world.advance(limits::CLOSE_MS * MILLISECOND);
    assert!(slow.is_closed() && !world.client.is_closed());
}

#[test]
fn tables_may_be_nested_to_the_limit_and_no_deeper() {
    let nested =
        |depth| (1..depth).fold(TableBuf::new(), |inner, _| TableBuf::new().with("", Value::Table(inner.as_table())));
    // The headers are a table themselves.
    let (deepest, too_deep) = (nested(MAX_DEPTH - 1), nested(MAX_DEPTH));
    let mut world = World::with_jobs(arguments().ttl(0));
    let client = world.connect();

    client.publish("", "jobs", &message("too deep").header("nest", Value::Table(too_deep.as_table())));
    let (code, text) = world.refusal(&client);
    assert!(code == 501 && text.contains("nested more than 128 deep"), "{code} {text}");

    world.publish("jobs", message("deepest").header("nest", Value::Table(deepest.as_table())));
    assert_eq!(world.get("dead").header("nest"), Some(Value::Table(deepest.as_table())));
}

const MESSAGE_BYTES: usize = 8 << 20;
const MOST_UNFINISHED: usize = limits::UNFINISHED_BYTES / MESSAGE_BYTES + 1;

/// Checks that a connection may `hold` nearly a whole message so many times, and that only the channel that goes
/// over the limit is closed.
fn may_hold_only_so_much(hold: impl Fn(&Client, u16)) {
    let mut world = World::with_config(Config { max_message_bytes: MESSAGE_BYTES, ..Config::default() });
    world.declare("jobs", arguments());
    let client = world.connect();
    for count in 1..=MOST_UNFINISHED + 1 {
        let channel = CHANNEL + count as u16;
        client.send_on(channel, Method::ChannelOpen);
        hold(&client, channel);
        let refusal = world.events(&client).iter().find_map(|event| event.refusal());
        assert_eq!(refusal.is_some(), count > MOST_UNFINISHED, "at {count}: {refusal:?}");
        assert!(refusal.is_none_or(|(code, text)| code == 406 && text.contains("half-sent messages")));
    }
    client.publish("", "jobs", &message("small"));
    world.events(&client);
    assert_eq!(world.bodies("jobs"), ["small"]);
}

const PUBLISH: Method = Method::BasicPublish { exchange: b"", key: b"jobs", mandatory: false, immediate: false };

#[test]
fn half_sent_messages_are_limited() {
    may_hold_only_so_much(|client, channel| {
        client.send_on(channel, PUBLISH);
        client.write(|out| {
            frame::write(out, Kind::Header, channel, |out| {
                out.put_u32(u32::from(BASIC_CLASS) << 16);
                out.put_u64(MESSAGE_BYTES as u64);
                Properties::default().write(out);
            });
            for _ in 0..MESSAGE_BYTES / 4000 {
                frame::write(out, Kind::Body, channel, |out| out.extend_from_slice(&[0; 4000]));
            }
        });
    });
}

#[test]
fn uncommitted_transactions_are_limited() {
    may_hold_only_so_much(|client, channel| {
        client.send_on(channel, Method::TxSelect);
        client.send_on(channel, PUBLISH);
        client.send_content(channel, Properties::default(), &vec![0; MESSAGE_BYTES - 1000]);
    });
}
