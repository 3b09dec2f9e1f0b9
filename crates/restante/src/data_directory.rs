//! The data directory: who holds it, and how commands find that process.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use restante_desk::jobs::backup::BROKER_DIRECTORY;
use restante_store::Directory;
use serde::{Deserialize, Serialize};

const CONTACT_FILE: &str = "contact.json";
const DRAFT_FILE: &str = "contact.new";
const VERSION: u32 = 1;
/// In a directory for as long as a backup is written to it.
pub const UNFINISHED_BACKUP: &str = "backup.unfinished";

/// Private to its owner, and locked against other processes until this is dropped.
pub struct DataDirectory {
    path: PathBuf,
    /// Made at once, for on a full disk the broker will take what room there is.
    draft: File,
    _lock: Directory,
}

/// How to reach the running process with every right. Only the directory's owner can read it.
#[derive(Serialize, Deserialize)]
pub struct Contact {
    /// `None` if HTTP is off.
    pub url: Option<String>,
    pub token: String,
    /// With `https`: the file of the certificate that the process shows.
    pub certificate: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

pub fn refuse_unfinished_backup(directory: &Path) -> anyhow::Result<()> {
    if directory.join(UNFINISHED_BACKUP).exists() {
        bail!(
            "{} holds a backup that was not finished, and is of no use; delete it, and make another",
            directory.display()
        );
    }
    Ok(())
}

impl DataDirectory {
    pub fn lock(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = path.context("there is no home directory to keep data in; name a place with --data")?;
        refuse_unfinished_backup(&path)?;
        refuse_root_in_anothers(&path)?;
        let _lock = Directory::lock(&path)?;
        // What a crash left behind.
        withdraw(&path);
        restante_server::make_room_to_start(&path.join(BROKER_DIRECTORY));
        let file = path.join(DRAFT_FILE);
        let draft = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&file);
        let draft = draft.and_then(|draft| draft.write_all_at(b" ", 0).map(|()| draft));
        Ok(Self { draft: draft.with_context(|| format!("cannot write {}", file.display()))?, path, _lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn announce(&self, contact: &Contact) -> anyhow::Result<()> {
        let (draft, file) = (self.path.join(DRAFT_FILE), self.path.join(CONTACT_FILE));
        let write = || -> io::Result<()> {
            let json = serde_json::to_vec(&Versioned { version: VERSION, content: contact })?;
            self.draft.write_all_at(&json, 0)?;
            fs::rename(&draft, &file)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

/// A trial with sudo would keep the service from ever starting again.
fn refuse_root_in_anothers(directory: &Path) -> anyhow::Result<()> {
    let owner = fs::metadata(directory).map_or(0, |metadata| metadata.uid());
    if owner != 0 && rustix::process::geteuid().is_root() {
        bail!(
            "{} belongs to user {owner}, who could not open what root writes there; run this as that user, \
             or name another directory with --data",
            directory.display()
        );
    }
    Ok(())
}

fn withdraw(directory: &Path) {
    for name in [CONTACT_FILE, DRAFT_FILE] {
        fs::remove_file(directory.join(name)).ok();
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        withdraw(&self.path);
    }
}

impl Contact {
    /// `None` if no process has left one.
    pub fn read(directory: &Path) -> anyhow::Result<Option<Self>> {
        let file = directory.join(CONTACT_FILE);
        let json = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => bail!(
                "{} belongs to another user; run this as that user, or sign in with --url http://user:password@host:port",
                directory.display()
            ),
            json => json.with_context(|| format!("cannot read {}", file.display()))?,
        };
        let damaged = || format!("{} is damaged; restart Restante, which writes it again", file.display());
        let Versioned::<serde_json::Value> { version, content } =
            serde_json::from_slice(&json).with_context(damaged)?;
        if version > VERSION {
            bail!("{} has format version {version}; use the newer Restante that wrote it", file.display());
        }
        serde_json::from_value(content).with_context(damaged)
    }
}
