//! Verifying and repairing a damaged store.

use std::collections::BTreeMap;
use std::sync::Arc;

use restante_store::salvage::{self, Amendment, Certainty, Damage, Report, STRAYS};
use restante_store::{Config, Disk, EntryCheck, SimulatedDisk, StoreError, Target, Timestamp};

use crate::rig::{Rig, contents, copy, names, numbered};

const SIZE: usize = 100;
/// Entries 666 and 667 are no messages, and neither is one with the note "garbled".
const CHECK: EntryCheck = EntryCheck {
    payload: |payload, _| ![666, 667].iter().any(|&number| payload == numbered(number, SIZE)),
    note: |note| note != b"garbled",
};
type Lanes = BTreeMap<u64, Vec<u64>>;

fn verify(disk: &SimulatedDisk) -> Report {
    salvage::verify(Arc::new(disk.clone()), Config::tiny(), CHECK).unwrap()
}

fn try_repair(disk: &SimulatedDisk, amendments: &[Amendment]) -> Result<(Report, Vec<String>), StoreError> {
    let mut aside = Vec::new();
    let report = salvage::repair(Arc::new(disk.clone()), Config::tiny(), CHECK, 9, amendments, |name| {
        aside.push(name.into());
        Ok(())
    })?;
    Ok((report, aside))
}

/// The numbers of the payloads in each lane that has any.
fn lanes(disk: &SimulatedDisk) -> Result<Lanes, StoreError> {
    let (mut rig, mut lanes) = (Rig::open_checking(&copy(disk), Config::tiny(), CHECK)?, Lanes::new());
    for (lane, key) in rig.store.lanes().collect::<Vec<_>>() {
        for payload in rig.drain(lane)? {
            let number = u64::from_le_bytes(payload[..8].try_into().unwrap());
            assert_eq!(payload, numbered(number, SIZE));
            lanes.entry(key).or_default().push(number);
        }
    }
    Ok(lanes)
}

/// Repairs it, and holds the outcome against what verifying foretold.
fn repair(disk: &SimulatedDisk) -> (Report, Lanes) {
    let (foretold, present) = (verify(disk), names(disk, ""));
    let (report, aside) = try_repair(disk, &[]).unwrap();
    assert_eq!(report, foretold);
    assert!(report.damage.iter().all(|damage| aside.contains(&damage.file) || !present.contains(&damage.file)));
    disk.lose_power(0);
    assert_eq!(verify(disk).damage, []);
    let lanes = lanes(disk).unwrap();
    for (key, toll) in &report.lanes {
        assert_eq!(toll.kept, lanes.get(key).map_or(0, Vec::len) as u64, "lane {key}");
    }
    (report, lanes)
}

/// The file and the offset of a payload.
fn find(disk: &SimulatedDisk, prefix: &str, number: u64) -> (String, u64) {
    let offset = |name: &str| contents(disk, name).windows(SIZE).position(|bytes| bytes == numbered(number, SIZE));
    names(disk, prefix).into_iter().rev().find_map(|name| Some((name.clone(), offset(&name)? as u64))).unwrap()
}

fn damage_payload(disk: &SimulatedDisk, prefix: &str, number: u64) {
    let (name, offset) = find(disk, prefix, number);
    disk.flip_bit(&name, offset as usize + 50, 1);
}

/// Entries 1 to 200 in lane 1, in cold files, and a store that has just started on them.
fn backlog() -> Rig {
    let mut rig = Rig::new();
    let lane = rig.lane(1);
    (1..=200).for_each(|number| rig.put(lane, &numbered(number, SIZE), Timestamp(1000 - number)));
    let mut rig = Rig::open(&rig.close(), Config::tiny()).unwrap();
    rig.run();
    rig
}

fn put(rig: &mut Rig, key: u64, number: u64) {
    let lane = rig.lane(key);
    rig.put(lane, &numbered(number, SIZE), Timestamp::NEVER);
}

/// Takes the front of a lane to another, or away. It ends no turn.
fn shift(rig: &mut Rig, from: u64, to: Option<u64>) {
    let targets = Vec::from_iter(to.map(|to| Target { lane: rig.lane(to), deadline: Timestamp::NEVER, durable: true }));
    let from = rig.lane(from);
    let place = rig.front(from).unwrap().unwrap();
    rig.store.relocate(place, b"moved", &targets);
}

/// A backlog, and four batches of every kind of record.
fn busy() -> SimulatedDisk {
    let mut rig = backlog();
    for round in 1..=4 {
        shift(&mut rig, 1, Some(2));
        shift(&mut rig, 1, None);
        (0..3).for_each(|index| put(&mut rig, 3 + index % 2, 1000 * round + index + 1));
        shift(&mut rig, 3, Some(2));
        rig.store.define(round, b"definition");
        let lane = rig.lane(4);
        match round {
            2 => _ = rig.store.purge(lane),
            3 => rig.store.drop_lane(lane),
            _ => {}
        }
        rig.run();
    }
    rig.disk
}

