//! `[admin]`: the first administrator.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use restante_broker::Credentials;
use restante_input::text_file;

use super::{Problems, Sources};

const USER: &str = "admin.user";
const PASSWORD: &str = "admin.password";
const PASSWORD_FILE: &str = "admin.password_file";

pub struct Keys {
    user: Option<String>,
    password: Option<String>,
    password_file: Option<PathBuf>,
}

impl Keys {
    pub fn read(sources: &mut Sources) -> Self {
        Self {
            user: sources.get(USER, user),
            password: sources.secret(PASSWORD, password),
            password_file: sources.path(PASSWORD_FILE),
        }
    }

    pub fn resolve(self, sources: &Sources) -> Result<Option<Credentials>, Problems> {
        let order = sources.origin(PASSWORD_FILE).cmp(&sources.origin(PASSWORD));
        let (key, password) = match (self.password_file, order) {
            (Some(_), Ordering::Equal) => {
                return Err(sources.refuse(PASSWORD_FILE, &format!("set this or {PASSWORD}, not both")));
            }
            (Some(path), Ordering::Greater) => {
                let refuse = |why| sources.refuse(PASSWORD_FILE, &format!("cannot use {}: {why}", path.display()));
                (PASSWORD_FILE, Some(read_password(&path).map_err(refuse)?))
            }
            _ => (PASSWORD, self.password),
        };
        match (self.user, password) {
            (Some(user), Some(password)) => Ok(Some(Credentials { user, password })),
            (Some(_), None) => Err(sources.refuse(USER, &format!("also set {PASSWORD} or {PASSWORD_FILE}"))),
            (None, Some(_)) => Err(sources.refuse(key, &format!("also set {USER}"))),
            (None, None) => Ok(None),
        }
    }
}

fn user(text: &str) -> Result<String, String> {
    // HTTP's basic authentication ends the name at the first colon.
    if !(1..=255).contains(&text.len()) || text.contains(|letter: char| letter == ':' || letter.is_control()) {
        return Err("write a name of 1 to 255 bytes, with no colon or control character".into());
    }
    Ok(text.into())
}

fn password(text: &str) -> Result<String, String> {
    if !(1..=1024).contains(&text.len()) || text.contains(['\0', '\r', '\n']) {
        return Err("a password is one line of 1 to 1024 bytes".into());
    }
    Ok(text.into())
}

fn read_password(path: &Path) -> Result<String, String> {
    password(text_file::read(path).map_err(|error| error.to_string())?.trim())
}
