//! The worker that writes cold files and the checkpoint, and keeps the reserve.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::block::{self, Block};
use crate::disk::reserve::Purpose;
use crate::disk::unwritten::Kept;
use crate::disk::{OpenFile, Volume};
use crate::error::{StoreError, fitted};
use crate::format::{CHECKPOINT, Kind, NEW_CHECKPOINT};
use crate::io::{Audit, Audited, ColdRequest, ColdWork, Completion, Done};
use crate::manifest;

pub struct ColdWriter {
    volume: Volume,
    /// The file that was last written to. All others are synced.
    current: Option<(u64, OpenFile)>,
    /// The files that this writer has made, and that are still there.
    made: BTreeSet<u64>,
    /// The files that the next checkpoint removes.
    unused: Vec<u64>,
    /// Of the latest checkpoint.
    manifest_bytes: u64,
    failed: bool,
}

impl ColdWriter {
    pub(crate) fn new(volume: Volume) -> Self {
        Self { volume, current: None, made: BTreeSet::new(), unused: Vec::new(), manifest_bytes: 0, failed: false }
    }

    pub fn execute(&mut self, request: ColdRequest) -> Completion {
        let outcome = match request.0 {
            // A checkpoint must not name a block whose write failed.
            _ if self.failed => Err(self.volume.damaged(CHECKPOINT, 0, "an earlier write failed")),
            ColdWork::Write { block, mut records, directory } => {
                block::seal(&mut records);
                records.extend_from_slice(&directory);
                self.write_or_keep(block, records)
            }
            ColdWork::Checkpoint { manifest, unused_files } => self.checkpoint_or_give_up(manifest, unused_files),
            ColdWork::Audit(audit) => self.audit(audit).map(Done::Audited),
        };
        self.failed = outcome.is_err();
        Completion(outcome.unwrap_or_else(Done::Failed))
    }

    fn write_or_keep(&mut self, block: Block, bytes: Vec<u8>) -> Result<Done, StoreError> {
        // Once the disk is full, an audit decides who gets what room there is.
        let has_been_full = !self.volume.unwritten.blocks().is_empty();
        if !has_been_full && fitted(self.write(block, &bytes))? {
            return Ok(Done::Written(block));
        }
        self.volume.unwritten.blocks().insert(block, Kept { block, bytes: Arc::new(bytes), is_durable: true });
        Ok(Done::Kept(block))
    }

    fn write(&mut self, block: Block, bytes: &[u8]) -> Result<(), StoreError> {
        if let Some((_, other)) = self.current.take_if(|(number, _)| *number != block.file) {
            other.sync()?;
        }
        let name = || Kind::Cold.file_name(block.file);
        let (_, file) = match &mut self.current {
            Some(current) => current,
            None if self.made.contains(&block.file) => self.current.insert((block.file, self.volume.open(&name())?)),
            None => {
                let file = self.volume.create(&name())?;
                file.write(0, &Kind::Cold.preamble())?;
                self.made.insert(block.file);
                self.current.insert((block.file, file))
            }
        };
        file.write(block.offset, bytes)
    }

    fn checkpoint_or_give_up(&mut self, manifest: Vec<u8>, unused_files: Vec<u64>) -> Result<Done, StoreError> {
        self.volume.unwritten.blocks().retain(|block, _| !unused_files.contains(&block.file));
        self.unused.extend(unused_files);
        let unused = self.unused.clone();
        if self.volume.unwritten.bytes(true) > 0 || !fitted(self.checkpoint(manifest, &unused))? {
            return Ok(Done::CheckpointGivenUp);
        }
        self.unused.clear();
        Ok(Done::Checkpointed)
    }

    pub(crate) fn checkpoint(&mut self, manifest: Vec<u8>, unused_files: &[u64]) -> Result<(), StoreError> {
        self.current.take_if(|(number, _)| unused_files.contains(number));
        if let Some((_, file)) = &self.current {
            file.sync()?;
        }
        let (volume, manifest) = (&self.volume, manifest::seal(&manifest));
        volume.sync_names()?;

        self.manifest_bytes = manifest.len() as u64;
        volume.drawing(Purpose::Checkpoint, manifest.len(), || {
            let mut file = volume.create(NEW_CHECKPOINT)?;
            file.write(0, &manifest)?;
            volume.publish(&mut file, NEW_CHECKPOINT, CHECKPOINT)
        })?;
        self.made.retain(|number| !unused_files.contains(number));
        unused_files.iter().try_for_each(|&number| volume.remove_if_there(&Kind::Cold.file_name(number)))
    }

    /// Room goes to the reserve first, then to the blocks that a checkpoint needs, and last to transient ones.
    fn audit(&mut self, Audit { least, margin, dirty_bytes, live }: Audit) -> Result<Audited, StoreError> {
        let volume = self.volume.clone();
        if let Some(live) = live {
            let mut blocks = volume.unwritten.blocks();
            blocks.retain(|block, kept| live.get(block).inspect(|&&durable| kept.is_durable = durable).is_some());
        }
        let manifest_bytes = self.manifest_bytes;
        // What the reserve holds, and what a checkpoint would take of it.
        let adjust = || {
            let owed = dirty_bytes + manifest_bytes + volume.unwritten.bytes(true);
            let reserved = volume.adjust_reserve(least, owed + margin)?;
            Ok::<_, StoreError>((reserved.unwrap_or(owed + margin), owed))
        };
        let (mut reserved, mut owed) = adjust()?;
        let durable = volume.unwritten.list(true);
        // A part would bring no checkpoint nearer, and take the room for the acknowledgements that do.
        if !durable.is_empty() && reserved >= owed + Purpose::Blocks.floor(least) {
            self.write_kept(durable)?;
            (reserved, owed) = adjust()?;
        }
        let owes_blocks = volume.unwritten.bytes(true) > 0;
        if !owes_blocks && reserved >= owed + margin {
            self.write_kept(volume.unwritten.list(false))?;
        }
        Ok(Audited {
            spare: reserved.saturating_sub(owed),
            lacking: (owed + margin).saturating_sub(reserved),
            kept_bytes: volume.unwritten.bytes(true) + volume.unwritten.bytes(false),
            owes_blocks,
        })
    }

    fn write_kept(&mut self, blocks: Vec<Kept>) -> Result<(), StoreError> {
        let volume = self.volume.clone();
        for Kept { block, bytes, is_durable } in blocks {
            let mut write = || self.write(block, &bytes);
            if !fitted(if is_durable { volume.drawing(Purpose::Blocks, bytes.len(), write) } else { write() })? {
                break;
            }
            volume.unwritten.blocks().remove(&block);
        }
        Ok(())
    }
}
