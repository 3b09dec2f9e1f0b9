//! Files that are torn, damaged, missing, too new or in use.

use std::path::Path;
use std::sync::Arc;

use restante_store::{Config, Directory, Disk, EntryCheck, SimulatedDisk, Store, StoreError, Target, Timestamp};

use crate::rig::{Rig, contents, copy, names, numbered};

const PAGE: u64 = 4096;
/// The one that follows the checkpoint of the first start.
const SEGMENT: &str = "journal-0000000002";

/// One batch for each payload, a page each, and no checkpoint.
fn journal_of(payloads: &[&str]) -> SimulatedDisk {
    let mut rig = Rig::new();
    rig.run();
    let lane = rig.lane(1);
    for payload in payloads {
        rig.put(lane, payload.as_bytes(), Timestamp::NEVER);
        rig.run();
    }
    rig.disk
}

/// A store that was closed with its entries in several cold files.
fn closed_backlog() -> SimulatedDisk {
    let mut rig = Rig::new();
    let lane = rig.lane(1);
    for number in 0..200 {
        rig.put(lane, &numbered(number, 100), Timestamp::NEVER);
    }
    rig.close()
}

fn flip(disk: &SimulatedDisk, name: &str, offset: u64) {
    disk.open(name).unwrap().write(offset, &[contents(disk, name)[offset as usize] ^ 4]).unwrap();
}

fn read_all(disk: &SimulatedDisk) -> Result<Vec<Vec<u8>>, StoreError> {
    let mut rig = Rig::open(&copy(disk), Config::tiny())?;
    let lane = rig.lane(1);
    rig.drain(lane)
}

fn damage(disk: &SimulatedDisk) -> (String, u64) {
    match read_all(disk) {
        Err(StoreError::Damaged { path, offset, .. }) => (path.display().to_string(), offset),
        other => panic!("no damage is reported: {:?}", other.map(|payloads| payloads.len())),
    }
}

#[test]
fn a_torn_tail_is_cut_and_the_journal_goes_on() {
    for torn_at in [0, 5, 9, 16] {
        let disk = journal_of(&["one", "two", "torn"]);
        flip(&disk, SEGMENT, 3 * PAGE + torn_at);

        let mut rig = Rig::open(&disk, Config::tiny()).unwrap();
        assert_eq!(read_all(&disk).unwrap(), [b"one", b"two"]);
        let lane = rig.lane(1);
        rig.put(lane, b"new", Timestamp::NEVER);
        rig.run();

        assert_eq!(read_all(&disk).unwrap(), [b"one", b"two", b"new"]);
    }
}

#[test]
fn a_flipped_bit_before_the_tail_is_reported_with_its_batch() {
    for flipped_at in 0..20 {
        let disk = journal_of(&["one", "two", "three"]);
        flip(&disk, SEGMENT, 2 * PAGE + flipped_at);
        assert_eq!(damage(&disk), (SEGMENT.into(), 2 * PAGE));
    }
}

#[test]
fn the_last_batch_of_an_earlier_segment_is_not_a_tail() {
    let disk = journal_of(&["one", "two"]);
    Rig::open(&disk, Config::tiny()).unwrap();
    flip(&disk, SEGMENT, 2 * PAGE + 16);
    assert_eq!(damage(&disk), (SEGMENT.into(), 2 * PAGE));
}

#[test]
fn a_flipped_bit_in_a_segment_header_is_reported() {
    for offset in (0..8).chain(12..40) {
        let disk = journal_of(&["one"]);
        flip(&disk, SEGMENT, offset);
        assert_eq!(damage(&disk), (SEGMENT.into(), 0));
    }
}

#[test]
fn the_checkpoint_outlives_damage_to_either_copy_but_not_to_both() {
    let disk = closed_backlog();
    let second = contents(&disk, "checkpoint").len() as u64 / 2;
    for offset in (0..8).chain(12..24).chain((24..second).step_by(97)).chain([second - 1]) {
        flip(&disk, "checkpoint", offset);
        assert_eq!(read_all(&disk).unwrap().len(), 200);
        flip(&disk, "checkpoint", second + offset);
        assert_eq!(damage(&disk), ("checkpoint".into(), 0));
        flip(&disk, "checkpoint", offset);
        assert_eq!(read_all(&disk).unwrap().len(), 200);
        flip(&disk, "checkpoint", second + offset);
    }
}

#[test]
fn a_start_on_a_checkpoint_that_is_too_old_removes_nothing() {
    let mut rig = Rig::new();
    rig.run();
    let (old, lane) = (contents(&rig.disk, "checkpoint"), rig.lane(1));
    rig.put(lane, b"newer", Timestamp::NEVER);
    let disk = Rig::open(&rig.close(), Config::tiny()).unwrap().close();
    disk.create("checkpoint").unwrap().write(0, &old).unwrap();
    let before = disk.sizes();

    assert!(matches!(Rig::open(&disk, Config::tiny()), Err(StoreError::Missing { .. })));
    assert_eq!(disk.sizes(), before);
}