#[test]
fn a_sound_store_is_counted_without_a_write() {
    let disk = busy();
    disk.fail_after(0);

    let report = verify(&disk);

    assert!(report.is_sound() && report.torn_tail.is_none(), "{report:?}");
    let kept: Vec<_> = report.lanes.iter().map(|(&key, toll)| (key, toll.kept, toll.lost)).collect();
    assert_eq!(kept, [(1, 192, 0), (2, 8, 0), (3, 4, 0), (4, 1, 0)]);
}

#[test]
fn damage_to_any_byte_of_an_entry_costs_only_that_entry() {
    let sound = backlog().close();
    let (name, payload) = find(&sound, "cold-", 77);
    for offset in payload - 26..payload + 2 {
        let disk = copy(&sound);
        disk.flip_bit(&name, offset as usize, 1);

        let (report, lanes) = repair(&disk);

        assert_eq!((&report.damage[0].file, report.damage[0].offset), (&name, Some(payload - 26)));
        assert_eq!((report.lanes[&1].lost, report.certainty), (1, Certainty::Exact));
        assert_eq!(lanes[&1], (1..=200).filter(|&number| number != 77).collect::<Vec<_>>());
    }
}

#[test]
fn an_entry_that_a_start_would_refuse_is_damage_and_costs_only_itself() {
    let mut rig = backlog();
    [1001, 666, 667, 1002].into_iter().for_each(|number| put(&mut rig, 2, number));
    let (from, lane) = (rig.lane(1), rig.lane(3));
    let place = rig.front(from).unwrap().unwrap();
    rig.store.relocate(place, b"garbled", &[Target { lane, deadline: Timestamp::NEVER, durable: true }]);
    put(&mut rig, 3, 1003);
    rig.run();

    for (disk, prefix) in [(copy(&rig.disk), "journal-"), (rig.close(), "cold-")] {
        assert!(lanes(&disk).is_err());

        let (report, lanes) = repair(&disk);

        let is_named = |damage: &Damage| damage.file.starts_with(prefix) && damage.fault == "a message cannot be read";
        assert!(!report.is_sound() && report.damage.iter().all(is_named), "{report:?}");
        assert_eq!([1, 2, 3].map(|key| report.lanes[&key].lost), [0, 2, 1]);
        assert_eq!((lanes[&1].len(), &lanes[&2][..], &lanes[&3][..]), (199, &[1001, 1002][..], &[1003][..]));
    }
}

#[test]
fn a_lost_entry_counts_where_the_journal_has_taken_it() {
    let disk = busy();
    // The first was moved to lane 2, and the second removed.
    damage_payload(&disk, "cold-", 1);
    damage_payload(&disk, "cold-", 2);

    let (report, lanes) = repair(&disk);

    assert_eq!((report.lanes[&1].lost, report.lanes[&2].lost, report.certainty), (0, 1, Certainty::Exact));
    assert_eq!(lanes[&2], [1001, 3, 1003, 5, 2001, 7, 2003]);
}

#[test]
fn the_batches_after_a_damaged_one_are_kept() {
    let disk = busy();
    damage_payload(&disk, "journal-", 2003);

    let (report, lanes) = repair(&disk);

    assert_eq!(report.certainty, Certainty::Estimated);
    assert_eq!(lanes[&2], [1, 1001, 5, 7]);
    assert_eq!(lanes[&3], [1003, 3001, 3003, 4001, 4003]);
    assert_eq!(lanes[&1][..3], [3, 4, 9]);
    assert_eq!((report.lanes[&1].repeated, report.lanes[&2].lost, report.lanes[&3].repeated), (2, 2, 1));
    assert_eq!((report.catalog.len(), report.glimpsed.len()), (3, 1));
}

#[test]
fn a_page_of_zeros_shows_in_the_numbers_that_follow() {
    let mut rig = backlog();
    for batch in [1001..1003, 1003..1008, 1008..1009] {
        batch.for_each(|number| put(&mut rig, 2, number));
        rig.run();
    }
    let (name, offset) = find(&rig.disk, "journal-", 1003);
    rig.disk.open(&name).unwrap().write(offset / 4096 * 4096, &[0; 4096]).unwrap();

    let (report, lanes) = repair(&copy(&rig.disk));

    assert_eq!((report.lanes[&2].lost, report.certainty), (5, Certainty::Unknown));
    assert_eq!(lanes[&2], [1001, 1002, 1008]);
}

#[test]
fn a_damaged_last_batch_is_no_tail_though_the_next_segment_has_lost_its_header() {
    let disk = busy();
    Rig::open(&disk, Config::tiny()).unwrap();
    let (name, _) = find(&disk, "journal-", 4003);
    damage_payload(&disk, "journal-", 4003);
    disk.flip_bit(names(&disk, "journal-").last().unwrap(), 0, 0);

    let report = verify(&disk);

    assert!(report.damage.iter().any(|damage| damage.file == name));
    assert_eq!((report.torn_tail, report.certainty), (None, Certainty::Unknown));
}

