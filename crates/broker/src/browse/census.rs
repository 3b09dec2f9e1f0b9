//! How many scheduled messages fall due when. It reads directories, and only of chunks that span an edge.

use std::ops::RangeInclusive;

use restante_store::{ChunkView, StoreError, Timestamp};

use super::{LaneScan, Stretch, Visitor};
use crate::broker::Broker;
use crate::scheduled::Holder;

pub struct Census {
    edges: Vec<Timestamp>,
    counts: Vec<u64>,
}

impl Broker {
    /// `edges` are rising microseconds since 1970. The outcome counts what is due before the first, and from each on.
    pub fn count_scheduled(&self, holders: &[Holder], edges: &[u64]) -> LaneScan<Census> {
        let edges: Vec<_> = edges.iter().map(|&micros| self.clock.at_wall(micros)).collect();
        let (mut census, mut stretches) = (Census { counts: vec![0; edges.len() + 1], edges }, Vec::new());
        for &Holder { lane, .. } in holders {
            for run in self.store.runs(lane) {
                let (earliest, latest) = run.deadlines.into_inner();
                match census.bucket(earliest) {
                    bucket if bucket == census.bucket(latest) => census.counts[bucket] += run.ready,
                    _ => stretches.push(Stretch { lane, source: 0, seqs: run.seqs, earliest }),
                }
            }
        }
        LaneScan::new(census, stretches)
    }
}

impl Census {
    fn bucket(&self, deadline: Timestamp) -> usize {
        self.edges.partition_point(|&edge| edge <= deadline)
    }
}

impl Visitor for Census {
    type Outcome = Vec<u64>;
    const READS_CONTENTS: bool = false;

    fn deadlines(&self, _: &Stretch) -> Option<RangeInclusive<Timestamp>> {
        Some(Timestamp(0)..=Timestamp::NEVER)
    }

    fn visit(&mut self, _: &Stretch, view: &ChunkView) -> Result<(), StoreError> {
        view.deadlines(|deadline| {
            let bucket = self.bucket(deadline);
            self.counts[bucket] += 1;
        })
    }

    fn finish(self) -> Vec<u64> {
        self.counts
    }
}