#[test]
fn a_flipped_bit_in_a_cold_file_is_reported_with_its_entry() {
    let disk = closed_backlog();
    let (name, stored_size) = (names(&disk, "cold-").remove(1), 26 + 100);
    let third_entry = 12 + 2 * stored_size;
    for offset in third_entry..third_entry + stored_size {
        flip(&disk, &name, offset);
        assert_eq!(damage(&disk), (name.clone(), third_entry));
        flip(&disk, &name, offset);
    }
}

#[test]
fn a_cold_file_that_was_cut_short_is_reported_at_the_start() {
    let disk = closed_backlog();
    let name = names(&disk, "cold-").remove(0);
    let bytes = contents(&disk, &name);
    disk.create(&name).unwrap().write(0, &bytes[..1000]).unwrap();

    let error = Rig::open(&disk, Config::tiny()).err().unwrap();

    assert!(error.to_string().starts_with(&format!("{name} is damaged at byte 1000")), "{error}");
}

/// The files that a closed store needs: one of each kind.
fn one_of_each_kind(disk: &SimulatedDisk) -> [String; 3] {
    ["checkpoint", "journal-", "cold-"].map(|prefix| names(disk, prefix).pop().unwrap())
}

fn assert_missed(disk: &SimulatedDisk, name: &str) {
    let disk = copy(disk);
    disk.remove(name).unwrap();
    let error = Rig::open(&disk, Config::tiny()).err();
    assert!(matches!(&error, Some(StoreError::Missing { path }) if path == Path::new(name)), "{name}: {error:?}");
}

#[test]
fn a_missing_file_is_named() {
    let disk = closed_backlog();
    for name in one_of_each_kind(&disk) {
        assert_missed(&disk, &name);
    }
}

#[test]
fn the_newest_segment_is_missed_though_no_checkpoint_was_due() {
    assert_missed(&journal_of(&["one"]), SEGMENT);

    let mut rig = Rig::open(&closed_backlog(), Config::tiny()).unwrap();
    let lane = rig.lane(1);
    rig.put(lane, b"after a clean start", Timestamp::NEVER);
    rig.run();
    assert_missed(&rig.disk, &names(&rig.disk, "journal-").pop().unwrap());
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let closed = closed_backlog();
    for name in one_of_each_kind(&closed) {
        let disk = copy(&closed);
        disk.open(&name).unwrap().write(8, &99u32.to_le_bytes()).unwrap();
        let before = disk.sizes();

        let error = Rig::open(&disk, Config::tiny()).err().unwrap();

        assert!(matches!(&error, StoreError::NewerFormat { path, found: 99 } if path == Path::new(&name)), "{error}");
        assert_eq!(disk.sizes(), before);
    }
}

#[test]
fn stale_batches_in_a_reused_segment_do_not_pass() {
    let mut rig = Rig::open(&journal_of(&["stale"; 5]), Config::tiny()).unwrap();
    let lane = rig.lane(1);
    rig.store.purge(lane);
    let mut rig = Rig::open(&rig.close(), Config::tiny()).unwrap();
    let lane = rig.lane(1);
    rig.put(lane, b"fresh", Timestamp::NEVER);
    let append = rig.store.poll_request().unwrap();
    rig.execute(append).unwrap();

    let newest = contents(&rig.disk, &names(&rig.disk, "journal-").pop().unwrap());
    assert!(newest.windows(5).any(|bytes| bytes == b"stale"), "the segment is a reused one");
    assert_eq!(read_all(&rig.disk).unwrap(), [b"fresh"]);
}

#[test]
fn a_directory_is_locked_for_as_long_as_it_is_open() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("made/on/demand");
    let first = Directory::lock(&path).unwrap();

    assert!(matches!(Directory::lock(&path), Err(StoreError::Locked { path: locked }) if locked == path));
    drop(first);
    assert!(Directory::lock(&path).is_ok());
}

#[test]
fn a_real_directory_keeps_what_was_synced() {
    let directory = tempfile::tempdir().unwrap();
    let open = || {
        Store::open(Arc::new(Directory::lock(directory.path()).unwrap()), Config::tiny(), EntryCheck::NONE, 7).unwrap()
    };
    let (mut store, mut workers) = open();
    let target = Target { lane: store.add_lane(1, true), deadline: Timestamp::NEVER, durable: true };
    for number in 0..100 {
        store.put(&numbered(number, 1000), 1, b"", &[target]);
        store.maintain(Timestamp(0));
        while let Some(request) = store.poll_request() {
            workers.execute(request).into_iter().try_for_each(|done| store.handle_completion(done)).unwrap();
        }
    }
    drop((store, workers));

    let (store, _) = open();

    assert_eq!(store.lanes().map(|(lane, _)| store.counts(lane).ready).collect::<Vec<_>>(), [100]);
}
