//! `restante verify --repair`.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use restante_broker::MESSAGE_CHECK;
use restante_ledger::{Salvage, Salvaged};
use restante_store::{Config, Directory, salvage};

use super::Findings;
use super::findings::BrokerFindings;
use super::rows::{self, Row, Toll};
use crate::commands::Global;
use crate::commands::backup::target::{create_private, sync};
use crate::commands::consent::Consent;
use crate::commands::stopped::Stopped;
use crate::terminal::Progress;

pub fn run(stopped: Stopped, findings: &Findings, consent: Consent, global: &Global) -> anyhow::Result<()> {
    let (path, ledger, found) = (stopped.path.clone(), stopped.ledger.clone(), findings.rows());
    rows::print(&found, global)?;
    let files = findings.broker.as_ref().map_or(&path, |broker| &broker.directory);
    if fs::metadata(files)?.uid() != rustix::process::geteuid().as_raw() {
        bail!(
            "{} belongs to another user, who could not read what a repair writes; run it as that user",
            files.display()
        );
    }
    consent.ask("set the damaged files aside, and drop what cannot be read")?;

    drop(stopped);
    let lock = Directory::lock(&path)?;
    let progress = Progress::spinner("Repairing");
    let aside = Aside::make(&path)?;
    // First, for after a repair that is cut short there may be nothing left to find.
    aside.keep_report("findings.jsonl", &found)?;
    if let Some(broker) = findings.broker.as_ref().filter(|broker| !broker.is_sound()) {
        repair_broker(broker, &aside)?;
    }
    let (mut rows, mut verdict) = (Vec::new(), "Repaired");
    if let Some(file) = findings.damaged_ledger_file() {
        let salvaged = restante_ledger::repair_file(file, |original| aside.keep(original))?;
        if salvaged.is_all_lost {
            verdict = "Repaired, but all letters are lost";
        }
        rows = rows_of(salvaged);
        aside.keep_report("ledger.jsonl", &rows)?;
    }
    drop(lock);

    let mut stopped = Stopped::lock(&path)?;
    stopped.ledger = ledger;
    let repaired = Findings::of(&stopped)?;
    drop(progress);
    let place = aside.0.display().to_string();
    if !repaired.is_sound() {
        rows::print(&repaired.rows(), global)?;
        bail!("there is damage even after the repair, so the disk may be failing; the originals are in {place}");
    }
    let message = format!("{verdict}: {}. The damaged files are set aside in {place}", repaired.inventory());
    let mut summary = Row::summary(&repaired, Some(place), message);
    if let Row::Summary { certainty, .. } = &mut summary {
        *certainty = findings.certainty();
    }
    rows.push(summary);
    rows::print(&rows, global)?;
    if findings.has_damage_on_server() {
        bail!("the damage in PostgreSQL remains; `restante letters prune ID` deletes a letter");
    }
    Ok(())
}

fn repair_broker(BrokerFindings { directory, assessment, .. }: &BrokerFindings, aside: &Aside) -> anyhow::Result<()> {
    let disk = Arc::new(Directory::lock(directory)?);
    let unique = ring::rand::generate(&ring::rand::SystemRandom::new());
    let unique = u64::from_le_bytes(unique.ok().context("the operating system gave no random bytes")?.expose());
    let set_aside = |name: &str| aside.keep(&directory.join(name));
    salvage::repair(disk, Config::default(), MESSAGE_CHECK, unique, &assessment.amendments, set_aside)?;
    Ok(())
}

fn rows_of(Salvage { tolls, lost_tables, is_all_lost }: Salvage) -> Vec<Row> {
    if is_all_lost {
        let message = "no table of the ledger could be read, so the new one is empty: all its letters, its scheduled \
                       messages and the audit trail are lost; restore the ledger from a backup if there is one";
        return vec![Row::Note { message: message.into() }];
    }
    let notes = (lost_tables.iter().map(|table| format!("the ledger's table '{table}' could not be read at all")))
        .chain(["letters and scheduled messages whose count was lost with them are in no figure".into()]);
    tolls.into_iter().map(row_of).chain(notes.map(|message| Row::Note { message })).collect()
}

fn row_of(Salvaged { is_scheduled, vhost, name, kept, lost }: Salvaged) -> Row {
    let toll = Toll { vhost: Some(vhost), name: Some(name).filter(|name| !name.is_empty()), kept, lost, repeated: 0 };
    if is_scheduled { Row::Scheduled(toll) } else { Row::Letters(toll) }
}

/// A new directory for the originals, which nothing of ours ever removes.
struct Aside(PathBuf);

impl Aside {
    fn make(data: &Path) -> anyhow::Result<Self> {
        let path = data.join(format!("damaged-{}", jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ")));
        let made = DirBuilder::new().mode(0o700).create(&path).and_then(|()| sync(data));
        made.with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    /// A link takes no space, and keeps also what the disk cannot read today.
    fn keep(&self, original: &Path) -> io::Result<()> {
        let kept = self.0.join(original.file_name().unwrap_or_default());
        fs::hard_link(original, &kept).or_else(|_| fs::copy(original, &kept).and_then(|_| sync(&kept)))?;
        sync(&self.0)
    }

    fn keep_report(&self, name: &str, rows: &[Row]) -> anyhow::Result<()> {
        let path = self.0.join(name);
        let write = || {
            let mut file = create_private(&path)?;
            rows.iter().try_for_each(|row| writeln!(file, "{}", serde_json::to_string(row)?))?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}
