//! Files that pass their checksums, and still contradict themselves or each other.

use std::ops::ControlFlow;

use restante_store::codec::{Decoder, Encode};
use restante_store::{Config, Disk, EntryCheck, Next, SimulatedDisk, StoreError, Timestamp, Viewed, Wanted};

use crate::rig::{Rig, contents, copy, names, numbered};

const PAGE: usize = 4096;
/// In the checkpoint, after the preamble and the length.
const MANIFEST_AT: usize = 20;
const STORED_BYTES: usize = 26 + 100;
const ENTRIES: u64 = 15;

/// A chunk whose deadlines fall, so that by deadline it is read through a window.
fn backlog() -> Rig {
    let mut rig = Rig::new();
    rig.run();
    let lane = rig.lane(1);
    rig.store.define(1, b"");
    (0..ENTRIES).for_each(|number| rig.put(lane, &numbered(number, 100), Timestamp(1000 - number)));
    rig.run();
    rig
}

fn write(disk: &SimulatedDisk, name: &str, offset: usize, parts: &[&[u8]]) {
    disk.open(name).unwrap().write(offset as u64, &parts.concat()).unwrap();
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}

/// Reads every entry in each of three ways: in order, by deadline, and from a chunk view.
fn read_all(disk: &SimulatedDisk) -> [Result<(), StoreError>; 3] {
    read_checking(disk, EntryCheck::NONE)
}

fn read_checking(disk: &SimulatedDisk, check: EntryCheck) -> [Result<(), StoreError>; 3] {
    let ways: [fn(&mut Rig, _) -> _; 3] = [
        |rig, lane| rig.drain(lane).map(drop),
        |rig, lane| loop {
            match rig.store.due(lane, Timestamp(2000)) {
                Next::At(place) => _ = rig.store.remove(place),
                Next::Loading => rig.read()?,
                Next::Nothing => return Ok(()),
            }
        },
        |rig, lane| {
            let wanted = Wanted { seqs: 1..u64::MAX, deadlines: Timestamp(0)..=Timestamp::NEVER, contents: true };
            let Viewed::Cut(view) = rig.store.view_chunk(lane, wanted) else { return Ok(()) };
            view.entries(|_| ControlFlow::Continue(()))
        },
    ];
    ways.map(|way| {
        let mut rig = Rig::open_checking(&copy(disk), Config::tiny(), check)?;
        let lane = rig.lane(1);
        way(&mut rig, lane)?;
        rig.put(lane, b"one more", Timestamp::NEVER);
        let key = rig.store.new_key();
        rig.store.define(key, b"");
        Ok(())
    })
}

#[track_caller]
fn assert_damaged(outcomes: &[Result<(), StoreError>], prefix: &str) {
    for outcome in outcomes {
        let is_named = |path: &std::path::Path| path.to_string_lossy().starts_with(prefix);
        assert!(matches!(outcome, Err(StoreError::Damaged { path, .. }) if is_named(path)), "{outcome:?}");
    }
}

#[test]
fn no_number_in_a_checkpoint_can_cause_a_panic() {
    let disk = backlog().close();
    let file = contents(&disk, "checkpoint");
    let length = u64::from_le_bytes(file[12..MANIFEST_AT].try_into().unwrap()) as usize;
    // With no value in the catalog and no entry gone, it holds nothing but numbers.
    let mut from = Decoder(&file[MANIFEST_AT..][..length]);
    let numbers: Vec<u64> = std::iter::from_fn(|| from.number().ok()).collect();

    let mut refused = 0;
    for (position, &number) in numbers.iter().enumerate() {
        for wrong in [0, number.saturating_sub(1), number + 1, u32::MAX.into(), u64::MAX] {
            let (mut changed, mut manifest) = (numbers.clone(), Vec::new());
            changed[position] = wrong;
            changed.into_iter().for_each(|number| manifest.put_number(number));
            let mut page = [&file[..12], &(manifest.len() as u64).to_le_bytes(), &manifest].concat();
            page.resize(PAGE - 4, 0);
            write(&disk, "checkpoint", 0, &[&page, &crc(&page), &page, &crc(&page)]);

            refused += usize::from(read_all(&disk)[0].is_err());
        }
    }
    assert!(refused > 2 * numbers.len(), "only {refused} are refused");
}

#[test]
fn a_block_must_hold_what_the_checkpoint_says() {
    let closed = backlog().close();
    let name = &names(&closed, "cold-")[0];
    let bytes = contents(&closed, name);
    let (first, second) = (&bytes[12..][..STORED_BYTES], 12 + STORED_BYTES);
    let heavier = [&first[4..12], &[0xff; 4], &first[16..]].concat();

    for (offset, entry) in [(12, &heavier[..]), (second, &first[4..])] {
        let disk = copy(&closed);
        write(&disk, name, offset, &[&crc(entry), entry]);
        assert_damaged(&read_all(&disk)[..2], name);
    }
}

#[test]
fn a_directory_must_stay_within_its_block() {
    let disk = backlog().close();
    let name = &names(&disk, "cold-")[0];
    // The file holds one block.
    let (start, end) = (12 + ENTRIES as usize * STORED_BYTES, contents(&disk, name).len() - 4);
    // An entry that nobody wants and that is far too long, and then one that is wanted.
    let mut directory = Vec::new();
    [1, 0, 1 << 20, 1, 1, 1].into_iter().for_each(|number| directory.put_number(number));
    directory.resize(end - start, 0);
    write(&disk, name, start, &[&directory, &crc(&directory)]);

    assert_damaged(&read_all(&disk)[2..], name);
}

#[test]
fn a_removal_must_give_the_sizes_of_its_entry() {
    let mut rig = Rig::new();
    rig.run();
    let lane = rig.lane(1);
    rig.put(lane, b"abc", Timestamp::NEVER);
    rig.drain(lane).unwrap();
    rig.run();
    let name = &names(&rig.disk, "journal-").pop().unwrap();
    let segment = contents(&rig.disk, name);
    let length = &segment[PAGE..PAGE + 4];
    let mut records = segment[PAGE + 12..][..length[0].into()].to_vec();
    assert!(records.ends_with(&[5, 1, 0, 3, 1]), "the last record removes three bytes that weigh 1");

    *records.last_mut().unwrap() = 2;
    let binding = [&segment[12..28], &(PAGE as u64).to_le_bytes(), length, &crc(&records)].concat();
    write(&rig.disk, name, PAGE + 4, &[&crc(&records), &crc(&binding), &records]);

    assert_damaged(&read_all(&rig.disk), name);
}

#[test]
fn a_key_or_a_seq_that_could_overflow_is_refused() {
    let changes: [fn(&mut Rig); 2] = [
        |rig| rig.store.define(u64::MAX - 1, b""),
        |rig| {
            let lane = rig.lane(1);
            rig.store.skip_to(lane, u64::MAX - 1);
            rig.put(lane, b"", Timestamp::NEVER);
        },
    ];
    for change in changes {
        let mut rig = backlog();
        change(&mut rig);
        rig.run();
        assert_damaged(&read_all(&rig.disk), "journal-");
        assert_damaged(&read_all(&rig.close()), "checkpoint");
    }
}

#[test]
fn an_entry_that_its_owner_cannot_read_is_never_handed_out() {
    let check = EntryCheck { payload: |payload, _| payload[0] != 5, ..EntryCheck::NONE };
    let rig = backlog();
    assert_damaged(&read_checking(&rig.disk, check), "journal-");
    let disk = rig.close();
    assert_damaged(&read_checking(&disk, check), "cold-");
    assert!(read_all(&disk).iter().all(Result::is_ok));
}
