//! The directory that a backup is written to.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use restante_desk::jobs::backup::{BROKER_DIRECTORY, LEDGER_FILE};

use crate::data_directory::{UNFINISHED_BACKUP, refuse_unfinished_backup};

/// Marked as unfinished until [`Self::finish`], and emptied again if it is dropped before.
pub struct Target {
    path: PathBuf,
    /// The directories that were made for it, the innermost first.
    made: Vec<PathBuf>,
    parts: Vec<PathBuf>,
    is_finished: bool,
}

impl Target {
    pub fn begin(path: &Path) -> anyhow::Result<Self> {
        let cannot = || format!("cannot write a backup to {}", path.display());
        let path = std::path::absolute(path).with_context(cannot)?;
        refuse_unfinished_backup(&path)?;
        let made: Vec<PathBuf> = path.ancestors().take_while(|it| !it.exists()).map(PathBuf::from).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(&path).with_context(cannot)?;
        // A fresh file system has this one.
        let is_content = |entry: io::Result<fs::DirEntry>| !entry.is_ok_and(|entry| entry.file_name() == "lost+found");
        if fs::read_dir(&path).with_context(cannot)?.any(is_content) {
            bail!("{} is not empty; name a new or an empty directory", path.display());
        }
        // It may be somebody else's, and what goes into it is private in any case.
        fs::set_permissions(&path, Permissions::from_mode(0o700)).ok();
        create_private(&path.join(UNFINISHED_BACKUP)).and_then(|_| sync(&path)).with_context(cannot)?;
        Ok(Self { path, made, parts: Vec::new(), is_finished: false })
    }

    /// Where a file of a data directory goes. The name may come from the network.
    pub fn place_of(&mut self, name: &str) -> anyhow::Result<PathBuf> {
        let is_plain = |file: &str| !file.is_empty() && file.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-');
        let part = match name.split_once('/') {
            Some((part, file)) if name == LEDGER_FILE || (part == BROKER_DIRECTORY && is_plain(file)) => part,
            _ => bail!("the backup has a file {name:?}, which this release does not know"),
        };
        let part = self.path.join(part);
        if !self.parts.contains(&part) {
            DirBuilder::new().mode(0o700).create(&part).with_context(|| format!("cannot create {}", part.display()))?;
            self.parts.push(part);
        }
        Ok(self.path.join(name))
    }

    /// The files must have been synced.
    pub fn finish(mut self) -> anyhow::Result<()> {
        let finish = || {
            let parents = self.made.iter().filter_map(|made| made.parent());
            self.parts.iter().map(PathBuf::as_path).chain([&*self.path]).chain(parents).try_for_each(sync)?;
            fs::remove_file(self.path.join(UNFINISHED_BACKUP))?;
            sync(&self.path)
        };
        finish().with_context(|| format!("cannot finish the backup in {}", self.path.display()))?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // After an interruption another thread may just be creating the ledger's file.
        let remove = |part: &PathBuf| fs::remove_dir_all(part).or_else(|_| fs::remove_dir_all(part));
        if !self.is_finished && self.parts.iter().try_for_each(remove).is_ok() {
            fs::remove_file(self.path.join(UNFINISHED_BACKUP)).ok();
            self.made.iter().try_for_each(fs::remove_dir).ok();
        }
    }
}

pub fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}
