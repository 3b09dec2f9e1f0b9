//! The data directory: who holds it, and how commands find that process.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use restante_store::Directory;
use serde::{Deserialize, Serialize};

const CONTACT_FILE: &str = "contact.json";
const VERSION: u32 = 1;

/// Private to its owner, and locked against other processes until this is dropped.
pub struct DataDirectory {
    path: PathBuf,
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

impl DataDirectory {
    pub fn lock(path: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = path.context("there is no home directory to keep data in; name a place with --data")?;
        let directory = Self { _lock: Directory::lock(&path)?, path };
        // What a crash left behind.
        directory.withdraw();
        Ok(directory)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn announce(&self, contact: &Contact) -> anyhow::Result<()> {
        let (draft, file) = (self.path.join("contact.new"), self.path.join(CONTACT_FILE));
        let write = || -> io::Result<()> {
            fs::remove_file(&draft).ok();
            let json = serde_json::to_vec(&Versioned { version: VERSION, content: contact })?;
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?.write_all(&json)?;
            fs::rename(&draft, &file)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }

    fn withdraw(&self) {
        fs::remove_file(self.path.join(CONTACT_FILE)).ok();
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        self.withdraw();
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
