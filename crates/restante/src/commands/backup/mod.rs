//! `restante backup`.

pub mod target;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use reqwest::{Method, Response};
use restante_desk::jobs::backup::{BROKER_DIRECTORY, Contents, LEDGER_FILE, NO_FILES, VERSION};
use restante_store::SnapshotDisk;
use serde_json::json;
use target::{Target, create_private};

use super::Global;
use super::client::Client;
use super::interruption::{Interruption, in_background};
use super::stopped::{Preference, Stopped};
use super::verify::Findings;
use crate::terminal::text::{count, line, shell_word};
use crate::terminal::{Progress, json_lines, note, say};

/// Enough to list the cold files of some terabytes.
const FIRST_LINE_BYTES: usize = 64 << 20;
/// Between two looks for a signal.
const PIECE_BYTES: usize = 1 << 20;
/// Once the files have begun to come.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Command {
    /// Where the copy goes: a new or an empty directory
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let mut interruption = Interruption::catch()?;
        let write = async {
            match Stopped::find(global, Preference::Configured)? {
                Some(stopped) => copy(&stopped, &self.directory).await,
                None => fetch(&global.client()?, &self.directory).await,
            }
        };
        let bytes = interruption.ends(write, "no backup was made").await?;
        let (copy, progress) = (Stopped::lock(&self.directory)?, Progress::spinner("Checking the copy"));
        let check = in_background(move || Findings::of(&copy));
        let findings = interruption.ends(check, "the backup, which is whole, was not checked").await?;
        drop(progress);
        let path = std::path::absolute(&self.directory)?.display().to_string();
        if !findings.is_sound() {
            bail!(
                "the backup is whole, but it has damage, most likely from the original; run `restante verify --data {}`",
                shell_word(&path)
            );
        }
        match &findings.ledger {
            None => note!("warning: it has no ledger; back up one in PostgreSQL with pg_dump"),
            Some((_, condition)) if condition.is_blank => note!("warning: its ledger is blank, as the original is"),
            Some(_) => {}
        }
        if global.json {
            let (messages, letters, scheduled) = (findings.messages(), findings.letters(), findings.scheduled());
            let row = json!({ "directory": path, "bytes": bytes, "messages": messages, "letters": letters, "scheduled": scheduled });
            return json_lines([row]);
        }
        say!("Backed up {} to {}: {}.", bytesize::ByteSize(bytes), line(&path), findings.inventory());
        Ok(())
    }
}

fn cannot_write(path: &Path) -> impl Fn() -> String {
    move || format!("cannot write {}", path.display())
}

/// Returns the size.
async fn copy(stopped: &Stopped, directory: &Path) -> anyhow::Result<u64> {
    if stopped.broker.is_none() && stopped.ledger.is_none() {
        bail!(NO_FILES);
    }
    let (mut target, mut bytes, _progress) = (Target::begin(directory)?, 0, Progress::spinner("Copying"));
    if let Some(ledger) = stopped.ledger.clone() {
        let path = target.place_of(LEDGER_FILE)?;
        let write = move || -> anyhow::Result<u64> {
            let cannot_copy = || format!("cannot copy {}", ledger.display());
            let file = restante_ledger::copy_file(&ledger, &path).with_context(cannot_copy)?;
            Ok(file.sync_all().and_then(|()| file.metadata()).with_context(cannot_write(&path))?.len())
        };
        bytes += in_background(write).await?;
    }
    if let Some(broker) = &stopped.broker {
        let mut snapshot = SnapshotDisk::new(broker.clone()).cut()?.into_snapshot()?;
        while let Some(mut from) = snapshot.next_file()? {
            let path = target.place_of(&format!("{BROKER_DIRECTORY}/{}", from.name))?;
            let write = async {
                let mut file = io::BufWriter::with_capacity(PIECE_BYTES, create_private(&path)?);
                while io::copy(&mut from.by_ref().take(PIECE_BYTES as u64), &mut file)? > 0 {
                    tokio::task::yield_now().await;
                }
                file.into_inner()?.sync_all()
            };
            write.await.with_context(cannot_write(&path))?;
            bytes += from.length;
        }
    }
    target.finish().map(|()| bytes)
}

/// From the running process. Returns the size.
pub async fn fetch(client: &Client, directory: &Path) -> anyhow::Result<u64> {
    let mut target = Target::begin(directory)?;
    let mut stream =
        Incoming { response: client.send(client.request(Method::POST, "backup")).await?, rest: Bytes::new() };
    let Contents { files, .. } = stream.contents().await?;
    let total = files.iter().map(|file| file.bytes).fold(0, u64::saturating_add);
    let (progress, mut done) =
        (Progress::bar(&format!("Copying {}, in KiB", count(files.len() as u64, "file")), total >> 10), 0);
    for listed in files {
        let path = target.place_of(&listed.path)?;
        let (mut file, end) = (create_private(&path).with_context(cannot_write(&path))?, done + listed.bytes);
        while done < end {
            let piece = stream.next(end - done).await?;
            file.write_all(&piece).with_context(cannot_write(&path))?;
            done += piece.len() as u64;
            progress.set(done >> 10);
        }
        file.sync_all().with_context(cannot_write(&path))?;
    }
    target.finish().map(|()| total)
}

struct Incoming {
    response: Response,
    rest: Bytes,
}

impl Incoming {
    async fn contents(&mut self) -> anyhow::Result<Contents> {
        let mut first_line = Vec::new();
        while first_line.last() != Some(&b'\n') && first_line.len() < FIRST_LINE_BYTES {
            first_line.extend(self.next(1).await?);
        }
        let unreadable = "cannot read the answer; is that Restante, and of this release?";
        let contents: serde_json::Value = serde_json::from_slice(&first_line).context(unreadable)?;
        if let Some(version) = contents["version"].as_u64().filter(|&version| version > VERSION.into()) {
            bail!("the backup comes in format version {version}; use the newer Restante that is running");
        }
        serde_json::from_value(contents).context(unreadable)
    }

    /// At least one byte, and at most `limit`.
    async fn next(&mut self, limit: u64) -> anyhow::Result<Bytes> {
        while self.rest.is_empty() {
            let Ok(Ok(Some(piece))) = tokio::time::timeout(PATIENCE, self.response.chunk()).await else {
                bail!("the running process broke off the copy, and nothing of it is kept; its log says why")
            };
            self.rest = piece;
        }
        Ok(self.rest.split_to(limit.min(self.rest.len() as u64) as usize))
    }
}