#[test]
fn a_torn_tail_is_a_warning() {
    let disk = busy();
    damage_payload(&disk, "journal-", 4001);

    let report = verify(&disk);

    assert!(report.is_sound());
    assert_eq!(report.torn_tail.unwrap().offset, Some(find(&disk, "journal-", 4002).1 / 4096 * 4096));
}

#[test]
fn without_a_checkpoint_every_entry_is_kept_as_a_stray() {
    let disk = copy(&backlog().close());
    disk.remove("checkpoint").unwrap();

    let (report, mut lanes) = repair(&disk);

    assert_eq!(report.certainty, Certainty::Unknown);
    lanes.get_mut(&STRAYS).unwrap().sort_unstable();
    assert_eq!(lanes[&STRAYS], (1..=200).collect::<Vec<_>>());
}

#[test]
fn amendments_are_made_with_the_repair() {
    let disk = busy();
    let amendments = [
        Amendment::Rekey { lane: 2, to: 20 },
        Amendment::Drop { lane: 4 },
        Amendment::Undefine { key: 1 },
        Amendment::Define { key: 9, value: b"new".into() },
    ];

    try_repair(&disk, &amendments).unwrap();

    assert_eq!(lanes(&disk).unwrap().into_keys().collect::<Vec<_>>(), [1, 3, 20]);
    assert_eq!(verify(&disk).catalog.into_keys().collect::<Vec<_>>(), [2, 3, 4, 9]);
}

#[test]
fn a_repair_that_loses_power_at_any_write_can_be_run_again() {
    let damaged = busy();
    damage_payload(&damaged, "cold-", 77);
    damage_payload(&damaged, "journal-", 2003);
    let (_, expected) = repair(&copy(&damaged));
    for changes in 0.. {
        let disk = copy(&damaged);
        disk.fail_after(changes);
        if try_repair(&disk, &[]).is_ok() {
            assert!(changes > 10);
            break;
        }
        disk.lose_power(changes);

        assert_eq!(repair(&disk).1, expected, "after {changes} changes");
    }
}

#[test]
fn a_repair_that_finds_the_disk_full_loses_nothing() {
    let damaged = busy();
    damage_payload(&damaged, "cold-", 77);
    let (_, expected) = repair(&copy(&damaged));
    for free in (0..24_000).step_by(3000) {
        let disk = copy(&damaged);
        disk.leave_free(free);
        let outcome = try_repair(&disk, &[]);
        assert!(free > 0 || outcome.is_err());
        disk.leave_free(1 << 30);

        assert_eq!(repair(&disk).1, expected, "with {free} bytes free");
    }
}

#[test]
fn whatever_the_damage_verify_agrees_with_a_start_and_repair_leaves_a_sound_store() {
    let sound = busy();
    let (all, files) = (lanes(&sound).unwrap(), names(&sound, ""));
    for seed in 0..150 {
        let (disk, mut random) = (copy(&sound), fastrand::Rng::with_seed(seed));
        let mut victims = files.clone();
        random.shuffle(&mut victims);
        victims.truncate(random.usize(1..4));
        for name in &victims {
            let bytes = contents(&disk, name);
            let used = if name.starts_with("journal-") { 5 * 4096 } else { bytes.len() };
            let offset = random.usize(..used.min(bytes.len()));
            match random.u8(..6) {
                0 => disk.remove(name).unwrap(),
                1 => disk.create(name).unwrap().write(0, &bytes[..offset]).unwrap(),
                2 => disk.open(name).unwrap().write(offset as u64, &[random.u8(..); 512]).unwrap(),
                _ if name.starts_with("cold-") => disk.flip_bit(name, offset, 0),
                _ => disk.flip_bit(name, offset / 4096 * 4096 + random.usize(12..400), 0),
            }
        }
        let report = verify(&disk);
        match lanes(&disk) {
            Ok(found) if report.is_sound() => {
                let counts =
                    |(key, toll): (&u64, &salvage::Toll)| found.get(key).map_or(0, Vec::len) as u64 == toll.kept;
                assert!(report.lanes.iter().all(counts), "seed {seed}");
            }
            Err(error) => assert!(!report.is_sound(), "seed {seed}: {error}"),
            Ok(_) => {}
        }

        let (report, kept) = repair(&copy(&disk));

        // Damage to the newest segment's end looks like a crash.
        let is_journal_whole = !victims.contains(files.last().unwrap());
        if report.certainty == Certainty::Exact && is_journal_whole {
            for (key, numbers) in &all {
                let found = kept.get(key).map_or(0, Vec::len) as u64;
                assert_eq!(found + report.lanes[key].lost, numbers.len() as u64, "seed {seed}, lane {key}");
            }
        }
    }
}
