//! The checkpoint file: the catalog, and where every durable entry stands in the cold files.

use crate::checkpoint::Checkpoints;
use crate::chunk::Chunk;
use crate::codec::{Decoder, Encode, Malformed};
use crate::config::Config;
use crate::disk::Volume;
use crate::error::StoreError;
use crate::format::{CHECKPOINT, Kind};
use crate::lane::Lane;
use crate::store::Store;

impl Store {
    /// All but the checksum, which the writer adds. `last` says that no operation will follow.
    pub(crate) fn write_manifest(&self, last: bool) -> Vec<u8> {
        let mut out = Kind::Checkpoint.preamble();
        let lanes = self.lanes.values().filter(|lane| lane.durable && lane.next_seq > 0);
        let Checkpoints { store_id, segment, .. } = self.checkpoints;
        for number in [store_id, segment, last.into(), self.next_key, self.paging.next_file] {
            out.put_number(number);
        }
        out.put_number(self.catalog.len() as u64);
        for (&key, value) in &self.catalog {
            out.put_number(key);
            out.put_bytes(value);
        }
        out.put_number(lanes.clone().count() as u64);
        for lane in lanes {
            write_lane(&mut out, lane);
        }
        out
    }

    /// The store as of its checkpoint, and whether that was the last one of a clean stop.
    pub(crate) fn read_manifest(config: Config, volume: Volume) -> Result<(Self, bool), StoreError> {
        let file = volume.open(CHECKPOINT)?;
        let bytes = file.read(0, file.size()? as usize)?;
        let after_preamble = Kind::Checkpoint.check_preamble(&volume, CHECKPOINT, &bytes)?;
        let is_intact = |(_, crc): &(_, &[u8; 4])| **crc == crc32fast::hash(&bytes[..bytes.len() - 4]).to_le_bytes();
        let Some((body, _)) = after_preamble.split_last_chunk().filter(is_intact) else {
            return Err(file.damaged(0, "it fails its checksum"));
        };
        let mut from = Decoder(body);
        Self::decode(config, volume, &mut from)
            .map_err(|Malformed| file.damaged((bytes.len() - 4 - from.0.len()) as u64, "it cannot be read"))
    }

    fn decode(config: Config, volume: Volume, from: &mut Decoder) -> Result<(Self, bool), Malformed> {
        let mut store = Self::empty(config, volume, Checkpoints::new(from.number()?));
        store.checkpoints.segment = from.number()?;
        let last = from.number()? != 0;
        (store.next_key, store.paging.next_file) = (from.number()?, from.number()?);
        for _ in 0..from.number()? {
            store.catalog.insert(from.number()?, from.bytes()?.into());
        }
        for _ in 0..from.number()? {
            store.lanes.insert(read_lane(from)?);
        }
        if from.is_empty() { Ok((store, last)) } else { Err(Malformed) }
    }
}

fn write_lane(out: &mut Vec<u8>, lane: &Lane) {
    let chunks = lane.chunks.iter().filter(|chunk| chunk.states.durable > 0);
    for number in [lane.key, lane.next_seq, lane.seen_below, chunks.clone().count() as u64] {
        out.put_number(number);
    }
    for chunk in chunks {
        chunk.write(out);
    }
    let is_durable = |seq| lane.find(seq).is_some_and(|spot| lane.chunks[spot.chunk].states.is_durable(spot.index));
    let tallies: Vec<_> = lane.tallies.iter().filter(|(seq, _)| is_durable(**seq)).collect();
    out.put_number(tallies.len() as u64);
    for (&seq, &count) in tallies {
        out.put_number(seq);
        out.put_number(count.into());
    }
}

fn read_lane(from: &mut Decoder) -> Result<Lane, Malformed> {
    let mut lane = Lane::new(from.number()?, true);
    (lane.next_seq, lane.seen_below) = (from.number()?, from.number()?);
    for _ in 0..from.number()? {
        lane.restore(Chunk::read(from)?);
    }
    for _ in 0..from.number()? {
        lane.tallies.insert(from.number()?, from.narrow()?);
    }
    Ok(lane)
}
