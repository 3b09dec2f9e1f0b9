//! A store that is sound, and holds what the broker would never have put there.

use std::sync::Arc;

use restante_broker::{Assessment, MESSAGE_CHECK, OpenError, UNROUTED_QUEUE};
use restante_store::codec::Encode;
use restante_store::{Place, Store, StoreError, Target, Timestamp, salvage};

use crate::rig::{HOUR, World, message};

/// No flags, exchange, routing key, properties or body.
const ENVELOPE: &[u8] = &[0; 5];

/// Makes a change behind the back of a broker that has a scheduled message, and starts it again.
fn start_after(change: impl FnOnce(&mut Store)) -> Result<(), OpenError> {
    stopped_and_changed(change).machine.restart()
}

fn stopped_and_changed(change: impl FnOnce(&mut Store)) -> World {
    let mut world = World::new();
    world.declare_later();
    world.schedule(message("later").delay(HOUR));
    world.stop();

    let machine = &mut world.machine;
    let (mut store, mut workers) =
        Store::open(Arc::new(machine.disk.clone()), machine.config.store, MESSAGE_CHECK, 0).unwrap();
    change(&mut store);
    while let Some(request) = store.poll_request() {
        workers.execute(request);
    }
    world
}

/// The key and value of the last definition that has this tag and holds this text.
fn find(store: &Store, tag: u8, text: &str) -> (u64, Vec<u8>) {
    let is_it = |value: &[u8]| value[0] == tag && String::from_utf8_lossy(value).contains(text);
    store.catalog().filter(|(_, value)| is_it(value)).last().map(|(key, value)| (key, value.into())).unwrap()
}

fn put(store: &mut Store, payload: &[u8], weight: u32, note: &[u8]) -> Place {
    let (lane, _) = store.lanes().next().unwrap();
    let seq = store.next_seq(lane);
    store.put(payload, weight, note, &[Target { lane, deadline: Timestamp::NEVER, durable: true }]);
    Place { lane, seq }
}

#[test]
fn what_is_no_message_is_reported_as_damage() {
    start_after(|store| _ = put(store, ENVELOPE, 0, b"")).unwrap();

    let mut endless = vec![1, 0, 0, 0, 0, 0];
    endless.put_number(u64::MAX);
    endless.extend([0; 4]);
    let entries: [(&[u8], u32, &[u8]); 6] = [
        (&[0, 9], 0, b""),
        (ENVELOPE, 3, b""),
        (b"\x08\0\0\x01\0\x04soon", 0, b""),
        (ENVELOPE, 0, &[4, 200]),
        (ENVELOPE, 0, &[1, 0, 9]),
        (ENVELOPE, 0, &endless),
    ];
    for (payload, weight, note) in entries {
        let outcome = start_after(|store| _ = put(store, payload, weight, note));
        assert!(matches!(outcome, Err(OpenError::Store(StoreError::Damaged { .. }))), "{payload:?} {note:?}");
    }
}

#[test]
fn definitions_that_contradict_each_other_are_refused() {
    fn repeat(store: &mut Store, tag: u8) {
        let (key, (_, value)) = (store.new_key(), find(store, tag, ""));
        store.define(key, &value);
    }
    let changes: [fn(&mut Store); 8] = [
        |store| repeat(store, 2),
        |store| repeat(store, 3),
        |store| repeat(store, 4),
        |store| repeat(store, 5),
        |store| store.undefine(find(store, 4, UNROUTED_QUEUE).0),
        |store| store.undefine(find(store, 3, "\0\x06direct").0),
        |store| store.define(0, &[&[1][..], &[0x80; 9], &[1]].concat()),
        |store| {
            let place = put(store, ENVELOPE, 0, b"");
            store.set_tally(place, 1000);
        },
    ];
    for (number, change) in changes.into_iter().enumerate() {
        let outcome = start_after(change);
        assert!(matches!(outcome, Err(OpenError::Definition(_))), "change {number}: {outcome:?}");
    }
}

#[test]
fn a_broker_starts_after_a_repair_that_found_only_the_letters_of_a_deleted_queue() {
    start_after_repair(|store| {
        let (vhost, lost) = (find(store, 2, "/").0, store.catalog().map(|(key, _)| key).collect::<Vec<_>>());
        lost.into_iter().for_each(|key| store.undefine(key));
        let (waiting, key) = (store.new_key() << 9 | 258, store.new_key());
        let mut orphans = vec![6];
        [vhost, waiting].into_iter().for_each(|number| orphans.put_number(number));
        store.define(key, &orphans);
    });
}

#[test]
fn a_broker_starts_after_a_repair_that_found_a_virtual_host_with_nothing_in_it() {
    start_after_repair(|store| {
        let vhost = find(store, 2, "/").0;
        let lost: Vec<_> = store.catalog().map(|(key, _)| key).filter(|&key| key > vhost).collect();
        lost.into_iter().for_each(|key| store.undefine(key));
    });
}

#[test]
fn a_broker_starts_after_a_repair_that_found_what_is_no_message() {
    start_after_repair(|store| _ = put(store, &[0, 9], 0, b""));
    start_after_repair(|store| _ = put(store, ENVELOPE, 0, &[4, 200]));
}

fn start_after_repair(damage: impl FnOnce(&mut Store)) {
    let mut world = stopped_and_changed(damage);
    let (disk, config) = (Arc::new(world.machine.disk.clone()), world.machine.config.store);
    let amendments = || Assessment::of(&salvage::verify(disk.clone(), config, MESSAGE_CHECK).unwrap()).amendments;

    salvage::repair(disk.clone(), config, MESSAGE_CHECK, 7, &amendments(), |_| Ok(())).unwrap();

    assert_eq!(amendments(), []);
    world.machine.restart().unwrap();
}
