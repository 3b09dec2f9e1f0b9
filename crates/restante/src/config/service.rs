//! The places of the machine's own Restante, which the Debian package installs as a service.

use std::env;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{Places, Sources};
use crate::data_directory::Contact;

const FILE: &str = "/etc/restante/restante.toml";
const DATA: &str = "/var/lib/restante";

impl Places {
    /// The service's, if nothing names a place, the user has no process running, and may read the service's file.
    ///
    /// Not for `serve` and `attach`: a second process must not take the service's ledger or page its receivers.
    pub fn or_service(self) -> Self {
        let is_unnamed =
            |mut sources: Sources| sources.file_path().is_none() && sources.path("data.directory").is_none();
        let is_meant = self.data.is_none()
            && File::open(FILE).is_ok()
            && Sources::open(self.config.clone()).is_ok_and(is_unnamed)
            && !default_data(None).is_some_and(|own| matches!(Contact::read(&own), Ok(Some(_))));
        if is_meant { Self { data: None, config: Some(FILE.into()) } } else { self }
    }

    /// What to do where nothing is found here, if the service is meant or may be.
    pub fn advice_on_service(&self) -> Option<&'static str> {
        let is_closed = || File::open(FILE).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        match (&self.data, &self.config) {
            (None, Some(file)) if file == Path::new(FILE) => {
                Some("start the service with `systemctl start restante`, or see why it ended: `journalctl -u restante`")
            }
            (None, None) if is_closed() => {
                Some("to reach this machine's service, use sudo, or sign in with --url http://user:password@host:port")
            }
            _ => None,
        }
    }
}

/// The service keeps its messages even if its file is replaced by one that leaves the directory out.
pub(super) fn default_data(file: Option<&Path>) -> Option<PathBuf> {
    if file == Some(Path::new(FILE)) {
        return Some(DATA.into());
    }
    let named = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("restante"))
}
