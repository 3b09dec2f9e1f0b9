//! A data directory that no process uses, for the commands that read its files themselves.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use restante_desk::jobs::backup::{BROKER_DIRECTORY, LEDGER_FILE};
use restante_ledger::Location;
use restante_store::{Disk, ReadOnlyDirectory, StoreError};

use super::Global;
use super::exit::Usage;
use crate::terminal::note;
use crate::terminal::text::line;
use crate::{config, data_directory};

/// No process can start on it while this lives.
pub struct Stopped {
    pub path: PathBuf,
    pub broker: Option<Arc<dyn Disk>>,
    /// Where the SQLite ledger is, or should be.
    pub ledger: Option<PathBuf>,
    /// The URL of the ledger, if the one that is meant is in PostgreSQL.
    pub server: Option<String>,
    _lock: ReadOnlyDirectory,
}

/// Which ledger is meant, where the directory holds one and the configuration names another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Preference {
    /// The one that `serve` would use.
    Configured,
    /// That in a directory which `--data` names, for it may be a backup.
    Own,
}

impl Stopped {
    /// `None` if a running process is meant.
    pub fn find(global: &Global, preference: Preference) -> anyhow::Result<Option<Self>> {
        let has_variable = std::env::var_os("RESTANTE_URL").is_some_and(|url| !url.is_empty());
        if global.url.is_some() || (has_variable && global.places.data.is_none()) {
            return Ok(None);
        }
        let Some(path) = config::data_directory(&global.places)? else {
            bail!(Usage("there is no home directory to look in; name the data directory with --data".into()))
        };
        if let (Ok(false), Some(advice)) = (path.try_exists(), global.places.advice_on_service()) {
            bail!("{} does not exist; {advice}", path.display());
        }
        let mut stopped = match Self::lock(&path) {
            Err(error) if matches!(error.downcast_ref(), Some(StoreError::Locked { .. })) => return Ok(None),
            stopped => stopped?,
        };
        if let Some(configured) = config::ledger_location(&global.places)? {
            stopped.choose_ledger(configured, preference == Preference::Own && global.places.data.is_some());
        }
        if stopped.broker.is_none() && stopped.ledger.is_none() && stopped.server.is_none() {
            let is_inside = path.join("checkpoint").exists();
            let advice = if is_inside { "name the directory above it" } else { "name the data directory" };
            bail!("{} holds neither a broker's files nor a SQLite ledger; {advice} with --data", path.display());
        }
        Ok(Some(stopped))
    }

    fn choose_ledger(&mut self, configured: Location, prefers_own: bool) {
        let (configured, server) = match configured {
            Location::Sqlite(file) => (Some(file), None),
            Location::Postgres(url) => (None, Some(url)),
        };
        let real = |file: &Path| file.canonicalize().or_else(|_| std::path::absolute(file)).ok();
        // The configured one may be another file in the same directory.
        let is_rival = |own: &&PathBuf| {
            let place = |file: &Path| if own.exists() { real(file) } else { real(file.parent()?) };
            place(own) != configured.as_deref().and_then(place)
        };
        if let Some(own) = self.ledger.as_ref().filter(is_rival) {
            let shown = |file: &PathBuf| line(&file.to_string_lossy()).into_owned();
            let (own, other) = (shown(own), configured.as_ref().map_or("one in PostgreSQL".into(), shown));
            if prefers_own {
                note!("warning: this takes {own}; move its directory away to take the configured ledger, {other}");
                return;
            }
            note!("warning: the configured ledger is {other}, so {own} is left out");
        }
        (self.ledger, self.server) = (configured, server);
    }

    /// With the ledger that is in it.
    pub fn lock(path: &Path) -> anyhow::Result<Self> {
        if !path.try_exists().with_context(|| format!("cannot open {}", path.display()))? {
            bail!("{} does not exist; name the data directory with --data", path.display());
        }
        let lock = ReadOnlyDirectory::lock(path)?;
        data_directory::refuse_unfinished_backup(path)?;
        let (broker, ledger) = (path.join(BROKER_DIRECTORY), path.join(LEDGER_FILE));
        let broker = broker.exists().then(|| ReadOnlyDirectory::lock(&broker)).transpose()?;
        Ok(Self {
            path: path.into(),
            broker: broker.map(|broker| Arc::new(broker) as _),
            ledger: ledger.parent().is_some_and(Path::exists).then_some(ledger),
            server: None,
            _lock: lock,
        })
    }
}
