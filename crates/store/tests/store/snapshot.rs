//! Copying a store while it checkpoints, reuses its segments and compacts.

use std::io::Read;
use std::sync::Arc;

use restante_store::{Config, Disk, EntryCheck, SimulatedDisk, Snapshot, SnapshotDisk, Timestamp, salvage};

use crate::rig::{Rig, names, numbered};

fn write_out(mut snapshot: Snapshot, mut meanwhile: impl FnMut()) -> SimulatedDisk {
    let copy = SimulatedDisk::default();
    while let Some(mut file) = snapshot.next_file().unwrap() {
        meanwhile();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        copy.create(&file.name).unwrap().write(0, &bytes).unwrap();
    }
    copy
}

#[test]
fn a_snapshot_holds_the_moment_of_its_cut_whatever_follows() {
    for before in (0..400).step_by(57) {
        let disk = SimulatedDisk::default();
        let watched = SnapshotDisk::new(Arc::new(disk.clone()));
        let mut rig = Rig::open_through(Arc::new(watched.clone()), &disk, Config::tiny()).unwrap();
        let lane = rig.lane(1);
        for number in 0..before {
            rig.put(lane, &numbered(number, 100), Timestamp::NEVER);
            if number % 10 == 0 {
                rig.run();
            }
        }
        rig.run();

        let cut = watched.cut().unwrap();
        let mut churn = || {
            for _ in 0..20 {
                rig.put(lane, b"later", Timestamp::NEVER);
                rig.run();
            }
            rig.drain(lane).unwrap();
            rig.settle();
        };
        churn();
        let copy = write_out(cut.into_snapshot().unwrap(), churn);

        let report = salvage::verify(Arc::new(copy.clone()), Config::tiny(), EntryCheck::NONE).unwrap();
        assert!(report.is_sound() && report.torn_tail.is_none(), "{report:?}");
        let mut restored = Rig::open(&copy, Config::tiny()).unwrap();
        let lane = restored.lane(1);
        assert_eq!(restored.drain(lane).unwrap(), (0..before).map(|number| numbered(number, 100)).collect::<Vec<_>>());
        assert_eq!(names(&disk, "cold-"), [""; 0], "what was kept for the snapshot goes with it");
    }
}
